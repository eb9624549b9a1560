"""Known Preproc outputs. They come from a separate NumPy model, not from hardware.

`source_size` is (width, height), `output_shape` is (H, W, C), and `first_16` is the hex of the
leading output bytes, which tells more about a mismatch than the digest does.
"""

import numpy as np

_IMAGENET = {"offset": (123.675, 116.28, 103.53), "multiplier": (0.017125, 0.017507, 0.017429)}

# Per plane: the row divisor, the column divisor and the channel count.
_PLANES = {
    "gray": [(1, 1, 1)],
    "rgb": [(1, 1, 3)],
    "bgr": [(1, 1, 3)],
    "nv12": [(1, 1, 1), (2, 2, 2)],
    "i420": [(1, 1, 1), (2, 2, 1), (2, 2, 1)],
    "nv16": [(1, 1, 1), (1, 2, 2)],
}


def pattern_planes(input_format, source_size):
    """The input of every vector: a quadratic pattern, so that a wrong tap changes the result."""
    width, height = source_size
    planes = []
    for p, (rows, columns, channels) in enumerate(_PLANES[input_format]):
        y, x, c = np.ogrid[: height // rows, : width // columns, :channels]
        pattern = 7 * x * x + 13 * y * y + 5 * x * y + 61 * c + 83 * p
        planes.append((pattern % 256).astype(np.uint8))
    return planes


VECTORS = [
    {
        "source_size": (37, 23),
        "output_shape": (11, 16, 3),
        "dtype": "uint8",
        "layout": "contiguous",
        "params": {
            "input_format": "rgb",
            "destination": (0, 0, 16, 11),
            "interpolation": "nearest",
        },
        "nbytes": 528,
        "first_16": "003d7a1c5996afec295794d13774b1f0",
        "sha256": "3dab3482c54dd125e746f0c655a86372169f4d2f59373cb72c93a1843367c3cf",
    },
    {
        "source_size": (37, 23),
        "output_shape": (11, 16, 3),
        "dtype": "uint8",
        "layout": "contiguous",
        "params": {
            "input_format": "rgb",
            "destination": (0, 0, 16, 11),
            "interpolation": "bilinear",
        },
        "nbytes": 528,
        "first_16": "0d4a874d8ac7b26a54b19b5ad1906399",
        "sha256": "1aacac041eaf33a75b3c61f734f70c4a78cdc9dbd9e426f57d0525f280b23a07",
    },
    {
        "source_size": (37, 23),
        "output_shape": (11, 16, 3),
        "dtype": "uint8",
        "layout": "contiguous",
        "params": {
            "input_format": "rgb",
            "destination": (0, 0, 16, 11),
            "interpolation": "bicubic",
        },
        "nbytes": 528,
        "first_16": "0643804683decb5348caa23eea845b96",
        "sha256": "b24fd92339785c5451f04a39ac747fc01c4a1821b09411d6dd1d3ff4dd2ef4fb",
    },
    {
        "source_size": (37, 23),
        "output_shape": (11, 16, 3),
        "dtype": "uint8",
        "layout": "contiguous",
        "params": {
            "input_format": "rgb",
            "destination": (0, 0, 16, 11),
            "interpolation": "box_average",
        },
        "nbytes": 528,
        "first_16": "2663a068888d8d74788d7587967e829b",
        "sha256": "6c2e4752a834d9de521d0dc0fbd561f38be51d26ee71a5612096305a2fec5f83",
    },
    {
        "source_size": (9, 7),
        "output_shape": (18, 23, 3),
        "dtype": "float16",
        "layout": "contiguous",
        "params": {
            "input_format": "gray",
            "destination": (0, 0, 23, 18),
            "interpolation": "bicubic",
            **_IMAGENET,
        },
        "nbytes": 2484,
        "first_16": "3cc012c038bf3cc012c038bf3cc012c0",
        "sha256": "d5a45c0917a95eb98954c69050cfb9f564cb3813c8b104a2a32d621b397e60cf",
    },
    {
        "source_size": (37, 23),
        "output_shape": (20, 20, 3),
        "dtype": "int8",
        "layout": ((8, 8, 3), "compact"),
        "params": {
            "input_format": "bgr",
            "destination": (0, 4, 20, 12),
            "padding": (114, 0, 255),
            "quantization": (48.0, -14),
            **_IMAGENET,
        },
        "nbytes": 1200,
        "first_16": "ea9071ea9071ea9071ea9071ea9071ea",
        "sha256": "04cb09763b90dbbb9b749457ea4d9363e6b168a084b2c7301e73b4b7deb47f60",
    },
    {
        "source_size": (38, 24),
        "output_shape": (20, 20, 3),
        "dtype": "int8",
        "layout": ((7, 6, 3), "pad_to_16"),
        "params": {
            "input_format": "nv12",
            "destination": (0, 0, 20, 20),
            "source_roi": (3, 5, 31, 17),
            "color_matrix": "bt709_full",
            "output_format": "bgr",
            "quantization": (48.0, -14),
            **_IMAGENET,
        },
        "nbytes": 6400,
        "first_16": "50ea5e00000000000000000000000000",
        "sha256": "40bb6c997378647142db68448f015b73115db83b2952c3b05b9df5e235e8528b",
    },
    {
        "source_size": (38, 24),
        "output_shape": (13, 17, 3),
        "dtype": "uint8",
        "layout": "contiguous",
        "params": {
            "input_format": "i420",
            "destination": (0, 0, 17, 13),
            "color_matrix": "bt601_limited",
            "interpolation": "box_average",
        },
        "nbytes": 663,
        "first_16": "4400009f2e0dff6699d87eea2fed69ac",
        "sha256": "6a7f2a9a4d3125ea59f203f7793343c5e381c7cdd98daad06ae55728448f9303",
    },
    {
        "source_size": (38, 23),
        "output_shape": (20, 20, 3),
        "dtype": "bfloat16",
        "layout": ((6, 20, 3), "compact"),
        "params": {
            "input_format": "nv16",
            "destination": (1, 2, 18, 11),
            "padding": (114, 114, 114),
            "color_matrix": "bt709_limited",
            **_IMAGENET,
        },
        "nbytes": 2400,
        "first_16": "29233abebd3e29233abebd3e29233abe",
        "sha256": "9082f83516e56a6a29f4d4dadec3b81a7ce2f60dd278d9491dd01bb862fa9410",
    },
    {
        "source_size": (37, 23),
        "output_shape": (12, 12, 3),
        "dtype": "bfloat16",
        "layout": "contiguous",
        "params": {
            "input_format": "rgb",
            "destination": (0, 0, 12, 12),
            "source_rois": [(0, -5, 14, 19, 16)],
            "padding": (1, 2, 3),
            **_IMAGENET,
        },
        "nbytes": 864,
        "first_16": "06c000c0e0bf06c000c0e0bf06c000c0",
        "sha256": "7c87f44c892fab510edebbfdfa7f74a67c325a896f0cdf3928e52e09d6cdcbc0",
    },
    {
        "source_size": (37, 23),
        "output_shape": (24, 24, 3),
        "dtype": "uint8",
        "layout": "contiguous",
        "params": {
            "input_format": "bgr",
            "destination": (0, 0, 24, 24),
            "source_rois": [(0, -2, 5, 9, 8)],
            "padding": (1, 2, 250),
        },
        "nbytes": 1728,
        "first_16": "0102fa0102fa0102fa0102fa241ad86b",
        "sha256": "2abed8feaca45c140f2ae70e4836e98e65defb4f35197fd763d92ddd12c1d617",
    },
    {
        "source_size": (22, 23),
        "output_shape": (11, 5, 3),
        "dtype": "uint8",
        "layout": "contiguous",
        "params": {
            "input_format": "rgb",
            "destination": (0, 0, 5, 11),
            "interpolation": "box_average",
        },
        "nbytes": 165,
        "first_16": "497590937a739b8278846c8785508d81",
        "sha256": "17597856377bf30b4d2fcd862da83e083dd9f4fa72c9e8dbcc7b634dc2b4c5ca",
    },
    {
        "source_size": (38, 24),
        "output_shape": (12, 14, 3),
        "dtype": "float32",
        "layout": "contiguous",
        "params": {
            "input_format": "nv12",
            "destination": (0, 0, 14, 12),
            "source_rois": [(0, 27, -3, 19, 16)],
            "padding": (1, 2, 250),
            **_IMAGENET,
        },
        "nbytes": 2016,
        "first_16": "a97306c0780b00c07f612340a97306c0",
        "sha256": "94c428b422967b46396191a35a90661ab79360cfa67854f7312e1e191884f6b3",
    },
]
