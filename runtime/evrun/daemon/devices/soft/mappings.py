"""The blocks that one firmware process has mapped, and the submissions that refer to them."""

from evrun.daemon.devices.device import OwnRelocations, Submission
from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.memory.block import Block

_MOST_FOLLOWER_BODY = wire.MAX_FOLLOWER_BYTES - wire.SUBMISSION.size


class Encoded:
    """A submission's message, but for its head."""

    __slots__ = ("body", "may_follow", "own", "relocations", "submission")

    def __init__(self, submission: Submission, own: OwnRelocations) -> None:
        self.submission, self.own = submission, own
        if (body := submission.encoded) is None:
            body = submission.encoded = b"".join(
                [wire.RELOCATION.pack(slot, at, b.id) for slot, b, at in submission.relocations]
            )
        needs_sync = submission.needs_sync
        for slot, block, offset in own:
            body += wire.RELOCATION.pack(slot, offset, block.id)
            needs_sync |= block.needs_sync
        self.relocations = len(submission.relocations) + len(own)
        self.body = body + submission.descriptor
        self.may_follow = not needs_sync and len(self.body) <= _MOST_FOLLOWER_BODY


class Mappings:
    def __init__(self) -> None:
        self.blocks: set[Block] = set()
        self.nbytes = 0
        self._last: Encoded | None = None  # a pipeline repeats it

    def add(self, block: Block) -> None:
        self.blocks.add(block)
        self.nbytes += block.size

    def remove(self, block: Block) -> None:
        self.blocks.remove(block)
        self.nbytes -= block.size
        self._last = None

    def encode(self, submission: Submission, own: OwnRelocations) -> Encoded | None:
        """None unless all of its blocks are mapped."""
        last = self._last
        if last and last.submission is submission and last.own == own:
            return last
        if not self.blocks.issuperset(submission.blocks):
            return None
        for _, block, _ in own:
            if block not in self.blocks:
                return None
        self._last = Encoded(submission, own)
        return self._last
