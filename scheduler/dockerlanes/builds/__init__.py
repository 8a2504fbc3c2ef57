"""Packages and images: built once, and never stale."""
