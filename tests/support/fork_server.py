"""Imports what `evrun serve` imports, once, and forks a process for each request.

Usage: fork_server.py SOCKET_FD [MODULE...]. `forks.py` is the other end.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import types

import typer

from evrun.importing import without_rich

LARGEST_MESSAGE = 1 << 18
STREAMS = (0, 1, 2)

# No more than a daemon has loaded before it serves, so that a late import is still late.
_PRELOADED = (
    "evrun.cli.app",
    "evrun.cli.serve",
    "evrun.daemon.telemetry.logs",
    "evrun.daemon.server",
)


def serve(owner):
    """Returns in each child, with its request. The server itself exits when its owner hangs up."""
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the owner has yet to tidy up
    children = set()
    while True:
        message, fds, _, _ = socket.recv_fds(owner, LARGEST_MESSAGE, len(STREAMS))
        if not message:
            break
        request = json.loads(message)
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            children.discard(pid)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        elif answer := os.fork():
            children.add(answer)
        else:
            signal.signal(signal.SIGINT, on_interrupt)
            for fd, stream in zip(fds, STREAMS, strict=True):
                os.dup2(fd, stream)
                os.close(fd)
            return request
        for fd in fds:
            os.close(fd)
        owner.send(json.dumps(answer).encode())
    for pid in children:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    sys.exit()


def become(arguments, env, cwd):
    """Does what Python does with `-m MODULE ...` or `-c CODE ...`."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    option, program, *rest = arguments
    sys.argv[:] = option, *rest
    sys.path.insert(0, cwd)
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        sys.modules["__main__"] = module = types.ModuleType("__main__")
        exec(program, vars(module))


def preload():
    with without_rich():
        for name in _PRELOADED:
            importlib.import_module(name)
    # Typer imports much of itself only when it first parses a flag.
    app = typer.Typer(add_completion=False)
    app.command("nothing")(lambda word="": None)
    typer.main.get_command(app).make_context("nothing", ["--word", "any"])


def main(owner_fd, *modules):
    gc.disable()
    preload()
    for name in modules:
        importlib.import_module(name)
    gc.freeze()  # or a child's first full collection would copy every page
    gc.enable()
    assert len(os.listdir("/proc/self/task")) == 1, "an import started a thread, which no fork has"
    with socket.socket(fileno=int(owner_fd)) as owner:
        request = serve(owner)
    become(**request)


if __name__ == "__main__":
    main(*sys.argv[1:])
