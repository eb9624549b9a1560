"""The cvu device: a board's EV74, through /dev/cvu."""
