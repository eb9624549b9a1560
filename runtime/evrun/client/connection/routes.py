"""The other boards that an address leads to.

gRPC passes over a board that is down. One that is draining or full still accepts the connection,
so gRPC would choose it every time.
"""

import asyncio
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from evrun.wire.transport import socket_path


class Route(NamedTuple):
    target: str
    authority: str | None = None  # the name that the target's addresses were resolved from


async def other_routes(address: str) -> list[Route]:
    """Each leads with another board, and lists the rest in case that one is down."""
    scheme, _, listed = address.partition(":")
    if scheme in ("ipv4", "ipv6"):
        return [Route(target) for target in _rotations(scheme, listed.split(","))[1:]]
    if socket_path(address) is not None:
        return []
    name = address.removeprefix("dns:///").removeprefix("dns:")
    ipv4, ipv6 = await _resolve(name)
    # gRPC sorts a name's addresses its own way, so any of them may be the one that refused.
    targets = _rotations("ipv4", ipv4) + _rotations("ipv6", ipv6)
    return [Route(target, name) for target in targets] if len(targets) > 1 else []


def _rotations(scheme: str, boards: list[str]) -> list[str]:
    return [f"{scheme}:{','.join(boards[first:] + boards[:first])}" for first in range(len(boards))]


async def _resolve(name: str) -> tuple[list[str], list[str]]:
    try:
        parts = urlsplit(f"//{name}")
        found = await asyncio.get_running_loop().getaddrinfo(
            parts.hostname, parts.port, type=socket.SOCK_STREAM
        )
    except (OSError, ValueError):
        return [], []
    hosts = dict.fromkeys(str(address[0]) for *_, address in found)
    return (
        [f"{host}:{parts.port}" for host in hosts if ":" not in host],
        [f"[{host}]:{parts.port}" for host in hosts if ":" in host],
    )
