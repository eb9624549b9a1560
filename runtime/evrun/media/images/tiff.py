"""Decodes a TIFF's picture. tifffile gives the samples, and the tags say what they mean."""

import contextlib
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageChops
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffFrame, TiffPage

from evrun.media.images import raster
from evrun.media.images.raster import MAX_PIXELS, Orientation, Raster, Unreadable, unsupported

_MODES: dict[int, str] = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.CIELAB: "LAB",
    PHOTOMETRIC.ICCLAB: "LAB",
}
_MOST_PAGES_SEARCHED = 16
_MOST_SAMPLES = 4 * MAX_PIXELS
_READ_BYTES = 16 << 20
# Canon's and Phase One's raw files start with a preview that is not marked as one.
_RAW_HEADER = re.compile(rb".{8}(CR\x02|IIII.waR|MMMMRaw)", re.DOTALL)

# tifffile logs each odd tag, which would reach stderr. The program's own use of it still does.
_is_decoding = ContextVar("is_decoding", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _is_decoding.get())


def decode(file: IO[bytes]) -> Raster:
    has_raw_header = bool(_RAW_HEADER.match(file.read(16)))
    file.seek(0)
    with contextlib.ExitStack() as at_end:
        at_end.callback(_is_decoding.reset, _is_decoding.set(True))
        tiff = at_end.enter_context(TiffFile(file, name="image"))
        page = _picture(tiff, has_raw_header)
        _require_decodable(page, tiff.filehandle.size)
        photometric = _photometric(page)
        if photometric in _MODES:
            planes = page.asarray(squeeze=False, buffersize=_READ_BYTES)[:, 0]
        else:
            planes, photometric = _rgb_from_libtiff(file, page)[None], PHOTOMETRIC.RGB
        converter = _SampleConverter(page, photometric)
        orientation = Orientation.from_exif(page.tags.valueof("Orientation"))
    # A file has either one plane with every sample, or a plane for each sample.
    samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    size = page.imagewidth, page.imagelength
    return Raster(size, orientation, lambda top, bottom: converter.convert(samples[top:bottom]))


def _picture(tiff: TiffFile, has_raw_header: bool) -> TiffPage:
    """The first page that is neither a thumbnail, a pyramid's upper level nor a mask."""
    pages = list(_until_damage(lambda: tiff.pages))
    if not pages:
        raise OSError("it has no page")
    pages[1:1] = _until_damage(lambda: pages[0].pages or ())
    pictures = [page for page in pages if not (page.is_reduced or page.is_mask)]
    has_sensor_data = any(
        page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for page in pages
    )
    # Some cameras keep the sensor's data in their own tags, and only a preview in a page.
    if has_raw_header or has_sensor_data or (not pictures and "Make" in pages[0].tags):
        raise Unreadable(
            "is a camera's raw file, in which only previews are finished pictures; "
            "develop it to JPEG or TIFF"
        )
    if not pictures and (pages[0].subifds or _leads_to_a_lost_page(tiff)):
        raise OSError("only its thumbnails are left")
    return (pictures or pages)[0]


def _until_damage(pages: Callable[[], Iterable[TiffPage | TiffFrame]]) -> Iterator[TiffPage]:
    """Stops quietly at a damaged page, since an earlier one may be the picture."""
    with contextlib.suppress(tifffile.TiffFileError):
        for page in itertools.islice(pages(), _MOST_PAGES_SEARCHED):
            yield page.aspage()


def _leads_to_a_lost_page(tiff: TiffFile) -> bool:
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)


def _require_decodable(page: TiffPage, file_size: int) -> None:
    if (pixels := page.imagewidth * page.imagelength) > MAX_PIXELS:
        raise raster.too_large(pixels)
    if (samples := max(page.size, np.prod(page.chunks, dtype=object))) > _MOST_SAMPLES:
        raise unsupported(f"{samples:,} samples, where the limit is {_MOST_SAMPLES:,}")
    # tifffile misreads integers of 24 bits.
    if page.dtype is None or (page.bitspersample == 24 and page.dtype.kind != "f"):
        raise unsupported(f"{page.bitspersample}-bit samples of format {page.sampleformat}")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise unsupported(f"compression {getattr(page.compression, 'name', page.compression)}")
    # tifffile would fill in a missing strip or tile without an error.
    ends = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    if not pixels or len(ends) < np.prod(page.chunked) or max(ends) > file_size:
        raise OSError("some of its strips or tiles are missing")


def _photometric(page: TiffPage) -> int:
    if "PhotometricInterpretation" not in page.tags:
        return PHOTOMETRIC.RGB if page.samplesperpixel >= 3 else PHOTOMETRIC.MINISBLACK
    is_plain_jpeg = page.compression == COMPRESSION.JPEG and page.shaped[::4] == (1, 3)
    if page.photometric == PHOTOMETRIC.YCBCR and is_plain_jpeg:
        return PHOTOMETRIC.RGB  # once it is decoded
    return page.photometric


def _rgb_from_libtiff(file: IO[bytes], page: TiffPage) -> NDArray[Any]:
    """For YCbCr, whose subsampling, coefficients and range tifffile leaves to its caller."""
    is_ycbcr = (page.photometric, page.bitspersample) == (PHOTOMETRIC.YCBCR, 8)
    if not is_ycbcr or page.is_subifd:
        colors = getattr(page.photometric, "name", page.photometric)
        raise unsupported(f"{page.bitspersample}-bit samples in the colour space {colors}")
    file.seek(0)
    rgb = imagecodecs.tiff_decode(file.read(), page.index, asrgb=True)[..., :3]
    # libtiff applies the orientation's flips but does not transpose, so undo the flips.
    return Orientation.from_exif(page.tags.valueof("Orientation")).flip(rgb)


class _SampleConverter:
    """Turns a page's samples [H, W, S] into opaque gray or RGB."""

    def __init__(self, page: TiffPage, photometric: int) -> None:
        self._photometric, self._mode = photometric, _MODES[photometric]
        self._colors = Image.getmodebands(self._mode)
        stored_colors = page.samplesperpixel - len(page.extrasamples)
        if photometric == PHOTOMETRIC.SEPARATED and (
            stored_colors != 4 or page.tags.valueof("InkSet", 1) != 1
        ):
            raise unsupported("inks other than CMYK")
        if self._mode == "LAB" and (stored_colors != 3 or page.compression == COMPRESSION.JPEG):
            raise unsupported("Lab in JPEG, or without a and b")
        # tifffile scales samples of unequal depths, such as RGB 565, to 8 bits.
        self._bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
        self._profile = page.iccprofile
        self._palette = _palette(page) if self._mode == "P" else None
        # Some writers, OpenCV among them, leave out the tag that calls a fourth sample alpha.
        is_untagged_rgba = self._mode == "RGB" and stored_colors == 4
        extras = (EXTRASAMPLE.UNASSALPHA,) if is_untagged_rgba else page.extrasamples
        alphas = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
        self._alpha = next(
            (self._colors + place for place, kind in enumerate(extras) if kind in alphas), None
        )
        self._is_premultiplied = EXTRASAMPLE.ASSOCALPHA in extras

    def convert(self, samples: NDArray[Any]) -> Image.Image:
        picture = raster.to_gray_or_rgb(self._without_alpha(samples[..., : self._colors]))
        if self._alpha is None or self._alpha >= samples.shape[-1]:
            return picture
        clear = Image.fromarray(255 - raster.to_levels(samples[..., self._alpha], self._bits))
        if not self._is_premultiplied:
            white = Image.new(picture.mode, picture.size, "white")
            return Image.composite(white, picture, clear)
        if self._photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED):
            return picture  # less ink is already whiter
        return ImageChops.add(picture, clear.convert(picture.mode))

    def _without_alpha(self, samples: NDArray[Any]) -> Image.Image:
        if self._palette is not None:
            return Image.fromarray(self._palette.take(samples[..., 0], axis=0))
        levels = raster.to_levels(samples, self._bits)
        if self._photometric == PHOTOMETRIC.MINISWHITE:
            levels = 255 - levels
        elif self._photometric == PHOTOMETRIC.ICCLAB:  # its a and b are offset, not signed
            levels = levels ^ np.array((0, 128, 128), np.uint8)
        image = Image.frombytes(self._mode, levels.shape[1::-1], levels.tobytes())
        image.info["icc_profile"] = self._profile
        return image


def _palette(page: TiffPage) -> NDArray[np.uint8]:
    if page.colormap is None:
        raise OSError("its palette is missing")
    # Some writers put 8-bit colours in these 16-bit fields. libtiff guesses in the same way.
    return raster.to_levels(page.colormap.T, 16 if page.colormap.max() > 255 else 8)
