"""What several operations share: the kinds of input that they read, and common checks."""
