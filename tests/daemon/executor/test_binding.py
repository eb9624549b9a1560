"""Binding a plan with many ports."""

import itertools
import random
import re

import pytest

import evrun
from evrun import InvalidRequest, TensorSpec, ops
from evrun.daemon.executor.binding import bind
from evrun.daemon.memory.buffer import View
from tests.support.buffers import bare_buffer, counting_lines


def wide_plan(inputs, outputs):
    graph, pair = evrun.Graph(), TensorSpec((2,), "uint32")
    values = [graph.input(f"x{at}", pair) for at in range(inputs)]
    graph.output(**{f"y{at}": graph.add(ops.Scan(), values[at])[0] for at in range(outputs)})
    return graph._admission.plan()


def test_an_output_is_refused_if_and_only_if_it_overlaps_a_port():
    plan, pick, buffers = wide_plan(6, 6), random.Random(0), [bare_buffer(), bare_buffer()]
    refusals = 0
    for _ in range(300):
        views = [View(pick.choice(buffers), 4 * pick.randrange(100), 8) for _ in range(12)]
        ports = {"inputs": views[:6], "outputs": views[6:]}
        pairs = [*itertools.product(*ports.values()), *itertools.combinations(views[6:], 2)]
        if not any(one.overlaps(other) for one, other in pairs):
            bind(plan, *ports.values())
            continue
        refusals += 1
        with pytest.raises(InvalidRequest) as refusal:
            bind(plan, *ports.values())
        named = re.findall(r"(\w+)\[(\d)]", str(refusal.value))
        output, other = (ports[field][int(index)] for field, index in named)
        assert output is not other
        assert output.overlaps(other)
    assert 50 < refusals < 250


def test_a_wide_graph_does_not_compare_each_port_with_each_output():
    def lines(outputs):
        plan, buffer = wide_plan(1000, outputs), bare_buffer()
        views = [View(buffer, 8 * at, 8) for at in range(1000 + outputs)]
        with counting_lines() as counted:
            bind(plan, views[:1000], views[1000:])
        return counted.lines

    assert lines(64) < 1.5 * lines(1)


def test_a_job_with_many_inputs_has_one_read_in_each_buffer():
    buffers = [bare_buffer() for _ in range(50)]
    inputs = [View(buffer, 16 * at, 8) for at in range(8) for buffer in buffers]
    bound = bind(wide_plan(400, 1), inputs, [View(buffers[0], 8, 8)])
    assert [read[:3] for read in bound.reads] == [(buffer, 0, 120) for buffer in buffers]
