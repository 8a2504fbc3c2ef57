"""Runs container lanes as Kubernetes Jobs."""
