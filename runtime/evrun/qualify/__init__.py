"""Checks a daemon's devices against known results, and times them, through the SDK alone."""
