"""Decodes the picture of an Apply call, and runs its pipeline."""

import asyncio
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace

from evkernels.ops.preproc.descriptor import MAX_SIDE
from evrun.errors import ResourceExhausted
from evrun.media.frame import Frame
from evrun.media.geometry import Size
from evrun.media.images.files import Photo, read_encoded
from evrun.media.images.headers import format_of
from evrun.media.preprocessing.image_input import image_input
from evrun.media.preprocessing.model_input import ModelInput, most_reduction
from evrun.media.video.raw_frames import fields_in
from evrun.ops import ColorMatrix, InputFormat
from evrun.pipelines.pipeline import Stage
from evrun.pipelines.process.daemon import Daemon, pipeline_and_request
from evrun.pipelines.process.model_stages import Moment, TrackIds
from evrun.pipelines.process.observing import Computed, Observer, as_error
from evrun.pipelines.process.results import Parts, observation_of
from evrun.v1.pipeline_service_pb2 import ApplyRequest
from evrun.wire.pipeline_link import Message

_BYTES_PER_PIXEL = 7  # the decoder's picture, and the upright one
_COPIES_OF_REQUEST = 3
_REDUCTIONS = (8, 4, 2)  # those of a JPEG's decoder
_NO_PLANES = Frame(
    id=0,
    source="",
    pts=None,
    planes=(),
    format=InputFormat.RGB,
    color_matrix=ColorMatrix.BT601_FULL,
)


async def apply_to_picture(daemon: Daemon, message: Message, decoders: Executor) -> None:
    try:
        daemon.link.send("response", message.order, await _response(daemon, message, decoders))
    except Exception as error:
        daemon.end(message.order, as_error(error))


async def _response(daemon: Daemon, message: Message, decoders: Executor) -> Parts:
    fields, order, arrived = message.fields, message.order, time.monotonic()
    pipeline, body = pipeline_and_request(message)
    guest = daemon.guest(fields["tenant"], fields["is_background"])
    observer, request = Observer(guest, pipeline, TrackIds()), ApplyRequest.FromString(body)
    need = _COPIES_OF_REQUEST * len(body) + 2 * observer.result_bytes
    stages, loop = [*pipeline.stages.values()], asyncio.get_running_loop()
    pictures: Mapping[Stage, Frame | Photo]
    if request.HasField("frame"):
        await daemon.hold(order, need)
        frame = replace(_NO_PLANES, arrived=arrived, **fields_in(request.frame, daemon.most_pixels))
        size, pictures = frame.size, dict.fromkeys(stages, frame)
    else:
        pictures = await loop.run_in_executor(
            decoders, _decode, daemon, message, need, request, stages
        )
        decoded = image_input(pictures[stages[0]])
        size, frame = decoded.size, replace(_NO_PLANES, arrived=arrived, format=decoded.format)
    if observer.has_models:
        daemon.link.send("decoded", order)
        await observer.find_models(daemon, order)
    started = time.monotonic()
    results = await observer.observe(pictures.__getitem__, Computed(), Moment(arrived))
    if (nbytes := sum(map(len, results))) > observer.result_bytes:  # that was a guess
        await daemon.hold(order, need + 2 * nbytes)
    return observation_of(frame, size, False, results, time.monotonic() - started)


def _decode(
    daemon: Daemon, message: Message, need: int, request: ApplyRequest, stages: list[Stage]
) -> dict[Stage, Photo]:
    """Each stage gets what it would alone, so a large JPEG may be decoded at several sizes."""
    data = request.image

    def admit(size: Size) -> None:
        if (pixels := size[0] * size[1]) > daemon.most_pixels:
            raise ResourceExhausted(
                f"picture_pixels: the image declares {size[0]}x{size[1]} pixels, and the limit is "
                f"{daemon.most_pixels}"
            )
        if (total := need + _BYTES_PER_PIXEL * pixels) > message.fields["held"]:
            daemon.hold_from_thread(message.order, total)

    def reduction(stage: Stage, size: Size) -> int:
        if isinstance(stage, ModelInput) and format_of(data) == "JPEG":
            return _reduction(stage, size, request.draft)
        return 1

    def read(stage: Stage) -> Photo:
        return read_encoded(data, admit=admit, most_reduction=lambda size: reduction(stage, size))

    size = (first := read(stages[0])).size
    photos = {reduction(stages[0], size): first}
    for stage in stages:
        if reduction(stage, size) not in photos:
            photos[reduction(stage, size)] = read(stage)
    return {stage: photos[reduction(stage, size)] for stage in stages}


def _reduction(model: ModelInput, size: Size, is_draft: bool) -> int:
    if is_draft and max(size) <= MAX_SIDE:
        _, _, width, height = model.geometry(size).destination
        most = min(size[0] // width, size[1] // height)
        # Preproc would take a partial last row or column for a whole one.
        return next((r for r in _REDUCTIONS if r <= most and size[0] % r == size[1] % r == 0), 1)
    return next((r for r in _REDUCTIONS if r <= most_reduction(model, size)), 1)
