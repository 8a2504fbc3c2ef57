"""The first five minutes: a starter registry, and a check of the machine."""
