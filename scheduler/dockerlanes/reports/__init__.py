"""What people and CI systems read: folds over events and summaries."""
