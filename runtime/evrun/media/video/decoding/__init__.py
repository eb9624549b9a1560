"""Everything that touches PyAV. It runs on a source's own threads, never on the event loop."""
