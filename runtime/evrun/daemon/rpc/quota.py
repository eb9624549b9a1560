"""Bounds a kind of call so that no one peer can lock the others out."""

from evrun.daemon.rpc.call import Call
from evrun.errors import ResourceExhausted


class CallQuota:
    """Past the limit, the peer with the most calls loses its oldest."""

    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit = name, limit
        self._by_origin: dict[str, dict[Call, None]] = {}
        self._count = 0

    def add(self, call: Call) -> None:
        self._by_origin.setdefault(call.peer.origin, {})[call] = None
        self._count += 1
        if self._count > self._limit:
            most = max(self._by_origin.values(), key=len)
            oldest = next(iter(most))
            self.discard(oldest)
            reason = f"the limit is {self._limit} at once, and this client has the most"
            oldest.fail(ResourceExhausted(f"{self._name}: {reason}"))

    def discard(self, call: Call) -> None:
        if call in (calls := self._by_origin.get(call.peer.origin, {})):
            del calls[call]
            self._count -= 1
            if not calls:
                del self._by_origin[call.peer.origin]
