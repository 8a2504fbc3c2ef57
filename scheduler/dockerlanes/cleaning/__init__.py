"""The `clean` command: what dead runs left, and stored things that the user no longer wants."""
