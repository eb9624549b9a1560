"""Tiny real models, in the form of Ultralytics' exports, that find red, green and blue things."""

import av
import numpy as np
import onnx

from tests.media.videos import write

COLOURS = ["red", "green", "blue"]
SIDE = 64

# Each colour has one anchor, whose box is around all of that channel's bright pixels.
_BOXES = """
    is_bright = Greater(images, half)
    bright = Cast<to = 1>(is_bright)
    lit = Mul(images, bright)
    level = ReduceMax<axes = [2, 3], keepdims = 0>(lit)
    scores = Mul(level, eye)
    columns = ReduceMax<axes = [2], keepdims = 0>(bright)
    rows = ReduceMax<axes = [3], keepdims = 0>(bright)
    lines = Concat<axis = 0>(columns, rows)
    rising = Mul(lines, up)
    falling = Mul(lines, down)
    ends = ReduceMax<axes = [2], keepdims = 0>(rising)
    rests = ReduceMax<axes = [2], keepdims = 0>(falling)
    starts = Sub(side, rests)
    sums = Add(starts, ends)
    centres = Mul(sums, half)
    sizes = Sub(ends, starts)
"""
_EXTRAS = {
    "detect": (7, "", "", ""),
    "pose": (
        58,
        "",
        "point = Concat<axis = 0>(centres, ones)\nextra = Tile(point, repeats)",
        ", extra",
    ),
    "segment": (
        39,
        ", float[1, 32, 64, 64] output1",
        "signs = Sub(bright, half)\noutput1 = Pad(signs, pads)",
        ", coefficients",
    ),
}
_CONSTANTS = {
    "half": np.float32(0.5),
    "ten": np.float32(10),
    "side": np.float32(SIDE),
    "eye": np.eye(3, dtype=np.float32),
    "ones": np.ones((1, 3), np.float32),
    "coefficients": np.eye(32, 3, dtype=np.float32),
    "up": np.arange(1, SIDE + 1, dtype=np.float32),
    "down": np.arange(SIDE, 0, -1, dtype=np.float32),
    "cells": np.float32([[[x, y, 4, 4] for y in range(2, 64, 4) for x in range(2, 64, 4)]]).mT,
    "first": np.int64([0]),
    "flat": np.int64([1, 3, -1]),
    "repeats": np.int64([17, 1]),
    "pads": np.int64([0, 0, 0, 0, 0, 29, 0, 0]),
}


def write_detector(path, task="detect", labels=COLOURS):
    rows, more_outputs, more_nodes, more_rows = _EXTRAS[task]
    ports = f"(float[1, 3, 64, 64] images) => (float[1, {rows}, 3] output0{more_outputs})"
    nodes = f"""{_BOXES} {more_nodes}
        table = Concat<axis = 0>(centres, sizes, scores{more_rows})
        output0 = Unsqueeze(table, first)"""
    _save(path, ports, nodes, task, SIDE, labels, kpt_shape="[17, 3]")


def write_cell_detector(path):
    """Every bright cell of 4x4 pixels is an object."""
    nodes = """
        means = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(images)
        scores = Reshape(means, flat)
        output0 = Concat<axis = 1>(cells, scores)"""
    _save(path, "(float[1, 3, 64, 64] images) => (float[1, 7, 256] output0)", nodes, "detect", SIDE)


def write_classifier(path, batch="batch"):
    """Its logits are ten times the means of the channels."""
    nodes = """
        means = ReduceMean<axes = [2, 3], keepdims = 0>(images)
        logits = Mul(means, ten)
        output0 = Softmax(logits)"""
    ports = f"(float[{batch}, 3, 16, 16] images) => (float[{batch}, 3] output0)"
    _save(path, ports, nodes, "classify", 16)


def write_models(folder):
    folder.mkdir()
    for name, task in {"things": "detect", "poses": "pose", "shapes": "segment"}.items():
        write_detector(folder / f"{name}.onnx", task)
    write_cell_detector(folder / "cells.onnx")
    write_classifier(folder / "colour.onnx")
    return folder


def picture(size, **boxes):
    """Black, with a box of each colour that is named: x1, y1, x2, y2, and perhaps its level."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for colour, (x1, y1, x2, y2, *level) in boxes.items():
        pixels[y1:y2, x1:x2, COLOURS.index(colour)] = level or 255
    return pixels


SIZE = 256, 128  # four of its pixels are one of the model's, and the letterbox has bars
TWO = picture(SIZE, red=(16, 8, 80, 120, 250), blue=(160, 40, 240, 72, 204))


def film(path, pictures):
    frames = [av.VideoFrame.from_ndarray(each, "rgb24") for each in pictures]
    frames = [frame.reformat(format="yuv420p", dst_colorspace="ITU709") for frame in frames]
    return write(path, frames, options={"qp": "0", "preset": "ultrafast", "g": "5"})


def _save(path, ports, nodes, task, side, labels=COLOURS, **facts):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> export {ports} {{ {nodes} }}'
    )
    for name in _CONSTANTS.keys() & {name for node in model.graph.node for name in node.input}:
        model.graph.initializer.append(onnx.numpy_helper.from_array(_CONSTANTS[name], name))
    facts |= {"author": "Ultralytics", "task": task, "imgsz": str([side, side])}
    onnx.helper.set_model_props(model, facts | {"names": str(dict(enumerate(labels)))})
    onnx.save(model, path)
