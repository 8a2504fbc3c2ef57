"""Decides who gets which secret, leases credentials from a broker, and masks secrets in output."""
