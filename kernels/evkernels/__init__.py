"""The kernels' contracts, as pure functions and values. Internal: programs import `evrun`."""
