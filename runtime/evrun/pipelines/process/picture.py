"""Decodes the picture of an Apply call, and runs its pipeline."""

import asyncio
import functools
import time
from concurrent.futures import Executor

from evrun.errors import ResourceExhausted
from evrun.media.frame import Frame
from evrun.media.geometry import Size
from evrun.media.images.files import Photo, read_encoded
from evrun.media.preprocessing.image_input import image_input
from evrun.media.preprocessing.model_input import ModelInput, most_reduction
from evrun.media.video.raw_frames import fields_in
from evrun.pipelines.pipeline import Pipeline
from evrun.pipelines.process.daemon import Daemon, pipeline_and_request
from evrun.pipelines.process.observing import Computed, Observer, as_error, observation_of
from evrun.v1.pipeline_service_pb2 import ApplyRequest
from evrun.wire.pipeline_link import Message

_BYTES_PER_PIXEL = 7  # the decoder's picture, and the upright one
_COPIES_OF_REQUEST = 3


async def apply_to_picture(daemon: Daemon, message: Message, decoders: Executor) -> None:
    fields, order, arrived = message.fields, message.order, time.monotonic()
    try:
        pipeline, body = pipeline_and_request(message)
        observer = Observer(daemon.client_for(fields["tenant"]), pipeline, fields["is_background"])
        request = ApplyRequest.FromString(body)
        need = _COPIES_OF_REQUEST * len(body) + 2 * observer.result_bytes
        picture: Frame | Photo
        if request.HasField("frame"):
            await daemon.hold(order, need)
            pixels = fields_in(request.frame, daemon.most_pixels)
            picture = frame = Frame(id=0, source="", arrived=arrived, **pixels)
        else:
            work = functools.partial(_decode, daemon, order, need, request.image, pipeline)
            picture = await asyncio.get_running_loop().run_in_executor(decoders, work)
            _, kind, matrix, *_ = image_input(picture)
            frame = Frame(
                id=0,
                source="",
                pts=None,
                planes=(),
                format=kind,
                color_matrix=matrix,
                arrived=arrived,
            )
        results = await observer.observe(picture, Computed(), arrived)
        daemon.link.send("response", order, observation_of(frame, picture.size, False, results))
    except Exception as error:
        daemon.end(order, as_error(error))


def _decode(daemon: Daemon, order: int, need: int, data: bytes, pipeline: Pipeline) -> Photo:
    def admit(size: Size) -> None:
        if (pixels := size[0] * size[1]) > daemon.most_pixels:
            raise ResourceExhausted(
                f"picture_pixels: the image declares {size[0]}x{size[1]} pixels, and the limit is "
                f"{daemon.most_pixels}"
            )
        daemon.hold_from_thread(order, need + _BYTES_PER_PIXEL * pixels)

    def reduction(size: Size) -> int:
        stages = pipeline.stages.values()
        return min(most_reduction(s, size) if isinstance(s, ModelInput) else 1 for s in stages)

    return read_encoded(data, admit=admit, most_reduction=reduction)
