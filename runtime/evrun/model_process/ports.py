"""Finds a model's ports. Exporters leave many axes unnamed or wrong, so trial runs decide."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evkernels.dtypes import DType
from evkernels.errors import shown
from evkernels.operands.checks import either
from evkernels.ops.infer.parameters import FREE, ModelPort
from evrun.errors import InvalidRequest
from evrun.model_process.sessions import Session

Ports = tuple[ModelPort, ...]
Shapes = list[tuple[int, ...]]

_DTYPES = {f"tensor({dtype})": dtype for dtype in DType if dtype is not DType.BFLOAT16}
_DTYPES["tensor(float)"] = _DTYPES.pop("tensor(float32)")
# For free axes. Strides divide them, and they leave a detector enough anchors to choose from.
_TRIAL_EXTENTS = (256, 320)
_WORTH_TIMING_SECONDS = 0.05
_CHANNELS, _MOST_CHANNELS = 3, 4


class Findings(NamedTuple):
    inputs: Ports
    outputs: Ports
    cpu_seconds: float  # of the quickest trial


def find_ports(session: Session, size: tuple[int, int] | None, own_file: str) -> Findings:
    """`size` is a width and height for free axes. `own_file` is where a user can give one."""
    inputs = _pinned([_port(each, "input") for each in session.get_inputs()], size)
    declared = tuple(_port(each, "output") for each in session.get_outputs())
    trials = _Trials(session, inputs)
    shapes = trials.run()
    if any(FREE in port.shape or not port.shape for port in declared):
        others = [trials.run(spread=1)]
        with contextlib.suppress(Exception):  # such values may be out of the model's range
            others.append(trials.run(spread=255))
        _require_same(declared, shapes, others, _ON_DATA)
    elif trials.least_cpu_seconds < _WORTH_TIMING_SECONDS:
        trials.run()  # a first run is slow
    never_empty = [tuple(n or 1 for n in shape) for shape in shapes]  # as one is that found nothing
    _require_same(declared, shapes, [never_empty], _ON_DATA)
    if any(FREE in port.shape[1:] for port in inputs):
        other = trials.run(extent=_TRIAL_EXTENTS[1])
        _require_same(declared, shapes, [other], _ON_SIZE.format(own_file))

    if any(port.shape[:1] == (FREE,) for port in inputs):
        pairs = None
        with contextlib.suppress(Exception):  # many exports name a batch, and work with only one
            pairs = trials.run(batch=2)
        is_batch = all(port.shape[:1] == (FREE,) for port in inputs)
        is_batch &= all(shape[:1] == (1,) for shape in shapes)
        if is_batch and pairs == [(2, *shape[1:]) for shape in shapes]:
            shapes = [(FREE, *shape[1:]) for shape in shapes]
        elif pairs != shapes:
            inputs = tuple(replace(port, shape=_filled(port.shape, 1, FREE)) for port in inputs)
    outputs = [replace(port, shape=shape) for port, shape in zip(declared, shapes, strict=True)]
    return Findings(inputs, tuple(outputs), trials.least_cpu_seconds)


_ON_DATA = (
    "the data, but a job's memory is laid out before it runs; export the model without that step, "
    "such as its non-maximum suppression, or pad the output to a fixed size"
)
_ON_SIZE = (
    "the input's size, which is free; export the model at one size, or put size = [WIDTH, HEIGHT] "
    "under [input] in {}"
)


class _Trials:
    def __init__(self, session: Session, inputs: Ports) -> None:
        self.least_cpu_seconds = float("inf")
        self._session, self._inputs = session, inputs
        self._random = np.random.default_rng(0)

    def run(self, batch: int = 1, extent: int = _TRIAL_EXTENTS[0], spread: int = 0) -> Shapes:
        """The inputs are blank, or noise of that spread. Returns the outputs' shapes."""
        feed = {
            p.name: self._values(p, _filled(p.shape, batch, extent), spread) for p in self._inputs
        }
        began = time.process_time()
        outputs = self._session.run(None, feed)
        self.least_cpu_seconds = min(self.least_cpu_seconds, time.process_time() - began)
        return [output.shape for output in outputs]

    def _values(self, port: ModelPort, shape: tuple[int, ...], spread: int) -> NDArray[Any]:
        """A wide integer may be a mask, an index or a divisor, so it is small and never zero."""
        dtype = port.dtype.numpy
        if dtype.kind in "iu" and dtype.itemsize > 1:
            return np.full(shape, 1 + (spread > 1), dtype)
        if not spread:
            return np.full(shape, dtype.kind == "b", dtype)
        noise = self._random.random(shape, np.float32) * spread
        return np.asarray(noise if dtype.kind == "f" else np.rint(noise).astype(int)).astype(dtype)


def _port(declared: Any, side: str) -> ModelPort:
    if not (dtype := _DTYPES.get(declared.type)):
        kind = declared.type.removeprefix("tensor(").removesuffix(")")
        raise InvalidRequest(
            "",
            f"its {side} {shown(declared.name)} is {kind if '(' not in kind else declared.type}, "
            f"and a port must be a tensor of {either(_DTYPES.values())}; cast it in the model",
        )
    shape = [n if isinstance(n, int) and n >= 0 else FREE for n in declared.shape]
    return ModelPort(declared.name, dtype, tuple(shape))


def _pinned(inputs: Sequence[ModelPort], size: tuple[int, int] | None) -> Ports:
    """Gives images their channels and their declared size, and their masks that size too."""
    has_image, ports = any(len(port.shape) == 4 for port in inputs), []
    for port in inputs:
        shape, wanted = port.shape, [FREE] * len(port.shape)
        height_and_width = size[::-1] if size else (FREE, FREE)
        if (
            len(shape) == 4
            and 0 < shape[3] <= _MOST_CHANNELS
            and not 0 < shape[1] <= _MOST_CHANNELS
        ):
            wanted[1:3] = height_and_width
        elif len(shape) == 4:
            wanted[1:] = _CHANNELS, *height_and_width
        elif len(shape) == 3 and has_image and port.dtype.numpy.kind != "f":
            wanted[1:] = height_and_width
        pairs = zip(shape, wanted, strict=True)
        ports.append(replace(port, shape=tuple(pin if n == FREE else n for n, pin in pairs)))
    return tuple(ports)


def _filled(shape: tuple[int, ...], batch: int, extent: int) -> tuple[int, ...]:
    return tuple(n if n != FREE else extent if axis else batch for axis, n in enumerate(shape))


def _require_same(outputs: Ports, shapes: Shapes, others: Sequence[Shapes], cause: str) -> None:
    for port, shape, *seen in zip(outputs, shapes, *others, strict=True):
        if set(seen) != {shape}:
            raise InvalidRequest(
                "", f"the shape of its output {shown(port.name)} depends on {cause}"
            )
