"""The Cast and Dequant nodes. The vendor has no public test that runs either without a model."""

from reference.transforms import convert

from . import _board
from ._enums import CastDirection, TensorDType, TensorLayout
from ._errors import modelled, require
from ._tensor import tensor_of, values_of

_LAYOUT_AXES = ("HW", "NHW", "HWC", "NHWC", "CHW", "NCHW")


def cast(options, source, seeds):
    dtypes = [TensorDType.BFloat16, TensorDType.Float32]
    before, after = dtypes if options.direction is CastDirection.Bf16ToFp32 else dtypes[::-1]
    modelled([seed.dtype for seed in seeds] == [before], f"a cast of other than one {before.name}")
    axes = "".join(axis.name for axis in seeds[0].axis_semantics)
    has_layout = seeds[0].layout is not TensorLayout.Unknown or axes in _LAYOUT_AXES
    require(has_layout, "a cast needs its input's layout", RuntimeError)
    return _converter(after)


def dequant(options, source, seeds):
    modelled([seed.dtype for seed in seeds] == [TensorDType.Int8], "a dequant of other than Int8")
    modelled(options.q_scale > 0, "a q_scale that is not positive")
    is_old = _board.setting("version").lstrip("v").startswith(("0.4", "0.5"))
    require(not is_old, "a dequant stage needs its model's contract", RuntimeError)
    return _converter(TensorDType.Float32, scale=1 / options.q_scale, zero_point=options.q_zp)


def _converter(dtype, **parameters):
    def compute(tensors):
        values = convert(values_of(tensors[0]), dtype.name.lower(), **parameters)
        return [tensor_of(values, dtype, tensors[0].layout, "output_tensor")]

    return compute
