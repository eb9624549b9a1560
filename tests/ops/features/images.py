"""Asks the model what a Fast or FastBrief must give, and makes their hardest image."""

import numpy as np

from reference.features import results


def crowded_corners(shape):
    """Images of [..., H, W, 1] in which a quarter of the pixels are corners. Their scores rise
    from row to row, so a grid keeps replacing its best."""
    y, x, _ = np.indices(shape[-3:])
    image = np.where((2 * x + y) % 4 == 0, 20 + y * 235 // shape[-3], 0)
    return np.broadcast_to(image, shape).astype(np.uint8)


def modelled_features(op, images):
    return results(op, [images], ())


def modelled_bytes(op, images):
    return b"".join(output.tobytes() for output in modelled_features(op, images))
