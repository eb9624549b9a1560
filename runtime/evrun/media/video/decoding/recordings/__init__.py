"""Reads files. `playback` decodes one, and `losses` holds the rule for damage."""
