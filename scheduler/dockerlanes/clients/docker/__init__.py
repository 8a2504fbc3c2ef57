"""The Docker API. Only this package and `clients.internals` import docker."""
