import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from evkernels.packing import pack
from evrun import InvalidRequest, MlaCBlocked, MlaTiled, Planar, Strided, Tensor, TensorSpec
from reference.layouts import mla_cblocked_bytes, mla_tiled_bytes


@st.composite
def tensors(draw, least_rank):
    shape = [*draw(st.lists(st.integers(1, 4), min_size=least_rank - 1, max_size=5))]
    shape.append(draw(st.integers(1, 40)))
    bits = draw(st.sampled_from([np.uint8, np.uint16]))
    return np.random.default_rng(0).integers(1, np.iinfo(bits).max, shape, dtype=bits)


def check_round_trip(bits, layout, expected):
    values = bits.view(np.int8 if bits.itemsize == 1 else bfloat16)
    spec = TensorSpec(values.shape, values.dtype, layout)
    assert spec.nbytes == len(expected)
    assert pack(spec, values).tobytes() == expected
    unpacked = np.asarray(Tensor(spec, expected))
    assert (unpacked.dtype, unpacked.shape) == (values.dtype, values.shape)
    assert unpacked.tobytes() == values.tobytes()


@settings(max_examples=200)
@given(tensors(least_rank=1), st.sampled_from(["compact", "pad_to_16"]), st.data())
def test_mla_tiles_equal_the_model(bits, channels, data):
    tile = data.draw(st.lists(st.integers(1, 20), min_size=1, max_size=min(4, bits.ndim)))
    axes = data.draw(st.none() | st.permutations(range(bits.ndim)).map(lambda a: a[: len(tile)]))
    check_round_trip(
        bits, MlaTiled(tile, channels, axes), mla_tiled_bytes(bits, tile, channels, axes)
    )


@given(tensors(least_rank=3), st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(1, 40)))
def test_channel_blocks_equal_the_model(bits, tile):
    check_round_trip(bits, MlaCBlocked(tile), mla_cblocked_bytes(bits, tile))


@pytest.mark.timeout(10)  # visiting each tile takes over a minute
def test_a_million_tiles_are_packed_together():
    bits = np.random.default_rng(0).integers(0, 256, (1024, 1024, 3), np.uint8)
    expected = np.pad(bits, ((0, 0), (0, 0), (0, 13))).tobytes()
    check_round_trip(bits, MlaTiled((1, 1, 3)), expected)


@given(tensors(least_rank=3))
def test_planar_is_chw(bits):
    check_round_trip(bits, Planar(), np.moveaxis(bits, -1, -3).tobytes())


@pytest.mark.parametrize(
    ("spec", "nbytes"),
    [
        (TensorSpec((601, 601), "int8", MlaTiled((67, 601), "pad_to_16")), 365408),
        (TensorSpec((213,), "bfloat16", MlaTiled((213,), "pad_to_16")), 448),
        (TensorSpec((2**20, 2**20, 3), "int8", MlaTiled((1, 1, 3))), 2**44),
        (TensorSpec((3, 4, 2), "uint8", Strided((100, 2, 1))), 208),
        (TensorSpec((), np.float32), 4),
        (TensorSpec((5, 0), np.dtype("int32"), Strided((8, 4))), 0),
    ],
)
def test_sizes(spec, nbytes):
    assert spec.nbytes == nbytes


@pytest.mark.parametrize(
    ("make", "field", "said"),
    [
        (lambda: TensorSpec((1,) * 7, "uint8"), "shape", "at most 6"),
        (lambda: TensorSpec((4, -1), "uint8"), "shape", r"\(4, -1\)"),
        (lambda: TensorSpec((2**32, 2**32), "uint8"), "shape", r"2\*\*63"),
        (lambda: TensorSpec((2**64,), "uint8"), "shape[0]", "64 bits"),
        (lambda: TensorSpec((4.0,), "uint8"), "shape[0]", "integer, got 4.0"),
        (lambda: TensorSpec(4, "uint8"), "shape", "sequence"),
        (lambda: TensorSpec((4,), "float64"), "dtype", "one of uint8.*'float64'"),
        (lambda: TensorSpec((4,), "uint8", "planar"), "layout", "Contiguous or Strided"),
        (lambda: TensorSpec((4, 4), "uint8", Strided((4,))), "layout.byte_strides", "2 strides"),
        (lambda: TensorSpec((4,), "uint8", Strided((-1,))), "layout.byte_strides", "negative"),
        (lambda: TensorSpec((4,), "int32", Strided((6,))), "layout.byte_strides", "4-byte"),
        (lambda: TensorSpec((4, 4), "uint8", Planar()), "layout", "H, W, C"),
        (lambda: TensorSpec((4, 4, 3), "float16", MlaTiled((2, 2, 3))), "layout", "got float16"),
        (lambda: TensorSpec((4, 4, 3), "float32", MlaTiled((2, 2, 3))), "layout", "got float32"),
        (lambda: TensorSpec((4, 3), "int8", MlaTiled((2, 2, 3))), "layout.tile", "2 axes"),
        (lambda: TensorSpec((4, 3), "int8", MlaTiled((0, 3))), "layout.tile", "positive"),
        (lambda: TensorSpec((4, 3), "int8", MlaTiled((2, 3), axes=(1, 1))), "layout.axes", "1, 1"),
        (lambda: MlaTiled((2, 3), "padded"), "channels", "compact, pad_to_16"),
        (lambda: Tensor(TensorSpec((4,), "uint8"), b"12345"), "data", "exactly 4 bytes, got 5"),
        (lambda: Tensor(TensorSpec((4,), "uint8"), np.zeros(8, "u1")[::2]), "data", "contiguous"),
    ],
)
def test_refusals(make, field, said):
    with pytest.raises(InvalidRequest, match=said) as refusal:
        make()
    assert refusal.value.field == field
