"""Graphs through Execute, and what happens between their steps."""

import asyncio
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from google.protobuf import json_format

import evrun
from evkernels.descriptor import Header
from evkernels.graph import GraphInput, GraphOutput, GraphRequest, GraphStep
from evkernels.ops import contract_of
from evrun import TensorSpec, ops
from evrun.daemon import plans
from evrun.v1 import graph_pb2
from evrun.v1.runtime_pb2 import ExecuteRequest
from evrun.wire.convert import encode
from tests.support.gate import Gate
from tests.support.images import noise
from tests.support.raw_session import RawSession
from tests.support.tenants import lone_tenant
from tests.support.waiting import eventually, eventually_sync

VALUES = np.int8([1, -2, 3])


def call(flag=1, **changes):
    def port(name, shape, dtype):
        return {"name": name, "spec": {"shape": shape, "dtype": dtype}}

    last = {"operation": {"quant": {"multiplier": 3}}, "inputs": ["0.output"], "when": "flag"}
    graph = {
        "inputs": [port("x", [3], "D_TYPE_INT8"), port("flag", [], "D_TYPE_UINT8")],
        "steps": [{"operation": {"dequant": {"scale": 2}}, "inputs": ["x"]}, last | changes],
        "outputs": [{"name": "y", "value": "1.output"}],
    }
    message = json_format.ParseDict({"graph": graph}, ExecuteRequest())
    message.inputs.extend([VALUES.tobytes(), bytes([flag])])
    return message


@pytest.mark.every_device
def test_execute_runs_a_graph_and_names_what_it_skipped(daemon):
    for flag, skipped in ((1, []), (0, ["y"])):
        response = daemon.stub.Execute(call(flag))
        (output,) = response.outputs
        assert (output.port, output.data) == ("y", (VALUES * 6 * flag).tobytes())
        assert list(response.report.skipped) == skipped
    assert daemon.status().allocated_bytes == 0


def test_jobs_that_share_a_binding_have_scratch_of_their_own(daemon):
    submit = {"graph": call().graph, "inputs": [{}, {}], "outputs": [{}]}
    runs = [(1, 1), (2, 0), (3, 1), (4, 1)]
    with RawSession(daemon.stub) as session:
        with daemon.device_paused():
            ids = [
                session.send(submit=submit, payload=(VALUES * factor).tobytes() + bytes([flag]))
                for factor, flag in runs
            ]
            eventually_sync(lambda: daemon.status().jobs_in_flight == len(runs))
        replies = {reply.id: reply.payload for reply in (session.reply() for _ in runs)}
    assert [replies[id] for id in ids] == [(VALUES * 6 * n * flag).tobytes() for n, flag in runs]


def test_a_graph_is_bound_again_after_a_map_or_a_free(daemon):
    with RawSession(daemon.stub) as session:
        view = {"buffer": session.allocate(3), "size": 3}
        plan = session.ask(prepare={"graph": call().graph}).prepared.handle
        submit = {"inputs": [{}, {}], "outputs": [{"view": view}]}

        def refusal(**source):
            payload = VALUES.tobytes() + b"\1"
            return session.ask(submit=submit | source, payload=payload).error.message

        assert not refusal(plan=plan)
        mapped = session.ask(map={"view": view})
        assert "inside map()" in refusal(plan=plan)
        session.ask(unmap={"command": mapped.id})
        assert not refusal(plan=plan)
        session.ask(free={"handle": plan})
        assert "has no plan" in refusal(plan=plan)
        assert not refusal(graph=call().graph)
        session.ask(free={"handle": view["buffer"]})
        assert "has no buffer" in refusal(graph=call().graph)
    eventually_sync(lambda: not daemon.status().allocated_bytes)


async def test_more_false_conditions_than_the_stack_has_frames(start_daemon):
    daemon = await asyncio.to_thread(start_daemon, "--graph-steps", "400")
    graph = evrun.Graph()
    flag = graph.input("flag", TensorSpec((1,), "uint32"))
    for _ in range(400):
        (total,) = graph.add(ops.Reduce(kind="sum"), flag, when=flag)
    graph.output(total=total)
    async with evrun.connect(daemon.address) as client:
        assert (await client.run(graph, np.uint32([0]))).skipped == ("total",)


def cropping(roi_counts):
    """A graph with a step that has no facts, and then a Preproc for each count of ROIs."""
    image = TensorSpec((8, 8, 3), "uint8")
    inputs = GraphInput("x", TensorSpec((3,), "int8")), GraphInput("image", image)
    steps, outputs = [GraphStep(ops.Dequant(scale=1), ("x",))], []
    for at, count in enumerate(roi_counts, 1):
        op = ops.Preproc(destination=(0, 0, 1, 1), source_rois=[(0, 1, 1, 4, 4)] * count)
        steps.append(GraphStep(op, ("image",), (TensorSpec((count, 1, 1, 3), "uint8"),)))
        outputs.append(GraphOutput(f"y{at}", f"{at}.image"))
    message = encode(GraphRequest(inputs, tuple(steps), tuple(outputs)), graph_pb2.Graph())
    return message, [VALUES.tobytes(), bytes(image.nbytes)]


def test_every_reply_to_a_graph_has_its_steps_facts(daemon):
    graph, inputs = cropping([2, 3])
    submit = {"graph": graph, "inputs": [{}, {}], "outputs": [{}, {}]}
    with RawSession(daemon.stub) as session:
        replies = [
            daemon.stub.Execute(ExecuteRequest(graph=graph, inputs=inputs)),
            session.ask(prepare={"graph": graph}).prepared,
            *(session.ask(submit=submit, payload=b"".join(inputs)).completed for _ in range(2)),
        ]
    for reply in replies:
        assert not reply.HasField("facts")
        assert [len(facts.roi_facts.accepted_rois) for facts in reply.step_facts] == [0, 2, 3]


async def test_facts_too_large_for_a_reply_are_left_out(monkeypatch):
    monkeypatch.setattr(plans, "_MAX_STEP_FACTS_BYTES", 500)
    cache = plans.PlanCache(SimpleNamespace(require_support=lambda _: None), 64)
    for counts, reported in (([2, 2], 3), ([2, 50], 0)):
        cached = await cache.admit(ExecuteRequest(graph=cropping(counts)[0]), lone_tenant())
        assert len(cached.step_facts) == reported


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": ["1.output"]}, "steps[1].inputs[0]: (Quant, port input) must name an input"),
        ({"inputs": ["x"]}, "steps[1].inputs[0].dtype: (Quant, port input)"),
        ({"when": "x"}, "steps[1].when: (Quant) must be one integer"),
        ({"operation": {"quant": {"multiplier": -1}}}, "steps[1].multiplier: (Quant)"),
        ({"operation": {"preproc": {}}}, "steps[1].destination: is required"),
    ],
)
def test_the_daemon_admits_each_step_itself(daemon, changes, message):
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.stub.Execute(call(**changes))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert refusal.value.details().startswith(message)


@pytest.fixture
async def gated(start_daemon, tmp_path_factory):
    gate = Gate(tmp_path_factory.mktemp("gate"))
    started = await asyncio.to_thread(start_daemon, env=gate.env)
    yield started, gate
    started.process.kill()  # a drain would wait for any job that the gate holds
    gate.close()


async def holds(gate, op):
    (descriptor,) = await eventually(lambda: gate.held)
    return Header.from_buffer_copy(descriptor).opcode == contract_of(op).opcode


async def submit_three_steps(client):
    graph = evrun.Graph()
    (floats,) = graph.add(ops.Dequant(scale=1), graph.input("x", TensorSpec((3,), "int8")))
    (halves,) = graph.add(ops.Cast(), floats)
    graph.output(floats=floats, codes=graph.add(ops.Quant(multiplier=1), halves)[0])
    floats = await client.empty(floats.spec)
    plan = await client.prepare(graph)
    return await plan.submit(x=VALUES, outputs={"floats": floats}), floats


async def test_another_session_has_its_turn_between_two_steps(gated):
    daemon, gate = gated
    async with evrun.connect(daemon.address) as client, evrun.connect(daemon.address) as other:
        run, _ = await submit_three_steps(client)
        assert await holds(gate, ops.Dequant(scale=1))
        light = asyncio.ensure_future(other.run(ops.Histogram(), noise((4, 4, 1))))
        await eventually(lambda: daemon.status().devices[0].queued_jobs)
        for op in (ops.Histogram(), ops.Cast(), ops.Quant(multiplier=1)):
            await gate.finish_job()
            assert await holds(gate, op)
        assert np.asarray((await light)["counts"]).sum() == 16
        await gate.finish_job()
        assert np.array_equal((await run)["codes"], VALUES)


async def test_a_failure_names_its_step_and_stops_the_later_ones(gated):
    daemon, gate = gated
    async with evrun.connect(daemon.address) as client:
        run, floats = await submit_three_steps(client)
        assert await holds(gate, ops.Dequant(scale=1))
        await gate.finish_job()
        assert await holds(gate, ops.Cast())
        await gate.kill_firmware(daemon.notice_fault)
        with pytest.raises(evrun.DeviceFault, match=r"^steps\[1\]: \(cast\) the firmware died"):
            await run
        with pytest.raises(evrun.DeviceFault, match=r"did not succeed \(steps\[1\]"):
            await floats.read()
        status = await client.status()
        assert (status.jobs_in_flight, status.leased_bytes, gate.held) == (0, 0, [])


async def test_a_refusal_leaves_no_old_result_in_any_of_many_outputs(start_daemon):
    daemon = await asyncio.to_thread(start_daemon, "--graph-steps", "70")
    graph, spec = evrun.Graph(), TensorSpec((3,), "int8")
    x = graph.input("x", spec)
    graph.output(**{f"y{at}": graph.add(ops.Dequant(scale=1), x)[0] for at in range(70)})
    async with evrun.connect(daemon.address) as client:
        plan, freed = await client.prepare(graph), await client.empty(spec)
        outputs = [await client.empty(spec) for spec in plan.outputs]
        await (await plan.submit([VALUES], outputs))
        await freed.free()
        with pytest.raises(evrun.InvalidRequest):
            await (await plan.submit([freed], outputs))
        with pytest.raises(evrun.DeviceFault, match="did not succeed"):
            await outputs[-1].read()
