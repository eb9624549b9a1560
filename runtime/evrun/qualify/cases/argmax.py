"""Argmax's cases."""

from collections.abc import Iterator

from evkernels.layouts import Contiguous, Layout, Strided
from evkernels.ops.argmax.contract import Argmax, ArgmaxContract
from evkernels.spec import TensorSpec
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, constant, noise, noise_of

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
    for dtype in _DTYPES:
        yield case(f"tails/{dtype}", *(_reduce(dtype, 19, count) for count in _TAILS))
        yield case(f"lanes/{dtype}", *(_reduce(dtype, 7, count, axis=0) for count in _TAILS))
        for name, pattern in _VALUES.items():
            steps = (_reduce(dtype, 67, 5, 37, axis=axis, pattern=pattern) for axis in (1, 2))
            yield case(f"values/{dtype}-{name}", *steps)

    yield case("shapes/scalar", _reduce("float32", 70_001))
    yield case("shapes/six-axes", *(_reduce("int8", 2, 3, 4, 5, 3, 7, axis=n) for n in range(6)))
    yield case("shapes/keepdims", _reduce("uint8", 5, 21, 9, axis=-2, keepdims=True))
    yield case("strides/pitched", _reduce("int8", 33, 21, layout=Strided((29, 1))))
    yield case("strides/transposed", _reduce("float32", 33, 21, layout=Strided((4, 140))))
    yield case("strides/spaced", _reduce("bfloat16", 33, 21, layout=Strided((130, 6))))
    yield case("alignment/1", _reduce("int8", 97, 211), input_shift=1, output_shift=4)

    large = _reduce("float32", 61, 67, 21)
    yield case("reuse/large-to-small", large, _reduce("int8", 3, 5), large)

    yield case("workloads/1000-classes", _reduce("float32", 1, 1000), is_timed=True)
    yield case("workloads/160x160x144", _reduce("int8", 160, 160, 144), is_timed=True)
    yield case("workloads/21x256x256", _reduce("bfloat16", 21, 256, 256, axis=0), is_timed=True)


def _reduce(
    dtype: str,
    *shape: int,
    axis: int = -1,
    keepdims: bool = False,
    layout: Layout | None = None,
    pattern: Pattern = _numbers,
) -> Step:
    op = Argmax(axis=axis, keepdims=keepdims)
    inputs = (TensorSpec(shape, dtype, layout or Contiguous()),)
    return Step(op, inputs, tuple(ArgmaxContract().infer_outputs(op, inputs)), pattern)
