"""Argmax's cases."""

from collections.abc import Iterator
from functools import partial

from evkernels.catalogue import (
    EXACT,
    SEED,
    TIMED,
    WORST,
    Case,
    CaseJob,
    Pattern,
    benchmark,
    constant,
    noise,
    noise_of,
)
from evkernels.layouts import Contiguous, Layout, MlaCBlocked, MlaTiled, Strided
from evkernels.ops.argmax.contract import Argmax
from evkernels.spec import TensorSpec

_DTYPES = ("int8", "uint8", "bfloat16", "float32")
_TAILS = (1, 2, 15, 16, 17, 33, 255, 256, 257)
# No float made of these bytes is a NaN. Among plain noise, most long rows have one.
_numbers = noise_of(*(level for level in range(256) if level & 0x7F != 0x7F))
_VALUES = {
    "any-bits": noise,
    "equal": constant(0x80),
    "zeros-and-subnormals": noise_of(0x00, 0x00, 0x00, 0x80),
    "infinities-and-nans": noise_of(0x00, 0x00, 0x80, 0x80, 0x7F, 0xFF),
}


def cases() -> Iterator[Case]:
    for group in (_exact, _timed, _seeds, _worst):
        yield from group()


def _exact() -> Iterator[Case]:
    for dtype in _DTYPES:
        yield Case(f"tails/{dtype}", *(_reduce(dtype, 19, count) for count in _TAILS))
        yield Case(f"lanes/{dtype}", *(_reduce(dtype, 7, count, axis=0) for count in _TAILS))
        for name, pattern in _VALUES.items():
            jobs = (_reduce(dtype, 67, 5, 37, axis=axis, pattern=pattern) for axis in (1, 2))
            yield Case(f"values/{dtype}-{name}", *jobs)

    yield Case("shapes/scalar", _reduce("float32", 70_001))
    yield Case("shapes/six-axes", *(_reduce("int8", 2, 3, 4, 5, 3, 7, axis=n) for n in range(6)))
    yield Case("shapes/keepdims", _reduce("uint8", 5, 21, 9, axis=-2, keepdims=True))
    yield Case("strides/pitched", _reduce("int8", 33, 21, layout=Strided((29, 1))))
    yield Case("strides/transposed", _reduce("float32", 33, 21, layout=Strided((4, 140))))
    yield Case("strides/spaced", _reduce("bfloat16", 33, 21, layout=Strided((130, 6))))
    yield Case("alignment/1", _reduce("int8", 97, 211), input_shift=1, output_shift=4)

    large = _reduce("float32", 61, 67, 21)
    yield Case("reuse/large-to-small", large, _reduce("int8", 3, 5), large)


def _timed() -> Iterator[Case]:
    timed, hwc, chw = partial(Case, kinds=EXACT | TIMED), (160, 160, 144), (144, 160, 160)
    yield timed("workloads/1000-classes", _reduce("float32", 1, 1000))
    yield timed("workloads/160x160x144", _reduce("int8", *hwc))
    yield timed("workloads/21x256x256", _reduce("bfloat16", 21, 256, 256, axis=0))
    for name, shape, axis in (("160x160x144, last", hwc, -1), ("144x160x160, first", chw, 0)):
        for dtype in ("int8", "float32"):
            job = _reduce(dtype, *shape, axis=axis)
            yield benchmark(f"Argmax, {dtype} {name} axis", job, "logits")
    blocked = _reduce("int8", *hwc, layout=MlaCBlocked(hwc))
    yield benchmark("Argmax, int8 160x160x144 MlaCBlocked, channels", blocked, "logits")


def _seeds() -> Iterator[Case]:
    permuted = MlaTiled((1, 9, 2, 2), "pad_to_16", axes=(0, 3, 1, 2))
    jobs = (
        _reduce(dtype, 2, 3, 5, 37, axis=axis, layout=layout)
        for dtype in ("int8", "bfloat16")
        for layout in (MlaCBlocked((2, 4, 35)), MlaTiled((2, 3, 20)), permuted)
        for axis in range(4)
    )
    yield Case("mla", *jobs, kinds=SEED)
    for axis in (0, 1):
        wide, empty = _reduce("uint8", 9, 30_001, axis=axis), _reduce("int8", 3, 2, 0, axis=axis)
        spaced = _reduce("float32", 5, 19, axis=axis, layout=Strided((8, 44)))
        yield Case(f"linear/{axis}", wide, empty, spaced, kinds=SEED)


def _worst() -> Iterator[Case]:
    """Tiny patches, short axes, and strides that miss the caches on either side."""
    specs = (
        TensorSpec((500_000, 2), "float32"),
        TensorSpec((1000, 1000, 1), "float32", Strided((4, 4096, 4))),
        TensorSpec((1024, 1024, 2), "uint8", Strided((2, 2048, 1))),
        TensorSpec((500, 500), "float32", Strided((32_064, 64))),
        TensorSpec((5000, 2, 2, 2, 2, 2), "bfloat16", Strided((2000, 500, 120, 30, 8, 2))),
        TensorSpec((200, 200, 3), "bfloat16", MlaTiled((1, 1, 1), "pad_to_16")),
        TensorSpec((50_000, 2, 1, 1), "bfloat16", MlaTiled((1,))),
        TensorSpec((100, 100, 17), "bfloat16", MlaCBlocked((1, 1, 17))),
    )
    for name, axis in (("first-axis", 0), ("last-axis", -1)):
        yield Case(name, *(CaseJob(Argmax(axis=axis), [spec]) for spec in specs), kinds=WORST)


def _reduce(
    dtype: str,
    *shape: int,
    axis: int = -1,
    keepdims: bool = False,
    layout: Layout | None = None,
    pattern: Pattern = _numbers,
) -> CaseJob:
    spec = TensorSpec(shape, dtype, layout or Contiguous())
    return CaseJob(Argmax(axis=axis, keepdims=keepdims), [spec], pattern=pattern)
