"""Reads cameras and recordings, and runs a function on their frames."""
