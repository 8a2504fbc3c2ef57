"""The only code that imports docker."""
