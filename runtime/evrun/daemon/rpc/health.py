"""gRPC's standard health service, which needs no credentials."""

from google.rpc import code_pb2
from grpc_health.v1.health_pb2 import DESCRIPTOR, HealthCheckRequest, HealthCheckResponse

from evkernels.errors import shown
from evrun.daemon.rpc.call import Call
from evrun.daemon.rpc.grpc_server import SHUTTING_DOWN, Method
from evrun.daemon.state import Health
from evrun.errors import Unavailable
from evrun.v1 import pipeline_service_pb2, runtime_pb2

RUNTIME_SERVICE = runtime_pb2.DESCRIPTOR.services_by_name["RuntimeService"].full_name
PIPELINE_SERVICE = pipeline_service_pb2.DESCRIPTOR.services_by_name["PipelineService"].full_name
HEALTH_SERVICE = DESCRIPTOR.services_by_name["Health"].full_name

_SERVING, _NOT_SERVING, _UNKNOWN = (
    HealthCheckResponse(status=status).SerializeToString()
    for status in ("SERVING", "NOT_SERVING", "SERVICE_UNKNOWN")
)


class HealthService:
    def __init__(self, health: Health) -> None:
        self._health = health
        self._is_closed = False

    def methods(self) -> dict[str, Method]:
        return {
            f"/{HEALTH_SERVICE}/Check": Method(self._check, needs_credentials=False),
            f"/{HEALTH_SERVICE}/Watch": Method(self._watch, needs_credentials=False),
        }

    def close(self) -> None:
        """Ends each Watch call, once it has sent the latest status."""
        self._is_closed = True
        self._health.changed.set()

    async def _check(self, call: Call) -> None:
        service = HealthCheckRequest.FromString(await call.only_request()).service
        if (response := self._response_for(service)) == _UNKNOWN:
            call.fail_with(code_pb2.NOT_FOUND, f"the daemon has no service {shown(service)}")
        else:
            await call.respond(len(response), [response])

    async def _watch(self, call: Call) -> None:
        service, sent = HealthCheckRequest.FromString(await call.only_request()).service, None
        while True:
            if (response := self._response_for(service)) != sent:
                await call.send(sent := response)
            elif self._is_closed:
                raise Unavailable(SHUTTING_DOWN)
            else:
                self._health.changed.clear()
                await self._health.changed.wait()
                await call.share.turn()

    def _response_for(self, service: str) -> bytes:
        if service not in ("", RUNTIME_SERVICE, PIPELINE_SERVICE):
            return _UNKNOWN
        return _SERVING if self._health.is_healthy else _NOT_SERVING
