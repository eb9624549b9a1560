"""The nine transforms' cases."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from evkernels.catalogue import (
    EXACT,
    SEED,
    TIMED,
    WORST,
    Case,
    CaseJob,
    Pattern,
    benchmark,
    noise,
    noise_of,
)
from evkernels.contract import Operation
from evkernels.dtypes import DType
from evkernels.layouts import Contiguous, Layout, MlaCBlocked, MlaTiled, Strided
from evkernels.ops.transforms import parameters as ops
from evkernels.spec import TensorSpec

_Shape = tuple[int, ...]
_Mla = MlaTiled | MlaCBlocked

# As floats of any width, these are mostly small enough not to saturate, and some are ties.
_MODERATE = noise_of(0x00, 0x3F, 0x40, 0x41, 0x42, 0xBF, 0xC0, 0xC1, 0xC2, 0x20)
_CONTIGUOUS = Contiguous()
_RAGGED = (2, 7, 9, 37)  # every tile below is cut at an edge
_COMPACT, _PADDED = MlaTiled((4, 5, 20)), MlaTiled((4, 5, 20), "pad_to_16")
_PERMUTED = MlaTiled((2, 3, 16, 4), axes=(0, 2, 3, 1))
_TILED: tuple[_Mla, ...] = (_COMPACT, _PADDED, _PERMUTED)
_EITHER_MLA = (*_TILED, MlaCBlocked((4, 5, 20)))


@dataclass(frozen=True, slots=True)
class _Transform:
    op: Operation
    sources: tuple[str, ...]  # dtypes
    results: tuple[str, ...] = ()  # none: the source's
    reads: tuple[_Mla, ...] = ()  # MLA layouts; none: it is linear
    writes: tuple[_Mla, ...] = ()

    @property
    def layouts(self) -> tuple[_Mla, ...]:
        return self.reads or self.writes

    @property
    def dtypes(self) -> list[tuple[str, str]]:
        if not self.results:
            return [(dtype, dtype) for dtype in self.sources]
        pairs = [(source, result) for source in self.sources for result in self.results]
        return [pair for pair in pairs if pair[0] != pair[1] or self.layouts]

    def job(
        self,
        shape: _Shape,
        mla: Layout = _COMPACT,
        dtypes: tuple[str, str] | None = None,
        gaps: tuple[int, int] | None = None,
        pattern: Pattern = _MODERATE,
    ) -> CaseJob:
        """`gaps` are the unused elements after each element and each row of a linear port."""
        source, result = dtypes or self.dtypes[0]
        return CaseJob(
            self.op,
            (TensorSpec(shape, source, mla if self.reads else _linear(shape, source, gaps)),),
            (TensorSpec(shape, result, mla if self.writes else _linear(shape, result, gaps)),),
            noise if source == "int8" else pattern,
        )


_WIDE, _COPIED = ("float32", "bfloat16"), ("int8", "bfloat16")
_FLOATS = (*_WIDE, "float16")
_TRANSFORMS = (
    _Transform(ops.Cast(), _WIDE, _WIDE),
    _Transform(ops.Quant(multiplier=2, zero_point=-3), _FLOATS, ("int8",)),
    _Transform(ops.Dequant(scale=0.37, zero_point=5), ("int8",), _WIDE),
    _Transform(ops.Tess(int8_channel_padding=-7), _COPIED, writes=_TILED),
    _Transform(ops.Detess(), _COPIED, reads=_TILED),
    _Transform(ops.CastTess(), _FLOATS, ("bfloat16",), writes=_TILED),
    _Transform(ops.QuantTess(multiplier=2, zero_point=-3), _FLOATS, ("int8",), writes=_TILED),
    _Transform(ops.DetessCast(), ("bfloat16",), _WIDE, reads=_EITHER_MLA),
    _Transform(ops.DetessDequant(scale=0.37, zero_point=5), ("int8",), _WIDE, reads=_EITHER_MLA),
)
# The transforms that `make bench` times with each pair of their dtypes, and not only the first.
_TITLE_ENDINGS = {
    "Cast": [" to BF16", " to FP32"],
    "Tess": [" INT8", " BF16"],
    "Detess": [" INT8", " BF16"],
}


def cases() -> Iterator[Case]:
    # The vendor's own node divides by the reciprocal, which is exact for a power of two.
    stock = CaseJob(ops.Dequant(scale=1 / 32, zero_point=5), [TensorSpec((80, 80, 64), "int8")])
    yield Case("workloads/to-float32", stock, kinds=EXACT | TIMED)
    for transform in _TRANSFORMS:
        for group in (_exact, _benchmarks, _seeds, _worst):
            yield from group(transform)


def _exact(transform: _Transform) -> Iterator[Case]:
    job, layouts = transform.job, transform.layouts

    # Each job has other bytes than the last, so that it cannot pass on that one's result.
    def rows(index: int) -> _Shape:
        return (2, 7 + index, 9, 37)

    any_bits = [
        job(rows(index), _PADDED, dtypes, pattern=noise)
        for index, dtypes in enumerate(transform.dtypes)
    ]
    yield Case("values/any-bits", *any_bits)
    if isinstance(op := transform.op, ops.Quantizing):
        roundings = [
            replace(job(rows(index)), op=replace(op, rounding=rounding))
            for index, rounding in enumerate(ops.Rounding)
        ]
        yield Case("values/roundings", *roundings)
    if layouts:
        tiled = [job(_RAGGED, layout) for layout in layouts]
        yield Case("layouts/mla", *tiled, input_shift=16, output_shift=16)
    holes = job(_RAGGED, gaps=(0, 3)), job(_RAGGED, _PADDED, transform.dtypes[-1], gaps=(1, 2))
    yield Case("layouts/strided", *holes)

    smallest = job((1,), MlaTiled((1,))) if layouts else job(())
    yield Case("reuse/large-to-empty", job((3, 31, 33, 21)), smallest, job((2, 0, 3)))
    features = job((80, 80, 64), MlaTiled((16, 80, 64)))
    yield Case("workloads/80x80x64", features, kinds=EXACT | TIMED)


def _benchmarks(transform: _Transform) -> Iterator[Case]:
    image, head = (640, 640, 3), (80, 80, 144)
    tensors: dict[str, tuple[_Shape, Layout]] = {
        "640x640x3, Compact": (image, MlaTiled((32, 32, 3))),
        "640x640x3, PadTo16": (image, MlaTiled((32, 32, 3), "pad_to_16")),
        "80x80x144, MlaTiled": (head, MlaTiled((16, 16, 48), "pad_to_16")),
    }
    if transform.reads is _EITHER_MLA:
        tensors["80x80x144, MlaCBlocked"] = head, MlaCBlocked(head)
    if not transform.layouts:
        tensors = {"640x640x3": (image, _CONTIGUOUS), "80x80x144": (head, _CONTIGUOUS)}

    # The scale is a power of two, so that a peer that divides agrees.
    op = _rescaled(
        transform.op, {"multiplier": 32, "zero_point": -14}, {"scale": 1 / 32, "zero_point": -14}
    )
    title = type(op).__name__
    endings = _TITLE_ENDINGS.get(title, [""])
    for ending, dtypes in zip(endings, transform.dtypes, strict=False):
        for name, (shape, layout) in tensors.items():
            job = replace(transform.job(shape, layout, dtypes), op=op)
            yield benchmark(f"{title}{ending}, {name}", job, "normalised_photo")
    if isinstance(op, ops.QuantTess):
        yield Case(
            "growth",
            transform.job(*tensors["640x640x3, Compact"], ("float16", "int8")),
            kinds=TIMED,
        )


def _seeds(transform: _Transform) -> Iterator[Case]:
    """Narrow pixels, whole vectors and long rows each have a loop of their own."""
    for shape, gaps in (
        ((5, 21, 3), (1, 0)),
        ((9, 7, 1), None),
        ((2, 1, 2, 3, 5, 16), None),
        ((3, 5, 13), None),
        ((1, 2, 9001), (1, 0)),
    ):
        tiled: list[Layout] = [
            replace(one, tile=shape[-3:]) for one in transform.layouts if one is not _PERMUTED
        ]
        choices = itertools.product(tiled or [_CONTIGUOUS], transform.dtypes)
        jobs = (transform.job(shape, layout, dtypes, gaps) for layout, dtypes in choices)
        yield Case(f"channels/{shape[-1]}", *jobs, kinds=SEED)
    yield Case("transposed", _transposed(transform.job((5, 21, 3))), kinds=SEED)
    if isinstance(op := transform.op, ops.Dequantizing):
        job = replace(transform.job(_RAGGED), op=replace(op, zero_point=-(2**31)))
        yield Case("least-zero-point", job, kinds=SEED)
    element_bytes = sum(DType(dtype).itemsize for dtype in transform.dtypes[0])
    for channels in (3, 48):
        shape = (400 * 1024 // (50 * channels * element_bytes), 50, channels)
        yield Case(
            f"large/{channels}", transform.job(shape, MlaTiled((7, 20, channels))), kinds=SEED
        )


def _worst(transform: _Transform) -> Iterator[Case]:
    """Subnormal products, a block or a row for each element, and strides that miss the caches."""
    op = _rescaled(
        transform.op, {"multiplier": 1e-38, "rounding": "toward_negative"}, {"scale": 1e-42}
    )
    if transform.layouts:
        jobs = [
            replace(transform.job(shape, tiles, pattern=noise), op=op)
            for shape, tiles in (
                ((200, 200, 3), MlaTiled((1, 1, 1), "pad_to_16")),
                ((20_000, 2, 1, 1), MlaTiled((1,))),
                ((10, 4000, 1, 1), MlaTiled((4000, 1, 1), "pad_to_16")),
                ((1024, 1024), MlaTiled((1024, 1024), axes=(1, 0))),
            )
        ]
    else:
        (first, first_result), (last, last_result) = transform.dtypes[0], transform.dtypes[-1]
        far = TensorSpec((500, 500), first, Strided((32_064, 64)))
        deep = TensorSpec((5000, 2, 2, 2, 2, 2), last, Strided((2000, 500, 120, 30, 8, 2)))
        jobs = [
            CaseJob(op, [spec], [TensorSpec(spec.shape, result)])
            for spec, result in ((far, first_result), (deep, last_result))
        ]
    yield Case("scattered", *jobs, kinds=WORST)


def _rescaled(op: Operation, quantizing: dict[str, Any], dequantizing: dict[str, Any]) -> Operation:
    """An operation of the same type, with whichever of these parameters it takes."""
    if isinstance(op, ops.Quantizing):
        return type(op)(**quantizing)
    return type(op)(**dequantizing) if isinstance(op, ops.Dequantizing) else op


def _transposed(job: CaseJob) -> CaseJob:
    """The job with the first axis innermost in each linear port."""

    def turned(spec: TensorSpec) -> TensorSpec:
        strides = itertools.accumulate(spec.shape[:-1], operator.mul, initial=spec.dtype.itemsize)
        layout = Strided(tuple(strides)) if spec.layout == _CONTIGUOUS else spec.layout
        return TensorSpec(spec.shape, spec.dtype, layout)

    return replace(job, inputs=[turned(job.inputs[0])], outputs=[turned(job.outputs[0])])


def _linear(shape: _Shape, dtype: str, gaps: tuple[int, int] | None) -> Layout:
    if not gaps:
        return _CONTIGUOUS
    itemsize = DType(dtype).itemsize
    strides = [itemsize * (1 + gaps[0])]
    for extent in reversed(shape[1:]):
        strides.insert(0, extent * strides[0] + itemsize * gaps[1])
    return Strided(tuple(strides))
