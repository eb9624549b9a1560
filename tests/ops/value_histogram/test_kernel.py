import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evkernels.admission import Request, admit
from evkernels.ops.value_histogram.descriptor import ValueHistogramDesc
from evrun import DeviceFault, TensorSpec, ops
from reference.value_histogram import value_histogram
from tests.ops.columns.chunking import DTYPES, chunk, chunks
from tests.ops.rig import Bound

NAN, INF, HUGE, TINY = np.nan, np.inf, float(np.finfo(np.float32).max), 2.0**-149
EXTREMES = {
    "uint32": [0, 1, 2**31 - 1, 2**31, 2**32 - 1],
    "int32": [-(2**31), -1, 0, 1, 2**31 - 1],
    "float32": [-NAN, -INF, -HUGE, -TINY, -0.0, 0, TINY, HUGE, INF, NAN],
}


def check(rig, values, bins, mask=None, cuts=((), ()), step=1, on_port=False, **bounds):
    """Takes `domain` or `edges`, and returns the counts that the model and every device gave."""
    ((name, given_bounds),) = bounds.items()
    ports = {"values": chunks(values, cuts[0], (step, 1))}
    if mask is not None:
        ports["mask"] = chunks(mask, cuts[1], (step, 1))
    if on_port:
        ports[name] = [chunk(np.array(given_bounds, values.dtype))]
    op = ops.ValueHistogram(bins=bins, **({} if on_port else bounds))
    names = [port for port, tensors in ports.items() for _ in tensors]
    inputs = [tensor for tensors in ports.values() for tensor in tensors]
    counts = value_histogram(values, bins, mask=mask, **bounds)
    rig.check(op, inputs, [], counts.tobytes(), input_ports=names)
    return counts.tolist()


def near(edges, dtype, rng):
    """Values on and beside each edge. Unequal numbers of each, so that errors cannot cancel."""
    bits = np.asarray(edges).astype(dtype).view(np.uint32)
    values = (bits[:, None] + np.int32([-2, -1, 0, 1, 2]).view(np.uint32)).ravel().view(dtype)
    values = np.concatenate([values, np.array(EXTREMES[dtype], dtype)])
    return rng.permutation(np.repeat(values, rng.integers(1, 3, len(values))))


def numbers(dtype):
    if dtype == "float32":
        anything = st.floats(allow_nan=False, allow_infinity=False, width=32)
        return anything | st.integers(-300, 300).map(float) | st.floats(-9, 9, width=32)
    limits = np.iinfo(dtype)
    ends = st.sampled_from(EXTREMES[dtype])
    return st.integers(limits.min, limits.max) | st.integers(max(limits.min, -999), 999) | ends


@st.composite
def arrangements(draw, rows, rng):
    cuts = st.lists(st.integers(0, rows), max_size=3)
    mask = rng.choice(np.uint32([0, 1, 256, 2**31]), rows) if draw(st.booleans()) else None
    return {"mask": mask, "cuts": (draw(cuts), draw(cuts)), "step": draw(st.sampled_from([1, 3]))}


@pytest.mark.parametrize(
    ("values", "bounds", "counts"),
    [
        (np.uint32([0, 1, 2, 3, 4, 4, 5]), {"domain": (0, 4)}, [1, 1, 1, 3]),
        (np.uint32([0, 2**31 - 1, 2**31, 2**32 - 1]), {"domain": (0, 2**32 - 1)}, [2, 2]),
        (np.int32([-2, -1, 0, 1, 2]), {"domain": (-2, 2), "on_port": True}, [2, 3]),
        (np.float32([NAN, -1, 0, 1, INF]), {"domain": "auto"}, [1, 2]),
        (np.uint32([7, 7, 8]), {"domain": (7, 7)}, [2, 0, 0]),
        (np.float32([0, 5, 10]), {"domain": "auto", "mask": np.uint32([0, 1, 0])}, [0, 1]),
        (
            np.float32([1, 2, 3, 4, 5, 6]),
            {"domain": (0, 6), "mask": np.uint32([1, 0, 2, 1, 0, 1]), "cuts": ([2, 2], [0, 1, 4])},
            [1, 1, 2],
        ),
        (np.uint32([0, 1, 5, 10, 100]), {"edges": [0, 10, 5, 100], "on_port": True}, [0, 0, 0]),
        # Those were luma.gl's.
        (np.float32([53] * 17), {"domain": (0, 100)}, [0] * 53 + [17] + [0] * 46),
        (np.float32([-HUGE, -1e30, 0, HUGE] * 5), {"domain": "auto"}, [10, 10]),
        (np.float32([-0.0, 0, TINY] * 6), {"domain": (0, -0.0)}, [12, 0]),
        (np.float32([-TINY, -0.0, 0] * 6), {"edges": [-1, 0, 1]}, [6, 12]),
        (np.float32([NAN, INF] * 9), {"domain": "auto"}, [0, 0]),
        (np.int32([]), {"domain": "auto"}, [0, 0]),
    ],
)
def test_known_counts(rig, values, bounds, counts):
    assert check(rig, values, len(counts), **bounds) == counts


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=30)
@given(data=st.data())
def test_on_and_beside_every_edge_of_a_domain(rig, dtype, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    low, high = sorted(data.draw(st.tuples(numbers(dtype), numbers(dtype))))
    bins = data.draw(st.sampled_from([256, 100, 1, 2, 3, 7, 255, 1000, 2049]))
    edges = np.linspace(low, high, bins + 1)
    # An estimate is only trusted in a vector that has no value near an edge.
    margins = rng.choice([-1, 1], 3 * bins) * 2.0 ** rng.uniform(-24, -17, 3 * bins)
    close = (rng.choice(edges, 3 * bins) + margins * (high - low)).clip(low, high).astype(dtype)
    values = np.concatenate([near(edges, dtype, rng), close[np.argsort(np.abs(margins))]])
    source = data.draw(st.sampled_from(["literal", "port", "auto"]))
    if source == "auto":
        values = values[~np.isfinite(values) | ((low <= values) & (values <= high))]
    how = data.draw(arrangements(len(values), rng))
    domain = "auto" if source == "auto" else (low, high)
    check(rig, values, bins, domain=domain, on_port=source == "port", **how)


def random_edges(spacing, count, dtype, rng):
    if spacing == "any bits":
        edges = rng.integers(0, 2**32, count, np.uint32).view(dtype)
        edges = edges[np.isfinite(edges)]
    elif spacing == "crowded":
        edges = (rng.choice([0, 0x3F800000, 0xC0000000], count) + np.arange(count)).astype("u4")
    else:
        powers = 2 ** rng.uniform(0, 30, count)
        edges = (powers if spacing == "geometric" else rng.uniform(-9e4, 9e4, count)).astype(int)
        edges = edges.astype(dtype)
    return np.unique(np.concatenate([edges.view(dtype), np.array([0, 5], dtype)]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spacing", ["any bits", "crowded", "geometric", "linear"])
@settings(max_examples=5)
@given(data=st.data())
def test_on_and_beside_every_irregular_edge(rig, dtype, spacing, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    edges = random_edges(spacing, data.draw(st.sampled_from([255, 0, 1, 9, 700])), dtype, rng)
    values, on_port = near(edges, dtype, rng), len(edges) > 257 or data.draw(st.booleans())
    how = data.draw(arrangements(len(values), rng))
    check(rig, values, len(edges) - 1, edges=edges, on_port=on_port, **how)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bins", [65_536, 65_537])
def test_edges_on_either_side_of_what_scratch_holds(rig, dtype, bins):
    rng = np.random.default_rng(0)
    edges = random_edges("any bits", 70_000, dtype, rng)[: bins + 1]
    values = near([edges[0], edges[-1], *rng.choice(edges, 300)], dtype, rng)
    check(rig, values, bins, edges=edges, on_port=True)


@pytest.mark.parametrize("bins", [32_768, 300_001])
def test_a_domain_of_many_bins(rig, bins):
    rng = np.random.default_rng(0)
    values = near(rng.choice(np.linspace(-3, 7, bins + 1), 500), "float32", rng)
    check(rig, values, bins, domain=(-3, 7))


def test_integers_that_binary64_would_round_into_the_next_bin(rig):
    bins, width = 2_105_113, 2**32 - 1
    values = np.uint32([-short * pow(bins, -1, width) % width for short in range(1, 40)] + [width])
    exact = [int(value) * bins // width for value in values]
    assert (np.floor(values.astype(float) * bins / width) != exact).any()
    op, counts = ops.ValueHistogram(bins=bins, domain=(0, width)), np.zeros(bins, np.uint32)
    counts[np.minimum(exact, bins - 1)] = 1
    rig.check(op, [chunk(values)], [], counts.tobytes(), devices=list(rig.devices)[-1:])


@pytest.mark.parametrize(
    "bounds",
    [
        {"domain": (2, 1)},
        {"domain": (0, INF)},
        {"domain": (-NAN, 1)},
        {"edges": [0, 1, 1]},
        {"edges": [-0.0, 0, 1]},
        {"edges": [0, NAN, 2]},
        {"edges": [-INF, 1, 2]},
        {"edges": [0, 1, INF]},
        {"edges": [*range(70_000), 5]},
    ],
)
def test_invalid_bounds_on_a_port_give_zero_counts(rig, bounds):
    bins = len(bounds["edges"]) - 1 if "edges" in bounds else 2
    assert not any(check(rig, np.float32([0, 1, 2] * 3000), bins, on_port=True, **bounds))


@pytest.mark.parametrize("dtype", DTYPES)
def test_workers_agree_with_numpy(rig, dtype):
    rng = np.random.default_rng(0)
    values = rng.gamma(2, 90, 70_001).astype(dtype)
    mask, cuts = rng.integers(0, 3, len(values), np.uint32), ([9, 40_000], [17_501])
    edges = np.unique(rng.integers(5, 900, 200))
    counts = check(rig, values, len(edges) - 1, mask, cuts, 2, edges=edges)
    assert counts == np.histogram(values[mask != 0], edges)[0].tolist()
    # NumPy's own edges are exact here.
    counts = check(rig, values, 256, domain=(0, 512))
    assert counts == np.histogram(values, 256, (0, 512))[0].tolist()


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ({"source": 5}, "source"),
        ({"source": 4}, "span.size"),
        ({"bins": 0}, "bins"),
        ({"bins": 2**30}, "bins"),
        ({"bins": 257}, "literal edges"),
        ({"bins": 3}, "span.size"),
    ],
)
def test_a_damaged_field_is_refused_by_name(rig, damage, named):
    values = chunk(np.int32([1, 2, 3]))
    plan = admit(Request(ops.ValueHistogram(edges=[0, 2, 4]), (values.spec,)))
    with Bound(plan, [values]) as ports:
        damaged = bytearray(ports.descriptor)
        for field, value in damage.items():
            setattr(ValueHistogramDesc.from_buffer(damaged), field, value)
        with pytest.raises(DeviceFault, match=f"refused.*{named}"):
            rig.wait(ports.run(next(iter(rig.devices.values())), bytes(damaged)))


def test_the_worst_case_allows_for_a_search_beyond_the_first_level_cache():
    """With all these edges in one cell, a row takes over 100 ns even on a server."""
    specs = TensorSpec((10**6,), "uint32"), TensorSpec((65_537,), "uint32")
    plan = admit(Request(ops.ValueHistogram(), specs, input_ports=("values", "edges")))
    assert plan.steps[0].worst_seconds > 0.5
