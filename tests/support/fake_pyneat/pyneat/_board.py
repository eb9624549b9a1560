"""The folder that a test shares with the fake: its settings, its channels and the log of calls."""

import ctypes
import fcntl
import json
import os
import signal
import time
from pathlib import Path

from ._errors import ERROR_DISPATCHER_UNAVAILABLE, neat_error

FOLDER = Path(os.environ["FAKE_PYNEAT"])


def setting(name, clear=False):
    with (FOLDER / "control.json").open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        control = json.load(file)
        if clear and control[name]:
            file.seek(0)
            file.truncate()
            json.dump(control | {name: None}, file)
    return control[name]


def now():
    return time.monotonic() + setting("clock_ahead_seconds")


def record(call, **facts):
    with (FOLDER / "calls.jsonl").open("a") as file:
        line = {"call": call, "pid": os.getpid(), **facts}
        file.write(json.dumps(line, default=lambda member: member.name) + "\n")


def take_channel():
    """A locked file, so that processes share the channels and a dead one holds none."""
    for index in range(setting("channels")):
        file = (FOLDER / f"channel-{index}").open("w")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
        else:
            return file
    raise neat_error(ERROR_DISPATCHER_UNAVAILABLE, "no dispatcher could be had")


def hang():
    while True:
        ctypes.PyDLL(None).pause()  # PyDLL keeps the GIL


def crash():
    os.kill(os.getpid(), signal.SIGKILL)  # SIGSEGV could leave a core file
