"""Runs one attempt: on the host, in Docker or on Kubernetes."""
