"""gRPC's standard health service, which needs no credentials."""

from collections.abc import Collection

from google.rpc import code_pb2
from grpc_health.v1.health_pb2 import DESCRIPTOR, HealthCheckRequest, HealthCheckResponse

from evkernels.errors import shown
from evrun.daemon.rpc.call import Call
from evrun.daemon.rpc.grpc_server import Method
from evrun.daemon.state import Health

HEALTH_SERVICE = DESCRIPTOR.services_by_name["Health"].full_name

_SERVING, _NOT_SERVING, _UNKNOWN = (
    HealthCheckResponse(status=status).SerializeToString()
    for status in ("SERVING", "NOT_SERVING", "SERVICE_UNKNOWN")
)


def health_methods(health: Health, services: Collection[str]) -> dict[str, Method]:
    def response_for(service: str) -> bytes:
        if service not in services:
            return _UNKNOWN
        return _SERVING if health.is_healthy else _NOT_SERVING

    async def check(call: Call) -> None:
        service = HealthCheckRequest.FromString(await call.only_request()).service
        if (response := response_for(service)) == _UNKNOWN:
            call.fail_with(code_pb2.NOT_FOUND, f"the daemon has no service {shown(service)}")
        else:
            await call.respond(len(response), [response])

    async def watch(call: Call) -> None:
        service, sent = HealthCheckRequest.FromString(await call.only_request()).service, None
        while True:
            if (response := response_for(service)) != sent:
                await call.send(sent := response)
            else:
                health.changed.clear()
                await health.changed.wait()
                await call.share.turn()

    return {
        f"/{HEALTH_SERVICE}/Check": Method(check, needs_credentials=False),
        f"/{HEALTH_SERVICE}/Watch": Method(watch, needs_credentials=False),
    }
