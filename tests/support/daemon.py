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
    workspace_pages = 1  # of a job of `HistogramJobs`
    device_index = 0  # in a status, of the device that runs it

    def __init__(self, folder, *flags, env=None, command=EVRUN, listen=None, may_fork=True):
        self.folder = folder
        self._log_path = folder / "log"
        addresses = [f"unix:{folder}/s", "127.0.0.1:0"] if listen is None else listen
        listen = [f"--listen={address}" for address in addresses]
        start = forks.Process if may_fork and forks.can_fork(command) else subprocess.Popen
        env = {**os.environ, **(env or {})}
        with self._log_path.open("a") as log, (folder / "output").open("w") as output:
            command = [*command, "serve", *listen, *flags]
            self.process = start(command, stdout=output, stderr=log, env=env)
        eventually_sync(lambda: self.events("serving") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        bound = self.events("serving")[0]["listen"]
        self.address, self.tcp_address = bound[0], bound[-1]
        self.channel = grpc.insecure_channel(
            self.address, [("grpc.max_receive_message_length", -1)]
        )
        self.stub = runtime_pb2_grpc.RuntimeServiceStub(self.channel)
        assert self.is_healthy()

    def log(self):
        return self._log_path.read_text()

    def output(self):
        return eventually_sync((self.folder / "output").read_text, "the daemon to print")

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
        """The process that takes the next ev74 job, unless a step is paused."""
        return self.firmwares()[0]

    def firmwares(self, target="ev74"):
        """The target's processes, oldest first. Only a soft device labels them."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                command = child.cmdline()
                if {"evrun.pipelines.process", "evrun.model_process", "evrun.web"} & set(command):
                    continue
                if command and (command[-1] == "a65") == (target == "a65") and not has_ended(child):
                    found.append(child)
        return sorted(found, key=lambda child: (child.create_time(), child.pid))

    def model_processes(self, name=None):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "evrun.model_process" in (command := child.cmdline()) and not has_ended(child):
                    found += [child] * (name in (None, command[-1]))
        return found

    def pipeline_processes(self, role):
        """The role is "cameras", "publishers" or "pictures"."""
        return self._children_ending("evrun.pipelines.process", role)

    def web_processes(self):
        return self._children_ending("evrun.web")

    def _children_ending(self, *words):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if tuple(child.cmdline()[-len(words) :]) == words:
                    found.append(child)
        return [child for child in found if not has_ended(child)]

    @contextlib.contextmanager
    def device_paused(self):
        """The device takes jobs, and finishes none until the block ends.

        A step that uses no CPU is never paused for another, unless it is background work.
        """
        firmware = eventually_sync(self.firmwares, "the firmware to start")[0]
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
            return status.devices[self.device_index].busy and status.jobs_in_flight == count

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
