"""The daemon's gRPC methods: its own two services, and the standard health and reflection."""

from collections.abc import Awaitable, Callable

from evrun.daemon.pipelines.registry import Registry
from evrun.daemon.rpc.call import Call, MessageLimit
from evrun.daemon.rpc.execute.calls import ExecuteCalls
from evrun.daemon.rpc.grpc_server import Method
from evrun.daemon.rpc.health import HEALTH_SERVICE, PIPELINE_SERVICE, RUNTIME_SERVICE, HealthService
from evrun.daemon.rpc.models import ModelCalls
from evrun.daemon.rpc.pipelines import PipelineCalls
from evrun.daemon.rpc.quota import CallQuota
from evrun.daemon.rpc.reflection import REFLECTION_SERVICE, reflect
from evrun.daemon.session.serving import Sessions
from evrun.daemon.state import DaemonState
from evrun.wire.identity import identity_in
from evrun.wire.session_stream import MAX_SESSION_MESSAGE

_SESSION_MESSAGE = MessageLimit(
    "message size", MAX_SESSION_MESSAGE, "; send a large payload in pieces"
)
_SESSION_READ_AHEAD = 64 << 10
_MOST_UNREAD_REPORTS = 32


def methods(
    state: DaemonState,
    sessions: Sessions,
    execute_calls: ExecuteCalls,
    pipelines: Registry,
    health: HealthService,
    status: Callable[[], Awaitable[bytes]],
) -> dict[str, Method]:
    """Every method, by its path."""
    reports = _Reports(status)
    execute_message = MessageLimit(
        "execute_message_bytes", state.limits.execute_message_bytes, "; use a session"
    )
    return {
        f"/{RUNTIME_SERVICE}/Execute": Method(execute_calls.serve, execute_message, is_work=True),
        f"/{RUNTIME_SERVICE}/Session": Method(
            lambda call: sessions.serve(_GrpcTransport(call)), _SESSION_MESSAGE, is_work=True
        ),
        f"/{RUNTIME_SERVICE}/GetStatus": Method(reports.get_status),
        f"/{REFLECTION_SERVICE}/ServerReflectionInfo": Method(reports.reflect),
        **PipelineCalls(pipelines, execute_calls, state.limits).methods(reports.send),
        **ModelCalls(state.models, reports.send).methods(),
        **health.methods(),
    }


class _GrpcTransport:
    """Carries a session over its call."""

    def __init__(self, call: Call) -> None:
        self.peer, self.is_local = call.peer.label, call.peer.is_local
        self.identity = identity_in(call.metadata)
        self.origin = call.peer.origin
        self.next_message, self.read, self.send = call.next_message, call.read, call.send
        call.stream.read_ahead = _SESSION_READ_AHEAD


class _Reports:
    """The calls whose replies are large, and that no tenant pays for."""

    def __init__(self, status: Callable[[], Awaitable[bytes]]) -> None:
        self._status = status
        self._unread = CallQuota("unread status and reflection replies", _MOST_UNREAD_REPORTS)

    async def get_status(self, call: Call) -> None:
        await call.only_request()
        await self.send(call, await self._status())

    async def reflect(self, call: Call) -> None:
        services = (RUNTIME_SERVICE, PIPELINE_SERVICE, HEALTH_SERVICE, REFLECTION_SERVICE)
        while (question := await call.small_message()) is not None:
            await call.share.turn()
            await self.send(call, reflect(question, services))

    async def send(self, call: Call, reply: bytes) -> None:
        self._unread.add(call)
        try:
            await call.send(reply)
        finally:
            self._unread.discard(call)
