"""A pipeline process. The daemon starts it, and it is a client of the runtime like any other.

It keeps nothing that the daemon could not give it again, so it may be killed at any moment.
"""
