"""The files in deploy/ agree with the daemon, and with each other."""

import json
import os
import re
import shlex
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import DEVNULL

import grpc
import pytest
import yaml

import evrun
from evrun import cli, stages
from evrun.daemon import server
from evrun.daemon.rpc.access import Access
from evrun.daemon.server import require_safe_addresses
from evrun.daemon.settings import OVERHEAD_BYTES, SETTINGS, load_settings
from evrun.daemon.telemetry import logs
from evrun.errors import InvalidRequest
from evrun.wire.side_socket import side_socket_path
from tests.deploy.files import DEPLOY, ROOT
from tests.deploy.fleet import TOKEN
from tests.support.daemon import EVRUN
from tests.support.waiting import eventually_sync

_STOP_MARGIN_SECONDS = 15

UNIT = dict(re.findall(r"^(\w+)=(.*)", (DEPLOY / "evrun.service").read_text(), re.M))
DAEMON_SET, SERVICE, POLICY = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
POD = DAEMON_SET["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
EXAMPLE = (DEPLOY / "evrun.toml").read_text()
EXAMPLE_CAMERAS = re.sub("^# ?", "", EXAMPLE[EXAMPLE.index("# [cameras.") :], flags=re.M)

# What MemoryDenyWriteExecute does on Linux 6.3 and later. Children inherit it.
_DENY_WRITE_EXECUTE = "import ctypes, os, sys; assert not ctypes.CDLL(None).prctl(65, 1, 0, 0, 0)"


def accepted(settings):
    require_safe_addresses(settings, Access(settings))
    return settings


@pytest.fixture
def settings_of(monkeypatch):
    """Runs a command line as far as the point where it would serve."""

    def parse(arguments):
        seen = []

        async def record(settings, reload):
            seen.append(settings)

        monkeypatch.setattr(server, "serve", record)
        monkeypatch.setattr(logs, "configure_logs", lambda _: None)
        with ThreadPoolExecutor(1) as thread:  # asyncio.run would unset this thread's loop
            thread.submit(cli.main, arguments).result()
        return seen[0]

    return parse


def test_the_unit_runs_the_example_configuration(settings_of):
    _, *arguments = shlex.split(UNIT["ExecStart"].replace("/etc/evrun", shlex.quote(str(DEPLOY))))
    settings = accepted(settings_of(arguments))
    assert settings.listen == (f"unix:/run/{UNIT['RuntimeDirectory']}/evrun.sock",)
    assert int(UNIT["TimeoutStopSec"]) >= settings.drain_seconds + _STOP_MARGIN_SECONDS


def test_the_examples_commented_lines(keys):
    lines = re.findall(r"^# ((\w+) = .*)", EXAMPLE, re.M)
    text = "\n".join(line for line, name in lines if name in SETTINGS)
    (path := keys.folder / "evrun.toml").write_text(text.replace("YOUR_ID", "100"))
    (keys.folder / "token").write_text(TOKEN)
    settings = accepted(load_settings({}, str(path), {}))
    assert (settings.token, settings.insecure) == (TOKEN, False)
    assert "0.0.0.0:50074" in settings.listen


def test_the_examples_cameras(settings_of, tmp_path):
    (path := tmp_path / "evrun.toml").write_text(EXAMPLE + EXAMPLE_CAMERAS)
    catalog = accepted(settings_of(["serve", f"--config={path}"])).catalog
    assert (list(catalog.cameras), list(catalog.pipelines)) == (["door", "bench"], ["exposure"])


def test_the_unit_reloads_and_decodes_with_no_writable_code(start_daemon, tmp_path):
    if subprocess.run([sys.executable, "-S", "-c", _DENY_WRITE_EXECUTE], stderr=DEVNULL).returncode:
        pytest.skip("this Linux has no PR_SET_MDWE")
    (path := tmp_path / "evrun.toml").touch()
    confined = sys.executable, "-c", f"{_DENY_WRITE_EXECUTE}; os.execv(sys.argv[1], sys.argv[1:])"
    daemon = start_daemon(f"--config={path}", "--insecure", command=(*confined, *EVRUN))
    path.write_text(f'cameras.door.location = "{ROOT}/examples/coffee.mp4"')
    reload = UNIT["ExecReload"].removeprefix("/bin/")  # the shell's own, as procps may be missing
    subprocess.run(["sh", "-c", reload], env={"MAINPID": str(daemon.process.pid)}, check=True)
    eventually_sync(lambda: daemon.events("reloaded"))
    pipeline = evrun.Pipeline(small=stages.Preview(width=64))
    with evrun.sync.connect(daemon.address) as client, client.watch(pipeline, "door") as results:
        assert next(results)["small"].startswith(b"\xff\xd8")


def test_the_units_umask_lets_its_group_connect_and_share_memory(start_daemon):
    daemon = start_daemon(command=("sh", "-c", f'umask {UNIT["UMask"]}; exec "$@"', "sh", *EVRUN))
    socket = Path(daemon.address.removeprefix("unix:"))
    side = Path(side_socket_path(str(socket)))
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (socket, side.parent, side)]
    assert modes == [0o770, 0o710, 0o770]


def test_no_udev_rule_takes_a_device_from_its_users():
    for path in DEPLOY.rglob("*.rules"):
        assert not re.search(r"\b(OWNER|GROUP|MODE):?=", path.read_text()), path


@pytest.mark.parametrize(
    ("mode", "kept"), [(0o660, "rw- ---"), (0o666, "rw- rw-"), (0o600, "--- ---")]
)
def test_the_udev_rule_only_adds_the_daemons_group(tmp_path, mode, kept):
    (command,) = set(re.findall(r'RUN\+="(.*)"', (DEPLOY / "70-evrun.rules").read_text()))
    assert "evrun-device" in UNIT["SupplementaryGroups"].split()
    if not os.path.exists(command.split()[0]):
        pytest.skip("setfacl is not installed")
    (node := tmp_path / "cvu").touch()
    node.chmod(mode)
    command = command.replace("evrun-device", str(os.getgid())).replace("$devnode", node.name)
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    listed = subprocess.check_output(["getfacl", "-cn", node], text=True).split()
    group, others = kept.split()
    added = f"group:{os.getgid()}:rw-"
    assert listed == ["user::rw-", f"group::{group}", added, "mask::rw-", f"other::{others}"]


def test_the_manifests_daemon_answers_its_probes_and_nobody_else(
    settings_of, tmp_path, start_daemon
):
    (tmp_path / "token").write_text(TOKEN)
    (tmp_path / "cameras.toml").touch()
    (mount,) = CONTAINER["volumeMounts"]
    arguments = [part.replace(mount["mountPath"], str(tmp_path)) for part in CONTAINER["args"]]
    settings = accepted(settings_of(arguments))

    ports = {CONTAINER[f"{k}Probe"]["grpc"]["port"] for k in ("startup", "readiness")}
    ports |= {CONTAINER["livenessProbe"]["tcpSocket"]["port"]}
    ports |= {SERVICE["spec"]["ports"][0]["port"], POLICY["spec"]["ingress"][0]["ports"][0]["port"]}
    assert settings.listen == tuple(f"0.0.0.0:{port}" for port in ports)
    assert POD["terminationGracePeriodSeconds"] >= settings.drain_seconds + _STOP_MARGIN_SECONDS
    most = f"{(settings.limits.memory_bytes + OVERHEAD_BYTES) >> 20}Mi"
    assert [each["memory"] for each in CONTAINER["resources"].values()] == [most, most]
    labels = DAEMON_SET["spec"]["template"]["metadata"]["labels"]
    assert SERVICE["spec"]["selector"] == POLICY["spec"]["podSelector"]["matchLabels"] == labels

    (tmp_path / "cameras.toml").write_text(EXAMPLE_CAMERAS)
    assert accepted(settings_of(arguments)).catalog.cameras
    (tmp_path / "cameras.toml").write_text("")

    flags = [flag for flag in arguments[1:] if not flag.startswith("--listen")]
    daemon = start_daemon(*flags, listen=["127.0.0.1:0"])
    assert daemon.is_healthy()  # as the kubelet asks: with no TLS and no token
    with pytest.raises(grpc.RpcError, match="needs a bearer token"):
        daemon.status()


def test_the_image_serves_nobody_until_it_is_told_how(settings_of):
    text = (DEPLOY / "Containerfile").read_text()
    settings = settings_of(json.loads(re.search(r"^CMD (.*)", text, re.M)[1]))
    with pytest.raises(InvalidRequest, match="needs TLS"):
        accepted(settings)
    assert "'.[camera,models,web]'" in text
    for copied in re.findall(r"^COPY (?!--)(.*) \S+$", text, re.M):
        assert all((ROOT / source).exists() for source in copied.split())
