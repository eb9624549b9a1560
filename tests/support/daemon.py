"""A real daemon in a process of its own, on a Unix socket and on loopback."""

import contextlib
import json
import os
import subprocess
import sys

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from evrun.v1 import runtime_pb2, runtime_pb2_grpc
from tests.support import forks
from tests.support.processes import has_ended
from tests.support.waiting import eventually, eventually_sync

EVRUN = (sys.executable, "-m", "evrun")


class Daemon:
    def __init__(self, folder, *flags, env=None, command=EVRUN, listen=None, may_fork=True):
        self.folder = folder
        self._log_path = folder / "log"
        addresses = [f"unix:{folder}/s", "127.0.0.1:0"] if listen is None else listen
        listen = [f"--listen={address}" for address in addresses]
        start = forks.Process if may_fork and forks.can_fork(command) else subprocess.Popen
        with self._log_path.open("a") as log:
            self.process = start(
                [*command, "serve", *listen, *flags], stderr=log, env={**os.environ, **(env or {})}
            )
        eventually_sync(lambda: self.events("serving") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        bound = self.events("serving")[0]["listen"]
        self.address, self.tcp_address = bound[0], bound[-1]
        self.channel = grpc.insecure_channel(
            self.address, [("grpc.max_receive_message_length", -1)]
        )
        self.stub = runtime_pb2_grpc.RuntimeServiceStub(self.channel)
        assert self.is_healthy()
        self._a65 = sorted(self._children(), key=lambda c: (c.create_time(), c.pid))[1:]

    def log(self):
        return self._log_path.read_text()

    def forget_log(self):
        self._log_path.write_text("")

    def events(self, name):
        lines = [
            line for line in self.log().splitlines() if line.startswith("{") and line[-1] == "}"
        ]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def status(self):
        return self.stub.GetStatus(runtime_pb2.GetStatusRequest())

    def is_healthy(self):
        response = health_pb2_grpc.HealthStub(self.channel).Check(health_pb2.HealthCheckRequest())
        return response.status == response.SERVING

    def firmware(self):
        """The ev74 firmware's process. The a65's starts second, and nothing makes it restart."""
        return next(child for child in self._children() if child not in self._a65)

    def _children(self):
        return [c for c in psutil.Process(self.process.pid).children() if not has_ended(c)]

    @contextlib.contextmanager
    def device_paused(self):
        """The device takes jobs, and finishes none until the block ends."""
        firmware = self.firmware()
        firmware.suspend()
        eventually_sync(lambda: firmware.status() == psutil.STATUS_STOPPED)
        try:
            yield firmware
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                firmware.resume()

    def notice_fault(self):
        """A soft device sees its firmware die by itself."""

    async def holds_jobs(self, count):
        """Waits until one job is on the device and `count` are accepted in all."""

        def reached():
            status = self.status()
            return status.devices[0].busy and status.jobs_in_flight == count

        await eventually(reached, f"{count} jobs in flight")

    def wait_until_empty(self):
        def empty():
            status = self.status()
            return not (
                status.allocated_bytes
                or status.leased_bytes
                or status.staging_bytes
                or status.jobs_in_flight
                or len(status.sessions) > 1  # the fixture that warms the process keeps one
            )

        eventually_sync(empty, "the daemon to hold nothing")
        assert "Traceback" not in self.log()

    def close(self):
        self.channel.close()
        self.process.terminate()
        self.process.wait()
        assert "Traceback" not in self.log()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
