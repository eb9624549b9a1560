"""What both ends of a connection share: conversions, errors and framing."""
