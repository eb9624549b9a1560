"""Every row of the kernel table, in order."""

from bench import (
    antialias,
    argmax,
    box_decode,
    features,
    histogram,
    preproc,
    simor_depth,
    superpoint,
    tracker,
    transforms,
    value_histogram,
)

CASES = {
    **preproc.CASES,
    **antialias.CASES,
    **histogram.CASES,
    **transforms.CASES,
    **argmax.CASES,
    **value_histogram.CASES,
    **features.CASES,
    **tracker.CASES,
    **simor_depth.CASES,
    **box_decode.CASES,
    **superpoint.CASES,
}
