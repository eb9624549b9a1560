"""The Reduce operation."""
