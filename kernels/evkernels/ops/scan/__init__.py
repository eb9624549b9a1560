"""The Scan operation."""
