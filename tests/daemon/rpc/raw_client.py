"""An HTTP/2 client that does only what a test tells it to."""

import socket
import struct
from collections import defaultdict
from urllib.parse import unquote

import grpc
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

EXECUTE = "/evrun.v1.RuntimeService/Execute"
CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"

_CODES = {code.value[0]: code for code in grpc.StatusCode}


def prefix(size, is_compressed=False):
    return struct.pack(">BI", is_compressed, size)


def framed(message):
    data = message if isinstance(message, bytes) else message.SerializeToString()
    return prefix(len(data)) + data


def frame(kind, stream, body, flags=0):
    return struct.pack(">IBI", len(body) << 8 | kind, flags, stream) + body


def connected(address, source="127.0.0.1"):
    """On TCP, each `source` on loopback is another host to the daemon."""
    if not address.startswith("unix:"):
        return socket.create_connection(address.split(":"), 45, (source, 0))
    link = socket.socket(socket.AF_UNIX)
    link.settimeout(45)
    link.connect(address.removeprefix("unix:"))
    return link


class RawClient:
    """It opens no stream's window for the daemon unless it is told to."""

    def __init__(self, address, source="127.0.0.1", waits_for_settings=True):
        self.socket = connected(address, source)
        self.headers, self.bodies = defaultdict(dict), defaultdict(bytes)
        self.resets, self.ended = {}, set()
        self.goaway, self._pongs = None, 0
        self.h2 = H2Connection(H2Configuration(header_encoding="ascii"))
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        if waits_for_settings:
            self.sync()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def start(self, path, data=b"", **metadata):
        stream = self.h2.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "evrun"}
        headers["content-type"] = "application/grpc"
        headers |= {key.replace("_", "-"): value for key, value in metadata.items()}
        self.h2.send_headers(stream, list(headers.items()))
        self.send(stream, data)
        return stream

    def send(self, stream, data):
        """Sends it as the windows allow, unless the call ends first."""
        while data:
            self.until(lambda: stream in self.ended or self.window(stream) > 0)
            if stream in self.ended:
                return
            size = min(self.window(stream), self.h2.max_outbound_frame_size)
            self.h2.send_data(stream, data[:size])
            data = data[size:]
        self.flush()

    def window(self, stream):
        return self.h2.local_flow_control_window(stream)

    def status(self, stream):
        self.until(lambda: stream in self.ended)
        headers = self.headers[stream]
        return _CODES[int(headers["grpc-status"])], unquote(headers.get("grpc-message", ""))

    def sync(self):
        """Waits until the daemon has seen all that was sent, and its handlers have had a turn."""
        for pongs in range(self._pongs, self._pongs + 2):
            self.h2.ping(bytes(8))
            self.until(lambda pongs=pongs: self._pongs > pongs)

    def flush(self):
        if data := self.h2.data_to_send():
            self.socket.sendall(data)

    def until(self, condition):
        while not condition():
            self.flush()
            data = self.socket.recv(1 << 16)
            assert data, "the daemon hung up"
            for event in self.h2.receive_data(data):
                self._note(event)

    def _note(self, event):
        match event:
            case events.ResponseReceived() | events.TrailersReceived():
                self.headers[event.stream_id].update(event.headers)
            case events.DataReceived():
                self.bodies[event.stream_id] += event.data
            case events.StreamEnded():
                self.ended.add(event.stream_id)
            case events.StreamReset():
                self.ended.add(event.stream_id)
                self.resets[event.stream_id] = event.error_code
            case events.PingAckReceived():
                self._pongs += 1
            case events.ConnectionTerminated():
                self.goaway = event
