"""Who gets which secret, and how none is shown."""
