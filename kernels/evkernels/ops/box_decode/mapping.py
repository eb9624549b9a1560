"""The way back from the model's input to the original image."""

from evkernels.errors import InvalidRequest
from evkernels.geometry import Rect, centered_fit
from evkernels.ops.box_decode.descriptor import MAX_SIDE, BoxAxis
from evkernels.ops.box_decode.parameters import BoxDecode, BoxResize
from evkernels.ops.box_decode.profiles import Profile
from evkernels.ops.rules import require_range

_MAX_REACH = 2**24  # a float32 holds every whole number up to this


def describe_axes(op: BoxDecode, profile: Profile) -> tuple[BoxAxis, ...]:
    for field in ("model_input_size", "original_image_size"):
        for index, side in enumerate(getattr(op, field)):
            require_range(side, f"{field}[{index}]", 1, MAX_SIDE)
    source = op.source_roi or Rect(0, 0, *op.original_image_size)
    _require_overlap(source, "source_roi", op.original_image_size, "the original image")
    old, new = tuple(_destination(op, profile, source)), tuple(source)
    return tuple(
        BoxAxis(
            model_side=op.model_input_size[axis],
            destination=old[axis],
            destination_side=old[2 + axis],
            source=new[axis],
            source_side=new[2 + axis],
            image_side=op.original_image_size[axis],
        )
        for axis in (0, 1)
    )


def _destination(op: BoxDecode, profile: Profile, source: Rect) -> Rect:
    if op.destination and op.resize:
        raise InvalidRequest("resize", f"give it or destination, not both; got {op.resize}")
    stretch = Rect(0, 0, *op.model_input_size)
    letterbox = centered_fit((source.width, source.height), op.model_input_size)
    is_stretch_only = profile.model_side is not None
    if not (op.destination or op.resize or is_stretch_only or letterbox == stretch):
        raise InvalidRequest(
            "resize",
            f"a {source.width}x{source.height} image can be put on a {stretch.width}x"
            f'{stretch.height} input in several ways; pass resize="letterbox" or "stretch", or '
            "the rectangle that Preproc filled, as in destination=ready.geometry.destination",
        )
    destination = op.destination or (letterbox if op.resize is BoxResize.LETTERBOX else stretch)
    _require_overlap(destination, "destination", op.model_input_size, "the model's input")
    if is_stretch_only and destination != stretch:
        raise InvalidRequest(
            "resize" if op.resize else "destination",
            f"{op.profile} needs the image stretched over its whole input, "
            f"got {op.resize or destination}",
        )
    return destination


def _require_overlap(rect: Rect, field: str, size: tuple[int, int], what: str) -> None:
    if max(map(abs, rect)) > _MAX_REACH:
        raise InvalidRequest(field, f"no value may be beyond {_MAX_REACH}, got {rect}")
    spans = ((rect.x, rect.width, size[0]), (rect.y, rect.height, size[1]))
    if any(max(start, 0) >= min(start + length, side) for start, length, side in spans):
        raise InvalidRequest(field, f"must cover some of {what}, {size[0]}x{size[1]}; got {rect}")
