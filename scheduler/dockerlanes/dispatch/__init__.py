"""Pools and the choice of what starts next. No clock, no I/O."""
