"""ValueHistogram against fast-histogram and boost-histogram."""

from collections.abc import Awaitable, Callable
from typing import Any

import boost_histogram
import fast_histogram
import numpy as np
from numpy.typing import NDArray

from bench.comparison import Comparison, KernelJob, Recipe
from evrun import Client, TensorSpec, ops
from reference.value_histogram import value_histogram

_ROWS, _BINS, _DOMAIN = 10_000_000, 256, (-4, 4)
_COUNTS = TensorSpec((_BINS,), "uint32")
_TOLERANCE = 0.1  # the peers leave out the upper bound, and round differently next to an edge


def _boost(axis: Any, values: NDArray[np.float32]) -> Recipe:
    histogram = boost_histogram.Histogram(axis, storage=boost_histogram.storage.Int64())
    return lambda: histogram.reset().fill(values).view()


def _normal_values() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(_ROWS, np.float32)


def _equal_widths() -> Comparison:
    values, domain = _normal_values(), _DOMAIN
    expected = value_histogram(values, _BINS, domain=domain).tobytes()
    return Comparison(
        ours=KernelJob(ops.ValueHistogram(domain=domain), [values], _COUNTS, expected),
        peers={
            "fast-histogram": lambda: fast_histogram.histogram1d(values, _BINS, domain),
            "boost-histogram": _boost(boost_histogram.axis.Regular(_BINS, *domain), values),
        },
        tolerance=_TOLERANCE,
        required=1.5,
        goal=4,
    )


def _irregular_edges() -> Comparison:
    """Latencies, in bins of random widths. fast-histogram takes no edges."""
    random = np.random.default_rng(0)
    values = random.lognormal(-5, 2, _ROWS).astype(np.float32)
    edges = np.exp(np.sort(random.uniform(-12, 2, _BINS + 1))).astype(np.float32).tolist()
    expected = value_histogram(values, _BINS, edges=edges).tobytes()
    return Comparison(
        ours=KernelJob(ops.ValueHistogram(edges=edges), [values], _COUNTS, expected),
        peers={"boost-histogram": _boost(boost_histogram.axis.Variable(edges), values)},
        tolerance=_TOLERANCE,
        required=2,
        goal=4,
    )


async def chunked_job(client: Client, count: int) -> Callable[[], Awaitable[object]]:
    """The equal-width case, as `count` chunks of one device buffer. It has run once, correctly."""
    values = _normal_values()
    buffer, counts = await client.alloc(values.nbytes), await client.empty(_COUNTS)
    await buffer.tensor(TensorSpec(values.shape, "float32")).write(values)
    spec = TensorSpec((_ROWS // count,), "float32")
    chunks = [buffer.tensor(spec, offset=index * spec.nbytes) for index in range(count)]
    plan = await client.prepare(ops.ValueHistogram(domain=_DOMAIN), [chunks], [counts])

    async def run() -> object:
        return await (await plan.submit([chunks], [counts]))

    await run()
    if (await counts.read()).tobytes() != value_histogram(values, _BINS, domain=_DOMAIN).tobytes():
        raise AssertionError(f"ValueHistogram of {count} chunks differs from its model")
    return run


CASES: dict[str, Callable[[], Comparison]] = {
    "ValueHistogram, 10M float32, 256 bins": _equal_widths,
    "ValueHistogram, 10M float32, 257 irregular edges": _irregular_edges,
}
