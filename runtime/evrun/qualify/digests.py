"""The expected results. The test models write digests.json."""

import functools
import hashlib
import json
from importlib import resources

Digests = list[list[str]]  # of each step's outputs


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@functools.cache
def expected_digests() -> dict[str, Digests]:
    table: dict[str, Digests] = json.loads(
        resources.files("evrun.qualify").joinpath("digests.json").read_bytes()
    )
    return table


def suite_digest() -> str:
    """Two reports that agree on this were held to the same results."""
    return digest(json.dumps(expected_digests(), sort_keys=True).encode())
