"""Loads the TOML files that declare lanes, images and settings: their models, expansion and checks."""
