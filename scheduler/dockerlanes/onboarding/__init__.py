"""Sets up a new project: `init`, `import` and `doctor`."""
