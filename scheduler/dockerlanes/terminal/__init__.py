"""Output for a terminal or a CI log: live progress, plain lines and tables."""
