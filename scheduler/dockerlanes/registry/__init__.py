"""The scenario registry: its models, loading and expansion."""
