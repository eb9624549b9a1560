"""What `nodes.input` checks in the tensors that pass through it."""

import numpy as np

from ._enums import DeviceType, Format, PayloadType, TensorDType, TensorLayout
from ._errors import modelled, require
from ._tensor import tight_strides, values_of

TENSOR_SET = {
    "application/vnd.simaai.tensor",
    "representation=(string)tensor-set",
    "storage=(string)tensorbuffer",
}
_FORMATS = {"UInt8": "UINT8", "Int8": "INT8", "BFloat16": "BF16", "Float32": "FP32"}
_RANKS = {"HW": (1, 2, 3), "HWC": (3, 4), "CHW": (3, 4)}


def check(options, tensors, kind):
    caps = {part.strip() for part in options.caps_override.split(",") if part}
    modelled(caps == (TENSOR_SET if len(tensors) > 1 else set()), "this caps_override")
    # Auto means system memory ahead of every one of these nodes but Preproc.
    policy = options.memory_policy.name
    if policy == "Ev74" or (policy, kind) == ("Auto", "preproc"):
        on_cpu = any(tensor.device.type is DeviceType.CPU for tensor in tensors)
        require(not on_cpu, "a tensor in the CPU's memory cannot go to the EV74", RuntimeError)
    else:
        modelled(kind == "dequant", f"a memory_policy other than Ev74 ahead of {kind}")
    first = tensors[0]
    if is_image(options, first):
        require(len(tensors) == 1, "an image input takes one tensor", RuntimeError)
        extents = image_planes(options, first)[1][0].shape
    else:
        for tensor in tensors:
            _check_dense(tensor)
        given = options.format
        agrees = given is Format.Auto or given.name == _FORMATS.get(first.dtype.name)
        require(agrees, f"format {given.name} is not the tensor's {first.dtype.name}")
        extents = height_width_depth(first)
    for axis, extent in zip(("height", "width", "depth"), extents, strict=True):
        limits = [n for n in (getattr(options, f"max_{axis}"), getattr(options, axis)) if n > 0]
        require(not limits or extent <= limits[0], f"{axis} {extent} is over the input's limit")


def is_image(options, tensor):
    if options.payload_type is PayloadType.Auto:
        return tensor.image_format() is not None
    return options.payload_type is PayloadType.Image


def height_width_depth(tensor):
    shape = [1, *tensor.shape]
    if tensor.layout is TensorLayout.HW or len(shape) < 4:
        return *shape[-2:], 1
    return (*shape[-2:], shape[-3]) if tensor.layout is TensorLayout.CHW else tuple(shape[-3:])


def _check_dense(tensor):
    require(tensor.is_dense(), "a tensor input has no planes")
    require(tensor.strides_bytes in ([], tight_strides(tensor)), "the tensor is not contiguous")
    ranks = _RANKS.get(tensor.layout.name, range(1, 9))
    require(len(tensor.shape) in ranks, f"{tensor.shape} is no shape for {tensor.layout.name}")
    require(tensor.dense_bytes_tight() <= len(tensor._bytes), "the storage is too small")


def image_planes(options, tensor):
    """The format's name, and each plane as [H, W, C]."""
    names = {f.name for f in (options.format, tensor.image_format()) if f} - {"Auto"}
    require(len(names) == 1, f"an image needs one format, got {sorted(names)}")
    (name,) = names
    require(name in ("RGB", "BGR", "GRAY8", "NV12", "I420"), f"{name} is no image format")
    require(tensor.dtype is TensorDType.UInt8, "an image must be UInt8")
    require(not tensor.byte_offset, "an image must start at its storage's start")
    if name in ("NV12", "I420"):
        return name, _yuv_planes(name, tensor)
    require(tensor.is_dense(), f"{name} has no planes")
    modelled(len(tensor.shape) in (2, 3), "a batch of images")
    pixels = np.atleast_3d(values_of(tensor))
    require(pixels.shape[2] == (1 if name == "GRAY8" else 3), f"the depth is not that of {name}")
    return name, [pixels]


def _yuv_planes(name, tensor):
    planes = {plane.role.name: plane for plane in tensor.planes}
    roles = ["Y", "UV"] if name == "NV12" else ["Y", "U", "V"]
    require(sorted(planes) == sorted(roles), f"{name} needs the planes {roles}")
    height, width = planes["Y"].shape[:2]
    require(tensor.shape[:2] in ([], [height, width]), "the tensor's shape is not the Y plane's")
    require(height % 2 == width % 2 == 0, f"{name} needs an even width and height")
    arrays, offset = [], 0
    for role in roles:
        step, plane = 1 if role == "Y" else 2, planes[role]
        rows, columns, depth = height // step, width // step, len(role)
        require(plane.shape == [rows, columns * depth], f"the {role} plane has the wrong shape")
        tight = plane.strides_bytes in ([], [columns * depth, 1]) and plane.byte_offset == offset
        modelled(tight, "gaps in or between planes")
        require(offset + rows * columns * depth <= len(tensor._bytes), "the storage is too small")
        arrays.append(np.ndarray((rows, columns, depth), np.uint8, tensor._bytes, offset))
        offset += arrays[-1].size
    return arrays
