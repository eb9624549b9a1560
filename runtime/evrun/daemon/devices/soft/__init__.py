"""The soft device: our firmware on the host's CPU, in a child process."""
