"""The Argmax operation."""
