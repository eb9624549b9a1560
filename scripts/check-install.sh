#!/usr/bin/env bash
# Installs the committed tree in three ways, and uses each one outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$checkout"/examples/coffee.{jpg,mp4} .

install() {
    "${PYTHON:-python3}" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --no-compile "${@:2}"
}

check_daemon() {
    "$1/bin/evrun" preproc coffee.jpg --size 64x64 -o "$1.npy"
    "$1/bin/python" - "$1.npy" <<'PYTHON'
import importlib.util, sys, numpy
picture = numpy.load(sys.argv[1])
assert picture.shape == (64, 64, 3) and (picture[0] == 114).all() and picture[32].std() > 10
assert not importlib.util.find_spec("cv2"), "the daemon must not need OpenCV"
PYTHON
}

echo "From git, with the newest dependencies"
install from-git "git+file://$checkout"
check_daemon from-git

echo "From a wheel, with the oldest dependencies that pyproject.toml allows"
from-git/bin/python -m pip wheel --quiet --no-deps --wheel-dir wheels "git+file://$checkout"
from-git/bin/python - "$checkout/pyproject.toml" > oldest.txt <<'PYTHON'
import pathlib, sys, tomllib
project = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())["project"]
print("\n".join(project["dependencies"] + project["optional-dependencies"]["camera"]).replace(">=", "=="))
PYTHON
install from-wheel "$(echo wheels/evrun-*.whl)[camera]" --constraint oldest.txt
check_daemon from-wheel
cmp from-git.npy from-wheel.npy
from-wheel/bin/evrun stream coffee.mp4 --preset imagenet --tensors tensors
test -s tensors/0-coffee/00000044.npy

echo "The SDK alone, with no compiler"
EVRUN_CLIENT_ONLY=1 CC=false install sdk-only "git+file://$checkout"
from-git/bin/python - <<'PYTHON'
import subprocess, evrun
preproc = ["sdk-only/bin/evrun", "preproc", "coffee.jpg", "--size", "64x64", "-o", "sdk-only.npy"]
assert "SDK only" in subprocess.run(preproc, capture_output=True, text=True).stderr
with evrun.sync.local() as client:
    subprocess.run([*preproc, "--connect", client.address], check=True)
    qualify = ["sdk-only/bin/evrun", "qualify", "--filter", "histogram/ranks", "--filter", "preproc/ranks"]
    subprocess.run([*qualify, "--connect", client.address], check=True)
PYTHON
cmp from-git.npy sdk-only.npy
