"""Binding, ordering, queues and retirement. Nothing here knows an operation by name."""
