"""The damage rule: decides whether each frame of a recording is shown, and when, or is lost.

A frame is lost when FFmpeg reports it as damaged, when its packet gives no picture, or when it is
missing: the index lists it, or the timestamps leave room for it where there is a sign of damage.
A gap in the timestamps is otherwise a pause. `packets` finds those signs, and defines the terms.
"""

import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import av
from av.video.frame import PictureType

from evrun.media.video.decoding.recordings.packets import CheckedPacket, DamageSign

_HAVE_HIDDEN_FRAMES = ("vp8", "vp9")  # a packet may hold only a frame that is never shown
_NEARBY = 4  # packets, since frames are stored a little out of order
_MOST_HELD_BACK = 64  # frames that a decoder and its threads may hold
_PLACEHOLDER_BYTES = 20  # such a packet says "nothing has changed", and has no picture
_LONGEST_LOSS_AT_SPLICE = 50  # frames; after a longer gap, another recording begins
_LONGEST_LOSS = 100_000  # frames; a longer gap is a damaged timestamp
_STEPS_REMEMBERED = 15
_LEAST_JUMP = 3  # frames


class TimedFrame(NamedTuple):
    frame: av.VideoFrame
    ticks: float | None
    is_doubtful: bool = False  # its data borders on a gap, so it may be damaged


@dataclass(slots=True)
class _Pending:
    """A packet whose frame has yet to come."""

    number: int
    group: int  # the number of the key frame before it, or -1
    stamp: int | None
    missing: int | None
    is_optional: bool  # it may give no picture even in an undamaged recording
    has_failed: bool
    is_before_gap: bool


class LossDetector:
    """Matches the frames that leave the decoder with the packets that went in.

    The decoder passes a packet's `pts` on to its frame, so `pts` is made the packet's number.
    The methods that yield give a number for that many frames that were lost.
    """

    def __init__(self, codec: av.VideoCodecContext, period: float) -> None:
        self.count = 0
        self._codec = codec
        self._times = _FrameTimes(period)
        self._pending: dict[int, _Pending] = {}
        # A forwarded packet cannot be given the flag that has FFmpeg leave its frame out.
        self._discarded = deque[int](maxlen=2 * _MOST_HELD_BACK)
        self._signs: set[int] = set()  # the numbers of recent packets with a sign of damage
        self._splice = -2 * _NEARBY
        self._group = self._first_group = -1
        self._group_stamp: int | None = None
        self._last_stamp: int | None = None
        self._is_reordered = self._is_shown_later = False
        self._is_interlaced = False

    def add_packet(self, checked: CheckedPacket) -> None:
        packet, stamp, number = checked.packet, checked.stamp, self.count
        self.count += 1
        if packet.is_keyframe:
            self._group, self._group_stamp = number, stamp
            self._first_group = number if self._first_group < 0 else self._first_group
        elif stamp is not None and self._last_stamp is not None:
            self._is_reordered |= stamp < self._last_stamp
        self._last_stamp = self._last_stamp if stamp is None else stamp
        if packet.pts is not None:
            self._is_shown_later |= packet.dts is not None and packet.dts < packet.pts
        elif self._is_reordered or self._is_shown_later:
            stamp = None  # it is the time of decoding, which is too early
        if checked.follows_skip:
            self._signs.add(number)
        if checked.sign is DamageSign.SPLICE:
            self._splice = number
        packet.pts = number
        if checked.is_discard:
            self._discarded.append(number)
        else:
            is_optional = (
                packet.size < _PLACEHOLDER_BYTES
                or self._codec.name in _HAVE_HIDDEN_FRAMES
                or self._may_precede_key(stamp)
            )
            flags = checked.sign is DamageSign.CORRUPT, checked.sign is DamageSign.BEFORE_GAP
            entry = _Pending(number, self._group, stamp, checked.missing, is_optional, *flags)
            self._pending[number] = entry

    def note_failure(self, number: int) -> None:
        if entry := self._pending.get(number):
            entry.has_failed = True

    def note_cut(self) -> None:
        self._signs.add(self.count)

    def awaits(self, frame: av.VideoFrame) -> bool:
        return frame.pts in self._pending

    def restart_point(self) -> int | None:
        """The packet to decode from, so as to get the frames that have yet to come."""
        return min((max(entry.group, 0) for entry in self._pending.values()), default=None)

    def add_frame(self, frame: av.VideoFrame) -> Iterator[TimedFrame | int]:
        """Yields the losses before this frame, and then the frame, unless it is damaged."""
        self._is_interlaced = frame.interlaced_frame
        if not (entry := self._pending.pop(-1 if frame.pts is None else frame.pts, None)):
            if frame.pts not in self._discarded:
                yield 1 if frame.is_corrupt else TimedFrame(frame, self._times.advance(None))
            return
        is_b = frame.pict_type == PictureType.B
        if is_b and self._codec.has_b_frames and not self._is_reordered:
            self._take_earliest_stamp(entry)
        if is_damaged := frame.is_corrupt or entry.has_failed:
            self._signs.add(entry.number)
        is_in_order = frame.key_frame or not (is_b and self._codec.has_b_frames)
        overdue = [e for e in self._pending.values() if self._is_overdue(e, entry, is_in_order)]
        if overdue:
            yield from self._give_up(overdue)
        yield from self._missing_before(entry)
        ticks = self._times.advance(entry.stamp)
        yield 1 if is_damaged else TimedFrame(frame, ticks, entry.is_before_gap)

    def give_up_oldest(self) -> Iterator[int]:
        """Bounds the pending packets, in a long run of them that gives no frame."""
        if len(self._pending) > 2 * _MOST_HELD_BACK:
            yield from self._give_up(list(self._pending.values())[:-_MOST_HELD_BACK])

    def give_up_all(self) -> Iterator[int]:
        return self._give_up(list(self._pending.values()))

    def _may_precede_key(self, stamp: int | None) -> bool:
        """Frames shown before their key frame need the group before, which a recording may lack."""
        if 0 <= self._group == self._first_group and self.count - self._group <= 2 * _NEARBY:
            return self._codec.has_b_frames  # they may not have stamps of their own
        return stamp is not None and self._group_stamp is not None and stamp < self._group_stamp

    def _take_earliest_stamp(self, entry: _Pending) -> None:
        """Some files, such as AVI, stamp their packets in the order of decoding."""
        for other in self._pending.values():
            if other.stamp is not None and entry.stamp is not None and other.stamp < entry.stamp:
                entry.stamp, other.stamp = other.stamp, entry.stamp

    def _is_overdue(self, other: _Pending, entry: _Pending, is_in_order: bool) -> bool:
        """Whether `other` is late. `is_in_order`: `entry` is shown after all earlier packets."""
        if other.stamp is None or entry.stamp is None or other.group > entry.group:
            return is_in_order and other.number < entry.number
        if is_in_order and other.number < entry.number:
            return other.stamp <= entry.stamp or other.group < entry.group
        # FFmpeg guesses some stamps, so they alone prove no loss.
        return other.stamp < entry.stamp and (other.has_failed or self._is_near_damage(other))

    def _is_near_damage(self, entry: _Pending) -> bool:
        if self._signs:
            self._signs = {n for n in self._signs if n >= entry.number - 8 * _NEARBY}
        # A lost P-frame leaves its gap after the B-frames that follow it in the file.
        return any(-_NEARBY <= entry.number - number <= 2 * _NEARBY for number in self._signs)

    def _give_up(self, entries: list[_Pending]) -> Iterator[int]:
        for entry in entries:
            del self._pending[entry.number]
        for entry in sorted(entries, key=lambda entry: entry.stamp or 0):
            is_optional = entry.is_optional and not self._is_near_damage(entry)
            # Each field of an interlaced frame may have a packet of its own.
            if entry.has_failed or not (is_optional or self._is_interlaced):
                self._signs.add(entry.number)
                yield from self._missing_before(entry)
                self._times.pass_over(entry.stamp)
                yield 1

    def _missing_before(self, entry: _Pending) -> Iterator[int]:
        missing = entry.missing or 0
        if entry.missing is None and self._is_near_damage(entry):
            awaited = (other.stamp for other in self._pending.values() if other.stamp is not None)
            missing = self._times.gap_before(entry.stamp)
            missing -= sum(stamp < (entry.stamp or 0) for stamp in awaited)
        elif entry.missing is None and abs(entry.number - self._splice) <= _NEARBY:
            gap = self._times.gap_before(entry.stamp)
            missing = gap if gap <= _LONGEST_LOSS_AT_SPLICE else 0
        if missing > 0:
            yield missing if missing <= _LONGEST_LOSS else 1


class _FrameTimes:
    """Gives frames times that rise, in ticks. It is told their stamps in the order of showing."""

    def __init__(self, period: float) -> None:
        self._steps: deque[float] = deque(maxlen=_STEPS_REMEMBERED)
        self._declared_period = period
        self._last: float | None = None
        self._reached: float | None = None  # the same, but counting the frames lost since
        self._offset = 0.0

    @property
    def period(self) -> float:
        """The usual time between recent frames."""
        return statistics.median(self._steps) if len(self._steps) > 2 else self._declared_period

    def gap_before(self, stamp: int | None) -> int:
        """How many frames would fit between the last one and this."""
        if stamp is None or self._reached is None:
            return 0
        return max(round((stamp + self._offset - self._reached) / self.period) - 1, 0)

    def pass_over(self, stamp: int | None) -> None:
        """Notes a lost frame. That may be noticed late, and its stamp may be damaged too."""
        if stamp is not None:
            time = stamp + self._offset
            self._reached = time if self._reached is None else max(self._reached, time)
        elif self._reached is not None:
            self._reached += self.period

    def advance(self, stamp: int | None) -> float | None:
        last = self._last
        if stamp is None:
            self.pass_over(None)
            self._last = self._reached
        elif last is None:
            self._last = stamp
        elif (step := stamp + self._offset - last) > 0:
            self._steps.append(step)
            self._last = stamp + self._offset
        elif step > -self.period * _LEAST_JUMP:  # a coarse or unsteady clock, which will catch up
            self._last = last + self.period / 100
        else:  # it has wrapped around, or another recording follows
            self._last = last + self.period
            self._offset = self._last - stamp
        self._reached = self._last
        return self._last
