"""The part of the soak in which cameras are watched, while things go wrong around them."""
