"""The manual's grpcurl commands, exactly as it gives them."""

import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.credentials import TOKEN

pytestmark = pytest.mark.skipif(
    not shutil.which("grpcurl"), reason="grpcurl is not on PATH; see .ci/install-conda-program"
)

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/reference/grpc.md").read_text()
COMMANDS = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
WITH_PROTO, WITH_REFLECTION, WITH_TOKEN, APPLY, WITH_NODE, DETECT, FOLLOW = COMMANDS


def run(command, folder, **variables):
    shell = ["bash", "-o", "pipefail", "-c", command]
    env = os.environ | variables
    ended = subprocess.run(shell, cwd=folder, env=env, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


@pytest.mark.parametrize("address", ["address", "tcp_address"])
def test_with_only_the_proto_files(daemon, tmp_path, address):
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    (output,) = json.loads(run(WITH_PROTO, tmp_path, ADDRESS=getattr(daemon, address)))["outputs"]
    counts = np.frombuffer(base64.b64decode(output["data"]), "<i4")
    assert counts.tolist() == [3, 2, *[0] * 253, 1]


def test_through_reflection(daemon, tmp_path):
    printed = run(WITH_REFLECTION, tmp_path, ADDRESS=daemon.tcp_address)
    assert printed == "level 0: 3\nlevel 1: 2\nlevel 255: 1\n"
    assert printed in PAGE


def test_with_tls_and_a_token(token_daemon, credentials, tmp_path):
    shutil.copy(credentials["ca.pem"], tmp_path / "board.pem")
    printed = run(WITH_TOKEN, tmp_path, ADDRESS=token_daemon.tcp_address, EVRUN_TOKEN=TOKEN)
    assert json.loads(printed)["devices"][0]["name"] == "soft"
