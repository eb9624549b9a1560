"""Lets a job end even if its task is cancelled before its first step, as `asyncio.wait_for` does
when no time is left. Python then runs none of an `async def`, not even a `finally`."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar, cast

from evrun.client.call import CANCELLED

MethodT = TypeVar("MethodT", bound=Callable[..., Coroutine[Any, Any, Any]])


def invalidates_if_unstarted(method: MethodT) -> MethodT:
    """For a method of an object that has `_invalidate(outputs, inputs, reason)`. Any argument but
    `outputs` may hold inputs."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return _Watched(method(*args, **kwargs))

    functools.update_wrapper(call, method)
    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(call)
    else:  # the flag only informs `inspect`
        call.__code__ = call.__code__.replace(
            co_flags=call.__code__.co_flags | inspect.CO_COROUTINE
        )
    return cast(MethodT, call)


class _Watched(Coroutine[Any, Any, Any]):
    __slots__ = ("_coroutine",)

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        if inspect.getcoroutinestate(self._coroutine) == inspect.CORO_CREATED:
            arguments = dict(inspect.getcoroutinelocals(self._coroutine))
            owner, outputs = arguments.pop("self"), arguments.pop("outputs", None)
            owner._invalidate(outputs, list(arguments.values()), CANCELLED)
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __getattr__(self, name: str) -> Any:
        """Such as the frame and the name that a task shows."""
        return getattr(self._coroutine, name)
