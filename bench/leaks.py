"""Tells a leak from readings that only jump."""

from collections.abc import Mapping, Sequence

_ALLOWED_GROWTH_BYTES = 4 << 20
_MOST_COMPARED = 4  # at each end, so that a longer run finds a slower leak


def grown(footprints: Sequence[Mapping[str, int]], swings: Mapping[str, int] = {}) -> list[str]:
    """The figures whose last readings are all above their first, by more than their `swings`."""
    count, names = min(len(footprints) // 2, _MOST_COMPARED), []
    for name in footprints[0]:
        values = [footprint[name] for footprint in footprints]
        allowed = swings.get(name, _ALLOWED_GROWTH_BYTES if "bytes" in name else 0)
        if min(values[-count:]) > max(values[:count]) + allowed:
            names.append(name)
    return names
