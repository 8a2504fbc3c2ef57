"""Helpers that know nothing of lanes: errors, text, files, git and concurrency."""
