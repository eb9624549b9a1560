"""Invalidates the outputs of a call whose task is cancelled before its first step.

`asyncio.wait_for` does that when no time is left. Python then runs none of an `async def`, not even
a `finally`, so the call's device outputs would keep an older result that looks like its own.
"""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from typing import Any, TypeVar, cast

from evrun.client.connection.commands import CANCELLED

MethodT = TypeVar("MethodT", bound=Callable[..., Coroutine[Any, Any, Any]])

_numbers = itertools.count()  # calls are numbered as they are made


def invalidates_if_cancelled_early(method: MethodT) -> MethodT:
    """Decorates an async method of an object that has `_invalidate(outputs, inputs, reason)`.

    Any argument but `outputs` may hold inputs. A method with no `outputs` writes its own object.
    """
    has_outputs = "outputs" in inspect.signature(method).parameters
    by_position = method.__code__.co_varnames[: method.__code__.co_argcount]
    position = by_position.index("outputs") if "outputs" in by_position else sys.maxsize

    def call(*args: Any, **kwargs: Any) -> Any:
        outputs = args[position] if position < len(args) else kwargs.get("outputs")
        return _WatchedCall(method(*args, **kwargs), outputs if has_outputs else args[:1])

    functools.update_wrapper(call, method)
    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(call)
    else:  # the flag only informs `inspect`
        call.__code__ = call.__code__.replace(
            co_flags=call.__code__.co_flags | inspect.CO_COROUTINE
        )
    return cast(MethodT, call)


class _WatchedCall(Coroutine[Any, Any, Any]):
    """Wraps a coroutine, to see whether it starts before anything is thrown into it."""

    __slots__ = ("_coroutine", "_number", "_outputs")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], outputs: Any) -> None:
        self._coroutine = coroutine
        self._number = next(_numbers)
        self._outputs = outputs  # until it starts

    def __await__(self) -> Generator[Any, None, Any]:
        self._start()
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        self._start()
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        if inspect.getcoroutinestate(self._coroutine) == inspect.CORO_CREATED:
            arguments = dict(inspect.getcoroutinelocals(self._coroutine))
            owner, outputs = arguments.pop("self"), arguments.pop("outputs", None)
            # A cancel reaches its task late. Newer calls may have started, so spare their outputs.
            tensors = [out for out in self._take_outputs() if hasattr(out, "_note_write")]
            newer = [other for out in tensors for other in out._written_after(self._number)]
            owner._invalidate(outputs, [*arguments.values(), newer], CANCELLED)
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._outputs = None
        self._coroutine.close()

    def _start(self) -> None:
        if self._outputs is not None:
            for output in self._take_outputs():
                if hasattr(output, "_note_write"):
                    output._note_write(self._number)

    def _take_outputs(self) -> Iterable[Any]:
        """Returns the outputs, which may be anything at all, and forgets them."""
        given, self._outputs = self._outputs, None
        if isinstance(given, (list, tuple)):
            return given
        return given.values() if isinstance(given, Mapping) else ()

    def __getattr__(self, name: str) -> Any:
        """A task asks its coroutine for a name and a frame to show."""
        return getattr(self._coroutine, name)
