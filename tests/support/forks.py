"""Python processes that start with evrun already imported, which is most of the cost of a start.

Each is a process of its own, with the given arguments, environment and streams, and it exits as
any other does. Use `subprocess` for a test of imports, or of what Python or the loader reads as it
starts: the locale, PYTHON* and LD_* variables, and resource limits.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time

from tests.support import fork_server
from tests.support.waiting import pause_after

_lock = threading.Lock()
_server = None
_unreaped = set()


@contextlib.contextmanager
def serving():
    """Processes can be forked until the block ends, which kills any that are left."""
    global _server
    with server_with() as _server:
        yield


@contextlib.contextmanager
def server_with(*modules):
    """A `server` for `Process`, which has imported these as well as the daemon."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", fork_server.__file__, str(theirs.fileno()), *modules]
    with theirs:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    with process, ours:
        yield ours


def unreaped():
    """The ids of those that run, or that nobody has waited for."""
    return set(_unreaped)


def can_fork(command):
    return command[0] == sys.executable and command[1] in ("-m", "-c")


def _ask(server, request, fds=()):
    with _lock:
        socket.send_fds(server, [json.dumps(request).encode()], fds)
        answer = server.recv(fork_server.LARGEST_MESSAGE)
    assert answer, "the fork server has died"
    return json.loads(answer)


class Process:
    """The part of `subprocess.Popen` that tests use. A stream is an open file, or None for ours."""

    def __init__(
        self, command, *, stdin=None, stdout=None, stderr=None, env=None, cwd=None, server=None
    ):
        assert can_fork(command), command
        self.args, self.returncode = command, None
        self._server = server or _server
        self._reaping = threading.Lock()  # until it is reaped, its id is nobody else's
        request = {
            "arguments": [os.fspath(word) for word in command[1:]],
            "env": dict(os.environ if env is None else env),
            "cwd": os.path.abspath(cwd or "."),
        }
        files = zip((stdin, stdout, stderr), fork_server.STREAMS, strict=True)
        fds = [file.fileno() if file else ours for file, ours in files]
        self.pid = _ask(self._server, request, fds)
        _unreaped.add(self.pid)

    def poll(self):
        with self._reaping:
            if self.returncode is None:
                self.returncode = _ask(self._server, {"poll": self.pid})
                if self.returncode is not None:
                    _unreaped.remove(self.pid)
        return self.returncode

    def wait(self, timeout=None):
        started = time.monotonic()
        while self.poll() is None:
            waited = time.monotonic() - started
            if timeout is not None and waited > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(pause_after(waited))
        return self.returncode

    def send_signal(self, number):
        with self._reaping:
            if self.returncode is None:
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(command, **options):
    """As `subprocess.run`, capturing both outputs as text."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = Process(command, stdout=stdout, stderr=stderr, **options)
        try:
            process.wait()
        finally:
            process.kill()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(
            command, process.returncode, stdout.read(), stderr.read()
        )
