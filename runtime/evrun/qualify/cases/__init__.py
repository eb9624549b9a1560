"""Every operation's cases."""

from evrun.qualify.case import Case
from evrun.qualify.cases import argmax, histogram, preproc, transforms

CASES: tuple[Case, ...] = (
    *histogram.cases(),
    *preproc.cases(),
    *transforms.cases(),
    *argmax.cases(),
)
