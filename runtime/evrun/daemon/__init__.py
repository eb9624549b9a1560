"""The daemon, which owns the buffers, the queues and the devices."""
