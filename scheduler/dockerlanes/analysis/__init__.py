"""Conclusions from stored runs: advice, trends, comparison and merging."""
