"""The stateless call: a request and bytes in, bytes out."""

import asyncio
from functools import partial

from evkernels.plan import Plan
from evkernels.spec import require_storage
from evrun.daemon.executor.binding import bind, require_port_count
from evrun.daemon.executor.job import Job, Tenant
from evrun.daemon.plans import CachedPlan, operation_in
from evrun.daemon.rpc.parsing import Inputs
from evrun.daemon.runtime import Runtime
from evrun.errors import Error, InvalidRequest, ResourceExhausted
from evrun.v1.job_pb2 import JobReport
from evrun.v1.runtime_pb2 import ExecuteRequest, ExecuteResponse
from evrun.wire.convert import encode
from evrun.wire.session_stream import scatter


async def execute(
    runtime: Runtime, tenant: Tenant, message: ExecuteRequest, inputs: Inputs
) -> ExecuteResponse:
    try:
        admitted, job = await _start(runtime, tenant, message, inputs)
    except Error as error:
        runtime.journal.refused(tenant, operation_in(message), error)
        raise
    finished = asyncio.Event()
    job.last_work.when_retired(finished.set)
    try:
        await finished.wait()
    except asyncio.CancelledError:
        runtime.executor.abandon(job)
        raise
    response = ExecuteResponse(report=JobReport(**job.result()._asdict()))
    admitted.add_facts(response)
    plan, outputs = admitted.plan, job.download.result() if job.download else []
    for need, spec, data in zip(plan.outputs, plan.output_specs, outputs, strict=True):
        encode(spec, response.outputs.add(port=need.name, data=data).spec)
    return response


async def _start(
    runtime: Runtime, tenant: Tenant, message: ExecuteRequest, inputs: Inputs
) -> tuple[CachedPlan, Job]:
    runtime.require_serving()
    if not message.WhichOneof("source"):
        raise InvalidRequest("request", "is required, unless there is a graph")
    admitted = await runtime.plans.admit(message)
    plan = admitted.plan
    output_bytes, limit = (
        sum(need.size for need in plan.outputs),
        runtime.limits.execute_message_bytes,
    )
    if output_bytes > limit:
        raise ResourceExhausted(
            f"execute_message_bytes: the outputs take {output_bytes} bytes, and the limit is "
            f"{limit}; use a session"
        )
    upload = partial(scatter, _payload(plan, inputs))
    return admitted, await runtime.executor.submit_with_scratch(
        bind(plan, [None] * len(plan.inputs), [None] * len(plan.outputs)),
        tenant,
        upload,
        lambda outputs: [output.tobytes() for output in outputs],
    )


def _payload(plan: Plan, inputs: Inputs) -> Inputs:
    require_port_count("inputs", plan.inputs, len(inputs))
    payload = []
    for index, (spec, data) in enumerate(zip(plan.input_specs, inputs, strict=True)):
        require_storage(spec, len(data), f"inputs[{index}]")
        payload.append(data[: spec.nbytes])
    return payload
