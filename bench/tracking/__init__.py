"""How well `track=True` keeps identities, beside the ByteTrack of the `trackers` package.

That package installs opencv-python over the headless one, so it has an environment of its own,
`build/trackers`. Only `rows` runs outside it.
"""
