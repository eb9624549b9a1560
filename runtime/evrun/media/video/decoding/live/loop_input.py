"""Plays a recording for ever at its own rate, as if it were a camera."""

import threading
import time

import av
from av.container import InputContainer

from evrun.errors import Error
from evrun.media.video.decoding.live.inputs import CameraInput, DuePackets
from evrun.media.video.decoding.live.packet_queue import PacketQueue
from evrun.media.video.decoding.recordings.files import is_photograph, open_file
from evrun.media.video.decoding.recordings.packets import demux
from evrun.media.video.source import Source, refusal

_LONGEST_PAUSE_SECONDS = 10  # a longer gap in the times is a splice, or damage
_LONGEST_CATCH_UP_SECONDS = 0.5


class _Pause(threading.Event):
    """What stands for the connection: the wait until the next packet is due."""

    failure: Error | None = None

    def interrupt(self) -> None:
        self.set()

    def close(self) -> None:
        self.set()


class LoopInput(CameraInput):
    connection: _Pause

    def __init__(self, source: Source, queue: PacketQueue) -> None:
        self.source, self._queue = source, queue
        self.connection = _Pause()

    def open(self) -> InputContainer:
        if is_photograph(self.source):
            raise refusal(self.source, "is a photograph; a camera needs a video file")
        return open_file(self.source)

    def packets(self, container: InputContainer, video: av.VideoStream) -> DuePackets:
        """Its times go on rising from one lap to the next."""
        tick = float(video.time_base or 1)
        period = max(round(1 / (float(video.guessed_rate or 25) * tick)), 1)
        is_reordered, due, lap_start = video.codec_context.has_b_frames, time.monotonic(), 0
        while True:
            last, offset, first, ticks = None, None, lap_start, lap_start
            with open_file(self.source) as lap:  # not every format can seek
                for packet in demux(lap, []):
                    if packet.stream_index != video.index:
                        continue
                    dts, pts = packet.dts, packet.pts
                    jump = period if dts is None or last is None else dts - last
                    step = jump if 0 < jump * tick <= _LONGEST_PAUSE_SECONDS else period
                    if pts is not None:
                        offset = ticks - pts if offset is None else offset + step - jump
                        pts += offset
                    elif not is_reordered:  # or the order of the packets is not that of the frames
                        pts = ticks
                    packet.dts, packet.pts, last, ticks = None, pts, dts, ticks + step
                    lap_start = max(lap_start, ticks if pts is None else pts + period)
                    due = max(due + step * tick, time.monotonic() - _LONGEST_CATCH_UP_SECONDS)
                    self._queue.expect_silence(due - time.monotonic())
                    if self.connection.wait(due - time.monotonic()):
                        return
                    yield packet, None
            if ticks == first:
                raise refusal(self.source, "has no frame that can be decoded")
