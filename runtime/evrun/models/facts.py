"""What one of a model's files establishes, under the keys that NAME.toml has for the same."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from evrun.errors import InvalidRequest


@dataclass
class Facts:
    origin: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    input: dict[str, Any] = field(default_factory=dict)
    # Why a key, or "input", is not established. It matters only if NAME.toml does not give it.
    doubts: dict[str, str] = field(default_factory=dict)

    @contextlib.contextmanager
    def reading(self, *keys: str) -> Iterator[None]:
        """A refusal inside becomes a doubt about these keys."""
        try:
            yield
        except InvalidRequest as error:
            self.doubts |= dict.fromkeys(keys, str(error))
