"""The Tracker operation."""
