"""What a lane or a build reads, and the one fingerprint of it."""
