"""Writes the results of several runs into the README and docs/performance.md."""
