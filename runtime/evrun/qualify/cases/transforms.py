"""The nine transforms' cases."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from evkernels.contract import Operation
from evkernels.dtypes import DType
from evkernels.layouts import Contiguous, Layout, MlaCBlocked, MlaTiled, Strided
from evkernels.ops.transforms import parameters as ops
from evkernels.spec import TensorSpec
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, noise, noise_of

_Shape = tuple[int, ...]

# As floats of any width, these are mostly small enough not to saturate, and some are ties.
_MODERATE = noise_of(0x00, 0x3F, 0x40, 0x41, 0x42, 0xBF, 0xC0, 0xC1, 0xC2, 0x20)
_CONTIGUOUS = Contiguous()
_RAGGED = (2, 7, 9, 37)  # every tile below is cut at an edge
_COMPACT, _PADDED = MlaTiled((4, 5, 20)), MlaTiled((4, 5, 20), "pad_to_16")
_TILED: tuple[Layout, ...] = (_COMPACT, _PADDED, MlaTiled((2, 3, 16, 4), axes=(0, 2, 3, 1)))
_EITHER_MLA = (*_TILED, MlaCBlocked((4, 5, 20)))


@dataclass(frozen=True, slots=True)
class _Transform:
    op: Operation
    sources: tuple[str, ...]  # dtypes
    results: tuple[str, ...] = ()  # none: the source's
    reads: tuple[Layout, ...] = ()  # MLA layouts; none: it is linear
    writes: tuple[Layout, ...] = ()

    @property
    def dtypes(self) -> list[tuple[str, str]]:
        if not self.results:
            return [(dtype, dtype) for dtype in self.sources]
        pairs = [(source, result) for source in self.sources for result in self.results]
        return [pair for pair in pairs if pair[0] != pair[1] or self.reads or self.writes]

    def step(
        self,
        shape: _Shape,
        mla: Layout = _COMPACT,
        dtypes: tuple[str, str] | None = None,
        gaps: tuple[int, int] | None = None,
        pattern: Pattern = _MODERATE,
    ) -> Step:
        """`gaps` are the unused elements after each element and each row of a linear port."""
        source, result = dtypes or self.dtypes[0]
        return Step(
            self.op,
            (TensorSpec(shape, source, mla if self.reads else _linear(shape, source, gaps)),),
            (TensorSpec(shape, result, mla if self.writes else _linear(shape, result, gaps)),),
            noise if source == "int8" else pattern,
        )


_FLOATS, _WIDE, _COPIED = (
    ("float32", "bfloat16", "float16"),
    ("float32", "bfloat16"),
    ("int8", "bfloat16"),
)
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


def cases() -> Iterator[Case]:
    for transform in _TRANSFORMS:
        yield from _cases_of(transform)


def _cases_of(transform: _Transform) -> Iterator[Case]:
    step, layouts = transform.step, transform.reads or transform.writes

    # Each job has other bytes than the last, so that it cannot pass on that one's result.
    def rows(index: int) -> _Shape:
        return (2, 7 + index, 9, 37)

    any_bits = [
        step(rows(index), _PADDED, dtypes, pattern=noise)
        for index, dtypes in enumerate(transform.dtypes)
    ]
    yield case("values/any-bits", *any_bits)
    if isinstance(op := transform.op, ops.Quantizing):
        roundings = [
            replace(step(rows(index)), op=replace(op, rounding=rounding))
            for index, rounding in enumerate(ops.Rounding)
        ]
        yield case("values/roundings", *roundings)
    if layouts:
        tiled = [step(_RAGGED, layout) for layout in layouts]
        yield case("layouts/mla", *tiled, input_shift=16, output_shift=16)
    holes = step(_RAGGED, gaps=(0, 3)), step(_RAGGED, _PADDED, transform.dtypes[-1], gaps=(1, 2))
    yield case("layouts/strided", *holes)

    smallest = step((1,), MlaTiled((1,))) if layouts else step(())
    yield case("reuse/large-to-empty", step((3, 31, 33, 21)), smallest, step((2, 0, 3)))
    features = step((80, 80, 64), MlaTiled((16, 80, 64)))
    yield case("workloads/80x80x64", features, is_timed=True)


def _linear(shape: _Shape, dtype: str, gaps: tuple[int, int] | None) -> Layout:
    if not gaps:
        return _CONTIGUOUS
    itemsize = DType(dtype).itemsize
    strides = [itemsize * (1 + gaps[0])]
    for extent in reversed(shape[1:]):
        strides.insert(0, extent * strides[0] + itemsize * gaps[1])
    return Strided(tuple(strides))
