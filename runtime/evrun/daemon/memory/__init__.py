"""Device memory: blocks, the buffers that live in them, leases and the pool."""
