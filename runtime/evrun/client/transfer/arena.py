"""One of the daemon's buffers, in which the SDK hands out room for arrays."""

from evrun.client.transfer.shared_memory import MappedBuffer
from evrun.v1 import session_pb2 as pb

ALIGNMENT = 64
# The first byte is kept for `is_intact`. A large array starts early in a page, and a copy is up to
# a third slower if it goes to just after that place in another page.
FIRST_OFFSET = 2048


class Arena:
    """It is handed out from the front, and starts again once all of it is back.

    Without shared memory it is not mapped, and holds only the planes of frames.
    """

    def __init__(self, handle: int, size: int, mapped: MappedBuffer | None) -> None:
        self.handle = handle
        self.size = size
        self.used = FIRST_OFFSET
        self.users = 0  # the commands and the kept planes that have room in it
        self.was_used = True  # since the last sweep
        self.is_retired = False  # it takes no more commands, and is freed once idle
        self.failure: pb.Error | None = None  # of a write that should have filled it
        # Syncing a dma-buf covers all of it, so one of those serves a single command at a time.
        self.needs_sync = mapped is not None and mapped.needs_sync
        self.is_reserved = False  # by that command
        if mapped:
            self.memory, self.access = mapped.bytes, mapped.access
            with mapped.access(writes=True):
                self.memory[0] = 1

    @property
    def is_intact(self) -> bool:
        """When a session ends, the daemon zeroes its buffers, beginning with this byte."""
        return bool(self.memory[0])
