"""Run folders, the event journal, summaries and timings."""
