"""A board, faked at the system calls, beneath the daemon's real encoding.

Its numbers and layouts are written out here, so that it shares none with the code that it checks.
"""
