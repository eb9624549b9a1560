"""Each kind of TIFF gives its picture, or a refusal that is true."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from evrun import InvalidRequest
from tests.media.samples import (
    AS_STORED,
    assert_near,
    cmyk_profile_of_gray_inks,
    encoded,
    loaded,
)
from tests.support.images import noise

RGB = noise((37, 45, 3))
GRAY, ALPHA = RGB[..., :1], noise((45, 37, 1)).swapaxes(0, 1)
PATCHES = noise((2, 3, 3)).repeat(16, axis=0).repeat(16, axis=1)
THUMBNAIL = {"data": RGB[:5, :6], "photometric": "rgb", "subfiletype": 1}
FULL = {"data": RGB, "photometric": "rgb"}


def pages(*each, **file_options):
    with tifffile.TiffWriter(file := io.BytesIO(), **file_options) as writer:
        for page in each:
            writer.write(**page, metadata=None)
    return file.getvalue()


def tiff(samples, photometric, byteorder="<", bigtiff=False, **options):
    if samples.shape[2:] == (1,):
        samples = samples[..., 0]
    elif options.setdefault("planarconfig", "contig") == "separate":
        samples = np.moveaxis(samples, -1, 0)
    page = {"data": samples, "photometric": photometric, **options}
    return pages(page, byteorder=byteorder, bigtiff=bigtiff)


def with_tags(data, **values):
    with tifffile.TiffFile(file := io.BytesIO(data)) as opened:
        for name, value in values.items():
            opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def as_type(levels, dtype):
    if np.dtype(dtype).kind == "f":
        return (levels / 255).astype(dtype)
    return levels.astype(dtype) * (np.iinfo(dtype).max // 255)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "rowsperstrip": 5},
        {"bigtiff": True, "tile": (16, 32)},
        {"bigtiff": True, "byteorder": ">", "compression": "lzw", "predictor": True},
        {"compression": "zlib", "tile": (16, 16), "predictor": True},
        {"compression": "packbits"},
        {"compression": "zstd"},
    ],
    ids=str,
)
def test_types_and_storage(dtype, planarconfig, options):
    assert_near(loaded(tiff(as_type(RGB, dtype), "rgb", planarconfig=planarconfig, **options)), RGB)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 10, 12, 14, 16, 32])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_depths_of_gray(bits, photometric):
    top = 2**bits - 1
    samples = np.rint(GRAY / 255 * top).astype(np.min_scalar_type(top))
    expected = samples / top * 255 if photometric == "minisblack" else 255 - samples / top * 255
    assert_near(loaded(tiff(samples, photometric, bitspersample=bits)), expected, 1)


@pytest.mark.parametrize("compression", ["group3", "group4", "tiff_ccitt"])
def test_faxes(compression):
    marks = GRAY[..., 0] > 127
    assert_near(loaded(encoded(marks, "TIFF", compression=compression)), marks[..., None] * 255)


@pytest.mark.parametrize("dtype", ["u2", "u4", "f4"])
def test_one_pixel_does_not_change_the_others(dtype):
    samples = as_type(GRAY // 200, dtype)
    before = loaded(tiff(samples, "minisblack"))
    samples[0, 0] = as_type(np.array(255), dtype)
    assert_near(before, GRAY // 200)
    assert_near(loaded(tiff(samples, "minisblack"))[1:], before[1:])


@pytest.mark.parametrize("step", [1, 257])
@pytest.mark.parametrize("bits", [4, 8])
def test_palettes(bits, step):
    colors, indices = noise((256, 3)), GRAY >> (8 - bits)
    data = tiff(indices, "palette", colormap=colors.T.astype("u2") * step, bitspersample=bits)
    assert_near(loaded(data), colors[indices[..., 0]])


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_cmyk(dtype):
    inks = np.dstack([RGB, ALPHA])
    expected = (255 - RGB) * (1 - ALPHA / 255)
    assert_near(loaded(tiff(as_type(inks, dtype), "separated")), expected, 1)
    red = as_type(np.full((4, 4, 4), (0, 255, 255, 0)), dtype)
    assert_near(loaded(tiff(red, "separated", iccprofile=cmyk_profile_of_gray_inks())), 119, 3)


@pytest.mark.parametrize("orientation", AS_STORED)
def test_ycbcr(orientation):
    stored = np.asarray(Image.fromarray(AS_STORED[orientation](RGB)).convert("YCbCr"))
    turn = [(274, "H", 1, orientation)]
    assert_near(loaded(tiff(stored, "ycbcr", subsampling=(1, 1), extratags=turn)), RGB, 3)


def test_subsampled_ycbcr():
    """Each block of 2x2 pixels is stored as Y, Y, Y, Y, Cb, Cr."""
    blocks = np.asarray(Image.fromarray(PATCHES[::2, ::2]).convert("YCbCr"))[..., [0] * 4 + [1, 2]]
    data = tiff(blocks.reshape(16, 48, 3), "ycbcr", subsampling=(1, 1))
    data = with_tags(data, ImageLength=32, RowsPerStrip=32, YCbCrSubSampling=(2, 2))
    assert_near(loaded(data), PATCHES, 3)


@pytest.mark.parametrize(
    "data",
    [
        lambda: tiff(PATCHES, "rgb", compression="jpeg", tile=(16, 16)),
        lambda: tiff(PATCHES, "rgb", compression="jpeg", planarconfig="separate"),
        lambda: encoded(PATCHES, "TIFF", compression="jpeg", quality=95),
        lambda: encoded(Image.fromarray(PATCHES).convert("YCbCr"), "TIFF", compression="jpeg"),
        lambda: encoded(Image.fromarray(PATCHES).convert("CMYK"), "TIFF", compression="jpeg"),
    ],
)
def test_jpeg(data):
    assert_near(loaded(data())[8::16, 8::16], PATCHES[8::16, 8::16], 4)


@pytest.mark.parametrize(
    ("photometric", "samples"),
    [
        ("cielab", np.int8([[[138 - 256, 81, 70], [-1, 0, 0], [133 - 256, -8, -33]]]).view("u1")),
        (
            "cielab",
            (np.int16([[[138 - 256, 81, 70], [-1, 0, 0], [133 - 256, -8, -33]]]) << 8).view("u2"),
        ),
        ("icclab", np.uint8([[[138, 209, 198], [255, 128, 128], [133, 120, 95]]])),
    ],
)
def test_lab(photometric, samples):
    assert_near(loaded(tiff(samples, photometric)), [[255, 0, 0], [255] * 3, [70, 130, 180]], 5)


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize(("colors", "photometric"), [(RGB, "rgb"), (GRAY, "minisblack")])
def test_extra_samples(colors, photometric, dtype, planarconfig):
    def load(parts, *extrasamples):
        samples = as_type(np.dstack(parts), dtype)
        options = {"planarconfig": planarconfig, "extrasamples": extrasamples}
        return loaded(tiff(samples, photometric, **options))

    shown = np.rint(colors * (ALPHA / 255))
    over_white = shown + 255 - ALPHA
    assert_near(load([colors, ALPHA], "unassalpha"), over_white, 1)
    assert_near(load([shown, ALPHA], "assocalpha"), over_white, 1)
    assert_near(load([colors, GRAY, ALPHA], "unspecified", "unassalpha"), over_white, 1)
    assert_near(load([colors, ALPHA, GRAY], "unspecified", "unspecified"), colors)


def test_opencvs_alpha():
    _, data = cv2.imencode(".tiff", np.dstack([RGB[..., ::-1], ALPHA]))
    assert_near(loaded(data.tobytes()), RGB * (ALPHA / 255) + 255 - ALPHA, 1)


@pytest.mark.parametrize(
    "each",
    [
        [THUMBNAIL, FULL],
        [{**THUMBNAIL, "subifds": 1}, FULL],
        [{**FULL, "subifds": 1, "tile": (16, 16)}, THUMBNAIL],
        [FULL, THUMBNAIL],
        [{**FULL, "subfiletype": 1}],
    ],
    ids=["thumbnail first", "below a thumbnail", "pyramid", "thumbnail last", "a level alone"],
)
def test_the_picture_is_not_the_thumbnail(each):
    assert_near(loaded(pages(*each)), RGB)


@pytest.mark.parametrize("kept", [0, 20])
def test_a_file_that_ends_within_its_second_page(kept):
    def cut(*each):
        with tifffile.TiffFile(io.BytesIO(data := pages(*each))) as opened:
            first = opened.pages[0]
            return data[: (first.subifds or [opened.pages[-1].offset])[0] + kept]

    assert_near(loaded(cut(FULL, THUMBNAIL)), RGB)
    assert_near(loaded(cut({**FULL, "subifds": 1}, THUMBNAIL)), RGB)
    for thumbnail in (THUMBNAIL, {**THUMBNAIL, "subifds": 1}):
        with pytest.raises(InvalidRequest, match="is truncated or damaged"):
            loaded(cut(thumbnail, FULL))


def test_an_odd_tag_is_logged_only_for_the_programs_own_reading(caplog):
    data = with_tags(pages(FULL), ResolutionUnit=999)
    assert_near(loaded(data), RGB)
    assert not caplog.records
    tifffile.imread(io.BytesIO(data))
    assert "999" in caplog.text


MOSAIC = {"data": GRAY[..., 0].astype("u2"), "photometric": "cfa"}


def marked(mark):
    """The first page moves to the end, to make room for a maker's mark after the header."""
    data = pages(FULL)
    return b"II*\0" + len(data).to_bytes(4, "little") + mark + data[16:] + data[8:]


@pytest.mark.parametrize(
    "data",
    [
        lambda: pages({**THUMBNAIL, "subifds": 2}, THUMBNAIL, MOSAIC),
        lambda: pages({**FULL, "subifds": 1}, {"data": RGB, "photometric": "linear_raw"}),
        lambda: pages(FULL, MOSAIC),
        lambda: pages(MOSAIC),
        lambda: pages({**THUMBNAIL, "extratags": [(271, "s", 0, "A maker")]}),
        lambda: marked(b"CR\2\0\0\0\0\0"),
        lambda: marked(b"IIIICwaR"),
    ],
)
def test_raw_files_are_refused(data):
    with pytest.raises(InvalidRequest, match="is a camera's raw file"):
        loaded(data())


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (lambda: tiff(GRAY.astype("i2"), "minisblack"), "has int16 samples"),
        (lambda: tiff(GRAY.astype("c8"), "minisblack"), "has complex64 samples"),
        (lambda: tiff(np.float32([[[0], [255]]]), "minisblack"), "the sample 255, and floats"),
        (lambda: tiff(RGB.astype("u2"), "ycbcr", subsampling=(1, 1)), "16-bit samples in .* YCBCR"),
        (lambda: with_tags(pages(FULL), BitsPerSample=(24,) * 3), "24-bit samples"),
        (lambda: with_tags(pages(FULL), Compression=32809), r"cannot decode \(compression THUNDER"),
        (lambda: with_tags(pages(FULL), PhotometricInterpretation=5), "inks other than CMYK"),
        (lambda: with_tags(pages(FULL), ImageWidth=20000, ImageLength=20000), "400,000,000 pixels"),
    ],
)
def test_a_sound_file_is_not_called_damaged(data, said):
    with pytest.raises(InvalidRequest, match=said) as refusal:
        loaded(data())
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("compression", [None, "lzw", "jpeg", "packbits"])
def test_missing_strips_are_not_made_up(compression):
    data = tiff(RGB, "rgb", compression=compression, rowsperstrip=16)
    for damaged in (data[:-100], with_tags(data, ImageLength=99)):
        with pytest.raises(InvalidRequest, match="is truncated or damaged"):
            loaded(damaged)
