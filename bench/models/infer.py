"""A model through `ops.Infer`, against ONNX Runtime in the caller."""

import asyncio
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import evrun
from bench.measure import Row, medians, time_calls, time_each, wall_clock
from bench.servers import Server, running_daemon

TITLE = "A model through ops.Infer"

_MODEL_SECONDS = 0.010
_IMAGE, _CHANNELS, _CLASSES = (1, 3, 224, 224), 64, 1000
_TRIAL_LAYERS = 8
_BURST = 8


def against_the_caller(threads: int, seconds: float) -> Row:
    image = np.random.default_rng(0).random(_IMAGE, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        file, layers = Path(folder, "network.onnx"), _TRIAL_LAYERS
        for _ in range(2):  # it is made as deep as takes that long on this host
            trial = partial(_new_session(file, layers, threads).run, None, {"image": image})
            layers = max(1, round(layers * _MODEL_SECONDS / min(time_calls(trial, _BURST))))
        own = partial(_new_session(file, layers, threads).run, None, {"image": image})
        with running_daemon(threads, "--models", folder) as with_models:
            return asyncio.run(_compare(with_models, own, image, seconds))


async def _compare(daemon: Server, own: Any, image: Any, seconds: float) -> Row:
    async with evrun.connect(daemon.unix) as client:
        ours = partial(client.run, evrun.ops.Infer(model=await client.model("network")), image)
        np.testing.assert_allclose(np.asarray((await ours())[0]), own()[0], rtol=1e-4, atol=1e-6)
        times = await medians(
            {"ours": partial(time_each, ours), "ONNX Runtime in the caller": wall_clock(own)},
            seconds,
            _BURST,
        )
    return Row.against_fastest(times, required=0.95, goal=0.99).named(TITLE, "")


def _new_session(file: Path, layers: int, threads: int) -> Any:
    """Writes a classifier of convolutions. The session has ONNX Runtime's other defaults."""
    random, node = np.random.default_rng(0), helper.make_node

    def weights(name: str, *shape: int) -> TensorProto:
        values = random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        return numpy_helper.from_array(values.astype(np.float32), name)

    constants = [weights("stem", _CHANNELS, 3, 4, 4), weights("head", _CLASSES, _CHANNELS)]
    nodes = [node("Conv", ["image", "stem"], ["x0"], strides=[4, 4])]
    for at in range(layers):
        constants.append(weights(f"w{at}", _CHANNELS, _CHANNELS, 3, 3))
        nodes.append(node("Conv", [f"x{at}", f"w{at}"], [f"y{at}"], pads=[1] * 4))
        nodes.append(node("Relu", [f"y{at}"], [f"x{at + 1}"]))
    nodes += [
        node("GlobalAveragePool", [f"x{layers}"], ["pooled"]),
        node("Flatten", ["pooled"], ["features"]),
        node("Gemm", ["features", "head"], ["scores"], transB=1),
    ]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, _IMAGE)
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, (1, _CLASSES))
    graph = helper.make_graph(nodes, "network", [image], [scores], constants)
    opset = helper.make_opsetid("", 18)
    onnx.save(helper.make_model(graph, opset_imports=[opset], ir_version=9), file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(str(file), options)
