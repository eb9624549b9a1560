"""Every operation's cases."""

from evrun.qualify.case import Case
from evrun.qualify.cases import histogram, preproc, transforms

CASES: tuple[Case, ...] = (*histogram.cases(), *preproc.cases(), *transforms.cases())
