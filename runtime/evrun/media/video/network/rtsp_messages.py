"""Parses what passes over an RTSP connection: messages, and the video between them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Some cameras go on with video where the empty line should be, or after a body of no length.
_END_OF_HEAD = re.compile(rb"\n\r?\n|\n(?=\$)")
_LONGEST_MESSAGE = 1 << 20


@dataclass(repr=False)
class RtspMessage:
    first_line: str
    headers: list[str]
    body: bytes = b""

    @property
    def status(self) -> int | None:
        """None for a request."""
        reply = re.match(r"RTSP/\S+\s+([0-9]{3})", self.first_line)
        return int(reply[1]) if reply else None

    def all(self, name: str) -> list[str]:
        return [line.partition(":")[2].strip() for line in self.headers if _is(line, name)]

    def get(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def set(self, name: str, value: str) -> None:
        self.headers = [line for line in self.headers if not _is(line, name)]
        self.headers.append(f"{name}: {value}")

    def __bytes__(self) -> bytes:
        return "\r\n".join([self.first_line, *self.headers, "", ""]).encode("latin-1") + self.body


class RtspSplitter:
    def __init__(self) -> None:
        self._rest = b""

    def split(self, received: bytes) -> Iterator[RtspMessage | bytes]:
        """Raises ValueError at what cannot be RTSP."""
        data = self._rest + received
        while data := data.lstrip(b"\r\n"):
            if end := _end_of_packets(data):
                yield data[:end]
            elif not data.startswith(b"$") and (head := _END_OF_HEAD.search(data)):
                first_line, *headers = re.split(r"\r?\n", data[: head.start()].decode("latin-1"))
                message = RtspMessage(first_line.strip(), [line.rstrip() for line in headers])
                end = head.end() + max(0, int(message.get("Content-Length") or 0))
                if end > len(data):
                    break
                message.body = data[head.end() : end]
                yield message
            else:
                break
            data = data[end:]
        if len(data) > _LONGEST_MESSAGE:
            raise ValueError("not RTSP")
        self._rest = data


def _end_of_packets(data: bytes) -> int:
    """Where the whole video packets end. Each is "$", a channel, a 16-bit length and the data."""
    end, size = 0, len(data)
    while end + 4 <= size and data[end] == 0x24:
        if (following := end + 4 + (data[end + 2] << 8 | data[end + 3])) > size:
            break
        end = following
    return end


def _is(line: str, name: str) -> bool:
    return line.partition(":")[0].strip().lower() == name.lower()
