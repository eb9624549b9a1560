"""A port's device buffer, with a record of every byte that it should hold."""

import numpy as np

from evkernels.packing import unpack
from evkernels.spec import TensorSpec, has_holes
from evrun.client.buffers import Buffer, DeviceTensor
from evrun.client.tensor import Tensor
from evrun.qualify.digests import digest
from evrun.qualify.patterns import noise

_GUARD_BYTES = 256
_INVERTED = bytes(range(255, -1, -1))


class WrongBytes(Exception):
    """A job succeeded, and left something other than it should have."""


def guarded_size(largest_span: int, shift: int) -> int:
    return shift + largest_span + 2 * _GUARD_BYTES


class GuardedBuffer:
    def __init__(self, name: str, buffer: Buffer, shift: int) -> None:
        self._name = name
        self._buffer = buffer
        self._start = _GUARD_BYTES + shift
        self._whole = buffer.tensor(TensorSpec((buffer.nbytes,), "uint8"))
        self._known = self._dirt = noise(f"dirt in {name}", buffer.nbytes)

    def tensor(self, spec: TensorSpec) -> DeviceTensor:
        return self._buffer.tensor(spec, self._start)

    def invert_dirt(self) -> None:
        """From the next write on. No skipped or stray store can match both kinds of dirt."""
        self._known = self._dirt = self._dirt.translate(_INVERTED)

    async def write(self, span: bytes = b"") -> None:
        self._remember(span)
        await self._whole.write(Tensor(self._whole.spec, self._known))

    async def require_unchanged(self) -> None:
        self._require_known((await self._whole.read()).tobytes(), "a job must not write to it")

    async def require_result(self, spec: TensorSpec, expected: str) -> None:
        found = (await self._whole.read()).tobytes()
        span = slice(self._start, self._start + spec.nbytes)
        # A digest is of the span with zero in its holes, which must keep whatever they had.
        result = _with_elements(bytes(spec.nbytes), spec, found[span])
        if digest(result) != expected:
            raise WrongBytes(f"{self._name}: SHA-256 must be {expected}, got {digest(result)}")
        self._remember(_with_elements(self._known[span], spec, result))
        own = "the elements in bytes" if has_holes(spec) else "bytes"
        rule = f"write only {own} 0 to {spec.nbytes - 1}" if spec.nbytes else "not write to it"
        self._require_known(found, f"a job must {rule}")

    def _remember(self, span: bytes) -> None:
        self._known = self._known[: self._start] + span + self._known[self._start + len(span) :]

    def _require_known(self, found: bytes, rule: str) -> None:
        if found == self._known:
            return
        before, after = np.frombuffer(self._known, np.uint8), np.frombuffer(found, np.uint8)
        changed = np.flatnonzero(before != after)
        first = int(changed[0])
        raise WrongBytes(
            f"{self._name}: {rule}, but byte {first - self._start} went from "
            f"{before[first]:#04x} to {after[first]:#04x} ({len(changed)} changed in all)"
        )


def _with_elements(holes: bytes, spec: TensorSpec, elements: bytes) -> bytes:
    """One span, from the holes of the first and the elements of the second."""
    if not has_holes(spec):
        return elements
    bits = TensorSpec(spec.shape, f"uint{8 * spec.dtype.itemsize}", spec.layout)
    merged = np.frombuffer(holes, np.uint8).copy()
    unpack(bits, merged)[...] = unpack(bits, np.frombuffer(elements, np.uint8))
    return merged.tobytes()
