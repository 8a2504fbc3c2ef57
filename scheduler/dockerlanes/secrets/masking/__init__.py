"""Finds secrets in text, logs, events and files, and hides them."""
