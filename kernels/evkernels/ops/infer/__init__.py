"""Infer, which runs a model on the mla target."""
