"""Keeps track of cameras, watchers and pictures, and has pipeline processes do their work.

Nothing here decodes anything, or parses more than the start of a client's message.
"""
