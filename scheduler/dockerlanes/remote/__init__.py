"""Runs a selection on another machine, through ssh and rsync."""
