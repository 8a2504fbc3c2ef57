"""The Kubernetes API. Only this package and `clients.internals` import kubernetes."""
