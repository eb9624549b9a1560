"""Every operation's cases."""

from evrun.qualify.case import Case
from evrun.qualify.cases import (
    argmax,
    box_decode,
    columns,
    features,
    histogram,
    preproc,
    simor_depth,
    superpoint,
    tracker,
    transforms,
    value_histogram,
)

CASES: tuple[Case, ...] = (
    *histogram.cases(),
    *preproc.cases(),
    *transforms.cases(),
    *argmax.cases(),
    *value_histogram.cases(),
    *columns.scan_cases(),
    *columns.reduce_cases(),
    *features.cases(),
    *tracker.cases(),
    *simor_depth.cases(),
    *box_decode.cases(),
    *superpoint.cases(),
)
