"""Short programs that use evrun."""
