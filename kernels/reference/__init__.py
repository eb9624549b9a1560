"""NumPy reference models, written from the contracts and sharing no code with the product."""
