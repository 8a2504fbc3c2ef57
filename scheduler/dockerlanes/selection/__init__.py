"""Chooses lanes: by name, by change and for a rerun."""
