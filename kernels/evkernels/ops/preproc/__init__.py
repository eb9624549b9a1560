"""Preproc: sampling, colour conversion, normalisation and tiling in one pass."""
