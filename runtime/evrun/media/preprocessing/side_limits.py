"""The size of an input that follows the image's proportions, as DETR's does."""

from dataclasses import dataclass
from fractions import Fraction

from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.values import Value
from evrun.errors import InvalidRequest
from evrun.media.geometry import Size


@dataclass(frozen=True, slots=True)
class SideLimits(Value):
    """The short side becomes `short`, unless the long side would then be above `long`."""

    short: int
    long: int

    def __post_init__(self) -> None:
        Value.__post_init__(self)
        if not 1 <= self.short <= self.long <= MAX_SIDE:
            rule = f"must be a short side and a long one, from 1 to {MAX_SIDE}"
            raise InvalidRequest("", f"{rule}; got {self.short} and {self.long}")


def size_within(limits: SideLimits, source_size: Size, pixel_aspect: Fraction) -> Size:
    """It rounds in floating point, where transformers does, to get the very same size."""
    width, height = float(source_size[0] * pixel_aspect), float(source_size[1])
    less, more = sorted((width, height))
    is_too_long = more / less * limits.short > limits.long
    exact = limits.long * less / more if is_too_long else limits.short
    short = round(exact)
    long = min(int(more if short == less else exact * more / less), MAX_SIDE)
    return (max(short, 1), long) if width < height else (long, max(short, 1))
