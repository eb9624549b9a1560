"""What the daemon says about itself: its log, metrics and status."""
