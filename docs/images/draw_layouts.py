"""Draws the MLA layouts for the manual, by packing a tensor whose bytes name themselves."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from evkernels.layouts import MlaCBlocked, MlaTiled
from evkernels.packing import pack
from evkernels.spec import TensorSpec

FIGURES = {
    "tiled-compact": TensorSpec((3, 3, 3), "int8", MlaTiled((2, 2, 3))),
    "tiled-pad-to-16": TensorSpec((3, 3, 3), "int8", MlaTiled((2, 2, 3), "pad_to_16")),
    "tiled-bfloat16": TensorSpec((3, 3, 3), "bfloat16", MlaTiled((2, 2, 3))),
    "channel-blocked": TensorSpec((1, 3, 20), "int8", MlaCBlocked((1, 2, 20))),
}

_HIGH = 0x80  # marks a high byte; the other bits count elements from 1
_ROW_BYTES = 16
_CELL_WIDTH, _CELL_HEIGHT, _MARGIN, _TOP, _TILE_GAP, _BYTES_LEFT = 32, 24, 12, 36, 5, 160
# A figure brings its own paper, so that the page's colour does not matter.
_PAPER, _INK, _PADDING = "#ffffff", "#1f2328", "#eceef1"
_LOW_FILLS = ("#bfdcf7", "#fcd9a8", "#bfe8cf", "#e6cdf2")
_HIGH_FILLS = ("#1c5d99", "#995200", "#1b6e42", "#713c8f")


def draw(spec: TensorSpec) -> str:
    """For an [H, W, C] tensor of up to 127 elements, in up to four tiles that hold all of C."""
    rows = spec.nbytes // _ROW_BYTES
    width = _BYTES_LEFT + _ROW_BYTES * _CELL_WIDTH + _MARGIN
    height = _TOP + rows * _CELL_HEIGHT + _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="DejaVu Sans, Verdana, sans-serif" '
        'font-size="12">',
        f'<rect width="{width}" height="{height}" rx="6" fill="{_PAPER}"/>',
        _text(_MARGIN, _TOP - 12, "Pixels", "start"),
        _text(_BYTES_LEFT, _TOP - 12, _title(spec), "start"),
        *_pixels(spec),
        *_bytes(spec),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _title(spec: TensorSpec) -> str:
    assert isinstance(spec.layout, MlaTiled | MlaCBlocked)
    channels = f', "{spec.layout.channels}"' if isinstance(spec.layout, MlaTiled) else ""
    return f"{spec}({spec.layout.tile}{channels}): {spec.nbytes} bytes"


def _pixels(spec: TensorSpec) -> Iterator[str]:
    for pixel, (row, column) in enumerate(np.ndindex(spec.shape[:2])):
        down, across, tile = _tile_of(spec, pixel)
        x = _MARGIN + column * _CELL_WIDTH + across * _TILE_GAP
        y = _TOP + row * _CELL_HEIGHT + down * _TILE_GAP
        yield _cell(x, y, _LOW_FILLS[tile], ascii_lowercase[pixel])


def _bytes(spec: TensorSpec) -> Iterator[str]:
    numbers = np.arange(1, math.prod(spec.shape) + 1).reshape(spec.shape)
    bits = (numbers | (numbers | _HIGH) << 8).astype(f"u{spec.dtype.itemsize}")
    for offset, byte in enumerate(pack(spec, bits.view(spec.dtype.numpy)).tobytes()):
        row, column = divmod(offset, _ROW_BYTES)
        x, y = _BYTES_LEFT + column * _CELL_WIDTH, _TOP + row * _CELL_HEIGHT
        if column == 0:
            yield _text(x - 6, y + 16, str(offset), "end")
        if byte == 0:
            yield _cell(x, y, _PADDING, "")
            continue
        pixel, channel = divmod((byte & ~_HIGH) - 1, spec.shape[-1])
        fills, ink = (_HIGH_FILLS, _PAPER) if byte & _HIGH else (_LOW_FILLS, _INK)
        *_, tile = _tile_of(spec, pixel)
        yield _cell(x, y, fills[tile], f"{ascii_lowercase[pixel]}{channel}", ink)


def _tile_of(spec: TensorSpec, pixel: int) -> tuple[int, int, int]:
    """The tile's row, its column and its number."""
    assert isinstance(spec.layout, MlaTiled | MlaCBlocked)
    width, (tile_height, tile_width, _) = spec.shape[1], spec.layout.tile
    down, across = pixel // width // tile_height, pixel % width // tile_width
    return down, across, down * math.ceil(width / tile_width) + across


def _cell(x: int, y: int, fill: str, label: str, ink: str = _INK) -> str:
    size = f'width="{_CELL_WIDTH - 1}" height="{_CELL_HEIGHT - 1}"'
    text = _text(x + _CELL_WIDTH // 2, y + 16, label, "middle", ink) if label else ""
    return f'<rect x="{x}" y="{y}" {size} fill="{fill}"/>{text}'


def _text(x: int, y: int, words: str, anchor: str, ink: str = _INK) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{ink}">{words}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the SVG files go: docs/images")
    folder = parser.parse_args().folder
    for name, spec in FIGURES.items():
        (folder / f"{name}.svg").write_text(draw(spec))


if __name__ == "__main__":
    main()
