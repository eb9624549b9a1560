"""Fast and FastBrief: corners, and their descriptors."""
