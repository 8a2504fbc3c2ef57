"""Runs lanes and services as Kubernetes Jobs."""
