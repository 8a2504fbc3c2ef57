"""Reports made from a run's summary: HTML, JUnit XML, Markdown and JSON."""
