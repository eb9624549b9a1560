"""BoxDecode against each family's own decoding, on random heads."""
