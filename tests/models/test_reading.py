"""What is understood of a model from its files and ports, and what is refused."""

import json
import os
import tomllib
from fractions import Fraction

import pytest

from evkernels.ops.infer.parameters import ModelPort
from evrun import InvalidRequest
from evrun.media import ModelInput
from evrun.models.messages import encode_recipe, recipe_in
from evrun.models.reading import declared_size, read_limits, read_recipe
from evrun.models.recipe import crop_input, input_for
from evrun.v1 import recipe_pb2

LABELS = ("cat", "dog", "tea cup")
YOLO = {
    "author": "Ultralytics",
    "task": "detect",
    "head": "Detect",
    "imgsz": "[64, 96]",
    "names": str(dict(enumerate(LABELS))),
    "args": "{'batch': 1, 'nms': False}",
    "end2end": "False",
}
YOLOV5 = {"stride": "32", "names": YOLO["names"]}
LETTERBOX = ModelInput.ultralytics((96, 64))
ID2LABEL = {"2": "tea cup", "0": "cat", "1": "dog"}
DETR = {"image_processor_type": "DetrImageProcessor", "size": 40, "max_size": 64}
VIT = {"image_processor_type": "ViTImageProcessor", "size": {"height": 64, "width": 96}}
TIMM_INPUT = {"input_size": [3, 64, 64], "interpolation": "bicubic", "crop_pct": 0.8}
TIMM = {"num_classes": 3, "pretrained_cfg": {**TIMM_INPUT, "mean": [0.5] * 3, "std": [0.2] * 3}}
CLASSIFIER = """
task = "classify"
labels = ["cat", "dog", "tea cup"]
activation = "softmax"
[input]
preset = "imagenet"
"""


def port(name, *shape, dtype="float32"):
    return ModelPort(name, dtype, shape)


IMAGE = port("images", 1, 3, 64, 96)
ANY_IMAGE = port("pixel_values", -1, 3, -1, -1)
SCORES = port("logits", -1, 3)
PREDICTIONS = port("output0", 1, 7, 126)
PROTOTYPES = port("output1", 1, 32, 16, 24)
QUERIES = port("pred_boxes", -1, 10, 4)


class Model:
    """FOLDER/net/model.onnx, which is never opened."""

    def __init__(self, root):
        self.root, self.file = root, root / "net" / "model.onnx"
        self.file.parent.mkdir()

    def write(self, toml=None, **jsons):
        if toml is not None:
            (self.file.parent / "net.toml").write_text(toml, "utf-8")
        for name, table in jsons.items():
            (self.file.parent / f"{name}.json").write_text(json.dumps(table))
        return self

    def hub(self, architecture, processor, **config):
        config = {"architectures": [architecture], "id2label": ID2LABEL, **config}
        return self.write(config=config, preprocessor_config=processor)

    def read(self, *outputs, metadata=None, inputs=(IMAGE,)):
        recipe = read_recipe(self.file, self.root, metadata or {}, inputs, outputs)
        sent = recipe_pb2.Recipe.FromString(encode_recipe(recipe).SerializeToString())
        assert {recipe_in(sent)} == {recipe}
        return recipe

    def refusal(self, *outputs, **options):
        with pytest.raises(InvalidRequest) as caught:
            self.read(*outputs, **options)
        message = str(caught.value)
        assert str(self.root) not in message
        assert message.replace("\n", "").isprintable()
        assert len(message) < 1000
        return message


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


POSE = {"task": "pose", "kpt_shape": "[17, 3]"}
NMS = {"args": "{'nms': True}"}


@pytest.mark.parametrize(
    ("metadata", "outputs", "task", "profile", "iou"),
    [
        (YOLO, [PREDICTIONS], "detect", "yolo_export_v1", 0.7),
        (YOLO | POSE, [port("o", 1, 58, 126)], "pose", "yolo_export_v1", 0.7),
        (
            YOLO | {"task": "segment"},
            [port("o", 1, 39, 126), PROTOTYPES],
            *("segment", "yolo_export_v1", 0.7),
        ),
        (YOLO | {"end2end": "True"}, [port("o", 1, 300, 6)], "detect", "end_to_end_v1", 0),
        (YOLO | NMS | POSE, [port("o", 1, 300, 57)], "pose", "end_to_end_v1", 0),
        (YOLOV5, [port("o", 1, 378, 8)], "detect", "yolov5_export_v1", 0.45),
    ],
)
def test_a_yolo_export_describes_itself(model, metadata, outputs, task, profile, iou):
    recipe = model.read(*outputs, metadata=metadata)
    assert (recipe.task, recipe.profile, recipe.iou) == (task, profile, iou)
    assert (recipe.labels, recipe.activation) == (LABELS, "identity")
    assert recipe.heads == tuple(each.name for each in outputs)
    assert crop_input(recipe) == input_for(recipe, (1920, 1080)) == LETTERBOX


def test_ultralytics_rt_detr_is_stretched(model):
    recipe = model.read(port("o", 1, 300, 6), metadata=YOLO | {"head": "RTDETRDecoder"})
    assert (recipe.profile, recipe.iou) == ("rt_detr_export_v1", 0)
    assert recipe.input == ModelInput((96, 64), "stretch", layout="chw")


def test_an_ultralytics_classifier_gives_probabilities_of_a_centre_crop(model):
    metadata = YOLO | {"task": "classify", "imgsz": "[64, 64]"}
    recipe = model.read(SCORES, metadata=metadata, inputs=[ANY_IMAGE])
    assert (recipe.task, recipe.activation, recipe.profile) == ("classify", "identity", None)
    assert recipe.input == ModelInput.imagenet((64, 64), crop_fraction=1, mean=0, std=1)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"task": "obb"}, "got 'obb'; with task = \"other\""),
        (POSE | {"kpt_shape": "[21, 3]"}, "must be [17, 3]"),
        ({"names": "{0: 'cat'}"}, "with 1 labels as yolo_export_v1 from 'output0'"),
        ({"names": "{0: 'a', 1: 'b', 3: 'c'}"}, "has no 2"),
        ({"names": "__import__('os').getcwd()"}, "must be a Python literal"),
        ({"names": "[" * 100_000}, "must be a Python literal"),
        ({"names": " " * (2 << 20)}, "at most 1048576 bytes"),
        ({"names": r"['a', 'b', '\x1b[2J']"}, "names[2]: must be text"),
        ({"names": r"['a', 'b', '\ud800']"}, "names[2]: must be text"),
        ({"names": "['a', 'b', 3]"}, "names[2]: must be text"),
        ({"names": str(["a"] * 40_000)}, "from 1 to 32768 labels"),
        ({"imgsz": "[640, 640]"}, "size = [96, 64]"),
        ({"imgsz": "'big'"}, "imgsz: must be a sequence"),
    ],
)
def test_metadata_that_cannot_be_used_is_refused(model, changes, words):
    message = model.refusal(PREDICTIONS, metadata=YOLO | changes)
    assert words in message
    assert "net/net.toml" in message


def test_an_old_export_whose_shape_has_two_meanings_is_not_guessed(model):
    old = {key: YOLO[key] for key in ("author", "task", "imgsz", "names")}
    output = port("o", 1, 300, 6)
    assert "profile" in model.refusal(output, metadata=old)
    recipe = model.write('profile = "rt_detr_export_v1"').read(output, metadata=old)
    assert recipe.input.resize == "stretch"


def test_detr_has_an_input_that_follows_the_image(model):
    mask = port("pixel_mask", -1, 64, 64, dtype="int64")
    model.hub("DetrForObjectDetection", DETR)
    recipe = model.read(port("logits", -1, 10, 4), QUERIES, inputs=[mask, ANY_IMAGE])
    assert (recipe.profile, recipe.activation, recipe.iou) == ("detr_v1", "softmax", 0)
    assert (recipe.heads, recipe.labels) == (("pred_boxes", "logits"), LABELS)
    assert (recipe.image_port, recipe.mask_port) == ("pixel_values", "pixel_mask")
    assert crop_input(recipe) is declared_size(model.file, model.root, {}) is None
    assert input_for(recipe, (300, 400)).size == (40, 53)
    assert input_for(recipe, (300, 400), Fraction(8, 3)).size == (64, 32)


def test_detr_of_a_fixed_size_must_be_told_to_stretch(model):
    outputs = port("logits", -1, 10, 4), QUERIES
    assert "size = [96, 64]" in model.hub("DetrForObjectDetection", DETR).refusal(*outputs)
    assert crop_input(model.write("input.size = [96, 64]").read(*outputs)).size == (96, 64)


def test_rt_detr_has_no_background(model):
    model.hub("RTDetrV2ForObjectDetection", VIT | {"image_processor_type": "RTDetrImageProcessor"})
    recipe = model.read(port("logits", -1, 10, 3), QUERIES)
    assert (recipe.profile, recipe.activation, recipe.input.std) == (
        "rt_detr_v1",
        "sigmoid",
        (1,) * 3,
    )
    assert "with 3 labels" in model.refusal(port("logits", -1, 10, 4), QUERIES)


@pytest.mark.parametrize(
    ("architecture", "problem", "task", "activation"),
    [
        ("ViTForImageClassification", None, "classify", "softmax"),
        ("ViTForImageClassification", "multi_label_classification", "classify", "sigmoid"),
        ("ViTForImageClassification", "regression", "other", None),
        ("Dinov2Model", None, "other", None),
    ],
)
def test_the_architecture_gives_the_task(model, architecture, problem, task, activation):
    recipe = model.hub(architecture, VIT, problem_type=problem).read(SCORES)
    assert (recipe.task, recipe.activation, recipe.heads) == (task, activation, ("logits",))
    assert recipe.labels == (LABELS if activation else ())
    assert declared_size(model.file, model.root, {}) == (96, 64)


def test_an_unknown_detector_is_not_taken_for_detr(model):
    message = model.hub("OwlViTForObjectDetection", VIT).refusal(SCORES, QUERIES)
    assert "does not know the heads of 'OwlViTForObjectDetection'" in message
    assert "\nprofile = " in message


def test_timm_needs_names_for_its_classes(model):
    assert "no label_names" in model.write(config=TIMM).refusal(SCORES, inputs=[ANY_IMAGE])
    names = {
        "label_names": ["n1", "dog", "n3"],
        "label_descriptions": {"n1": "cat", "n3": "tea cup"},
    }
    recipe = model.write(config=TIMM | names).read(SCORES, inputs=[ANY_IMAGE])
    assert (recipe.labels, recipe.origin) == (LABELS, "timm's config.json")
    assert "each of the 1000 scores" in model.refusal(port("o", 1, 1000), inputs=[ANY_IMAGE])


def test_the_own_file_wins_and_the_rest_stays(model):
    model.write('labels = ["a", "b", "c"]\niou = 0.5\n[input]\npadding = 0')
    recipe = model.read(PREDICTIONS, metadata=YOLO | {"names": "damaged {"})
    assert (recipe.labels, recipe.iou) == (("a", "b", "c"), 0.5)
    assert recipe.input == ModelInput.ultralytics((96, 64), padding=0)
    assert recipe.origin == "Ultralytics' metadata, and net/net.toml"


def test_the_own_file_can_stand_in_for_damaged_ones(model):
    (model.file.parent / "config.json").write_text("{")
    assert "config.json: is not valid JSON" in model.refusal(SCORES)
    assert model.write(CLASSIFIER).read(SCORES).input == ModelInput.imagenet((96, 64))


@pytest.mark.parametrize(
    "image", [ANY_IMAGE, port("x", 1, 8, 8, 3, dtype="uint8"), port("x", 1, 3, 8, 8, dtype="int8")]
)
def test_the_lines_in_a_refusal_are_all_that_is_missing(model, image):
    scores = port('odd "name"', 1, 2)
    cause, _, lines = model.refusal(scores, inputs=[image]).partition("\n")
    assert "Put these lines in net/net.toml" in cause
    recipe = model.write(lines).read(scores, inputs=[image])
    assert recipe.labels == tuple(tomllib.loads(lines)["labels"])
    assert recipe.input.dtype == image.dtype
    assert (
        recipe.input.layout
        == ModelInput((1, 1), layout="chw" if image.shape[1] == 3 else "hwc").layout
    )


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("lables = []", "net/net.toml: lables: is not a key here; did you mean labels?"),
        ("mean = 0.5", "it goes under the line [input]"),
        (CLASSIFIER + "max_batch = 2", "input.max_batch: is not a key here; it goes above"),
        ('"\\u001b[2J" = 1', "the keys are task, "),
        ("task = detect", "text goes in quotes"),
        ('task = "obb"', "task: must be one of detect, "),
        ("iou = nan", "iou: must be from 0 to 1"),
        ("max_batch = 0", "max_batch: must be a whole number"),
        ("input = 3", "input: must be a table"),
        ('labels = "../secret.txt"', "with no folder"),
        ('labels = "absent.txt"', "cannot be read"),
        ("iou = 0.5" + CLASSIFIER, "iou has no use with task classify"),
        ('heads = ["nope"]' + CLASSIFIER, "heads: must be among 'logits' float32 [-1, 3]"),
        (CLASSIFIER + "mean = [123, 117, 104]", "input.mean: must be in 0..1"),
        (CLASSIFIER + 'layout = "hwc"', 'input.layout: must be "chw"'),
        (CLASSIFIER + "side_limits = [9, 3]", "input.side_limits: must be a short side"),
        (CLASSIFIER + "padding = {a = 1}", "input.padding: must be"),
    ],
)
def test_a_mistake_in_the_own_file_is_named(model, toml, words):
    assert words in model.write(toml).refusal(SCORES)


@pytest.mark.parametrize(
    "inputs", [[IMAGE, port("sizes", 1, 2)], [port("x", 1, 1, 28, 28)], [port("x", 1, 16)], []]
)
def test_a_model_that_no_stage_can_feed_is_left_to_infer(model, inputs):
    assert "only ops.Infer" in model.write(CLASSIFIER).refusal(SCORES, inputs=inputs)


def test_labels_come_from_a_text_file_as_editors_save_it(model):
    model.write(CLASSIFIER.replace('["cat", "dog", "tea cup"]', '"names.txt"'))
    names = model.file.with_name("names.txt")
    names.write_bytes("\ufeffcat\r\ndog \r\ntea cup\r\n\r\n".encode())
    assert model.read(SCORES).labels == LABELS
    names.write_text("cat\n\ndog")
    assert "line 2 of 'names.txt' is empty" in model.refusal(SCORES)
    names.write_text("cat\ndog\ntea cup", "utf-16")
    assert "must be saved as UTF-8" in model.refusal(SCORES)


def test_a_file_that_is_huge_or_a_pipe_is_not_opened(model):
    with (own := model.file.with_name("net.toml")).open("wb") as file:
        file.truncate(1 << 30)
    assert "must be at most 8388608 bytes" in model.refusal(SCORES)
    own.unlink()
    os.mkfifo(own)
    assert "must be a regular file" in model.refusal(SCORES)


@pytest.mark.parametrize("place", ["net.toml", "net/net.toml", "net/model.toml"])
def test_limits_are_read_from_any_of_the_own_files_places(model, place):
    assert read_limits(model.file, model.root) == (None, None)
    (model.root / place).write_text("timeout_seconds = 2.5\nmax_batch = 4")
    assert read_limits(model.file, model.root) == (2.5, 4)


def test_two_own_files_are_refused(model):
    (model.root / "net.toml").write_text(CLASSIFIER)
    assert "keep one of them" in model.write(CLASSIFIER).refusal(SCORES)


def test_a_lone_file_takes_nothing_from_its_neighbours_or_from_outside(model):
    (model.root / "net.toml").write_text(CLASSIFIER)
    model.hub("ViTForImageClassification", VIT).root = model.file.parent
    assert "Put these lines in model.toml" in model.refusal(SCORES)
