"""The values that the other packages exchange and store: jobs, events, results and plans. No I/O."""
