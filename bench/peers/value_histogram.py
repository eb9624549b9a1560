"""ValueHistogram against fast-histogram and boost-histogram."""

from typing import Any

import boost_histogram
import fast_histogram
import numpy as np
from numpy.typing import NDArray

from bench.jobs import HostJob
from bench.peers import Comparison, Recipe, Recipes
from evkernels.catalogue import Case

_TOLERANCE = 0.1  # the peers leave out the upper bound, and round differently next to an edge


def comparisons(case: Case) -> list[Comparison]:
    if "edges" in case.title:
        return [Comparison(_irregular_edges, required=2, goal=4, tolerance=_TOLERANCE)]
    return [Comparison(_equal_widths, required=1.5, goal=4, tolerance=_TOLERANCE)]


def _boost(axis: Any, values: NDArray[np.float32]) -> Recipe:
    histogram = boost_histogram.Histogram(axis, storage=boost_histogram.storage.Int64())
    return lambda: histogram.reset().fill(values).view()


def _equal_widths(job: HostJob) -> Recipes:
    (values,), bins, domain = job.arrays, job.op.bins, job.op.domain
    return {
        "fast-histogram": lambda: fast_histogram.histogram1d(values, bins, domain),
        "boost-histogram": _boost(boost_histogram.axis.Regular(bins, *domain), values),
    }


def _irregular_edges(job: HostJob) -> Recipes:
    """fast-histogram takes no edges."""
    return {"boost-histogram": _boost(boost_histogram.axis.Variable(job.op.edges), job.arrays[0])}
