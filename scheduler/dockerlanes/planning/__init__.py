"""Decides the order of the jobs and predicts their run. No I/O: all that it needs comes in as values."""
