"""Reads JUnit reports, and decides whether they show a pass."""
