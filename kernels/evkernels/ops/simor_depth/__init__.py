"""The SimorDepth operation."""
