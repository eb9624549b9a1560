import asyncio

import numpy as np
import pytest

import evrun
from evrun import Graph, InvalidRequest, MlaTiled, ResourceExhausted, Strided, TensorSpec, ops
from reference.histogram import counts_of
from tests.support.images import noise

SCORES = TensorSpec((5, 7, 19), "float32")
FLAG = TensorSpec((1,), "int32")
IMAGE = TensorSpec((8, 8, 1), "uint8")


def scores(seed=0):
    return np.random.default_rng(seed).integers(-60, 60, SCORES.shape).astype(np.float32)


def classifier():
    """On both targets, with an output that a later step reads."""
    graph = Graph()
    tiles = TensorSpec(SCORES.shape, "int8", MlaTiled((2, 4, 19), "pad_to_16"))
    (tiled,) = graph.add(ops.QuantTess(multiplier=2), graph.input("x", SCORES), outputs=[tiles])
    (doubled,) = graph.add(ops.DetessDequant(scale=1), tiled)
    (classes,) = graph.add(ops.Argmax(), doubled)
    graph.output(classes=classes, doubled=doubled)
    return graph


def conditional():
    graph = Graph()
    image, flag = graph.input("image", IMAGE), graph.input("flag", FLAG)
    x = graph.input("x", SCORES)
    (always,) = graph.add(ops.Histogram(), image)
    (codes,) = graph.add(ops.Quant(multiplier=1), x, when=flag)
    (floats,) = graph.add(ops.Dequant(scale=1), codes)
    graph.output(always=always, floats=floats)
    return graph


def arguments(flag):
    return {"image": noise(IMAGE.shape), "flag": np.int32([flag]), "x": scores()}


@pytest.mark.every_device
async def test_steps_pass_values_between_targets(client):
    result = await client.run(classifier(), x=scores())
    assert np.array_equal(result["classes"], scores().argmax(-1))
    assert np.array_equal(result["doubled"], 2 * scores())
    assert result.skipped == ()
    assert result.timing.kernel > 0


@pytest.mark.every_device
async def test_runs_in_flight_have_intermediates_of_their_own(client):
    plan = await client.prepare(classifier())
    assert plan.workspace == 1152  # 35 pixels of 32 lanes, to a cache line
    assert plan.outputs == (TensorSpec((5, 7), "int32"), SCORES)
    jobs = [await plan.submit(x=scores(seed)) for seed in range(12)]
    for seed, (classes, doubled) in enumerate(await asyncio.gather(*jobs)):
        assert np.array_equal(doubled, 2 * scores(seed))
        assert np.array_equal(classes, scores(seed).argmax(-1))


async def test_outputs_may_be_device_tensors_by_name(client):
    doubled = await client.empty(SCORES)
    result = await client.run(classifier(), scores(), outputs={"doubled": doubled})
    assert result["doubled"] is doubled
    assert np.array_equal(await doubled.read(), 2 * scores())
    assert np.array_equal(result["classes"], scores().argmax(-1))


@pytest.mark.every_device
async def test_a_skipped_output_is_zero_and_not_the_last_runs(client):
    graph = conditional()
    for flag in (256, 0, -1):
        result = await client.run(graph, **arguments(flag))
        assert result.skipped == (() if flag else ("floats",))
        assert np.array_equal(result["floats"], scores() * bool(flag))
        assert np.array_equal(result["always"], counts_of(noise(IMAGE.shape)))


async def test_a_skipped_device_tensor_keeps_its_bytes_and_its_validity(client):
    graph, floats = conditional(), await client.empty(SCORES)
    await floats.write(scores(9))
    await client.run(graph, **arguments(0), outputs={"floats": floats})
    assert np.array_equal(await floats.read(), scores(9))

    freed = await client.empty(TensorSpec(SCORES.shape, "int8"))
    await freed.free()
    with pytest.raises(InvalidRequest):
        await client.run(ops.Dequant(scale=1), freed, outputs=[floats])
    await client.run(graph, **arguments(0), outputs={"floats": floats})
    with pytest.raises(evrun.DeviceFault, match="did not succeed"):
        await floats.read()
    await client.run(graph, **arguments(1), outputs={"floats": floats})
    assert np.array_equal(await floats.read(), scores())


@pytest.mark.every_device
async def test_a_step_may_decide_a_condition_and_a_skipped_one_is_false(client):
    graph = Graph()
    pair, image = graph.input("pair", TensorSpec((2,), "int8")), graph.input("image", IMAGE)
    (second_is_greater,) = graph.add(ops.Argmax(), pair)
    (again,) = graph.add(ops.Argmax(), pair, when=second_is_greater)
    graph.output(counts=graph.add(ops.Histogram(), image, when=again)[0])
    for values, skipped in (([1, 2], ()), ([2, 1], ("counts",))):
        result = await client.run(graph, pair=np.int8(values), image=noise(IMAGE.shape))
        assert result.skipped == skipped
        assert np.asarray(result["counts"]).sum() == (0 if skipped else 64)


async def test_an_output_with_holes_is_read_by_a_later_step(client):
    graph, spaced = Graph(), TensorSpec((3,), "int8", Strided((2,)))
    (codes,) = graph.add(
        ops.Quant(multiplier=1), graph.input("x", TensorSpec((3,), "float32")), outputs=[spaced]
    )
    graph.output(codes=codes, floats=graph.add(ops.Dequant(scale=2), codes)[0])
    codes, floats = await client.run(graph, np.float32([1, 2, 3]))
    assert (codes.tobytes(), np.asarray(floats).tolist()) == (bytes([1, 0, 2, 0, 3]), [2, 4, 6])


def test_the_blocking_client_runs_graphs(daemon):
    with evrun.sync.connect(daemon.address) as client:
        x, doubled = client.empty(SCORES), client.empty(SCORES)
        x.write(scores())
        assert client.run(classifier(), x=x, outputs={"doubled": doubled})["doubled"] is doubled
        assert np.array_equal(doubled.read(), 2 * scores())
        classes, _ = client.prepare(classifier()).submit(x=x).result()
        assert np.array_equal(classes, scores().argmax(-1))


def test_a_graph_prints_its_steps_shapes_and_memory():
    assert [" ".join(line.split()) for line in str(conditional()).splitlines()] == [
        "input image uint8 [8, 8, 1] 64 B",
        "input flag int32 [1] 4 B",
        "input x float32 [5, 7, 19] 2,660 B",
        "0.counts Histogram(image) on ev74 int32 [256] 1,024 B",
        "1.output Quant(x) on ev74 when flag int8 [5, 7, 19] 665 B",
        "2.output Dequant(1.output) on ev74 float32 [5, 7, 19] 2,660 B",
        "output always 0.counts int32 [256] 1,024 B",
        "output floats 2.output float32 [5, 7, 19] 2,660 B",
        "Each run borrows 704 B for intermediates, and at most 4,096 B of workspace.",
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.add(ops.Histogram(), x), r"steps\[1\].inputs\[0\].*Histogram, port image"),
        (
            lambda g, x: g.add(ops.Cast(), Graph().input("x", SCORES)),
            r"steps\[1\].inputs\[0\]: \(Cast, port input\) .* 'x' of another",
        ),
        (lambda g, x: g.add(ops.Cast(), scores()), "must come from graph.input.* got ndarray"),
        (lambda g, x: g.add(ops.Cast(), x, outputs=[FLAG]), r"outputs\[0\].*port output"),
        (lambda g, x: g.add(ops.Cast(), x, when=x), r"steps\[1\].when: .* one integer"),
        (lambda g, x: g.add(ops.Cast(), x, mask=x), r"steps\[1\].mask: .* is not a port"),
        (lambda g, x: g.add(ops.Quant(multiplier=0), x), r"steps\[1\].multiplier: \(Quant\)"),
        (lambda g, x: g.input("x", SCORES), "got 'x' again"),
        (lambda g, x: g.input("0.output", SCORES), "no digit first"),
        (lambda g, x: g.input("timeout", SCORES), "an option of run"),
        (lambda g, x: g.input("inputs", SCORES), "an option of run.. or submit"),
        (lambda g, x: g.output(same=x), "must be a step's output"),
    ],
)
def test_a_refusal_names_the_step_and_port_and_leaves_the_graph_as_it_was(build, message):
    graph = Graph()
    x = graph.input("x", SCORES)
    graph.add(ops.Cast(), x)
    before = str(graph)
    with pytest.raises(InvalidRequest, match=message):
        build(graph, x)
    assert str(graph) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "^x: is an input of the graph, and was not given"),
        ({"x": scores(), "y": scores()}, "^y: is not an input"),
        ({"y": scores()}, "^y: is not an input; the inputs are x$"),
        ({"x": scores()[1:]}, r"^x.*\[4, 7, 19\]"),
        ({"x": scores(), "target": "a65"}, "^target: belongs to each step"),
        ({"x": scores(), "outputs": {"other": SCORES}}, "'other'"),
        ({"x": scores(), "outputs": {"classes": SCORES}}, r"^outputs\[0\]"),
    ],
)
async def test_a_run_must_fit_its_graph(near, options, message):
    with pytest.raises(InvalidRequest, match=message):
        await near.run(classifier(), **options)


async def test_a_graph_needs_an_output_and_at_most_64_steps(near):
    graph = Graph()
    value = graph.input("x", SCORES)
    for _ in range(64):
        (value,) = graph.add(ops.Cast(), value)
    with pytest.raises(InvalidRequest, match=r"^outputs: a graph needs at least one"):
        await near.prepare(graph)
    graph.output(x=value)
    assert np.array_equal((await near.run(graph, scores()))["x"], scores())
    graph.add(ops.Cast(), value)
    with pytest.raises(ResourceExhausted, match=r"^graph_steps: .* 64 steps, got 65"):
        await near.prepare(graph)


def test_refusing_one_output_adds_none_of_them():
    graph = Graph()
    x = graph.input("x", SCORES)
    (halves,) = graph.add(ops.Cast(), x)
    before = str(graph)
    with pytest.raises(InvalidRequest, match="same must be a step's output"):
        graph.output(halves=halves, same=x)
    assert str(graph) == before
    graph.output(halves=halves)


def test_an_input_may_be_called_self(daemon):
    graph = Graph()
    graph.output(halves=graph.add(ops.Cast(), graph.input("self", SCORES))[0])
    with evrun.sync.connect(daemon.address) as client:
        (halves,) = client.prepare(graph).submit(self=scores()).result()
    assert np.array_equal(halves, scores())


async def test_a_step_takes_as_many_chunks_as_a_job(near):
    graph, word = Graph(), TensorSpec((1,), "uint32")
    values = [graph.input(f"x{at}", word) for at in range(4096)]
    mask = graph.input("mask", TensorSpec((4096,), "uint32"))
    graph.output(total=graph.add(ops.Reduce(kind="sum"), values, mask=mask)[0])
    (total,) = await near.run(graph, *[np.uint32([2])] * 4096, mask=np.ones(4096, np.uint32))
    assert np.asarray(total).tolist() == [8192]


@pytest.mark.every_device
async def test_chunks_may_lie_on_both_sides_of_their_steps_output(client):
    graph = Graph()
    x = graph.input("x", TensorSpec((3,), "uint32"))
    (sums,) = graph.add(ops.Scan(inclusive=True), x)
    (total,) = graph.add(ops.Reduce(kind="sum"), [sums, x])
    graph.output(twice=graph.add(ops.Reduce(kind="sum"), [total, x, sums])[0])
    (twice,) = await client.run(graph, np.uint32([1, 2, 3]))
    assert np.asarray(twice).tolist() == [32]


async def test_many_ports_in_one_buffer_are_told_apart(near):
    graph, word = Graph(), TensorSpec((1,), "uint32")
    for at in range(12):
        (total,) = graph.add(ops.Reduce(kind="sum"), graph.input(f"x{at}", word))
        graph.output(**{f"y{at}": total})
    buffer, plan = await near.alloc(96), await near.prepare(graph)
    whole = buffer.tensor(TensorSpec((12, 2), "uint32"))
    await whole.write(np.uint32([[at, 99] for at in range(12)]))
    inputs, outputs = ([buffer.tensor(word, offset=8 * at + o) for at in range(12)] for o in (0, 4))
    with pytest.raises(InvalidRequest, match=r"^outputs\[11\].*overlap inputs\[3\]"):
        await (await plan.submit(inputs, [*outputs[:11], inputs[3]]))
    await (await plan.submit(inputs, outputs))  # the bytes between its inputs are invalid
    assert np.asarray(await whole.read()).tolist() == [[at, at] for at in range(12)]


async def test_a_graphs_step_takes_chunks_and_a_mask(client):
    total = ops.Reduce(kind="sum")
    graph, spec = evrun.Graph(), TensorSpec((4,), "uint32")
    first, mask = graph.input("first", spec), graph.input("mask", TensorSpec((8,), "uint32"))
    (second,) = graph.add(ops.Scan(inclusive=True), first)
    with pytest.raises(InvalidRequest, match=r"^steps\[1\].mask: \(Reduce\) .* 4 rows .* got 8"):
        graph.add(total, first, mask=mask)
    with pytest.raises(InvalidRequest, match=r"^steps\[1\].inputs: .* 8256 in all, got 8301"):
        graph.add(total, [first] * 4200, mask=[first] * 4100)
    graph.output(output=graph.add(total, [first, second], mask=mask)[0])
    rows = {"first": np.uint32([1, 2, 3, 4]), "mask": np.uint32([0, 7, 0, 0, 1, 1, 0, 0])}
    assert np.asarray((await client.run(graph, **rows))["output"]).item() == 2 + 1 + 3


async def test_a_graph_reports_the_facts_of_each_step(near):
    crops = ops.Preproc(
        input_format="gray",
        output_format="gray",
        destination=(0, 0, 4, 4),
        source_rois=[ops.Roi(0, *box) for box in [(0, 0, 4, 4), (0, 0, 0, 0), (2, 2, 6, 6)]],
    )
    slots, image, graph = TensorSpec((2, 4, 4, 1), "uint8"), noise(IMAGE.shape), Graph()
    (cropped,) = graph.add(crops, graph.input("image", IMAGE), outputs=[slots])
    graph.output(counts=graph.add(ops.Histogram(), cropped)[0])

    alone = await near.run(crops, image, outputs=[slots])
    assert [roi.index for roi in alone.facts.accepted_rois] == [0, 2]
    assert alone.step_facts == (alone.facts,)
    plan = await near.prepare(graph)
    for reporter in (plan, await (await plan.submit([image])), await near.run(graph, image)):
        assert (reporter.facts, reporter.step_facts) == (None, (alone.facts, None))
