"""What a user writes without evrun: PyAV on a thread for each camera, OpenCV and ONNX Runtime."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import cv2
import numpy as np
import onnxruntime

from bench.loads.processes import Answer
from bench.models.free_models import CLASSIFIER_SIDE, DETECTOR_SIDE, OBJECTS
from reference import Array

THRESHOLD = 0.25


class Progress(NamedTuple):
    """Since the process began."""

    pid: int
    frames: list[int]  # of each camera
    lost: int = 0


class Plain:
    """It converts each whole frame to RGB."""

    def __init__(self, frame: av.VideoFrame) -> None:
        self._rgb = frame.to_ndarray(format="rgb24")

    def resized(self, box: Sequence[int], size: tuple[int, int]) -> Array:
        x, y, width, height = box
        return cv2.resize(self._rgb[y : y + height, x : x + width], size)


class Tuned:
    """It resizes the planes first, and converts only what a model sees."""

    def __init__(self, frame: av.VideoFrame) -> None:
        self._planes = [
            np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
            for plane in frame.planes
        ]

    def resized(self, box: Sequence[int], size: tuple[int, int]) -> Array:
        parts = []
        for plane, divisor in zip(self._planes, (1, 2, 2), strict=True):
            x, y, width, height = (value // divisor for value in box)
            part = plane[y : y + height, x : x + width]
            parts.append(cv2.resize(part, (size[0] // divisor, size[1] // divisor)).ravel())
        return cv2.cvtColor(np.concatenate(parts).reshape(-1, size[0]), cv2.COLOR_YUV2RGB_I420)


Script = Callable[[av.VideoFrame], Plain | Tuned]


async def run_script(script: Script, urls: Sequence[str], models: Path, answer: Answer) -> None:
    # Threads that spin would count against the script.
    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    detector, classifier = (
        onnxruntime.InferenceSession(models / f"{name}.onnx", options)
        for name in ("detector", "classifier")
    )
    frames = Counter[str]()

    def follow(url: str) -> None:
        with av.open(url, options={"rtsp_transport": "tcp"}) as camera:
            for frame in camera.decode(video=0):
                if len(_labels(script(frame), frame, detector, classifier)) != OBJECTS:
                    raise AssertionError("the script found the wrong number of objects")
                frames[url] += 1

    answer(lambda: Progress(os.getpid(), [frames[url] for url in urls]))
    await asyncio.gather(*(asyncio.to_thread(follow, url) for url in urls))


def _labels(picture: Plain | Tuned, frame: av.VideoFrame, detector: Any, classifier: Any) -> Array:
    scale = DETECTOR_SIDE / frame.width
    height = round(frame.height * scale)
    top = (DETECTOR_SIDE - height) // 2
    small = picture.resized((0, 0, frame.width, frame.height), (DETECTOR_SIDE, height))
    canvas = cv2.copyMakeBorder(small, top, top, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    heads = detector.run(None, {"images": _floats([canvas])})[0][0]
    scores = heads[4:].max(axis=0)
    kept = np.flatnonzero(scores >= THRESHOLD)
    boxes, classes = heads[:4, kept].T, heads[4:, kept].argmax(axis=0)
    boxes[:, :2] -= boxes[:, 2:] / 2 + (0, top)
    best = cv2.dnn.NMSBoxesBatched(boxes, scores[kept], classes, THRESHOLD, 0.7)
    size = CLASSIFIER_SIDE, CLASSIFIER_SIDE
    crops = [picture.resized(box, size) for box in (boxes[best] / scale).astype(int).tolist()]
    return np.asarray(classifier.run(None, {"images": _floats(crops)})[0].argmax(axis=1))


def _floats(images: Sequence[Array]) -> Array:
    """It is quicker than `cv2.dnn.blobFromImages`."""
    batch = np.empty((len(images), 3, *images[0].shape[:2]), np.float32)
    for planes, image in zip(batch, images, strict=True):
        for plane, channel in zip(planes, cv2.split(image), strict=True):
            np.multiply(channel, np.float32(1 / 255), out=plane)
    return batch
