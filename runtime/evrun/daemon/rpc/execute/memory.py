"""Decides when each Execute call may hold more, so that together they keep to one session's share.

A small call never waits. The others draw on a pool as their bytes arrive, so a slow caller holds
little more than it has sent. The pool may fill with calls that each need more, so one at a time
may go beyond it.
"""

import asyncio
from dataclasses import dataclass, field
from time import monotonic

from evrun.daemon.rpc.call import Call
from evrun.daemon.rpc.execute.callers import STALLED_SECONDS, Caller
from evrun.daemon.rpc.stream import Carrier
from evrun.errors import Error, ResourceExhausted

_LEAST_SMALL_BYTES = 128 << 10
_USUAL_BYTES_PER_SECOND = 64 << 20  # a larger call is put back in the queue by its time at this
_LEAST_BYTES_PER_SECOND = 1 << 20  # of the call that is beyond the pool, while others wait for it
_TRIAL_SECONDS = 2


@dataclass(slots=True, eq=False)
class Claim:
    """What one call holds."""

    call: Call
    caller: Caller
    expected: int = 0  # its guess at the most that it will hold
    nbytes: int = 0
    promised: int = 0  # what it counts for against its caller's part, once it is not small
    pooled: int = 0
    wanted: int = 0  # its `nbytes` once `granted` is done
    asked_at: float = 0
    granted: asyncio.Future[None] | None = None


@dataclass(slots=True)
class _Queue:
    """One caller's claims that are not small, the oldest first."""

    claims: dict[Claim, None] = field(default_factory=dict)
    promised: int = 0
    served_at: float = 0


class ExecuteMemory:
    def __init__(self, share_bytes: int, most_calls: int) -> None:
        self.small_bytes = max(_LEAST_SMALL_BYTES, share_bytes // 4 // most_calls)
        self._limit = share_bytes // 2
        self._pooled = self._waiting = 0
        self._queues: dict[Caller, _Queue] = {}
        self._beyond: Claim | None = None
        self._trial = (0.0, 0)  # when its speed was last judged, and the bytes that it had moved

    async def grow(self, claim: Claim, nbytes: int) -> None:
        claim.wanted = claim.nbytes + nbytes
        if claim is self._beyond or (claim.wanted <= self.small_bytes and not claim.promised):
            claim.nbytes = claim.wanted
            return
        queue = self._queues.setdefault(claim.caller, _Queue())
        queue.claims[claim] = None
        if not self._waiting and self._is_callers_due(claim, queue) and self._fits(claim):
            self._grant(claim, queue)
            return
        claim.asked_at, claim.granted = monotonic(), asyncio.get_running_loop().create_future()
        self._waiting += 1
        granted = claim.granted
        self._serve_waiters()
        await granted

    def shrink(self, claim: Claim, nbytes: int) -> None:
        claim.wanted = claim.nbytes = claim.nbytes - nbytes
        if claim.promised:
            claim.expected = 0
            if claim is self._beyond and self._fits(claim):
                self._beyond = None
            self._count(claim, self._queues[claim.caller], claim.nbytes)
            self._serve_waiters()

    def release(self, claim: Claim) -> None:
        if not (queue := self._queues.get(claim.caller)) or claim not in queue.claims:
            return
        self._waiting -= claim.granted is not None
        claim.nbytes, claim.granted = 0, None
        self._count(claim, queue, 0)
        del queue.claims[claim]
        if not queue.claims:
            del self._queues[claim.caller]
        if claim is self._beyond:
            self._beyond = None
        self._serve_waiters()

    def hoarders(self) -> list[tuple[Call, Error]]:
        """The calls that get nowhere while others wait for what they hold, the largest first."""
        waiting: dict[Caller, set[Carrier]] = {}
        short = set[Caller]()  # those that wait for the pool
        for caller, queue in self._queues.items():
            if claims := [claim for claim in queue.claims if claim.granted]:
                waiting[caller] = {claim.call.stream.carrier for claim in claims}
                if self._is_callers_due(claims[0], queue):
                    short.add(caller)
        faults = {
            claim: f"stalled for over {STALLED_SECONDS} s"
            for caller, queue in self._queues.items()
            for claim in _stalled_in(queue)
            # A program that pauses is left alone while only its own calls wait.
            if short - {caller} or waiting.get(caller, set()) - {claim.call.stream.carrier}
        }
        if (beyond := self._beyond) and self._is_slow(beyond) and short - {beyond.caller}:
            faults.setdefault(beyond, f"moved under {_LEAST_BYTES_PER_SECOND >> 20} MiB a second")
        return [
            (claim.call, _gave_way(claim, faults[claim]))
            for claim in sorted(faults, key=lambda claim: -claim.nbytes)
        ]

    def _is_slow(self, beyond: Claim) -> bool:
        stream, (since, moved) = beyond.call.stream, self._trial
        if (seconds := stream.carrier.clock() - since) < _TRIAL_SECONDS:
            return False
        self._start_trial(beyond)
        is_slow = stream.moved_bytes - moved < _LEAST_BYTES_PER_SECOND * seconds
        return is_slow and stream.waits_for_peer

    def _start_trial(self, beyond: Claim) -> None:
        self._trial = beyond.call.stream.carrier.clock(), beyond.call.stream.moved_bytes

    def _is_callers_due(self, claim: Claim, queue: _Queue) -> bool:
        """A caller's calls start only as they can finish in its part. Its oldest always may."""
        more = max(claim.wanted, claim.expected) - claim.promised
        is_within = more <= 0 or queue.promised + more <= self._limit // 2
        return is_within or claim is next(iter(queue.claims))

    def _fits(self, claim: Claim) -> bool:
        """The largest calls leave some of the pool to others."""
        is_huge = max(claim.wanted, claim.expected) > self._limit // 8
        limit = self._limit * 3 // 4 if is_huge else self._limit
        return self._pooled - claim.pooled + claim.wanted <= limit

    def _serve_waiters(self) -> None:
        if not self._waiting:
            return
        short: list[tuple[float, Claim]] = []
        for queue in self._queues.values():
            is_blocked = False  # then only the calls that have started go on
            for claim in queue.claims:
                if not claim.granted or claim.granted.done():
                    continue
                if is_blocked and not claim.promised:
                    break
                if not self._is_callers_due(claim, queue):
                    is_blocked = True
                elif self._fits(claim):
                    self._grant(claim, queue)
                else:
                    is_blocked, size = True, max(claim.wanted, claim.expected)
                    since = max(claim.asked_at, queue.served_at)
                    short.append((since + size / _USUAL_BYTES_PER_SECOND, claim))
        if short and not self._beyond:
            _, self._beyond = min(short, key=lambda entry: entry[0])
            self._start_trial(self._beyond)
            self._grant(self._beyond, self._queues[self._beyond.caller])
            self._serve_waiters()  # as its bytes have left the pool

    def _grant(self, claim: Claim, queue: _Queue) -> None:
        claim.nbytes, queue.served_at = claim.wanted, monotonic()
        self._count(claim, queue, max(claim.nbytes, claim.expected))
        if claim.granted:
            claim.granted.set_result(None)
            claim.granted = None
            self._waiting -= 1

    def _count(self, claim: Claim, queue: _Queue, promised: int) -> None:
        pooled = 0 if claim is self._beyond else claim.nbytes
        self._pooled += pooled - claim.pooled
        queue.promised += promised - claim.promised
        claim.pooled, claim.promised = pooled, promised


def _stalled_in(queue: _Queue) -> list[Claim]:
    """On a slow link, a call may only be waiting behind its caller's other calls."""
    streams = {claim: claim.call.stream for claim in queue.claims if claim.promised}
    busy = {each.carrier for each in streams.values() if each.idle_seconds <= STALLED_SECONDS}
    return [
        claim for claim, each in streams.items() if each.waits_for_peer and each.carrier not in busy
    ]


def _gave_way(claim: Claim, fault: str) -> Error:
    return ResourceExhausted(
        f"session_memory_bytes: this call {fault} while other Execute calls waited for its "
        f"{claim.nbytes} bytes"
    )
