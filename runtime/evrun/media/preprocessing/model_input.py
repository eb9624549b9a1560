"""What a model expects of its input."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from typing import Any, Generic, Self, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from evkernels.dtypes import DType
from evkernels.errors import shown
from evkernels.geometry import Rect, centered_fit
from evkernels.layouts import Contiguous, Layout, Planar
from evkernels.ops.preproc.canvas import admit_canvas
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.ops.preproc.planes import is_yuv
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client import blocking
from evrun.client.client import Client
from evrun.client.tensor import Tensor, in_stored_order
from evrun.errors import InvalidRequest
from evrun.media.images.files import Photo, read_photo
from evrun.media.preprocessing.crops import cut, regions_of
from evrun.media.preprocessing.image_input import ImageInput, image_input
from evrun.media.preprocessing.model_values import NO_MEAN, NO_STD, Rgb, refusal, with_values
from evrun.media.preprocessing.oversize import Job, resized_job
from evrun.media.preprocessing.placement import (
    CropOrigin,
    Geometry,
    Size,
    center_crop,
    positive_size,
    true_proportions,
)
from evrun.ops import ColorMatrix, InputFormat, Interpolation, OutputFormat, Preproc

G = TypeVar("G", Geometry, tuple[Geometry, ...])
Rois = Sequence[Rect | Sequence[int]] | NDArray[np.integer[Any]]

_LAYOUTS: dict[str, Layout] = {"hwc": Contiguous(), "chw": Planar()}
_LEAST_CROP_FRACTION = 0.05
_LEAST_OVERSAMPLING = 3  # on each axis, a decoder that reduces leaves this many pixels for one


class Resize(StrEnum):
    LETTERBOX = "letterbox"
    STRETCH = "stretch"
    CENTER_CROP = "center_crop"


@dataclass(frozen=True, slots=True, eq=False)
class Ready(Generic[G]):
    """A model's input. For crops, it has a leading axis, and a `geometry` for each."""

    tensor: Tensor
    geometry: G

    @property
    def array(self) -> NDArray[Any]:
        """The values in the model's axis order. Only MLA tiles need a copy."""
        return in_stored_order(self.tensor)


@dataclass(frozen=True, slots=True)
class ModelInput:
    """Each value is (pixel / 255 - mean) / std. uint8 is the pixel itself, and int8 is
    round(value / scale) + zero_point, as in ONNX."""

    size: Size
    resize: Resize | str = Resize.LETTERBOX
    _: KW_ONLY
    crop_fraction: float = 1.0
    """How much of the resized image's short side a centre crop keeps."""
    crop_origin: CropOrigin | str = CropOrigin.NEAREST_EVEN
    mean: Rgb | float = NO_MEAN
    """In 0..1 units and R, G, B order, as `std` is. One number stands for all three."""
    std: Rgb | float = NO_STD
    padding: tuple[int, int, int] | int = (0, 0, 0)
    """The pixel, in 0..255, around a letterbox and wherever a crop leaves the image."""
    interpolation: Interpolation | str = Interpolation.BILINEAR
    output_format: OutputFormat | str = OutputFormat.RGB
    dtype: DType | DTypeLike = DType.FLOAT32
    layout: Layout | str = "hwc"
    """Or "chw", or an `MlaTiled`."""
    scale: float | None = None
    zero_point: int = 0
    spec: TensorSpec = field(init=False, repr=False, compare=False)
    """One image's tensor."""
    _op: Preproc = field(init=False, repr=False, compare=False)

    @classmethod
    def ultralytics(cls, size: Size = (640, 640), **changes: Any) -> Self:
        """YOLO's input: a grey letterbox, in 0..1 and CHW."""
        return cls(size, **{"padding": 114, "layout": "chw", **changes})

    @classmethod
    def imagenet(cls, size: Size = (224, 224), **changes: Any) -> Self:
        """torchvision's classic recipe: Resize(256), CenterCrop(224) and Normalize, in CHW."""
        preset: dict[str, Any] = {
            "resize": Resize.CENTER_CROP,
            "interpolation": Interpolation.BILINEAR_ANTIALIAS,
            "layout": "chw",
        }
        if changes.get("resize", Resize.CENTER_CROP) == Resize.CENTER_CROP:
            preset["crop_fraction"] = 0.875
        if coercer(DType)(changes.get("dtype", DType.FLOAT32), "dtype") is not DType.UINT8:
            preset |= {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
        return cls(size, **{**preset, **changes})

    def __post_init__(self) -> None:
        def store(name: str, value: Any) -> Any:
            object.__setattr__(self, name, value)
            return value

        def coerce(name: str, hint: Any) -> Any:
            return store(name, coercer(hint)(getattr(self, name), name))

        def per_channel(name: str, kind: Any) -> Any:
            if np.isscalar(value := getattr(self, name)):
                store(name, (coercer(kind)(value, name),) * 3)
            return coerce(name, tuple[kind, kind, kind])

        size = store("size", positive_size(self.size, "size", MAX_SIDE))
        crops = coerce("resize", Resize) is Resize.CENTER_CROP
        coerce("crop_origin", CropOrigin)
        if not _LEAST_CROP_FRACTION <= (fraction := coerce("crop_fraction", float)) <= 1:
            raise refusal("crop_fraction", fraction, f"must be from {_LEAST_CROP_FRACTION} to 1")
        if fraction != 1 and not crops:
            raise refusal("crop_fraction", fraction, f"is for center_crop, not {self.resize}")
        op = Preproc(
            destination=Rect(0, 0, *size),
            clip_destination=crops,
            interpolation=coerce("interpolation", Interpolation),
            output_format=coerce("output_format", OutputFormat),
            padding=per_channel("padding", int),
        )
        dtype, layout = coerce("dtype", DType), store("layout", _layout(self.layout))
        store("spec", _spec(op, dtype, layout))
        mean, std = per_channel("mean", float), per_channel("std", float)
        scale, zero_point = coerce("scale", float | None), coerce("zero_point", int)
        store("_op", with_values(op, dtype, mean, std, scale, zero_point))

    def geometry(
        self, source_size: Size, roi: Rect | None = None, *, pixel_aspect: Fraction | float = 1
    ) -> Geometry:
        """Where an image of this size, or this part of it, lands.

        `pixel_aspect` is a pixel's width over its height, as a `Frame` has it.
        """
        source_size = positive_size(source_size, "source_size")
        roi = coercer(Rect | None)(roi, "roi") or Rect(0, 0, *source_size)
        sides = true_proportions(positive_size((roi.width, roi.height), "roi"), pixel_aspect)
        if self.resize == Resize.LETTERBOX:
            destination = centered_fit(sides, self.size)
        elif self.resize == Resize.CENTER_CROP:
            destination = center_crop(sides, self.size, self.crop_fraction, self.crop_origin)
        else:
            destination = Rect(0, 0, *self.size)
        return Geometry(
            source_size=source_size, source_roi=roi, canvas_size=self.size, destination=destination
        )

    def operation(
        self,
        source_size: Size,
        input_format: InputFormat | str = InputFormat.RGB,
        color_matrix: ColorMatrix | str | None = None,
        *,
        pixel_aspect: Fraction | float = 1,
    ) -> Preproc:
        """What `preprocess` runs on such an image, for plans and device tensors of your own.

        YUV with no `color_matrix` is BT.601 in limited range, as untagged video is.
        """
        destination = self.geometry(source_size, pixel_aspect=pixel_aspect).destination
        if color_matrix is None:
            is_video = is_yuv(coercer(InputFormat)(input_format, "input_format"))
            color_matrix = ColorMatrix.BT601_LIMITED if is_video else ColorMatrix.BT601_FULL
        return replace(
            self._op, destination=destination, input_format=input_format, color_matrix=color_matrix
        )

    @overload
    async def preprocess(
        self, client: Client, image: Any, *, timeout: float | None = None
    ) -> Ready[Geometry]: ...

    @overload
    async def preprocess(
        self, client: Client, image: Any, *, rois: Rois, timeout: float | None = None
    ) -> Ready[tuple[Geometry, ...]]: ...

    @overload
    async def preprocess(
        self, client: Client, image: Any, *, corners: ArrayLike, timeout: float | None = None
    ) -> Ready[tuple[Geometry, ...]]: ...

    async def preprocess(
        self,
        client: Client,
        image: Any,
        *,
        rois: Rois | None = None,
        corners: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> Ready[Any]:
        """Takes a `Frame`, an image file's path, or uint8 RGB or gray pixels [..., H, W, C].

        `rois` (x, y, width, height) or `corners` (x1, y1, x2, y2) ask for one crop each instead.
        """
        if not isinstance(client, Client):
            raise InvalidRequest(
                "client",
                "must come from evrun.local() or evrun.connect(); with one from evrun.sync, call "
                f"preprocess_sync(); got {shown(client)}",
            )
        is_whole = rois is None and corners is None
        if isinstance(image, str | os.PathLike):
            read = functools.partial(read_for, self) if is_whole else read_photo
            image = await asyncio.to_thread(read, image)
        source = image_input(image)
        if is_whole:
            if source.is_oversize:
                job, spec, geometry = await asyncio.to_thread(job_for, self, source)
            else:
                job, spec, geometry = job_for(self, source)
            (tensor,) = await client.run(job.op, *job.planes, outputs=[spec], timeout=timeout)
            return Ready(tensor, geometry)
        if source.batch:
            raise InvalidRequest(
                "image.shape", f"crops come from one image, got a batch of {list(source.batch)}"
            )
        geometries = tuple(
            self.geometry(source.size, roi, pixel_aspect=source.pixel_aspect)
            for roi in regions_of(source, rois, corners)
        )
        op = replace(self._op, input_format=source.format, color_matrix=source.color_matrix)
        return Ready(await cut(client, op, source, geometries, self.spec, timeout), geometries)

    def preprocess_sync(self, client: blocking.Client, image: Any, **options: Any) -> Ready[Any]:
        """`preprocess`, for a client from `evrun.sync`."""
        if not isinstance(client, blocking.Client):
            raise InvalidRequest("client", f"must come from evrun.sync, got {shown(client)}")
        work = self.preprocess(client._inner, blocking.unwrap(image), **options)
        return blocking.block(cast(Awaitable[Ready[Any]], work))


def read_for(model: ModelInput, path: str | os.PathLike[str]) -> Photo:
    """The file's picture. One that is too large for Preproc may be reduced as it is decoded."""

    def most_reduction(size: Size) -> int:
        _, _, width, height = model.geometry(size).destination
        most = min(size[0] // width, size[1] // height) // _LEAST_OVERSAMPLING
        return most if max(size) > MAX_SIDE else 1

    return read_photo(path, most_reduction=most_reduction)


def job_for(model: ModelInput, image: ImageInput) -> tuple[Job, TensorSpec, Geometry]:
    """For the whole image. It takes time if that is oversize."""
    op, spec, geometry = _request(
        model, image.size, image.format, image.color_matrix, image.batch, image.pixel_aspect
    )
    job = resized_job(op, image, geometry) if image.is_oversize else Job(op, image.planes)
    return job, spec, geometry


@functools.lru_cache(maxsize=256)
def _request(
    model: ModelInput,
    size: Size,
    input_format: str,
    color_matrix: str,
    batch: tuple[int, ...],
    pixel_aspect: Fraction,
) -> tuple[Preproc, TensorSpec, Geometry]:
    """A camera asks the same for every frame, and building it costs more than the kernel does."""
    op = model.operation(size, input_format, color_matrix, pixel_aspect=pixel_aspect)
    spec = replace(model.spec, shape=(*batch, *model.spec.shape))
    return op, spec, model.geometry(size, pixel_aspect=pixel_aspect)


def _layout(layout: object) -> Layout:
    chosen = _LAYOUTS.get(layout.lower()) if isinstance(layout, str) else layout
    if not isinstance(chosen, Layout):
        raise refusal("layout", shown(layout), 'must be "hwc", "chw" or an MlaTiled')
    return chosen


def _spec(op: Preproc, dtype: DType, layout: Layout) -> TensorSpec:
    channels = 1 if op.output_format == OutputFormat.GRAY else 3
    spec = TensorSpec((op.destination.height, op.destination.width, channels), dtype, layout)
    try:
        admit_canvas(replace(op, input_format="gray"), spec)
    except InvalidRequest as error:
        raise InvalidRequest(error.field.removeprefix("outputs[0]."), error.reason) from None
    return spec
