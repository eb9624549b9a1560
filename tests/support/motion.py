"""Pictures that move by known amounts, and OpenCV's tracker to compare with."""

import cv2
import numpy as np

_MARGIN = 32


def fourier_shifted(gray, shift):
    """Moves [H, W] by (x, y) with a phase ramp, which is not how either tracker samples."""
    padded = np.pad(gray.astype(np.float64), _MARGIN, mode="reflect")
    rows, columns = padded.shape
    phase = np.fft.rfftfreq(columns) * shift[0] + np.fft.fftfreq(rows)[:, None] * shift[1]
    moved = np.fft.irfft2(np.fft.rfft2(padded) * np.exp(-2j * np.pi * phase), padded.shape)
    return np.clip(np.rint(moved[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]), 0, 255).astype(np.uint8)


def corners(gray, most, margin):
    """Well-textured points, at least `margin` from every edge."""
    allowed = np.zeros_like(gray)
    allowed[margin:-margin, margin:-margin] = 1
    return cv2.goodFeaturesToTrack(gray, most, 0.01, 7, mask=allowed, blockSize=7)[:, 0]


def tracker_inputs(previous, current, seeds):
    return [previous[..., None], current[..., None], seeds, np.int32([len(seeds)])]


def opencv_tracks(op, previous, current, seeds):
    points, status, _ = cv2.calcOpticalFlowPyrLK(
        previous,
        current,
        seeds,
        None,
        winSize=(2 * op.window_half + 1,) * 2,
        maxLevel=op.pyramid_levels,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, op.max_iterations, 0.01),
        flags=cv2.OPTFLOW_LK_GET_MIN_EIGENVALS,  # spares it a last pass, which we do not make
    )
    return points, status[:, 0]


def misses(points, status, truth):
    """Each point's distance from the truth. A lost one is infinitely far."""
    return np.where(np.asarray(status), np.hypot(*(np.asarray(points) - truth).T), np.inf)
