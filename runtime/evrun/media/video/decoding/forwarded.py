"""Turns a stream's packets into messages, and those back into packets in another process."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, cast

import av
from av.packet import PacketSideData, PktSideDataT, packet_sidedata_type_from_literal
from av.sidedata.sidedata import Type

from evrun.media.video.decoding.decoder import BareStream, Decoder
from evrun.media.video.decoding.recordings.files import Ending, Replay
from evrun.media.video.decoding.recordings.packets import CheckedPacket, DamageSign
from evrun.media.video.raw_frames import fraction_in, ratio_of
from evrun.media.video.source import Source, refusal
from evrun.v1 import stream_pb2 as pb
from evrun.wire.convert import enum_number

CODECS = {"h264": pb.CODEC_H264, "hevc": pb.CODEC_HEVC, "mjpeg": pb.CODEC_MJPEG}

_SIGNS = {
    DamageSign.CORRUPT: pb.DAMAGE_CORRUPT,
    DamageSign.SPLICE: pb.DAMAGE_SPLICE,
    DamageSign.BEFORE_GAP: pb.DAMAGE_BEFORE_GAP,
}
_SIGNS_BY_NUMBER = {number: sign for sign, number in _SIGNS.items()}
_TAGS: Any = ("colorspace", "color_primaries", "color_trc", "color_range")
_MAY_TURN = ("mov", "matroska", "hls")  # the containers that have a display matrix
_MATRIX_BYTES = 36
_MOST_REORDERED = 16
_MOST_TAG = 255
_MOST_UNDECLARED_PIXELS = 4096 * 2304  # how far a stream may grow without a new header
_PADDED_SIDE = 128  # FFmpeg counts the pixels of a buffer, and not those that show
_REPLAYED_PACKETS, _MOST_REPLAYED_BYTES = 130, 16 << 20


def header_of(
    decoder: Decoder,
    source: Source,
    time_base: Fraction | None,
    container_format: str,
    first: "av.Packet[Any]",
) -> pb.StreamHeader:
    """The decoder is of no more use afterwards."""
    codec = decoder.codec
    header = pb.StreamHeader(
        codec=CODECS[codec.name],
        width=codec.width,
        height=codec.height,
        extradata=codec.extradata or b"",
        time_base=ratio_of(time_base),
        container_aspect=ratio_of(decoder.fixed_aspect),
        codec_aspect=ratio_of(codec.sample_aspect_ratio),
        reorder_depth=codec.reorder_depth,
    )
    for tag in _TAGS:
        setattr(header, tag, int(getattr(codec, tag)))
    if source.color_matrix:
        header.color_matrix = enum_number(header, "color_matrix", source.color_matrix)
    if container_format.startswith(_MAY_TURN):  # PyAV shows the matrix only on a decoded frame
        for frame in (decoder.frames(first) or []) + (decoder.frames(None) or []):
            header.display_matrix = bytes(frame.side_data.get(Type.DISPLAYMATRIX) or b"")
    return header


def message_of(packet: "av.Packet[Any]") -> pb.Packet:
    message = pb.Packet(
        data=bytes(packet), pts=packet.pts, dts=packet.dts, is_key=packet.is_keyframe
    )
    if packet.has_sidedata("new_extradata"):
        message.extradata = bytes(packet.get_sidedata("new_extradata"))
    return message


def message_of_recorded(checked: CheckedPacket) -> pb.Packet:
    message = message_of(checked.packet)
    message.is_discard, message.follows_skip = checked.is_discard, checked.follows_skip
    if checked.stamp is not None:
        message.lag_ticks = checked.stamp - (_stamp_of(message) or 0)
    if checked.missing is not None:
        message.missing_before = checked.missing
    if checked.sign:
        message.damage = _SIGNS[checked.sign]
    return message


class ForwardedStream:
    """The receiving end of one header and its packets. A client wrote them, so it checks them."""

    def __init__(self, header: pb.StreamHeader, source: Source, most_pixels: int) -> None:
        names = {number: name for name, number in CODECS.items()}
        if header.codec not in names:
            raise refusal(source, f"must be H.264, H.265 or MJPEG, got the codec {header.codec}")
        width, height = header.width, header.height
        if width * height > most_pixels or max(width, height) >= 1 << 16:
            raise refusal(
                source, f"declares {width}x{height} pixels, and picture_pixels is {most_pixels}"
            )
        if len(header.display_matrix) not in (0, _MATRIX_BYTES):
            size = len(header.display_matrix)
            raise refusal(source, f"needs {_MATRIX_BYTES} bytes of display_matrix, got {size}")
        self._header, self._codec_name = header, names[header.codec]
        self.time_base = fraction_in(header.time_base)
        padded = (width + _PADDED_SIDE) * (height + _PADDED_SIDE)
        self.most_pixels = max(padded, min(most_pixels, _MOST_UNDECLARED_PIXELS))

    def new_stream(self) -> BareStream:
        header = self._header
        codec: Any = av.CodecContext.create(self._codec_name, "r")
        codec.width, codec.height = header.width, header.height
        codec.extradata = header.extradata or None
        codec.reorder_depth = min(header.reorder_depth, _MOST_REORDERED)
        codec.options = {"max_pixels": str(self.most_pixels)}
        for tag in filter(header.HasField, _TAGS):
            setattr(codec, tag, min(getattr(header, tag), _MOST_TAG))
        if aspect := fraction_in(header.codec_aspect):
            codec.sample_aspect_ratio = aspect
        return BareStream(codec, fraction_in(header.container_aspect))

    def packet_from(self, message: pb.Packet) -> "av.Packet[Any]":
        data = message.data or b"\0"  # an empty packet would tell the decoder to finish
        packet: av.Packet[Any] = av.Packet(len(data))  # only this form has FFmpeg's padding
        packet.update(data)
        packet.pts = message.pts if message.HasField("pts") else None
        packet.dts = message.dts if message.HasField("dts") else None
        packet.is_keyframe = message.is_key
        if self.time_base:
            packet.time_base = self.time_base
        _attach(packet, "display_matrix", self._header.display_matrix)
        _attach(packet, "new_extradata", message.extradata)
        return packet


class ForwardedRecording:
    """A `Recording` whose file another process reads."""

    def __init__(
        self,
        forwarded: ForwardedStream,
        frame_ticks: float,
        messages: Iterator[pb.Packet | pb.RecordingEnd],
    ) -> None:
        self.stream, self.time_base = forwarded.new_stream(), forwarded.time_base
        self.period = frame_ticks if 1e-6 < frame_ticks < 1e12 else 1.0
        self.ending = Ending()
        self._forwarded, self._messages = forwarded, messages
        self._recent = deque[pb.Packet]()  # from the key frame that a replay may start at
        self._keys = deque[int]()
        self._count = self._recent_bytes = 0

    def packets(self) -> Iterator[CheckedPacket]:
        for message in self._messages:
            if isinstance(message, pb.RecordingEnd):
                self.ending = Ending(*(getattr(message, name) for name in Ending._fields))
                return
            self._remember(message)
            stamp = _stamp_of(message)
            yield CheckedPacket(
                self._forwarded.packet_from(message),
                None if stamp is None else stamp + message.lag_ticks,
                message.missing_before if message.HasField("missing_before") else None,
                message.follows_skip,
                _SIGNS_BY_NUMBER.get(message.damage),
                message.is_discard,
            )

    @contextlib.contextmanager
    def replay(self, start: int, stop: int) -> Iterator[Replay | None]:
        if (first := self._count - len(self._recent)) > start:
            yield None
            return
        messages = itertools.islice(self._recent, start - first, stop - first)
        yield self._forwarded.new_stream(), map(self._forwarded.packet_from, messages)

    def _remember(self, message: pb.Packet) -> None:
        recent, keys = self._recent, self._keys
        if message.is_key:
            keys.append(self._count)
        self._count += 1
        recent.append(message)
        self._recent_bytes += _weight(message)
        while len(keys) > 1 and keys[1] < self._count - _REPLAYED_PACKETS:
            keys.popleft()
        needed = self._count - (keys[0] if keys else 0)
        while len(recent) > needed or self._recent_bytes > _MOST_REPLAYED_BYTES:
            self._recent_bytes -= _weight(recent.popleft())


def _weight(message: pb.Packet) -> int:
    return message.ByteSize() + 1024  # with its objects


def _stamp_of(message: pb.Packet) -> int | None:
    if message.HasField("pts"):
        return message.pts
    return message.dts if message.HasField("dts") else None


def _attach(packet: "av.Packet[Any]", kind: PktSideDataT, data: bytes) -> None:
    if data:
        side_data = cast(Any, PacketSideData)(packet_sidedata_type_from_literal(kind), len(data))
        side_data.update(data)
        packet.set_sidedata(side_data)
