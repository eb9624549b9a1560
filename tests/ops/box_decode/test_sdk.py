"""BoxDecode as a user drives it."""

import numpy as np
import pytest
from google.protobuf import json_format

from evrun import Graph, InvalidRequest, TensorSpec, media, ops
from evrun.v1.runtime_pb2 import ExecuteRequest
from reference.box_decode import box_decode
from tests.ops.box_decode.heads import box_op, head_shapes, noise_heads

OP = box_op("yolo_dfl_v1")
HEADS = noise_heads(OP, head_shapes(OP))
SPECS = [TensorSpec(head.shape, "float32") for head in HEADS]
EXPECTED = [output.tobytes() for output in box_decode(OP, HEADS)]
PATCHES = np.array([[250, 100, 60, 90], [330, 210, 70, 45]])  # one red and one green


def bytes_of(result):
    return [tensor.tobytes() for tensor in result]


def find_patches(canvas):
    """A stand-in for a detector: an export's columns, for the red and the green of [3, H, W]."""
    predictions = np.zeros((1, 4 + 2, 2), np.float32)
    for color in (0, 1):
        rows, columns = np.nonzero(canvas[color] > 0.5)
        low, high = np.min([columns, rows], 1), np.max([columns, rows], 1) + 1
        predictions[0, :4, color] = [*(low + high) / 2, *(high - low)]
        predictions[0, 4 + color, color] = 0.9 - color / 10
    return predictions


@pytest.mark.parametrize(
    ("resize", "roi"),
    [
        ("letterbox", None),
        ("stretch", None),
        ("center_crop", None),
        ("letterbox", (200, 50, 230, 300)),
        ("stretch", (220, -30, 500, 330)),
    ],
)
async def test_boxes_come_back_to_where_they_were_in_the_image(near, resize, roi):
    image = np.zeros((360, 640, 3), np.uint8)
    for color, (x, y, width, height) in enumerate(PATCHES):
        image[y : y + height, x : x + width, color] = 255
    model = media.ModelInput(size=(416, 384), resize=resize, layout="chw")
    ready = await model.preprocess(near, image, **{"rois": [roi]} if roi else {})
    geometry, canvas = (ready.geometry[0], ready.array[0]) if roi else (ready.geometry, ready.array)
    ways = [{"destination": geometry.destination}]
    ways += [{"resize": resize}] * (resize != "center_crop")
    for way in ways:
        op = ops.BoxDecode(
            profile="yolo_export_v1",
            num_classes=2,
            model_input_size=geometry.canvas_size,
            original_image_size=geometry.source_size,
            source_roi=geometry.source_roi,
            **way,
        )
        boxes, _, classes, count = map(np.asarray, await near.run(op, find_patches(canvas)))
        assert (count.item(), *classes[:2]) == (2, 0, 1)
        errors = (boxes[:2] - PATCHES).reshape(2, 2, 2).cumsum(1)  # of the corners
        assert np.abs(errors).max() <= 1


@pytest.mark.every_device
async def test_heads_go_one_by_one_or_as_a_list(client):
    assert bytes_of(await client.run(OP, *HEADS)) == EXPECTED
    assert bytes_of(await client.run(OP, HEADS)) == EXPECTED
    assert bytes_of(await client.run(OP, heads=tuple(HEADS))) == EXPECTED
    for plan in (await client.prepare(OP, SPECS), await client.prepare(OP, heads=SPECS)):
        jobs = [await plan.submit(HEADS), await plan.submit([], heads=HEADS)]
        assert [bytes_of(await job) for job in jobs] == [EXPECTED] * 2
        with pytest.raises(InvalidRequest, match="the plan takes 6, got 4"):
            await plan.submit(HEADS[:4])


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        (HEADS[:2], {"heads": HEADS[2:]}, "heads: was also given by position"),
        ([], {"boxes": HEADS[0]}, "boxes: is not a port; the inputs are heads"),
        ([HEADS[:2], HEADS[2:]], {}, r"inputs\[0\]: must be an array or a tensor"),
        ([[]], {}, "inputs: the number of heads, 0, does not fit"),
        ([memoryview(HEADS[0])], {}, r"inputs\[0\]: must be an array or a tensor"),
    ],
)
async def test_other_ways_are_refused(near, positional, named, message):
    with pytest.raises(InvalidRequest, match=message):
        await near.run(OP, *positional, **named)


async def test_as_a_step_of_a_graph(near):
    graph, codes = Graph(), [np.int8(np.clip(head * 16, -128, 127)) for head in HEADS]
    inputs = [graph.input(f"head{n}", TensorSpec(one.shape, "int8")) for n, one in enumerate(codes)]
    heads = [graph.add(ops.Dequant(scale=1 / 16), value)[0] for value in inputs]
    with pytest.raises(InvalidRequest, match=r"steps\[6\].inputs\[0\].shape: \(BoxDecode"):
        graph.add(OP, heads[::-1])
    boxes, _, _, count = graph.add(OP, heads)
    graph.output(boxes=boxes, count=count)
    expected = box_decode(OP, [np.float32(one) / 16 for one in codes])
    assert bytes_of(await near.run(graph, *codes)) == [expected[n].tobytes() for n in (0, 3)]


async def test_detr_keeps_two_people_side_by_side_unless_nms_is_asked_for(near):
    boxes = np.float32([[[0.45, 0.5, 0.2, 0.6], [0.51, 0.5, 0.2, 0.6]]])
    logits = np.float32([[[9, 0, 0], [8, 0, 0]]])
    for given, count in (({}, 2), ({"nms_iou_threshold": 0.45}, 1)):
        op = box_op("detr_v1", num_classes=2, **given)
        assert np.asarray((await near.run(op, boxes, logits))[3]) == count


async def test_a_contradiction_is_refused_and_the_plan_still_works(near):
    op = box_op("yolo_export_v1", num_classes=1, original_image_size=(75, 56))
    plan = await near.prepare(op, [TensorSpec((1, 5, 1), "float32")])
    head = np.float32([30, 30, 20, 10, 0.9]).reshape(1, 5, 1)
    with pytest.raises(InvalidRequest, match=r"inputs\[0\]: logits need score_activation"):
        await (await plan.submit([head * 3]))
    assert np.asarray((await (await plan.submit([head])))[0])[0].tolist() == [20, 25, 20, 10]


def test_over_grpc_the_inputs_need_no_names(daemon):
    parameters = {
        "profile": "BOX_PROFILE_YOLO_DFL_V1",
        "num_classes": OP.num_classes,
        "model_input_size": list(OP.model_input_size),
        "original_image_size": list(OP.original_image_size),
        "resize": "BOX_RESIZE_LETTERBOX",
    }
    inputs = [{"shape": list(head.shape), "dtype": "D_TYPE_FLOAT32"} for head in HEADS]
    request = {"operation": {"box_decode": parameters}, "inputs": inputs}
    message = json_format.ParseDict({"request": request}, ExecuteRequest())
    message.inputs.extend(head.tobytes() for head in HEADS)
    outputs = daemon.stub.Execute(message).outputs
    assert [output.port for output in outputs] == ["boxes", "scores", "classes", "count"]
    assert [output.data for output in outputs] == EXPECTED


@pytest.mark.parametrize(
    ("profile", "given", "count"),
    [
        ("YOLO26_V1", {}, 2),
        ("YOLO26_V1", {"nms_iou_threshold": 0.45}, 1),
        ("YOLOV6_V1", {}, 1),
        ("YOLOV6_V1", {"nms_iou_threshold": 0}, 2),
    ],
)
def test_over_grpc_no_iou_is_not_an_iou_of_0(daemon, profile, given, count):
    heads = np.full((1, 2, 4), 2, np.float32), np.float32([[[3], [2]]])  # an IoU of 0.6
    sizes = {"model_input_size": [16, 8], "original_image_size": [16, 8]}
    parameters = {"profile": f"BOX_PROFILE_{profile}", "num_classes": 1, **sizes, **given}
    inputs = [{"shape": list(head.shape), "dtype": "D_TYPE_FLOAT32"} for head in heads]
    request = {"operation": {"box_decode": parameters}, "inputs": inputs}
    message = json_format.ParseDict({"request": request}, ExecuteRequest())
    message.inputs.extend(head.tobytes() for head in heads)
    assert daemon.stub.Execute(message).outputs[3].data == np.int32(count).tobytes()
