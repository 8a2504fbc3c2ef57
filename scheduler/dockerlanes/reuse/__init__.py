"""Reuses the passes of lanes whose inputs are unchanged."""
