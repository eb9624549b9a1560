"""The Device protocol, and the devices that implement it."""
