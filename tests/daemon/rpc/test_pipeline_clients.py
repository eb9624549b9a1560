"""PipelineService from grpcurl, Node.js and plain gRPC, exactly as the manual gives each."""

import ast
import base64
import io
import re
import shlex
import shutil
import subprocess

import grpc
import pytest
from PIL import Image

import evrun
from evrun import media
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.v1.pipeline_service_pb2_grpc import PipelineServiceStub
from tests.daemon.rpc.test_grpcurl import APPLY, FOLLOW, PAGE, ROOT, WITH_NODE, run
from tests.daemon.rpc.test_grpcurl import pytestmark as needs_grpcurl

PHOTOGRAPH = ROOT / "examples/coffee.jpg"

needs_node = pytest.mark.skipif(
    not (shutil.which("node") and (ROOT / "examples/node/node_modules").is_dir()),
    reason="node is not on PATH, or examples/node lacks its packages; see .ci/install-node-example",
)


@pytest.fixture(scope="module")
def board(start_shared):
    """Its own, since a pipeline process outlasts its work."""
    with start_shared() as running:
        yield running


@pytest.fixture(scope="module")
def expected(board):
    """What the SDK makes of the photograph, with no pipeline."""
    with evrun.sync.connect(board.address) as client:
        ready = media.ModelInput.ultralytics().preprocess_sync(client, media.load_image(PHOTOGRAPH))
        assert ready.array.nbytes > 4 << 20
        return ready.array.tobytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


@needs_grpcurl
def test_grpcurl_gets_a_models_input(board, expected, folder):
    run(APPLY, folder, ADDRESS=board.tcp_address)
    assert (folder / "input.bin").read_bytes() == expected


@needs_node
def test_node_gets_a_models_input(board, expected, folder):
    _, command = WITH_NODE.splitlines()  # after its installation
    printed = run(command, folder, ADDRESS=board.tcp_address)
    assert (folder / "input.bin").read_bytes() == expected
    assert f"```text\n{printed}```" in PAGE


def test_a_large_result_needs_the_manuals_option(board, expected):
    stages = [{"name": "input", "model_input": {"preset": "ultralytics"}}]
    request = pb.ApplyRequest(pipeline={"stages": stages}, image=PHOTOGRAPH.read_bytes())
    with grpc.insecure_channel(board.address) as channel, pytest.raises(grpc.RpcError) as refusal:
        PipelineServiceStub(channel).Apply(request)
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    options = ast.literal_eval(re.search(r"`options=(.*?)`", PAGE)[1])
    with grpc.insecure_channel(board.address, options) as channel:
        (result,) = PipelineServiceStub(channel).Apply(request).observation.results
    assert result.ready.data == expected


@needs_grpcurl
def test_grpcurl_follows_a_camera(board):
    command = shlex.split(FOLLOW.replace("$ADDRESS", board.tcp_address))
    with (
        evrun.sync.connect(board.address) as client,
        client.publish(ROOT / "examples/coffee.mp4", name="door"),
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following,
    ):
        line = next((line for line in following.stdout if '"jpeg"' in line), None)
        following.kill()
    with Image.open(io.BytesIO(base64.b64decode(line.split('"')[3]))) as preview:
        assert (preview.format, preview.width) == ("JPEG", 320)
