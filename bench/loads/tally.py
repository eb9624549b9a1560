"""What a load has achieved, and what the daemon has refused it."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from google.rpc import code_pb2

from evrun.daemon.settings import SETTINGS

NO_LIMIT = "no limit"  # stands for the name in a refusal that lacks one

_FIXED_LIMITS = (
    "message size",
    "connections",
    "health, status and reflection calls",
    "unread status and reflection replies",
)
_LIMIT = re.compile(rf"\b({'|'.join([*SETTINGS, *_FIXED_LIMITS])}):")
_MOST_TIMES = 1000


def limit_in(message: str) -> str | None:
    return match[1] if (match := _LIMIT.search(message)) else None


@dataclass
class Tally:
    work: Counter[str] = field(default_factory=Counter)  # by unit, such as "jobs"; "" is setting up
    refusals: Counter[str] = field(default_factory=Counter)  # by the limit that they name
    errors: Counter[str] = field(default_factory=Counter)  # any others, by their status code
    examples: dict[str, str] = field(default_factory=dict)  # a message for each limit and code
    refusal_seconds: defaultdict[str, list[float]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def __getitem__(self, name: str) -> int:
        return self.work[name] + self.refusals[name] + self.errors[name]

    def failed(self, code: int, message: str, seconds: float | None) -> None:
        """`seconds` is the wait for the answer, unless the client made it long on purpose."""
        name = None if code == code_pb2.ABORTED else limit_in(message)  # that one quotes its cause
        if name or code == code_pb2.RESOURCE_EXHAUSTED:
            self.refusals[name := name or NO_LIMIT] += 1
            if seconds is not None and len(self.refusal_seconds[name]) < _MOST_TIMES:
                self.refusal_seconds[name].append(seconds)
        else:
            self.errors[name := code_pb2.Code.Name(code)] += 1
        self.examples.setdefault(name, message)
