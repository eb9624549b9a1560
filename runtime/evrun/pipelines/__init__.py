"""Pipelines: the client's half here, and in `process` the half that the daemon starts."""
