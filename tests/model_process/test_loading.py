"""What a model's process makes of a file. These run its code here, which is far quicker."""

import numpy as np
import onnx
import pytest

from evrun.models.info import model_info_in
from evrun.v1 import pipeline_service_pb2 as pb
from tests.support.models import element_type, node, save_model, save_scaler

pytest.importorskip("onnxruntime")
from evrun.model_process.loading import Loading

FOUR = [("x", "float32", (1, 4))]
FREE_IMAGE = ("image", "float32", ("n", "c", "h", "w"))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models/m.onnx"


def report_of(file, memory_bytes=1 << 30):
    return Loading(file, "m", 2, memory_bytes).attempt()[1]


def shapes_of(file):
    report = report_of(file)
    assert report.problem == ""
    info = model_info_in(pb.ModelInfo.FromString(report.info))
    return [port.shape for port in info.inputs + info.outputs], info.max_batch


def problem_of(file, **options):
    report = report_of(file, **options)
    assert report.key is None
    assert str(file.parents[1]) not in report.problem
    assert "onnxruntime_src" not in report.problem
    return report.problem


def save_pooling(file):
    """The size of its output follows its input's."""
    pool = node("MaxPool", ["image"], ["y"], kernel_shape=[2, 2], strides=[2, 2])
    save_model(file, [pool], [FREE_IMAGE], [("y", "float32", ("a", "b", "c", "d"))])


def test_free_axes_are_pinned_to_the_declared_size_as_the_refusal_advises(file):
    save_pooling(file)
    assert "put size = [WIDTH, HEIGHT] under [input] in m.toml" in problem_of(file)
    file.with_suffix(".toml").write_text("max_batch = 7\n[input]\nsize = [12, 8]")
    assert shapes_of(file) == ([(-1, 3, 8, 12), (-1, 3, 4, 6)], 7)


def test_axes_that_no_output_follows_stay_free_even_in_a_mask(file):
    nodes = [
        node("Cast", ["mask"], ["weights"], to=element_type("float32")),
        node("Einsum", ["image", "weights"], ["y"], equation="nchw,nhw->nc"),
    ]
    inputs = [FREE_IMAGE, ("mask", "int64", ("n", "h", "w"))]
    save_model(file, nodes, inputs, [("y", "float32", ("n", "unnamed"))])
    assert shapes_of(file) == ([(-1, 3, -1, -1), (-1, -1, -1), (-1, 3)], 32)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ([1, 4], ([(1, 4), (1, 4)], 32)),  # it fails with two, so the device loops
        ([-1, 2], ([(1, 4), (2, 2)], 1)),  # its first axis is no batch
    ],
)
def test_a_batch_that_the_file_only_claims(file, target, expected):
    ports = [("x", "float32", ("n", 4))], [("y", "float32", ("n", "k"))]
    save_model(file, [node("Reshape", ["x", "shape"], ["y"])], *ports, {"shape": target})
    assert shapes_of(file) == expected


@pytest.mark.parametrize(
    ("step", "inputs", "output", "said"),
    [
        ("NonZero", FOUR, ("int64", (2, "k")), "output 'y' depends on the data"),
        ("ConstantOfShape", [("x", "int64", (1,))], ("float32", ("k",)), "depends on the data"),
        ("Abs", [("x", "float64", (4,))], ("float64", (4,)), "its input 'x' is double"),
        ("Invented", FOUR, ("float32", (1, 4)), "cannot load it (This is an invalid model"),
        ("Det", [("x", "float32", (2, "k"))], ("float32", ()), "failed a trial run"),
    ],
)
def test_a_graph_that_cannot_be_served(file, step, inputs, output, said):
    save_model(file, [node(step, ["x"], ["y"])], inputs, [("y", *output)])
    assert said in problem_of(file)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda data: b"", "damaged, cut short or not ONNX"),
        (lambda data: data[: len(data) // 2], "damaged, cut short or not ONNX"),
        (lambda data: b"<html>Not found</html>", "damaged, cut short or not ONNX"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: data[:2], "ONNX Runtime cannot load it"),
    ],
)
def test_a_damaged_file(file, damage, said):
    file.write_bytes(damage(save_scaler(file).read_bytes()))
    assert said in problem_of(file)


def test_a_mistake_in_its_own_file(file):
    save_scaler(file).with_suffix(".toml").write_text("timeout_seconds = -1")
    assert "m.toml" in problem_of(file)


def test_external_data_counts_in_the_size_and_in_the_revision(file):
    save_scaler(file, shape=(1, 4096), data_file="weights")
    assert "needs more than model_memory_bytes, 8192" in problem_of(file, memory_bytes=8192)
    before = report_of(file).key
    (file.parent / "weights").write_bytes(np.full(4096, 3, np.float32).tobytes())
    assert before.revision != report_of(file).key.revision
    (file.parent / "weights").write_bytes(b"short")
    assert "cannot load it" in problem_of(file)
    (file.parent / "weights").unlink()
    assert "its weights are in 'weights', which is missing" in problem_of(file)


@pytest.mark.parametrize("way", ["../weights", "{outside}", "link"])
def test_external_data_stays_inside_the_folder(file, way):
    save_scaler(file, shape=(1, 4096), data_file="weights")
    outside = (file.parent / "weights").rename(file.parents[1] / "weights")
    (file.parent / "link").symlink_to(outside)
    model = onnx.load(file, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = way.format(outside=outside)
    file.write_bytes(model.SerializeToString())
    assert "outside the model folder" in problem_of(file)
