"""The process that serves the live page. It is a client of the daemon that started it."""
