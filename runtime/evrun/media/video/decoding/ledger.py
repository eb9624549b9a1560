"""Accounts for every frame of a recording: it is shown at its time, or it is lost.

A frame is lost when FFmpeg reports it as damaged, when its packet gives no picture, or when it is
missing: the index lists it, or the timestamps leave room for it where there is a sign of damage.
A gap in the timestamps is otherwise a pause.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import av
from av.video.frame import PictureType

from evrun.media.video.decoding.clock import Clock
from evrun.media.video.decoding.packets import Coded, Flag

_HAVE_HIDDEN_FRAMES = ("vp8", "vp9")  # which are only predicted from, and may be a whole packet
_NEARBY = 4  # packets, since frames are stored a little out of order
_MOST_HELD_BACK = 64  # by a decoder and its threads
_PLACEHOLDER_BYTES = 20  # such a packet says "nothing has changed", and has no picture
_LONGEST_LOSS_AT_SEAM = 50  # frames; after a longer gap, another recording begins
_LONGEST_LOSS = 100_000  # frames; a longer gap is a damaged timestamp


class Shown(NamedTuple):
    frame: av.VideoFrame
    ticks: float | None
    is_doubtful: bool = False


@dataclass(slots=True)
class _Entry:
    """A packet whose frame has yet to come."""

    number: int
    group: int  # the number of the key frame before it, or -1
    stamp: int | None
    missing: int | None
    is_optional: bool  # a whole recording may have no picture for it
    has_failed: bool
    is_before_gap: bool


class Ledger:
    """The decoder passes a packet's `pts` on to its frame, so that carries the packet's number."""

    def __init__(self, codec: av.VideoCodecContext, period: float) -> None:
        self.count = 0
        self._codec = codec
        self._clock = Clock(period)
        self._pending: dict[int, _Entry] = {}
        self._signs: set[int] = set()  # the numbers of recent packets with a sign of damage
        self._seam = -2 * _NEARBY
        self._group = self._first_group = -1
        self._group_stamp: int | None = None
        self._last_stamp: int | None = None
        self._is_reordered = self._is_shown_later = False
        self._is_interlaced = False

    def enter(self, coded: Coded) -> None:
        packet, stamp, number = coded.packet, coded.stamp, self.count
        self.count += 1
        if packet.is_keyframe:
            self._begin_group(number, stamp)
        elif stamp is not None and self._last_stamp is not None:
            self._is_reordered |= stamp < self._last_stamp
        self._last_stamp = self._last_stamp if stamp is None else stamp
        if packet.pts is not None:
            self._is_shown_later |= packet.dts is not None and packet.dts < packet.pts
        elif self._is_reordered or self._is_shown_later:
            stamp = None  # it is the time of decoding, which is too early
        if coded.follows_skip:
            self._signs.add(number)
        if coded.flag is Flag.SEAM:
            self._seam = number
        packet.pts = number
        if not packet.is_discard:  # an edit list leaves it out
            is_optional = (
                packet.size < _PLACEHOLDER_BYTES
                or self._codec.name in _HAVE_HIDDEN_FRAMES
                or self._may_lead(stamp)
            )
            flags = coded.flag is Flag.CORRUPT, coded.flag is Flag.BEFORE_GAP
            entry = _Entry(number, self._group, stamp, coded.missing, is_optional, *flags)
            self._pending[number] = entry

    def fail(self, number: int) -> None:
        if entry := self._pending.get(number):
            entry.has_failed = True

    def note_cut(self) -> None:
        self._signs.add(self.count)

    def awaits(self, frame: av.VideoFrame) -> bool:
        return frame.pts in self._pending

    def restart(self) -> int | None:
        """The packet to decode from, so as to get the frames that have yet to come."""
        return min((max(entry.group, 0) for entry in self._pending.values()), default=None)

    def settle(self, frame: av.VideoFrame) -> Iterator[Shown | None]:
        """None for each frame that was lost before this one, and for this one if it is damaged."""
        self._is_interlaced = frame.interlaced_frame
        if not (entry := self._pending.pop(-1 if frame.pts is None else frame.pts, None)):
            yield None if frame.is_corrupt else Shown(frame, self._clock.advance(None))
            return
        is_b = frame.pict_type == PictureType.B
        if is_b and self._codec.has_b_frames and not self._is_reordered:
            self._take_earliest_stamp(entry)
        if is_damaged := frame.is_corrupt or entry.has_failed:
            self._signs.add(entry.number)
        is_in_order = frame.key_frame or not (is_b and self._codec.has_b_frames)
        overdue = [e for e in self._pending.values() if self._is_overdue(e, entry, is_in_order)]
        if overdue:
            yield from self._write_off(overdue)
        yield from self._missing_before(entry)
        ticks = self._clock.advance(entry.stamp)
        yield None if is_damaged else Shown(frame, ticks, entry.is_before_gap)

    def expire(self) -> Iterator[None]:
        """For a long run of packets that give no frame."""
        if len(self._pending) > 2 * _MOST_HELD_BACK:
            yield from self._write_off(list(self._pending.values())[:-_MOST_HELD_BACK])

    def close(self) -> Iterator[None]:
        return self._write_off(list(self._pending.values()))

    def _begin_group(self, number: int, stamp: int | None) -> None:
        self._group, self._group_stamp = number, stamp
        self._first_group = number if self._first_group < 0 else self._first_group

    def _may_lead(self, stamp: int | None) -> bool:
        """Frames shown before their key frame need the group before, which a recording may lack."""
        if 0 <= self._group == self._first_group and self.count - self._group <= 2 * _NEARBY:
            return self._codec.has_b_frames  # they may not have stamps of their own
        return stamp is not None and self._group_stamp is not None and stamp < self._group_stamp

    def _take_earliest_stamp(self, entry: _Entry) -> None:
        """Some files, such as AVI, stamp their packets in the order of decoding."""
        for other in self._pending.values():
            if other.stamp is not None and entry.stamp is not None and other.stamp < entry.stamp:
                entry.stamp, other.stamp = other.stamp, entry.stamp

    def _is_overdue(self, other: _Entry, entry: _Entry, is_in_order: bool) -> bool:
        """`is_in_order` says that the frame is shown after all that were decoded before it."""
        if other.stamp is None or entry.stamp is None or other.group > entry.group:
            return is_in_order and other.number < entry.number
        if is_in_order and other.number < entry.number:
            return other.stamp <= entry.stamp or other.group < entry.group
        # FFmpeg guesses some stamps, so they alone prove no loss.
        return other.stamp < entry.stamp and (other.has_failed or self._is_near_damage(other))

    def _is_near_damage(self, entry: _Entry) -> bool:
        if self._signs:
            self._signs = {n for n in self._signs if n >= entry.number - 8 * _NEARBY}
        # A lost P-frame leaves its gap after the B-frames that follow it in the file.
        return any(-_NEARBY <= entry.number - number <= 2 * _NEARBY for number in self._signs)

    def _write_off(self, entries: list[_Entry]) -> Iterator[None]:
        for entry in entries:
            del self._pending[entry.number]
        for entry in sorted(entries, key=lambda entry: entry.stamp or 0):
            is_optional = entry.is_optional and not self._is_near_damage(entry)
            # Each field of an interlaced frame may have a packet of its own.
            if entry.has_failed or not (is_optional or self._is_interlaced):
                self._signs.add(entry.number)
                yield from self._missing_before(entry)
                self._clock.pass_over(entry.stamp)
                yield None

    def _missing_before(self, entry: _Entry) -> Iterator[None]:
        missing = entry.missing or 0
        if entry.missing is None and self._is_near_damage(entry):
            awaited = (other.stamp for other in self._pending.values() if other.stamp is not None)
            missing = self._clock.gap_before(entry.stamp)
            missing -= sum(stamp < (entry.stamp or 0) for stamp in awaited)
        elif entry.missing is None and abs(entry.number - self._seam) <= _NEARBY:
            gap = self._clock.gap_before(entry.stamp)
            missing = gap if gap <= _LONGEST_LOSS_AT_SEAM else 0
        for _ in range(missing if missing <= _LONGEST_LOSS else 1):
            yield None
