"""The clients of the Docker and Kubernetes APIs. They know nothing of lanes."""
