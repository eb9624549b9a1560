"""Everything that reads with PyAV. It runs on a source's own threads, never on the event loop.

`live` reads cameras and `recordings` reads files. Both use the `decoder`, which gives `pictures`.
"""
