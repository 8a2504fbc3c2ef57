"""A scheduler for Docker end-to-end test suites."""
