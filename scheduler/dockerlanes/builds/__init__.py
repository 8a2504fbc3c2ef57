"""Builds packages and images, or reuses those whose inputs have not changed."""
