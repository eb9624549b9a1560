"""Opens a lane and asks the firmware for its capabilities, or says why that cannot be done."""

import asyncio
import errno
import os
from collections.abc import Callable

from evrun.daemon.devices.capabilities import QUERY, Capabilities, capabilities_in
from evrun.daemon.devices.cvu.abi import CVU_PATH
from evrun.daemon.devices.cvu.lane import Lane, NotOurFirmware
from evrun.daemon.devices.device import Completion
from evrun.daemon.memory.dma_heap import DmaHeap, why_unopened
from evrun.errors import Error, Unavailable, WrongFirmware

_POLL_SECONDS = 0.02
_WATCH_SECONDS = 0.5
_NO_FIRMWARE = "it is there only on a board whose EV74 firmware is running; start that"
_REMEDY = (
    "the platform's firmware must link evrun's entry under --cvu-graph-id "
    "(docs/contributing/porting.md)"
)


class Unanswered(WrongFirmware):
    """The driver took the query, and holds it for as long as the EV74 is silent."""


class HeapFull(Unavailable):
    """There is no page for the lane's descriptor."""


async def handshake(
    graph_id: int, heap: DmaHeap, timeout: float, is_booting: bool, on_broken: Callable[[str], None]
) -> tuple[Lane, Capabilities]:
    answer: asyncio.Future[Completion | Error] = asyncio.get_running_loop().create_future()

    def broken(reason: str) -> None:
        if answer.done():
            on_broken(reason)
        else:
            answer.set_result(Unavailable(reason))

    lane = await _open(lambda: Lane(graph_id, heap, broken), timeout if is_booting else 0)
    try:
        lane.submit(QUERY, (), answer.set_result)
        await asyncio.wait([answer], timeout=timeout)
        if not answer.done():
            silence = f"the EV74 did not answer at graph {graph_id} within {timeout:g} s"
            raise Unanswered(f"{silence}: it is stuck, and needs a reset, or {_REMEDY}")
        if isinstance(outcome := answer.result(), NotOurFirmware):
            raise WrongFirmware(f"{outcome}: {_REMEDY}")
        if isinstance(outcome, Error):
            raise Unavailable(f"the EV74 gave no capabilities: {outcome}")
        return lane, capabilities_in(outcome.reply)
    except BaseException as error:
        lane.close()
        if isinstance(error, OSError):
            raise Unavailable(f"{CVU_PATH} refused the first job: {error.strerror}") from None
        raise


async def wait_for_restart(seconds: float) -> bool:
    """Whether the device node came or went within that time, as it does when the EV74 restarts."""
    loop, node = asyncio.get_running_loop(), _node()
    end = loop.time() + seconds
    while (left := end - loop.time()) > 0:
        await asyncio.sleep(min(left, _WATCH_SECONDS))
        if _node() != node:
            return True
    return False


def _node() -> tuple[int, int] | None:
    try:
        status = os.stat(CVU_PATH)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


async def _open(make: Callable[[], Lane], timeout: float) -> Lane:
    """After a start, the node takes a moment to return, and another to get its permissions."""
    loop = asyncio.get_running_loop()
    end = loop.time() + timeout
    while True:
        try:
            return make()
        except OSError as error:
            if error.errno == errno.ENOMEM:
                raise HeapFull(error.strerror) from None
            if loop.time() >= end:
                raise Unavailable(why_unopened(CVU_PATH, error, _NO_FIRMWARE)) from None
        await asyncio.sleep(_POLL_SECONDS)
