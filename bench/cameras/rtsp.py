"""A real RTSP server on loopback, and cameras that publish to it."""

import contextlib
import io
import itertools
import json
import shutil
import subprocess
import threading
import time
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av

from bench.servers import reserved_address

MEDIAMTX = shutil.which("mediamtx") or shutil.which(
    "mediamtx", path=Path(__file__).parents[2] / "build/mediamtx/bin"
)
MISSING = (
    "mediamtx, the RTSP server, is not on PATH; .ci/install-conda-program mediamtx installs it"
)
USER, PASSWORD = "viewer", "hunter2"

Packets = Sequence[tuple[bytes, bool]]  # each with whether it is a key frame

_START_SECONDS = 45


class RtspServer:
    """Anybody may publish. Paths under private/ need USER and PASSWORD to be read."""

    def __init__(self, folder: Path, certificate: Any = None, **more_settings: object) -> None:
        """With a trustme `certificate`, it also speaks RTSPS, at `secure_address`."""
        self._folder = folder
        self._resources = contextlib.ExitStack()
        self.address = self._resources.enter_context(reserved_address())
        self._paths = itertools.count()
        anybody = [{"action": "publish"}, {"action": "read", "path": "~^open/"}]
        settings = {
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt", "api", "metrics"), False),
            "rtspAddress": self.address,
            "rtspTransports": ["tcp"],
            "readTimeout": "300s",
            "writeQueueSize": 8192,
            "authInternalUsers": [
                {"user": "any", "permissions": anybody},
                {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": None},
            **more_settings,
        }
        if certificate:
            self.secure_address = self._resources.enter_context(reserved_address())
            certificate.private_key_and_cert_chain_pem.write_to_path(folder / "pem")
            settings |= {"rtspEncryption": "optional", "rtspsAddress": self.secure_address}
            settings |= {"rtspServerKey": "pem", "rtspServerCert": "pem"}
        (folder / "mediamtx.yml").write_text(json.dumps(settings))
        self.start()

    def start(self) -> None:
        assert MEDIAMTX, MISSING
        with (self._folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [MEDIAMTX, "mediamtx.yml"], cwd=self._folder, stdout=log, stderr=log
            )
        deadline = time.monotonic() + _START_SECONDS
        while "listener opened" not in self.log():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"mediamtx did not start: {self.log()}")
            time.sleep(0.005)
        assert self.process.poll() is None, self.log()

    def log(self) -> str:
        return (self._folder / "log").read_text()

    def new_url(self, folder: str = "open") -> str:
        return f"rtsp://{self.address}/{folder}/{next(self._paths)}"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._resources.close()


class Publisher:
    """A camera that sends its H.264 packets round and round, while `sending` is set."""

    def __init__(self, url: str, packets: Packets, fps: int = 30, template: Any = None) -> None:
        """For another codec, `template` is a stream of it."""
        self.url = url
        self.sent = 0
        self.sending = threading.Event()
        self.sending.set()
        self._is_done = False
        self._output = av.open(
            url, "w", "rtsp", {"rtsp_transport": "tcp", "strict": "experimental"}
        )
        with contextlib.ExitStack() as stack:
            if not template:
                sample = stack.enter_context(av.open(io.BytesIO(packets[0][0]), format="h264"))
                template = sample.streams.video[0]
            self._stream = self._output.add_stream_from_template(template)
        self._output.start_encoding()
        self._thread = threading.Thread(target=self._send, args=(packets, fps))
        self._thread.start()

    def _send(self, packets: Packets, fps: int) -> None:
        due = time.monotonic()
        for number, (data, is_key) in enumerate(itertools.cycle(packets)):
            self.sending.wait()
            if self._is_done:
                return
            packet = av.Packet(data)
            packet.stream, packet.time_base = self._stream, Fraction(1, fps)
            packet.pts = packet.dts = number
            packet.is_keyframe = is_key
            try:
                self._output.mux(packet)
            except av.FFmpegError:
                return  # the server was killed
            self.sent += 1
            due = max(due + 1 / fps, time.monotonic())
            time.sleep(max(0, due - time.monotonic()))  # a camera's pace

    def close(self) -> None:
        self._is_done = True
        self.sending.set()
        self._thread.join()
        with contextlib.suppress(av.FFmpegError):
            self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
