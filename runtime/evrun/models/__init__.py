"""What is known of a model: its ports, and what its files say of its input and outputs."""
