"""The public names, parameters, defaults and flags are those on record."""

from tests.promises import surface


def test_no_promise_is_broken():
    assert not sorted(surface.recorded() - surface.current())


def test_no_promise_is_made_by_accident():
    """If these are meant to be public for good, run `make promises`."""
    assert not sorted(surface.current() - surface.recorded())
