"""Moves the caller's arrays to the daemon, and results back."""
