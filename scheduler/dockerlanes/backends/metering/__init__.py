"""Measures the CPU time and memory of attempts."""
