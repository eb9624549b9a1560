"""Tensors of every layout, stored by the models and not by the product."""

import numpy as np
from hypothesis import strategies as st

from evrun import Contiguous, MlaCBlocked, MlaTiled, Strided, Tensor, TensorSpec
from reference.storage import stored_bytes
from reference.transforms import CARRIERS

JUNK = 0x7F  # in an input's holes and unused lanes: the greatest int8, and a huge float


def dtype_of(values):
    return next(name for name, carrier in CARRIERS.items() if values.dtype == carrier)


def stored(values, layout=None):
    layout = layout or Contiguous()
    data = stored_bytes(values, layout, holes=JUNK, channel_padding=JUNK)
    return Tensor(TensorSpec(values.shape, dtype_of(values), layout), data)


def random_values(shape, dtype, seed=0):
    """Floats are mostly quarters near zero, so that many are ties. The rest are any bits."""
    rng, carrier = np.random.default_rng(seed), np.dtype(CARRIERS[dtype])
    bits = rng.integers(0, 256**carrier.itemsize, shape, f"u{carrier.itemsize}").view(carrier)
    if carrier.itemsize == 1:
        return bits
    quarters = np.asarray(rng.integers(-600, 600, shape) / 4, np.float32)
    if dtype == "bfloat16":
        quarters = np.asarray(quarters.view(np.uint32) >> 16)
    return np.where(rng.random(shape) < 0.7, quarters.astype(carrier), bits)


@st.composite
def shapes(draw, least_rank=0, most_elements=6000):
    extents = st.sampled_from([1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 70, 150])
    shape, room = [], most_elements
    for _ in range(draw(st.integers(least_rank, 6))):
        shape.append(min(draw(extents), room))
        room //= shape[-1]
    return tuple(draw(st.permutations(shape)))


@st.composite
def linear_layouts(draw, shape, dtype):
    if draw(st.booleans()):
        return Contiguous()
    itemsize, axes = np.dtype(CARRIERS[dtype]).itemsize, list(range(len(shape)))[::-1]
    strides, covered = [0] * len(shape), itemsize
    for axis in draw(st.one_of(st.just(axes), st.permutations(axes))):
        strides[axis] = covered + itemsize * draw(st.sampled_from([0, 0, 0, 1, 3]))
        covered = strides[axis] * shape[axis]
    return Strided(strides)


def _tiles(extents):
    return st.tuples(*(st.just(extent) | st.integers(1, extent + 2) for extent in extents))


@st.composite
def tiled_layouts(draw, shape):
    rank = len(shape)
    roles = draw(st.integers(1, min(rank, 4)))
    axes = draw(st.none() | st.permutations(range(rank)).map(lambda order: tuple(order[:roles])))
    tile = draw(_tiles(shape[axis] for axis in axes or range(-roles, 0)))
    return MlaTiled(tile, draw(st.sampled_from(["compact", "pad_to_16"])), axes=axes)


def blocked_layouts(shape):
    return _tiles(shape[-3:]).map(MlaCBlocked)
