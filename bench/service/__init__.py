"""The rows that time the daemon and the SDK, as a caller sees them."""
