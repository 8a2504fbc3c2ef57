"""Runs a host lane's Compose stack."""
