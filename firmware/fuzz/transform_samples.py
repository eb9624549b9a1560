"""Valid requests for the nine transforms."""

import itertools
import random
from collections.abc import Iterator

from evkernels.admission import Request
from evkernels.contract import Operation
from evkernels.dtypes import DType
from evkernels.layouts import Contiguous, Layout, MlaCBlocked, MlaTiled, Strided
from evkernels.ops.transforms import parameters as ops
from evkernels.spec import TensorSpec

_Shape = tuple[int, ...]

_LINEAR, _TILED = ("contiguous", "strided"), ("compact", "pad_to_16")
_EITHER_MLA = (*_TILED, "blocked")
_FLOATS = ("float32", "bfloat16", "float16")
_QUANTS = [(dtype, "int8") for dtype in _FLOATS]
_DEQUANTS = [("int8", "float32"), ("int8", "bfloat16")]
_COPIES = [("int8", "int8"), ("bfloat16", "bfloat16")]
# Each with its dtypes, and its input's and its output's kinds of layout.
_TRANSFORMS: list[tuple[Operation, list[tuple[str, str]], tuple[str, ...], tuple[str, ...]]] = [
    (ops.Cast(), [("float32", "bfloat16"), ("bfloat16", "float32")], _LINEAR, _LINEAR),
    (ops.Quant(multiplier=2, zero_point=-3), _QUANTS, _LINEAR, _LINEAR),
    (ops.Dequant(scale=0.37, zero_point=5), _DEQUANTS, _LINEAR, _LINEAR),
    (ops.Tess(int8_channel_padding=-7), _COPIES, _LINEAR, _TILED),
    (ops.Detess(), _COPIES, _TILED, _LINEAR),
    (ops.CastTess(), [(dtype, "bfloat16") for dtype in _FLOATS], _LINEAR, _TILED),
    (ops.QuantTess(multiplier=0.5, rounding="toward_zero"), _QUANTS, _LINEAR, _TILED),
    (ops.DetessCast(), [("bfloat16", "float32"), ("bfloat16", "bfloat16")], _EITHER_MLA, _LINEAR),
    (ops.DetessDequant(scale=3, zero_point=-(2**31)), _DEQUANTS, _EITHER_MLA, _LINEAR),
]
_SMALL = [(5, 21, 3), (2, 3, 4, 37), (2, 1, 2, 3, 5, 16), (1, 2, 300), (9, 7, 1)]
_LARGE_BYTES = 400 << 10


def _strided(choose: random.Random, shape: _Shape, dtype: str) -> Strided:
    itemsize, axes = DType(dtype).itemsize, list(range(len(shape)))[::-1]
    if choose.random() < 0.3:
        choose.shuffle(axes)
    strides, covered = [0] * len(shape), itemsize
    for axis in axes:
        strides[axis] = covered + itemsize * choose.choice([0, 0, 1])
        covered = strides[axis] * shape[axis]
    return Strided(tuple(strides))


def _spec(choose: random.Random, shape: _Shape, dtype: str, kind: str) -> TensorSpec:
    tile = tuple(choose.choice([extent, choose.randint(1, extent)]) for extent in shape[-4:])
    layout: Layout = Contiguous()
    if kind == "strided":
        layout = _strided(choose, shape, dtype)
    elif kind == "blocked":
        layout = MlaCBlocked((tile[-3], tile[-2], tile[-1]))
    elif kind in _TILED:
        layout = MlaTiled(tile[-choose.randint(1, len(tile)) :], kind)
    return TensorSpec(shape, dtype, layout)


def _plain(op: Operation, shape: _Shape, *ports: tuple[str, str]) -> Request:
    """Each port is a dtype and a kind of layout. It has no holes, and no unused channels."""
    source, result = (
        TensorSpec(shape, dtype, MlaTiled((7, 20, shape[-1])) if kind in _TILED else Contiguous())
        for dtype, kind in ports
    )
    return Request(op, (source,), (result,))


def transforms() -> Iterator[Request]:
    choose = random.Random(0)
    for op, dtypes, reads, writes in _TRANSFORMS:
        for (before, after), read, write in itertools.product(dtypes, reads, writes):
            shape = choose.choice(_SMALL)
            source, result = _spec(choose, shape, before, read), _spec(choose, shape, after, write)
            yield Request(op, (source,), (result,))

        before, after = dtypes[0]
        ports = (before, reads[0]), (after, writes[0])
        yield _plain(op, (2, 0, 3), *ports)
        if reads == writes:
            yield _plain(op, (), *ports)
        for channels in (3, 48):
            row_bytes = 50 * channels * (DType(before).itemsize + DType(after).itemsize)
            yield _plain(op, (_LARGE_BYTES // row_bytes, 50, channels), *ports)
