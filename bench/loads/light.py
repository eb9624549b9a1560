"""The process of the light client and the health checker."""

import asyncio
import itertools
import math
import operator
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

import evrun
from bench.loads import requests
from bench.loads.processes import Answer
from bench.loads.tally import limit_in
from bench.servers import Server
from evrun import ops
from evrun.v1.runtime_pb2 import ExecuteRequest
from evrun.v1.runtime_pb2_grpc import RuntimeServiceStub

PREPARED = "prepared job"
UNPREPARED = ("run() on arrays", "new admission", "Execute call")
HEALTH = "health check"

_CHANNEL_OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1))
_RATES = dict(zip((PREPARED, *UNPREPARED, HEALTH), (30, 10, 5, 10, 30), strict=True))  # a second
_SIDE = 64
_LEVELS = 4  # the inputs take turns, so that an old result is a wrong one
_TIMEOUT_SECONDS = 20

# Makes request number n. Gives a function, which is not timed, that checks the result.
Probe = Callable[[int], Awaitable[Callable[[], Awaitable[bool]]]]


@dataclass
class Waits:
    """What one probe has seen."""

    seconds: list[float] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)  # by the limit's name, or the error

    @property
    def p99(self) -> float:
        return sorted(self.seconds)[math.ceil(0.99 * len(self.seconds)) - 1]

    def failures_but(self, limits: Collection[str]) -> Counter[str]:
        return Counter({why: count for why, count in self.failures.items() if why not in limits})


@dataclass
class LightReport:
    seconds: float
    waits: dict[str, Waits]

    def p99(self, probes: Iterable[str]) -> float:
        return max(self.waits[name].p99 for name in probes)

    def worst(self, probes: Iterable[str]) -> float:
        return max(max(self.waits[name].seconds) for name in probes)

    @property
    def frame_rate(self) -> float:
        waits = self.waits[PREPARED]
        return (len(waits.seconds) - 1 - waits.failures.total()) / self.seconds


async def run_light(daemon: Server, target: str, answer: Answer) -> None:
    """Each report covers the time since the last one."""
    async with (
        evrun.connect(daemon.unix, name="camera") as camera,
        evrun.connect(daemon.unix, name="script") as script,
        grpc.aio.insecure_channel(daemon.unix, _CHANNEL_OPTIONS) as for_execute,
        grpc.aio.insecure_channel(daemon.tcp, _CHANNEL_OPTIONS) as for_health,
    ):
        probes = (
            await _prepared(camera, *_PREPARED_JOBS[target]),
            _on_arrays(script),
            _new_admission(script),
            _execute(for_execute),
            _health(for_health),
        )
        recorder = _Recorder(dict(zip(_RATES, probes, strict=True)))
        for probe in probes:
            await (await probe(0))()
        answer(recorder.report)
        await recorder.run()


class _Recorder:
    def __init__(self, probes: dict[str, Probe]) -> None:
        self._probes = probes
        self._since = time.monotonic()
        self._waits = {name: Waits() for name in probes}
        self._asked_at: dict[str, float] = {}

    def report(self) -> LightReport:
        now, waits = time.monotonic(), self._waits
        for name, each in waits.items():  # a request that is still waiting counts too
            each.seconds.append(now - self._asked_at.get(name, now))
        report = LightReport(now - self._since, waits)
        self._since, self._waits = now, {name: Waits() for name in waits}
        return report

    async def run(self) -> None:
        phases = {name: at / len(self._probes) for at, name in enumerate(self._probes)}
        await asyncio.gather(*itertools.starmap(self._repeat, phases.items()))

    async def _repeat(self, name: str, phase: float) -> None:
        """Like a camera's consumer, it takes the newest frame, and loses any before that."""
        frame, rate = 0, _RATES[name]
        for number in itertools.count(1):
            frame = max(frame + 1, math.floor(time.monotonic() * rate - phase))
            await asyncio.sleep((frame + phase) / rate - time.monotonic())
            if failure := await self._once(name, number):
                self._waits[name].failures[failure] += 1

    async def _once(self, name: str, number: int) -> str | None:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                self._asked_at[name] = time.monotonic()
                try:
                    is_right = await self._probes[name](number)
                finally:
                    self._waits[name].seconds.append(time.monotonic() - self._asked_at.pop(name))
                return None if await is_right() else "a wrong result"
        except grpc.aio.AioRpcError as error:
            return limit_in(error.details() or "") or f"{error.code().name}: {error.details()}"
        except (evrun.Error, TimeoutError) as error:
            return limit_in(str(error)) or repr(error)


def _image(level: int) -> Any:
    return np.full((_SIDE, _SIDE, 1), level, np.uint8)


def _scores(level: int) -> Any:
    return np.eye(_SIDE, dtype=np.float32)[level]


def _is_histogram(counts: Any, level: int) -> bool:
    return bool(counts[level] == counts.sum() == _SIDE**2)


_PREPARED_JOBS: dict[str, tuple[Any, Callable[[int], Any], Callable[[Any, int], Any]]] = {
    "ev74": (ops.Histogram(), _image, _is_histogram),
    "a65": (ops.Argmax(axis=0), _scores, operator.eq),
}


def _known(is_right: bool) -> Callable[[], Awaitable[bool]]:
    return lambda: asyncio.sleep(0, is_right)


async def _prepared(
    client: evrun.Client, op: Any, make: Callable[[int], Any], is_right: Callable[[Any, int], Any]
) -> Probe:
    spec = evrun.TensorSpec(make(0).shape, make(0).dtype.name)
    plan, inputs = await client.prepare(op, [spec]), []
    for level in range(_LEVELS):
        inputs.append(await client.empty(spec))
        await inputs[-1].write(make(level))
    output = await client.empty((await client.run(op, make(0)))[0].spec)

    async def probe(number: int) -> Callable[[], Awaitable[bool]]:
        async def check() -> bool:
            return bool(is_right(np.asarray(await output.read()), number % _LEVELS))

        await (await plan.submit([inputs[number % _LEVELS]], [output]))
        return check

    return probe


def _on_arrays(client: evrun.Client) -> Probe:
    async def probe(number: int) -> Callable[[], Awaitable[bool]]:
        (counts,) = await client.run(ops.Histogram(), _image(number % 256))
        return _known(_is_histogram(np.asarray(counts), number % 256))

    return probe


def _new_admission(client: evrun.Client) -> Probe:
    async def probe(number: int) -> Callable[[], Awaitable[bool]]:
        op = ops.ValueHistogram(edges=[number + edge / 2 for edge in range(257)])
        (counts,) = await client.run(op, np.arange(number, number + 100, dtype=np.float32))
        return _known(np.asarray(counts).tolist() == [1, 0] * 100 + [0] * 56)

    return probe


def _execute(channel: grpc.aio.Channel) -> Probe:
    stub = RuntimeServiceStub(channel)  # type: ignore[no-untyped-call]
    request = requests.histogram(_SIDE, _SIDE)

    async def probe(number: int) -> Callable[[], Awaitable[bool]]:
        pixels = _image(number % 256).tobytes()
        response = await stub.Execute(ExecuteRequest(request=request, inputs=[pixels]))
        counts = np.frombuffer(response.outputs[0].data, np.int32)
        return _known(_is_histogram(counts, number % 256))

    return probe


def _health(channel: grpc.aio.Channel) -> Probe:
    stub: Any = health_pb2_grpc.HealthStub(channel)

    async def probe(_: int) -> Callable[[], Awaitable[bool]]:
        response = await stub.Check(health_pb2.HealthCheckRequest())
        return _known(response.status == response.SERVING)

    return probe
