"""Arrays that mean more than their bytes are refused, and the advice gives the right answer."""

import io
import re

import numpy as np
import pytest
from PIL import Image, ImageOps

import evrun
from evrun import InvalidRequest, Tensor, TensorSpec, media, ops

SUM = ops.Reduce(kind="sum")
VALUES = np.float32([10, 20, 30])
MASKED = np.ma.masked_equal(np.float32([10, -9999, 20, 30]), -9999)


class Converts:
    """As a pandas Series, a Polars Series or an Arrow ChunkedArray does."""

    def __init__(self, array, **attributes):
        self._array = array
        vars(self).update(attributes)

    def __array__(self, dtype=None, copy=None):
        return self._array


class Exports(Converts):
    """As a PyTorch tensor does. Pint's quantities pass on their array's methods."""

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


class LazilyNegated(Exports):
    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("use resolve_neg()")


class WithNulls(Exports):
    def __dlpack__(self, **options):
        raise TypeError("it has nulls")


class Labelled(Converts):
    """As xarray does, with its labels."""

    def __getattr__(self, name):
        if name != "units":
            raise AttributeError(name)
        return "K"


class Quantity(np.ndarray):
    unit = "km"


class OwnFunctions(np.ndarray):
    def __array_function__(self, *_):
        return NotImplemented


async def total(client, values):
    return np.asarray((await client.run(SUM, values))[0]).item()


async def advice_for(call, pattern):
    with pytest.raises(InvalidRequest) as refusal:
        await call
    return re.search(pattern, refusal.value.reason)[0]


async def test_plain_values_are_taken_in_any_wrapper(client, tmp_path):
    VALUES.tofile(tmp_path / "values")
    for values in [
        np.memmap(tmp_path / "values", np.float32, "r"),
        np.ma.masked_less(VALUES, 0),
        np.ma.array(VALUES, mask=[0, 0, 0]),
        Converts(VALUES),
        Converts(VALUES, unit=None, mask=len),
        Exports(VALUES),
        Labelled(VALUES),
    ]:
        assert await total(client, values) == 60
    assert np.isnan(await total(client, Exports(np.float32([1, np.nan]))))
    matrix = np.uint8([[1, 2], [3, 4]]).view(np.matrix).T
    tensor = await client.empty(TensorSpec((2, 2), "uint8"))
    await tensor.write(matrix)
    assert np.asarray(await tensor.read()).tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (Converts(MASKED), "hides 1"),
        (Converts(MASKED.data, mask=MASKED.mask), r"hides 1 .* np.asarray\(x\)\[~x.mask\]"),
        (Converts(np.float32([1, np.nan])), "missing values"),
        (Converts(VALUES, data=Exports(VALUES, units="km")), "a unit, 'km'"),
        (Exports(VALUES, units="km"), "a unit, 'km'"),
        (VALUES.view(Quantity), "a unit, 'km'"),
        (VALUES.view(OwnFunctions), "a meaning of its own"),
        (LazilyNegated(VALUES), "resolve_neg"),
        (WithNulls(VALUES), "it has nulls"),
        (np.ma.masked, "hides 1"),
        (np.array([1, None]), "none missing"),
        (np.array(["1"], "T"), "array of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_more_than_values_is_refused(near, values, said):
    with pytest.raises(InvalidRequest, match=said):
        await near.run(SUM, values)


async def test_a_masked_array_is_refused_wherever_it_goes(near):
    spec = TensorSpec((4,), "float32")
    plan, tensor, graph = await near.prepare(SUM, [spec]), await near.empty(spec), evrun.Graph()
    graph.output(total=graph.add(SUM, graph.input("x", spec))[0])
    image = np.ma.masked_equal(np.arange(12, dtype=np.uint8).reshape(2, 2, 3), 5)
    for call, field in [
        (near.run(SUM, [VALUES, MASKED]), "inputs[1]"),
        (near.run(SUM, MASKED.data, mask=MASKED.astype(np.uint32)), "inputs[1]"),
        (near.run(ops.ValueHistogram(), VALUES, edges=MASKED), "inputs[1]"),
        (near.run(graph, x=MASKED), "x"),
        (plan.submit([MASKED]), "inputs[0]"),
        (tensor.write(MASKED), "data"),
        (media.ModelInput((2, 2)).preprocess(near, image), "image"),
    ]:
        with pytest.raises(InvalidRequest, match="hides 1") as refusal:
            await call
        assert refusal.value.field == field
    with pytest.raises(InvalidRequest, match="hides 1"):
        Tensor(spec, MASKED)


def test_parameters_are_plain_numbers():
    rois = np.ma.masked_equal([[0, 9, 0, 4, 4]], 9)
    for make, field in [
        (lambda: ops.ValueHistogram(edges=MASKED), "edges[1]"),
        (lambda: ops.ValueHistogram(edges=np.array([1, 2], "m8[ns]")), "edges[0]"),
        (lambda: ops.ValueHistogram(bins=np.timedelta64(2, "ns")), "bins"),
        (lambda: ops.Preproc(destination=(0, 0, 4, 4), source_rois=rois), "source_rois[0].x"),
        (lambda: Tensor(TensorSpec((3,), "float32"), VALUES.astype(">f4")), "data.dtype"),
    ]:
        with pytest.raises(InvalidRequest) as refusal:
            make()
        assert refusal.value.field == field


@pytest.mark.parametrize(
    ("x", "pattern"),
    [
        (MASKED, r"x\.compressed\(\)"),
        (MASKED, r"x\.filled\(value\)"),
        (VALUES.astype(">f4"), r"\.astype\(.*?\)"),
        (VALUES.astype(">u4"), r"\.astype\(.*?\)"),
        (VALUES.astype(np.int64), r"\.astype\(.*?\)"),
        (np.rec.fromarrays([VALUES, -VALUES]), r"x\[.*\]"),
        (VALUES * np.complex64(1j), r"abs\(x\)"),
        (np.array([10_000, 20_000, 30_000], "m8[ms]"), r"\(x .*float32\)"),
        (np.array([10_000, 20_000, 30_000], "M8[ms]"), r"\(\(x .*float32\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else str(value.dtype),
)
async def test_the_advice_gives_the_right_sum(near, x, pattern):
    advice = await advice_for(near.run(SUM, x), pattern)
    names = {"np": np, "x": x, "value": 0, "start": np.datetime64(0, "s")}
    assert await total(near, eval(re.sub(r"^\.", "x.", advice), names)) == 60


@pytest.mark.parametrize("kind", ["P", "CMYK", "YCbCr", "HSV", "turned"])
async def test_the_advice_gives_the_right_picture(near, kind):
    upright = np.zeros((2, 4, 3), np.uint8)
    upright[:, :2, 0] = upright[1, :, 2] = 255
    x, model = Image.fromarray(upright), media.ModelInput((4, 2), dtype="uint8")
    expected = np.asarray((await model.preprocess(near, x)).tensor)
    if kind == "turned":
        (exif := Image.Exif())[0x0112] = 6
        x.transpose(Image.Transpose.ROTATE_90).save(file := io.BytesIO(), "PNG", exif=exif)
        x = Image.open(file)
    else:
        x = x.convert(kind)
    advice = await advice_for(model.preprocess(near, x), r"ImageOps[^,]*")
    ready = await model.preprocess(near, eval(advice, {"ImageOps": ImageOps, "x": x}))
    assert np.abs(np.asarray(ready.tensor).astype(int) - expected).max() <= 3
    assert expected.max() == 255
