import pytest

from evrun import InvalidRequest, local
from evrun.media import ModelInput
from tests.support.models import needs_onnx_runtime, node, save_model

pytestmark = needs_onnx_runtime

YOLO = {"task": "classify", "imgsz": "[8, 8]", "names": "['[red]', 'green', 'blue']"}


def save_colours(file, metadata=None):
    nodes = [node("ReduceMean", ["image", "axes"], ["scores"], keepdims=0)]
    ports = [("image", "float32", ("n", 3, 8, 8))], [("scores", "float32", ("n", 3))]
    save_model(file, nodes, *ports, {"axes": [2, 3]}, metadata)


def test_it_says_what_was_understood_and_what_to_write(evrun, tmp_path):
    save_colours(tmp_path / "known.onnx", YOLO)
    save_colours(tmp_path / "bare.onnx")
    (tmp_path / "broken\x1b[2J.onnx").write_text("not a model")
    status, stdout, _ = evrun("models --models .")
    bare, broken, known = stdout.split("\n\n")
    assert status == 0
    assert "known: classify, from Ultralytics' metadata" in known
    assert "center_crop to 8x8" in known
    assert "3: [red] | green | blue" in known
    assert broken.startswith(r"broken\x1b[2J: refused")

    lines = bare[bare.index("task = ") :].replace('["cat", "dog"]', '"names.txt"')
    (tmp_path / "bare.toml").write_text(lines)
    (tmp_path / "names.txt").write_text("r\ng\nb\n")
    (model,) = evrun("models bare --models . --json").json["models"]
    assert model["inputs"] == [{"name": "image", "dtype": "float32", "shape": [-1, 3, 8, 8]}]
    assert model["recipe"]["labels"] == ["r", "g", "b"]
    expected = ModelInput.imagenet((8, 8), resize="stretch", interpolation="bilinear")
    assert ModelInput(**model["recipe"]["input"]) == expected


async def test_a_change_to_a_file_of_labels_is_noticed(tmp_path):
    save_colours(tmp_path / "known.onnx", YOLO)
    (tmp_path / "known.toml").write_text('labels = "names.txt"')
    async with local(models=tmp_path) as client:
        with pytest.raises(InvalidRequest, match="cannot be read"):
            await client.model("known")
        for labels in ("r", "g", "b"), ("rot", "grün", "blau"):
            (tmp_path / "names.txt").write_text("\n".join(labels), "utf-8")
            assert (await client.model("known")).recipe.labels == labels


def test_a_daemon_without_models_says_where_they_go(connected):
    assert "NAME/model.onnx" in connected("models").stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("./models", "a folder goes after --models"),
        ("--models absent", "--models: must be a folder"),
        ("--models . --connect unix:absent", "--models: cannot go with --connect"),
    ],
)
def test_a_wrong_folder_is_refused(evrun, flags, words):
    status, _, stderr = evrun(f"models {flags}")
    assert status == 1
    assert words in stderr
