"""Opt-in checks against the models' own code, which is no dependency of evrun."""
