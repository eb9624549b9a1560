"""The device that reaches a stock board through its own Python package, pyneat."""
