"""Runs lanes and services in Docker."""
