"""Images, and their place on a model's canvas."""
