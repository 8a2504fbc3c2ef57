"""The parts of `init`: they read a project, and write its first registry and test image."""
