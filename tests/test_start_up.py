"""What a new process loads, and what Ctrl-C does while it starts."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import evrun
from evrun import ops
from evrun.importing import interrupts_held
from tests.support.images import noise
from tests.support.processes import has_ended
from tests.support.waiting import eventually_sync

EXAMPLES = Path(__file__).parents[1] / "examples"
OPENS = {
    "async": "import asyncio\nasync def main(): await evrun.local()\nasyncio.run(main())",
    "sync": "evrun.sync.local()",
}
COMMAND = "import runpy; runpy.run_module('evrun', run_name='__main__')"


@pytest.fixture(autouse=True)
def _usual_ctrl_c():
    """A runner started in the background passes on an ignored SIGINT; a handled one is reset."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def python(tmp_path_factory):
    """Runs a program as a terminal's job, which must leave no temporary file."""

    @contextlib.contextmanager
    def running(code, *arguments):
        folder = tmp_path_factory.mktemp("t")
        with subprocess.Popen(
            [sys.executable, "-Werror", "-c", code, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": str(folder)},
            process_group=0,
        ) as process:
            try:
                yield process
            finally:
                process.kill()
        assert os.listdir(folder) == []

    return running


@pytest.fixture
def stuck(python, tmp_path, monkeypatch):
    """Runs a program until its daemon waits for a firmware that never answers."""
    firmware, started = tmp_path / "firmware", tmp_path / "started"
    firmware.write_text(f"#!/bin/sh\n: >'{started}'\nexec cat >/dev/null\n")
    firmware.chmod(0o755)
    monkeypatch.setenv("EVRUN_FIRMWARE", str(firmware))

    @contextlib.contextmanager
    def running(*program):
        with python(*program) as process:
            eventually_sync(started.exists)
            children = psutil.Process(process.pid).children(recursive=True)
            yield process
            eventually_sync(lambda: all(map(has_ended, children)))

    return running


def at(event, action):
    """Code that does `action` as a module is imported, or as a process is started."""
    test = "e == 'subprocess.Popen'" if event == "spawn" else f"e == 'import' and a[0] == {event!r}"
    return f"import signal, sys\nsys.addaudithook(lambda e, a: {test} and {action})\n"


def catching_ctrl_c(code):
    """The program says whether it has a child left, and then uses NumPy."""
    return f"""
import evrun, os
try:
    exec({code!r})
except KeyboardInterrupt:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        print("interrupted, with no child", evrun.DType.INT8.itemsize)
"""


def among(loaded, *packages):
    return [name for name in loaded if f"{name}.".startswith(tuple(f"{p}." for p in packages))]


def test_importing_evrun_loads_nothing_else(python):
    code = (
        "import sys, importlib.machinery, importlib.util; "  # as an editable install does
        "had = set(sys.modules); import evrun; print(*set(sys.modules) - had)"
    )
    with python(code) as program:
        assert program.communicate() == ("evrun\n", "")


def test_the_list_of_commands_loads_none_of_them(python):
    code = f"import sys; {COMMAND}; print(*sys.modules, file=sys.stderr)"
    with python(code, "--help") as program:
        text, loaded = program.communicate()
    assert "Run the daemon" in text
    assert not among(loaded.split(), "numpy", "grpc", "asyncio", "evrun.client", "evrun.daemon")


def test_the_doctor_loads_no_sdk_and_no_extra(python):
    code = f"import sys; {COMMAND}; print(*sys.modules, file=sys.stderr)"
    with python(code, "doctor", "--neat-python=/dev/null") as program:
        text, loaded = program.communicate()
    assert "instruction set" in text
    assert not among(loaded.split(), "grpc", "evrun.client", "av", "onnxruntime", "pillow_heif")


@pytest.mark.parametrize("kind", OPENS)
def test_a_private_daemon_starts_before_the_sdk_loads(python, kind):
    hook = at("spawn", "[print(*sys.modules, flush=True), os._exit(0)]")
    with python(f"{hook}import evrun, os\n{OPENS[kind]}") as program:
        loaded = program.communicate()[0].split()
    assert "evrun.client.connection.private_daemon" in loaded
    assert not among(loaded, "numpy", "grpc", "google.protobuf")


async def test_a_private_daemon_loads_only_what_it_needs(monkeypatch, capfd):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")

    def newly_loaded():
        return re.findall(r"\| +(\S+)$", capfd.readouterr().err, re.MULTILINE)

    async with evrun.local() as client:
        loaded = newly_loaded()
        await client.run(ops.Histogram(), noise((9, 9, 1)))
        await client.status()
        late = newly_loaded()  # these stop its event loop
    assert late == among(late, *sys.stdlib_module_names)
    assert "evrun.daemon.server" in loaded
    assert not among(
        loaded,
        *("evrun.client", "evrun.cli", "evrun.media", "evrun.daemon.devices.cvu.device"),
        "evrun.daemon.web_page",
        *("grpc", "typer", "rich.text", "pygments", "PIL", "prometheus_client", "ml_dtypes"),
    )


def test_threads_may_be_the_first_to_use_any_name(python):
    code = """
import evrun, pickle, concurrent.futures, sys
sys.setswitchinterval(1e-5)
names = [*evrun.__all__, "media"]
assert set(evrun.__all__) <= set(dir(evrun)) and set(evrun.sync.__all__) <= set(dir(evrun.sync))
with concurrent.futures.ThreadPoolExecutor(len(names)) as pool:
    found = list(pool.map(lambda name: getattr(evrun, name), names))
from evrun import *
assert found[:-1] == [globals()[name] for name in evrun.__all__]
assert pickle.loads(pickle.dumps(sync.Client)) is sync.Client
assert not hasattr(evrun, "Clients") and not hasattr(sync, "block")
"""
    with python(code) as program:
        assert program.communicate() == ("", "")


def test_only_a_second_ctrl_c_cuts_an_import_short():
    survived = []

    def interrupt(times):
        with interrupts_held():
            for _ in range(times):
                signal.raise_signal(signal.SIGINT)
            survived.append(times)

    for times in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            interrupt(times)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert survived == [1]


def test_loading_keeps_a_c_librarys_handler_of_ctrl_c(python):
    code = """
import evrun, faulthandler, signal
faulthandler.register(signal.SIGINT)
evrun.Error
signal.raise_signal(signal.SIGINT)
print("handled in C")
"""
    with python(code) as program:
        assert program.communicate()[0] == "handled in C\n"


def test_loading_works_on_a_thread_that_threading_takes_for_the_main_one(python):
    code = """
import _thread, evrun, sys
def load():
    try:
        print(evrun.Error.__name__)
    finally:
        done.release()
sys.modules.pop("threading", None)
(done := _thread.allocate_lock()).acquire()
_thread.start_new_thread(load, ())
done.acquire()
"""
    with python(code) as program:
        assert program.communicate() == ("Error\n", "")


@pytest.mark.parametrize(("module", "command"), [("typer", "--help"), ("structlog", "serve")])
def test_ctrl_c_while_a_command_loads(python, module, command):
    with python(at(module, "signal.raise_signal(2)") + COMMAND, command) as program:
        assert program.communicate() == ("", "evrun: interrupted\n")
    assert program.returncode == 130


@pytest.mark.parametrize("event", ["spawn", "datetime"])  # NumPy makes that an ImportError
def test_ctrl_c_while_a_program_loads_the_sdk(python, event):
    with python(at(event, "signal.raise_signal(2)") + catching_ctrl_c(OPENS["sync"])) as program:
        assert program.communicate() == ("interrupted, with no child 1\n", "")


@pytest.mark.parametrize("kind", OPENS)
def test_ctrl_c_while_a_program_waits_for_its_daemon(stuck, kind):
    with stuck(catching_ctrl_c(OPENS[kind])) as program:
        os.killpg(program.pid, signal.SIGINT)
        assert program.communicate() == ("interrupted, with no child 1\n", "")


def test_ctrl_c_while_a_daemon_waits_for_its_firmware(stuck):
    with stuck(COMMAND, "serve", "--listen=127.0.0.1:0") as program:
        program.send_signal(signal.SIGINT)
        assert (program.communicate(), program.returncode) == (("", ""), 0)


def test_ctrl_c_ends_the_demo_and_its_starting_daemon_in_silence(stuck, tmp_path):
    code = f"import runpy; runpy.run_path({str(EXAMPLES / 'demo.py')!r}, run_name='__main__')"
    with stuck(code, tmp_path) as program:
        os.killpg(program.pid, signal.SIGINT)
        assert (program.communicate(), program.returncode) == (("", ""), -signal.SIGINT)
