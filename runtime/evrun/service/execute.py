"""The stateless call: a request and bytes in, bytes out."""

import asyncio
from collections.abc import Sequence

from evkernels.plan import Plan
from evkernels.spec import require_storage
from evrun.errors import InvalidRequest, ResourceExhausted
from evrun.executor.binding import require_port_count
from evrun.executor.job import Tenant
from evrun.memory.allocator import Account
from evrun.service.launch import launch
from evrun.service.runtime import Runtime
from evrun.v1.runtime_pb2 import ExecuteRequest, ExecuteResponse
from evrun.wire.convert import encode
from evrun.wire.payload import Payload


async def execute(runtime: Runtime, account: Account, message: ExecuteRequest) -> ExecuteResponse:
    runtime.require_serving()
    if not message.HasField("request"):
        raise InvalidRequest("request", "is required")
    admitted = runtime.plans.admit(message.request)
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
    launched = await launch(
        runtime,
        Tenant("execute", account),  # a new one, so that no call is given another's old bytes
        plan,
        [None] * len(plan.inputs),
        [None] * len(plan.outputs),
        _payload(plan, message.inputs),
        lambda outputs: [output.tobytes() for output in outputs],
    )
    try:
        await asyncio.shield(launched.finished)
    except asyncio.CancelledError:
        runtime.executor.cancel(launched.job)
        raise
    report, outputs = launched.result()
    response = ExecuteResponse(report=report, facts=admitted.facts)
    for need, spec, data in zip(plan.outputs, plan.output_specs, outputs, strict=True):
        encode(spec, response.outputs.add(port=need.name, data=data).spec)
    return response


def _payload(plan: Plan, inputs: Sequence[bytes]) -> Payload:
    require_port_count("inputs", plan.inputs, len(inputs))
    payload = []
    for index, (spec, data) in enumerate(zip(plan.input_specs, inputs, strict=True)):
        require_storage(spec, len(data), f"inputs[{index}]")
        payload.append(data[: spec.nbytes])
    return payload
