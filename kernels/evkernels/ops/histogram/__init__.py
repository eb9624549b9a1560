"""The Histogram operation."""
