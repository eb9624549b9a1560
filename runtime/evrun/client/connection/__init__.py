"""Reaches a daemon, and keeps a session with it."""
