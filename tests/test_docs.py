"""The manual's Python examples run, its links lead somewhere, and its settings are the code's."""

import inspect
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import evrun
from docs import generate_tables
from docs.images.draw_layouts import FIGURES, draw
from evrun.config.rules import flag_of
from evrun.daemon.settings import load_settings
from tests.pipelines.colour_models import write_detector
from tests.promises import surface
from tests.support import forks

ROOT = Path(__file__).parents[1]
NO_NODE = shutil.ignore_patterns("node")
PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "examples/README.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
]


def examples(language, pages):
    """Each block of code, with the output that the page shows straight after it, if any."""
    pattern = rf"```{language}\n(.*?)```\n(?:\n```text\n(.*?)```)?"
    return [
        pytest.param(page, code, shown, id=f"{page.name} {number}")
        for page in pages
        for number, (code, shown) in enumerate(re.findall(pattern, page.read_text(), re.S), 1)
    ]


@pytest.fixture(scope="module")
def with_sdk():
    """A fork server that has loaded what most examples spend their time loading."""
    modules = ("client.blocking", "client.connection.grpc_transport", "media", "ops")
    with forks.server_with(*(f"evrun.{name}" for name in modules), "av", "PIL.Image") as server:
        yield server


def write_detr(folder):
    """A tiny detector stands in for the real one."""
    (folder / "build/models").mkdir(parents=True)
    write_detector(folder / "build/models/detr.onnx")


def run_python(arguments, folder, server=None):
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "reference").symlink_to(ROOT / "kernels/reference")  # the models are not installed
    return forks.run([sys.executable, *arguments], cwd=folder, server=server)


TUTORIAL = ROOT / "docs/tutorial.md"
# These need cameras and models. tests/pipelines/test_models.py runs the guide's.
PLAIN_PAGES = [page for page in PAGES if page not in (TUTORIAL, ROOT / "docs/guides/models.md")]


@pytest.mark.parametrize(("page", "code", "shown"), examples("python", PLAIN_PAGES))
def test_example(page, code, shown, daemon, with_sdk, tmp_path):
    if "os.memfd_create" in code and not hasattr(os, "memfd_create"):
        pytest.skip("this Python was built without os.memfd_create")
    if "models=" in code:
        pytest.importorskip("onnxruntime")
        write_detr(tmp_path)
    has_own_daemon = page.name in ("connecting.md", "pipelines.md")
    if page.parent.name in ("guides", "operations") and not has_own_daemon:
        # Starting a daemon takes most of an example's time, and the other pages show that it works.
        # Pipelines would leave their processes in a daemon that other tests share.
        code = code.replace(".local()", f".connect({daemon.address!r})")
    # The first pages that a user reads load the SDK for themselves.
    is_first = page.name in ("README.md", "connecting.md")
    ended = run_python(["-c", code], tmp_path, None if is_first else with_sdk)
    assert (ended.returncode, ended.stderr) == (0, "")
    if shown:
        assert ended.stdout == shown


@pytest.mark.parametrize(("step", "line"), [(0, r"is (dim|bright)"), (1, r"#\d+ is a red at \[.*")])
def test_program_of_the_tutorial(step, line, start_daemon, tmp_path):
    """Each goes with one settings file, and runs until it is stopped."""
    if step:
        pytest.importorskip("onnxruntime")
    settings, code = (examples(kind, [TUTORIAL])[step].values[1] for kind in ("toml", "python"))
    name = ("demo.toml", "detect.toml")[step]
    write_detr(tmp_path)
    config = shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=NO_NODE) / name
    assert tomllib.loads(config.read_text()) == tomllib.loads(settings)
    environment = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path)}
    start_daemon(f"--config={config}", listen=[], env=environment)
    command = [sys.executable, "-u", "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as program:
        first = program.stdout.readline()
        program.kill()
    assert re.fullmatch(rf"frame \d+:? {line}\n", first)


@pytest.mark.parametrize(("page", "command", "shown"), examples("sh", [TUTORIAL]))
def test_command_of_the_tutorial(page, command, shown, daemon, tmp_path):
    ended = run_python(["-m", *command.split(), "--connect", daemon.address], tmp_path)
    assert ended.returncode == 0, ended.stderr
    for line in shown.splitlines():
        assert line.partition(" the kernel took")[0] in ended.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    """As a git host follows them. Only `make docs` knows the anchors that docstrings generate."""
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor and not anchor.startswith("evrun."):
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_navigation_lists_every_page():
    listed = re.findall(r"^ +- (?:.*: )?(\S+\.md)$", (ROOT / "mkdocs.yml").read_text(), re.M)
    pages = {ROOT / "docs" / page for page in listed if not page.startswith("repository/")}
    assert pages == set(ROOT.glob("docs/**/*.md"))


def exported():
    """Each public name, such as `evrun.media.Frame`, with what it stands for."""
    modules = (evrun, evrun.ops, evrun.media, evrun.stages, evrun.sync)
    named = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    return {name: thing for name, thing in named.items() if not inspect.ismodule(thing)}


def test_the_reference_renders_every_exported_name():
    reference = "".join(page.read_text() for page in ROOT.glob("docs/reference/**/*.md"))
    rendered = set(re.findall(r"^::: (\S+)", reference, re.M))
    assert exported().keys() - rendered == set()


def test_everything_public_has_a_docstring():
    public = exported()
    for name, cls in exported().items():
        for base in getattr(cls, "__mro__", ()):
            if base.__module__.startswith(("evrun", "evkernels")):
                public |= {
                    f"{name}.{member}": getattr(cls, member)
                    for member, value in vars(base).items()
                    if not member.startswith("_")
                    and (inspect.isroutine(value) or isinstance(value, property))
                }
    # A dataclass or a named tuple that has none is given its signature for one.
    bare = re.compile(r"|\w+\(.*\)")
    assert "evrun.Client.run" in public
    assert [name for name, thing in public.items() if bare.fullmatch(thing.__doc__ or "")] == []


def test_the_pictures_of_layouts_are_current():
    """If not, run `python docs/images/draw_layouts.py docs/images`."""
    drawn = {f"../images/{name}.svg": draw(spec) for name, spec in FIGURES.items()}
    shown = re.findall(r"\]\((\.\./images/.*?)\)", (ROOT / "docs/reference/tensors.md").read_text())
    assert {path: (ROOT / "docs/reference" / path).read_text() for path in shown} == drawn


@pytest.mark.parametrize("page", generate_tables.PAGES, ids=lambda page: page.name)
def test_the_tables_of_flags_and_settings_are_current(page):
    """If not, run `python docs/generate_tables.py`."""
    assert page.read_text() == generate_tables.with_current_tables(page.read_text())


def test_the_reference_has_every_flag_and_setting():
    named = re.findall(
        r"`(-*\w[\w-]*)", "".join(page.read_text() for page in generate_tables.PAGES)
    )
    flags = {line.split()[-1] for line in surface.recorded() if re.match(r"\$ evrun \w+ -", line)}
    assert len(flags) > 70
    assert flags <= {name if name.startswith("-") else flag_of(name) for name in named}


def test_the_example_of_a_settings_file(tmp_path):
    (example,) = re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs/guides/running-a-daemon.md").read_text(), re.S
    )
    (tmp_path / "evrun.toml").write_text(example)
    assert load_settings({}, str(tmp_path / "evrun.toml"), {}).limits.memory_bytes == 2 << 30


def test_the_examples_of_cameras_and_of_a_pipeline(tmp_path, start_daemon):
    for page in ("guides/daemon-cameras.md", "reference/pipelines.md"):
        (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
        (tmp_path / f"{Path(page).stem}.toml").write_text(example)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    daemon = start_daemon(f"--config={tmp_path}/daemon-cameras.toml", "--insecure")
    with evrun.sync.connect(daemon.address) as client:
        with client.watch("exposure", "demo") as results:
            assert next(results)["preview"].startswith(b"\xff\xd8")
        with client.watch(evrun.Pipeline.load(tmp_path / "pipelines.toml"), "demo") as results:
            assert next(results)["tensor"].tensor.spec.nbytes == 640 * 640 * 16
