"""What a model expects of its input."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from enum import StrEnum
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from evkernels.dtypes import DType
from evkernels.errors import shown
from evkernels.geometry import Rect, centered_fit
from evkernels.layouts import Contiguous, Layout, Planar
from evkernels.ops.preproc.canvas import admit_canvas
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client import blocking
from evrun.client.client import Client
from evrun.client.tensor import Tensor, in_stored_order
from evrun.errors import InvalidRequest
from evrun.media.geometry import CropOrigin, Geometry, Size, center_crop, positive_size
from evrun.media.images.files import Photo, read_photo
from evrun.media.preprocessing.configs import read_input_fields
from evrun.media.preprocessing.crops import cut_crops, regions_of
from evrun.media.preprocessing.image_input import (
    ImageInput,
    image_input,
    planes_input,
    usual_matrix,
)
from evrun.media.preprocessing.normalization import Rgb, invalid, with_normalization
from evrun.media.preprocessing.oversize import PreprocCall, resized_call
from evrun.media.preprocessing.side_limits import size_within
from evrun.ops import ColorMatrix, InputFormat, Interpolation, OutputFormat, Preproc

G = TypeVar("G", Geometry, tuple[Geometry, ...])
Rois = Sequence[Rect | Sequence[int]] | NDArray[np.integer[Any]]

_LAYOUTS: dict[str, Layout] = {"hwc": Contiguous(), "chw": Planar()}
_DESCRIPTION = ("input_format", "color_matrix", "pixel_aspect")
_PRESETS = ("ultralytics", "imagenet")
_LEAST_CROP_FRACTION = 0.05
_MOST_ASPECT = 4096
_SQUARE = Fraction(1)
_LEAST_OVERSAMPLING = 3  # pixels that a reduced JPEG keeps for each of the model's, on each axis


class Resize(StrEnum):
    LETTERBOX = "letterbox"
    STRETCH = "stretch"
    CENTER_CROP = "center_crop"


@dataclass(frozen=True, slots=True, eq=False)
class Ready(Generic[G]):
    """An image that is ready for a model, from `ModelInput.preprocess`.

    Attributes:
        tensor: The values. Its shape is `[..., H, W, C]` in every layout. Crops add a leading axis.
        geometry: Where the image landed. For crops it is a tuple, with one for each.
    """

    tensor: Tensor
    geometry: G

    @property
    def array(self) -> NDArray[Any]:
        """The values in the model's axis order. It is a view, except of MLA tiles."""
        return in_stored_order(self.tensor)


@dataclass(frozen=True, slots=True)
class ModelInput:
    """The input that a model was trained on. It turns images into that, through Preproc.

    Attributes:
        size: The input's (width, height), each from 1 to 4096.
        resize: `letterbox` keeps the image's proportions and pads, `center_crop` keeps them and
            cuts, and `stretch` fills the input.
        crop_fraction: From 0.05 to 1. `center_crop` first resizes the image to cover
            `size / crop_fraction`, rounded down.
        crop_origin: How `center_crop` rounds half of an odd margin: `nearest_even` as torchvision
            does, or `floor` as transformers' Pillow code does.
        mean: Each value is `(pixel / 255 - mean) / std`, so this is in 0..1. Like `std` and
            `padding`, it is always in R, G, B order, and one number stands for all three.
        std: Above 0, and at most 1.
        padding: The pixel, in 0..255, around a letterbox and wherever a crop leaves the image.
        interpolation: One of Preproc's. `bilinear` is OpenCV's kind. A model that was trained
            through Pillow needs `bilinear_antialias` or `bicubic_antialias`.
        output_format: `rgb`, `bgr`, or `gray` for gray images.
        dtype: `float32`, `float16`, `bfloat16`, `int8`, or `uint8` for the pixels themselves.
        layout: `hwc`, `chw`, or an `MlaTiled`.
        scale: Needed for int8, which is `round(value / scale) + zero_point` as in ONNX. That is
            computed in binary16, so it can differ by a step.
        zero_point: For int8, in -128..127.
        spec: The spec of one image's tensor. It follows from the others, and is not an argument.

    Raises:
        InvalidRequest: A field is out of its range, or does not go with the others.
    """

    size: Size
    resize: Resize | str = Resize.LETTERBOX
    _: KW_ONLY
    crop_fraction: float = 1.0
    crop_origin: CropOrigin | str = CropOrigin.NEAREST_EVEN
    mean: Rgb | float = (0.0, 0.0, 0.0)
    std: Rgb | float = (1.0, 1.0, 1.0)
    padding: tuple[int, int, int] | int = (0, 0, 0)
    interpolation: Interpolation | str = Interpolation.BILINEAR
    output_format: OutputFormat | str = OutputFormat.RGB
    dtype: DType | DTypeLike = DType.FLOAT32
    layout: Layout | str = "hwc"
    scale: float | None = None
    zero_point: int = 0
    spec: TensorSpec = field(init=False, repr=False, compare=False)
    _op: Preproc = field(init=False, repr=False, compare=False)

    @classmethod
    def ultralytics(cls, size: Size = (640, 640), **changes: Any) -> Self:
        """Returns YOLO's input: a bilinear letterbox on gray 114, as float32 in 0..1, in CHW.

        Args:
            size: The input's (width, height).
            **changes: Any other fields of `ModelInput`.
        """
        return cls(size, **{"padding": 114, "layout": "chw", **changes})

    @classmethod
    def imagenet(cls, size: Size = (224, 224), **changes: Any) -> Self:
        """Returns torchvision's classic input: a normalised centre crop, as float32 in CHW.

        It sets a `crop_fraction` of 0.875, `bilinear_antialias`, and ImageNet's mean and std unless
        `dtype` is uint8.

        Args:
            size: The input's (width, height).
            **changes: Any other fields of `ModelInput`.
        """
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

    @classmethod
    def from_config(
        cls, path: str | os.PathLike[str], *, source_size: Size | None = None, **changes: Any
    ) -> Self:
        """Returns the input that a model's own configuration describes, as float32 in CHW.

        It gives what transformers' Pillow processors give, or timm's transform for evaluation.

        Args:
            path: Hugging Face's `preprocessor_config.json`, timm's `config.json`, or their folder.
            source_size: The image's (width, height). It is needed where the input's size follows
                the image, as DETR's does, and is otherwise ignored.
            **changes: Any fields of `ModelInput`, which replace the configuration's.

        Raises:
            InvalidRequest: The file cannot be read, asks for steps that `ModelInput` cannot
                match, or needs `source_size`.
        """
        if not isinstance(path, str | os.PathLike):
            raise InvalidRequest("path", f"must be a str or a Path, got {shown(path)}")
        try:
            found = read_input_fields(Path(path))
        except InvalidRequest as error:
            raise InvalidRequest("path", f"{os.fspath(path)!r}: {error}") from None
        if (limits := found.pop("side_limits", None)) and "size" not in changes:
            if source_size is None:
                rule = "is needed, because the size of this model's input follows the image"
                raise InvalidRequest("source_size", f"{rule}; give the image's (width, height)")
            found["size"] = size_within(limits, positive_size(source_size, "source_size"), _SQUARE)
        if changes.get("resize", Resize.CENTER_CROP) != Resize.CENTER_CROP:
            found.pop("crop_fraction", None)
        if coercer(DType)(changes.get("dtype", DType.FLOAT32), "dtype") is DType.UINT8:
            del found["mean"], found["std"]
        return cls(**found | changes)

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
            raise invalid("crop_fraction", fraction, f"must be from {_LEAST_CROP_FRACTION} to 1")
        if fraction != 1 and not crops:
            raise invalid("crop_fraction", fraction, f"is for center_crop, not {self.resize}")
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
        store("_op", with_normalization(op, dtype, mean, std, scale, zero_point))

    def geometry(
        self, source_size: Size, roi: Rect | None = None, *, pixel_aspect: Fraction | float = 1
    ) -> Geometry:
        """Returns where an image, or a region of it, would land on the model's input.

        Args:
            source_size: The image's (width, height).
            roi: The region, or `None` for the whole image.
            pixel_aspect: A pixel's width over its height, as in a `Frame`, from 1/4096 to 4096.

        Raises:
            InvalidRequest: A side is not positive, or `pixel_aspect` is out of its range.
        """
        source_size = positive_size(source_size, "source_size")
        roi = coercer(Rect | None)(roi, "roi") or Rect(0, 0, *source_size)
        sides = _true_proportions(positive_size((roi.width, roi.height), "roi"), pixel_aspect)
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
        """Returns the `Preproc` that `preprocess` would run, for your own plans and graphs.

        Its output is `spec`, and `geometry` gives the way back.

        Args:
            source_size: The image's (width, height).
            input_format: How its planes hold the pixels.
            color_matrix: How its YUV becomes RGB. Without one, YUV is taken as `bt601_limited`.
            pixel_aspect: A pixel's width over its height.

        Raises:
            InvalidRequest: An argument is invalid.
        """
        destination = self.geometry(source_size, pixel_aspect=pixel_aspect).destination
        if color_matrix is None:
            color_matrix = usual_matrix(coercer(InputFormat)(input_format, "input_format"))
        return replace(
            self._op, destination=destination, input_format=input_format, color_matrix=color_matrix
        )

    @overload
    async def preprocess(
        self,
        client: Client,
        image: Any,
        *,
        input_format: InputFormat | str | None = None,
        color_matrix: ColorMatrix | str | None = None,
        pixel_aspect: Fraction | float | None = None,
        timeout: float | None = None,
    ) -> Ready[Geometry]: ...

    @overload
    async def preprocess(
        self,
        client: Client,
        image: Any,
        *,
        rois: Rois,
        input_format: InputFormat | str | None = None,
        color_matrix: ColorMatrix | str | None = None,
        pixel_aspect: Fraction | float | None = None,
        timeout: float | None = None,
    ) -> Ready[tuple[Geometry, ...]]: ...

    @overload
    async def preprocess(
        self,
        client: Client,
        image: Any,
        *,
        corners: ArrayLike,
        input_format: InputFormat | str | None = None,
        color_matrix: ColorMatrix | str | None = None,
        pixel_aspect: Fraction | float | None = None,
        timeout: float | None = None,
    ) -> Ready[tuple[Geometry, ...]]: ...

    async def preprocess(
        self,
        client: Client,
        image: Any,
        *,
        rois: Rois | None = None,
        corners: ArrayLike | None = None,
        input_format: InputFormat | str | None = None,
        color_matrix: ColorMatrix | str | None = None,
        pixel_aspect: Fraction | float | None = None,
        timeout: float | None = None,
    ) -> Ready[Any]:
        """Turns an image, or crops of it, into the model's input.

        An image of more than 4096 pixels a side is resized by a thread in your process, unless it
        is a device tensor, which is refused.

        Args:
            client: A client from `evrun.local` or `evrun.connect`.
            image: A `Frame`, the path of an image file, or uint8 RGB or gray pixels
                `[..., H, W, C]` as an array, a tensor or a device tensor. With `input_format`, it
                is a list of that format's planes, each of any of those three kinds.
            rois: Any number of regions to crop, each a `Rect` or x, y, width, height in whole
                pixels. One may leave the image, with sides of up to 4096 or twice the image's.
            corners: In place of `rois`, boxes `[N, 4]` as x1, y1, x2, y2. They are rounded outward,
                to at least a pixel.
            input_format: How the planes hold the pixels, such as `nv12` or `bgr`. A frame or a file
                takes neither this nor the next two, because it has its own.
            color_matrix: How their YUV becomes RGB. Without one, YUV is taken as `bt601_limited`.
            pixel_aspect: A pixel's width over its height, if that is not 1.
            timeout: The most seconds to wait for each job. A long list of crops takes several.

        Returns:
            The model's input and its geometry. Crops lie along a leading axis, in their order.

        Raises:
            InvalidRequest: The image cannot be read, or a region is invalid. It names the index.
            Error: Any error of `Client.run`.
        """
        if not isinstance(client, Client):
            raise InvalidRequest(
                "client",
                "must come from evrun.local() or evrun.connect(); with one from evrun.sync, call "
                f"preprocess_sync(); got {shown(client)}",
            )
        is_whole = rois is None and corners is None
        if not (source := _in_memory(image, input_format, color_matrix, pixel_aspect)):
            read = functools.partial(read_for, self) if is_whole else read_photo
            source = image_input(await asyncio.to_thread(read, image))
        if is_whole:
            if source.is_oversize:
                call, spec, geometry = await asyncio.to_thread(call_for, self, source)
            else:
                call, spec, geometry = call_for(self, source)
            (tensor,) = await client.run(call.op, *call.planes, outputs=[spec], timeout=timeout)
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
        crops = await cut_crops(client, op, source, geometries, self.spec, timeout)
        return Ready(crops, geometries)

    def preprocess_sync(self, client: blocking.Client, image: Any, **options: Any) -> Ready[Any]:
        """The blocking form of `preprocess`, with the same result and errors.

        Args:
            client: A client from `evrun.sync`.
            image: As for `preprocess`.
            **options: Its other arguments, such as `rois` and `timeout`.
        """
        if not isinstance(client, blocking.Client):
            raise InvalidRequest("client", f"must come from evrun.sync, got {shown(client)}")
        image = blocking.unwrap(image)
        if options.keys() <= {*_DESCRIPTION, "timeout"}:  # one job, which needs no task
            source = _in_memory(image, *map(options.get, _DESCRIPTION))
            if source and not source.is_oversize:
                (op, planes), spec, geometry = call_for(self, source)
                (tensor,) = client.run(op, *planes, outputs=[spec], timeout=options.get("timeout"))
                return Ready(tensor, geometry)
        work = self.preprocess(blocking.unwrap(client), image, **options)
        return blocking.block(cast(Awaitable[Ready[Any]], work))


INPUT_KEYS = (*(each.name for each in fields(ModelInput) if each.init), "preset")


def input_of(preset: object = None, **given: Any) -> ModelInput:
    """From the keys of a file or a message, which are among `INPUT_KEYS`."""
    return constructor_for(preset, given)(**given)


def constructor_for(preset: object, keys: Container[str]) -> Callable[..., ModelInput]:
    if preset is None:
        if "size" not in keys:
            raise InvalidRequest("size", "is required, unless there is a preset")
        return ModelInput
    if preset not in _PRESETS:
        raise InvalidRequest("preset", f"must be {' or '.join(_PRESETS)}; got {shown(preset)}")
    return cast(Callable[..., ModelInput], getattr(ModelInput, str(preset)))


def _in_memory(image: Any, input_format: Any, color_matrix: Any, aspect: Any) -> ImageInput | None:
    """None for a file, which has yet to be read."""
    if input_format is None and color_matrix is None and aspect is None:
        return None if isinstance(image, str | os.PathLike) else image_input(image)
    pixel_aspect = Fraction(1) if aspect is None else aspect_fraction(aspect)
    return planes_input(image, input_format, color_matrix, pixel_aspect)


def read_for(model: ModelInput, path: str | os.PathLike[str]) -> Photo:
    """The file's picture. One that is too large for Preproc may be reduced as it is decoded."""
    return read_photo(path, most_reduction=functools.partial(most_reduction, model))


def most_reduction(model: ModelInput, size: Size) -> int:
    _, _, width, height = model.geometry(size).destination
    most = min(size[0] // width, size[1] // height) // _LEAST_OVERSAMPLING
    return most if max(size) > MAX_SIDE else 1


def call_for(model: ModelInput, image: ImageInput) -> tuple[PreprocCall, TensorSpec, Geometry]:
    """What to run for the whole image. An oversize one is resized here, which takes time."""
    op, spec, geometry = _request(
        model, image.size, image.format, image.color_matrix, image.batch, image.pixel_aspect
    )
    call = resized_call(op, image, geometry) if image.is_oversize else PreprocCall(op, image.planes)
    return call, spec, geometry


@functools.lru_cache(maxsize=256)
def _request(
    model: ModelInput,
    size: Size,
    input_format: str,
    color_matrix: str,
    batch: tuple[int, ...],
    pixel_aspect: Fraction,
) -> tuple[Preproc, TensorSpec, Geometry]:
    """Cached, because it is the same for every frame, and costs more than the kernel does."""
    op = model.operation(size, input_format, color_matrix, pixel_aspect=pixel_aspect)
    spec = replace(model.spec, shape=(*batch, *model.spec.shape))
    return op, spec, model.geometry(size, pixel_aspect=pixel_aspect)


def _true_proportions(size: Size, pixel_aspect: Fraction | float) -> Size:
    """Whole numbers in the proportions that the picture has when it is shown."""
    aspect = aspect_fraction(pixel_aspect)
    return size[0] * aspect.numerator, size[1] * aspect.denominator


def aspect_fraction(pixel_aspect: Fraction | float) -> Fraction:
    if type(pixel_aspect) in (int, Fraction) and pixel_aspect == 1:
        return _SQUARE  # the rest takes longer than placing a crop
    is_number = isinstance(pixel_aspect, Real) and not isinstance(pixel_aspect, bool)
    if not (is_number and 1 / _MOST_ASPECT <= pixel_aspect <= _MOST_ASPECT):
        raise InvalidRequest(
            "pixel_aspect",
            f"must be a pixel's width over its height, from 1/{_MOST_ASPECT} to {_MOST_ASPECT}, "
            f"got {shown(pixel_aspect)}",
        )
    return Fraction(float(pixel_aspect)).limit_denominator()


def _layout(layout: object) -> Layout:
    chosen = _LAYOUTS.get(layout.lower()) if isinstance(layout, str) else layout
    if not isinstance(chosen, Layout):
        raise invalid("layout", shown(layout), 'must be "hwc", "chw" or an MlaTiled')
    return chosen


def _spec(op: Preproc, dtype: DType, layout: Layout) -> TensorSpec:
    channels = 1 if op.output_format == OutputFormat.GRAY else 3
    spec = TensorSpec((op.destination.height, op.destination.width, channels), dtype, layout)
    try:
        admit_canvas(replace(op, input_format="gray"), spec)
    except InvalidRequest as error:
        raise InvalidRequest(error.field.removeprefix("outputs[0]."), error.reason) from None
    return spec
