"""Stubs generated from proto/evrun/v1 by `make stubs`."""
