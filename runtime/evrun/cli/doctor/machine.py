"""Finds out what this machine has. It looks at device files, and never opens one."""

import asyncio
import contextlib
import importlib.util
import os
import platform
import re
import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from evrun.errors import Error, Unavailable

ROOT = Path("/")  # tests put a folder in its place

_DRIVERS = ("cvu", "rpmsg*", "mla", "simaai-mem")
_EXTRAS = {"camera": "av", "heic": "pillow_heif", "models": "onnxruntime", "web": "aiohttp"}
_FIRMWARE_SECONDS = 10
_MOST_TEXT_BYTES = 1 << 16


@dataclass(frozen=True)
class Node:
    """A device file."""

    path: str
    group: str
    mode: str  # in octal
    may_open: bool

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Finding:
    value: str | None = None
    problem: str | None = None  # why there is no value


@dataclass(frozen=True)
class Machine:
    board: str | None
    platform: str | None  # the version of the vendor's software
    system: str
    architecture: str
    isa: Finding  # the best that the soft device's firmware has for this CPU
    user: str
    drivers: tuple[Node, ...]
    heaps: tuple[Node, ...]
    pyneat: Finding  # its version
    extras: dict[str, bool]


def examine(neat_python: str | None) -> Machine:
    build = _assignments("etc/build") | _assignments("etc/buildinfo")
    # Other makers' images have these files too.
    is_board = build.get("MACHINE", "").startswith("modalix") or "SIMA_BUILD_VERSION" in build
    version = build.get("DISTRO_VERSION") or build.get("SIMA_BUILD_VERSION")
    system = _assignments("etc/os-release").get("PRETTY_NAME") or platform.system()
    return Machine(
        board=build.get("MACHINE") or "unknown board" if is_board else None,
        platform=version if is_board else None,
        system=f"{system}, Python {platform.python_version()}",
        architecture=platform.machine(),
        isa=_finding(_best_isa),
        user=_user(),
        drivers=tuple(n for name in _DRIVERS for n in _nodes(f"dev/{name}", os.R_OK | os.W_OK)),
        heaps=tuple(_nodes("dev/dma_heap/*", os.R_OK)),  # which is enough to allocate
        pyneat=_finding(lambda: _pyneat_version(neat_python)),
        extras={name: bool(importlib.util.find_spec(module)) for name, module in _EXTRAS.items()},
    )


def _assignments(name: str) -> dict[str, str]:
    """A file's lines of the form KEY = VALUE."""
    try:
        with (ROOT / name).open(encoding="utf-8", errors="replace") as file:
            text = file.read(_MOST_TEXT_BYTES)
    except OSError:
        return {}
    lines = re.findall(r"^[ \t]*(\w+)[ \t]*=(.*)", text, re.MULTILINE)
    return {key: value.strip().strip("\"'") for key, value in lines}


def _nodes(pattern: str, access: int) -> Iterator[Node]:
    paths = []
    with contextlib.suppress(OSError):
        paths = sorted(ROOT.glob(pattern), key=lambda path: (len(path.name), path.name))
    for path in paths:
        try:
            status = path.stat()
        except OSError:  # it goes when the EV74 stops
            continue
        group = str(status.st_gid)
        with contextlib.suppress(KeyError, OSError):
            group = path.group()
        mode = f"{stat.S_IMODE(status.st_mode):03o}"
        yield Node(f"/{path.relative_to(ROOT)}", group, mode, os.access(path, access))


def _user() -> str:
    """Not from the environment, which may still name the user who ran su."""
    with contextlib.suppress(ImportError, KeyError):
        import pwd

        return pwd.getpwuid(os.getuid()).pw_name
    return "this user"


def _finding(ask: Callable[[], str]) -> Finding:
    if sys.platform != "linux":
        return Finding(problem="the daemon runs on Linux only")
    try:
        return Finding(ask())
    except Error as error:
        return Finding(problem=str(error).removeprefix("neat: "))
    except Exception as error:  # a broken installation is what this command is for
        return Finding(problem=f"{type(error).__name__}: {error}")


def _pyneat_version(python: str | None) -> str:
    from evrun.daemon.devices.neat.board import probe

    return probe(python)


def _best_isa() -> str:
    """Asks the firmware, which also shows that it runs."""
    from structlog.testing import capture_logs

    from evrun.daemon.devices.capabilities import query_capabilities
    from evrun.daemon.devices.soft.device import SoftDevice

    async def ask() -> str:
        device = SoftDevice(workers=1)
        try:
            async with asyncio.timeout(_FIRMWARE_SECONDS):
                return (await query_capabilities(device)).isa
        except TimeoutError:
            raise Unavailable("the firmware did not answer; install evrun again") from None
        finally:
            await device.stop()

    with capture_logs():  # the device would log a failure in the middle of the report
        return asyncio.run(ask())
