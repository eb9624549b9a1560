"""Colour tags, pixel formats, rotation and proportions."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from evrun import media
from tests.media.videos import as_av_frame, clip, frames_of, i420, same_planes, write
from tests.support.images import noise

LUMA_WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # of red and blue
COLOURS = np.array([(0, 0, 0), (255, 255, 255), (200, 40, 30), (20, 180, 60), (50, 60, 220)])


def yuv_of(rgb, colorspace, is_full, bits=8):
    """From the standards' definitions."""
    red, blue = LUMA_WEIGHTS[colorspace]
    r, g, b = rgb / 255
    y = red * r + (1 - red - blue) * g + blue * b
    u, v = (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)
    levels = (255 * y, 255 * u + 128, 255 * v + 128)
    if not is_full:
        levels = (219 * y + 16, 224 * u + 128, 224 * v + 128)
    return [round(level * 2 ** (bits - 8)) for level in levels]


def flat_frame(pixel_format, size, yuv):
    frame = av.VideoFrame(*size, pixel_format)
    y, u, v = yuv
    patterns = {"yuyv422": [[y, u, y, v]], "nv12": [[y], [u, v]]}.get(pixel_format, [[y], [u], [v]])
    for plane, pattern in zip(frame.planes, patterns, strict=True):
        samples = np.frombuffer(plane, "<u2" if "10" in pixel_format else np.uint8)
        samples[:] = np.resize(pattern, len(samples))
    return frame


async def pixels_of(client, frame):
    model = media.ModelInput(frame.size, interpolation="identity", dtype="uint8")
    return (await model.preprocess(client, frame)).array.astype(int)


@pytest.mark.parametrize("is_full", [False, True], ids=["limited", "full"])
@pytest.mark.parametrize("colorspace", LUMA_WEIGHTS)
@pytest.mark.parametrize(
    ("pixel_format", "size", "codec", "as_it_is"),
    [
        ("yuv420p", (32, 18), "libx264", "i420"),
        ("nv12", (32, 18), "rawvideo", "nv12"),
        ("yuv420p", (33, 17), "ffv1", None),
        ("yuyv422", (32, 18), "rawvideo", None),
        ("yuv422p", (32, 18), "libx264", None),
        ("yuv444p", (33, 17), "libx264", None),
        ("yuv420p10le", (32, 18), "ffv1", None),
    ],
)
async def test_colours_come_back(
    near, tmp_path, caplog, pixel_format, size, codec, as_it_is, colorspace, is_full
):
    bits = 10 if "10" in pixel_format else 8
    stored = [flat_frame(pixel_format, size, yuv_of(c, colorspace, is_full, bits)) for c in COLOURS]
    tags = {"colorspace": colorspace, "color_range": 2 if is_full else 1}
    frames = await frames_of(write(tmp_path / "a.mkv", stored, codec, tags))
    for frame, colour in zip(frames, COLOURS, strict=True):
        assert (frame.size, frame.format) == (size, (colorspace != 9 and as_it_is) or "rgb")
        assert np.abs(await pixels_of(near, frame) - colour).max() <= 2
    assert not caplog.messages


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((107 + 2413 * power) / (128 + 2392 * power)) ** (2523 / 32)


def hlg(nits):
    scene = (nits / 1000) ** (1 / 1.2)
    bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize(("transfer", "encode"), [(16, pq), (18, hlg)], ids=["pq", "hlg"])
async def test_high_dynamic_range_is_mapped_to_the_ordinary(tmp_path, transfer, encode):
    """Ordinary colours, with white at 203 nits as in ITU-R BT.2408, and then highlights."""
    colours = np.array([(0, 0, 0), (118, 118, 118), (180, 70, 60), (70, 170, 80), (60, 70, 190)])
    to_bt2020 = np.array([[6274, 3293, 433], [691, 9195, 114], [164, 880, 8956]]) / 10_000
    nits = [*(203 * (colours / 255) ** 2.4 @ to_bt2020.T), [203] * 3, [400] * 3, [1000] * 3]
    levels = [yuv_of(255 * signal, 9, False, 10) for signal in encode(np.array(nits))]
    stored = [flat_frame("yuv420p10le", (32, 40), yuv) for yuv in levels]
    tags = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": transfer}
    frames = await frames_of(write(tmp_path / "a.mkv", stored, "ffv1", tags))
    expected = [*colours, 226, 241, 249]
    for frame, colour in zip(frames, expected, strict=True):
        assert np.abs(frame.planes[0].astype(int) - colour).max() <= 3


async def test_limited_range_black_and_white_are_exact(near, tmp_path):
    stored = [flat_frame("yuv420p", (16, 16), (level, 128, 128)) for level in (16, 235)]
    black, white = await frames_of(write(tmp_path / "a.mp4", stored))
    assert set((await pixels_of(near, black)).flat) == {0}
    assert set((await pixels_of(near, white)).flat) == {255}


async def test_an_untagged_source_is_logged_once_and_can_be_overridden(tmp_path, caplog):
    path = clip(tmp_path / "a.mp4", tags={})
    assert {frame.color_matrix for frame in await frames_of(path)} == {"bt601_limited"}
    (said,) = caplog.messages
    assert "bt601_limited is assumed" in said
    frames = await frames_of(path, color_matrix="bt709_full")
    assert {frame.color_matrix for frame in frames} == {"bt709_full"}
    own = await frames_of(media.Source(path, color_matrix="bt601_full"), color_matrix="bt709_full")
    assert own[0].color_matrix == "bt601_full"
    assert caplog.messages == [said]


async def test_an_override_reaches_the_conversion(tmp_path):
    stored = [flat_frame("yuv444p", (16, 16), yuv_of(COLOURS[2], 1, is_full=True))]
    path = write(tmp_path / "a.mkv", stored, tags={"colorspace": 6, "color_range": 1})
    (frame,) = await frames_of(path, color_matrix="bt709_full")
    assert np.abs(frame.planes[0] - COLOURS[2]).max() <= 1


@pytest.mark.parametrize(("pixel_format", "channels"), [("rgb24", 3), ("bgr24", 3), ("gray", 1)])
async def test_rgb_and_gray_go_as_they_are(tmp_path, pixel_format, channels):
    pixels = noise((17, 33, channels))
    stored = av.VideoFrame.from_ndarray(pixels.squeeze(), pixel_format)
    (frame,) = await frames_of(write(tmp_path / "a.nut", [stored], "rawvideo", {}))
    assert frame.format == pixel_format.removesuffix("24")
    assert same_planes(frame, [pixels])


async def test_limited_range_gray_is_expanded(tmp_path):
    stored = av.VideoFrame.from_ndarray(np.repeat(np.uint8([[16, 235]]), 8, axis=0), "gray")
    (frame,) = await frames_of(write(tmp_path / "a.mkv", [stored], "ffv1", {"color_range": 1}))
    assert frame.planes[0][0].tolist() == [[0], [255]]


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p"])
async def test_a_phones_rotation(tmp_path, pixel_format, degrees, hflip):
    def stored():
        return [as_av_frame(i420(number)).reformat(format=pixel_format) for number in range(3)]

    plain = await frames_of(write(tmp_path / "plain.mp4", stored()))
    display = {"degrees": degrees, "hflip": hflip}
    turned = await frames_of(write(tmp_path / "turned.mp4", stored(), display=display))
    for before, after in zip(plain, turned, strict=True):
        upright = [np.rot90(plane, degrees // 90) for plane in before.planes]
        assert same_planes(after, [plane[:, ::-1] if hflip else plane for plane in upright])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"])
@pytest.mark.parametrize("aspect", [None, Fraction(64, 45), Fraction(8, 9)], ids=str)
async def test_pixels_that_are_not_square(tmp_path, name, aspect):
    frames = await frames_of(clip(tmp_path / name, 3, aspect=aspect))
    assert {(frame.size, frame.pixel_aspect) for frame in frames} == {((72, 48), aspect or 1)}
    assert type(frames[0].pixel_aspect) is Fraction


async def test_a_quarter_turn_inverts_the_pixels_proportions(tmp_path):
    path = clip(tmp_path / "a.mp4", 1, aspect=Fraction(4, 3), display={"degrees": 90})
    (frame,) = await frames_of(path)
    assert (frame.size, frame.pixel_aspect) == ((48, 72), Fraction(3, 4))


async def test_the_containers_proportions_overrule_the_codecs(tmp_path):
    path = clip(tmp_path / "a.mp4", aspect=Fraction(4, 3))
    before, after = (struct.pack(">4s2I", b"pasp", *ratio) for ratio in ((4, 3), (2, 1)))
    path.write_bytes(path.read_bytes().replace(before, after))
    assert {frame.pixel_aspect for frame in await frames_of(path)} == {2}


async def test_proportions_change_with_the_frame_that_has_them(tmp_path):
    options = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    aspects = [Fraction(16, 15), Fraction(64, 45)]
    parts = [clip(tmp_path / "a.h264", 20, options=options, aspect=a).read_bytes() for a in aspects]
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    frames = await frames_of(tmp_path / "a.h264")
    assert [frame.pixel_aspect for frame in frames] == [aspects[0]] * 20 + [aspects[1]] * 20
