"""Turns an image into a model's input."""
