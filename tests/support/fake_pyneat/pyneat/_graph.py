"""Graph, and the Run that it builds: a queue of results, which holds a channel until it closes."""

import collections
import itertools
import os
import threading

from . import _board, _errors, _ingress
from ._enums import SampleKind
from ._errors import modelled, neat_error, require
from ._options import RunOptions
from ._struct import Field, Struct, converted
from ._tensor import Tensor, tensor_list
from .nodes import _Node

DEFAULT_RUN = RunOptions()
_numbers = itertools.count(1)


class Sample(Struct):
    kind, tensor, tensors = SampleKind.Unknown, Field(None, Tensor), Field([], [Tensor])


class Graph:
    __slots__ = ("_nodes",)

    def __init__(self, name=""):
        modelled(isinstance(name, str), "GraphOptions")
        self._nodes = []

    def add(self, node):
        require(isinstance(node, _Node), "add(): incompatible function arguments", TypeError)
        self._nodes.append(node)
        return self

    def build(self, input, options=DEFAULT_RUN, copy=False, layout=None, image_format=None):
        options = converted(options, RunOptions, "options")
        seeds = tensor_list(input, copy, layout, image_format)
        kinds = [node._kind for node in self._nodes]
        if kinds[:1] != ["input"] or kinds[-1:] != ["output"]:
            raise neat_error(_errors.ERROR_PIPELINE_SHAPE, "a graph needs an input and an output")
        modelled(len(kinds) == 3, "other than one node between the input and the output")
        source, node = self._nodes[0]._options, self._nodes[1]
        _ingress.check(source, seeds, node._kind)
        compute = node._prepare(node._options, source, seeds)
        built_for = _descriptions(seeds)

        def checked(tensors):
            _ingress.check(source, tensors, node._kind)
            modelled(_descriptions(tensors) == built_for, "inputs unlike those given to build")
            return compute(tensors)

        return Run(node._kind, checked, options, node._options._values)


def _descriptions(tensors):
    return [(t.dtype, t.shape, t.layout, t.image_format(), t.route._values.copy()) for t in tensors]


class Run:
    __slots__ = (
        "_active",
        "_channel",
        "_compute",
        "_facts",
        "_failure",
        "_late",
        "_options",
        "_results",
    )

    def __init__(self, node, compute, options, node_options):
        self._channel = None
        self._compute, self._options = compute, options
        self._results, self._failure, self._late = collections.deque(), None, False
        self._active = _board.now() if options.startup_preflight else None
        self._facts = {"node": node, "run": next(_numbers)}
        try:
            self._channel = _board.take_channel()
        finally:
            _board.record("build", **self._facts, options=node_options, built=bool(self))

    def __bool__(self):
        return self._channel is not None

    def __del__(self):
        self.close()

    def close(self):
        if self:
            self._channel.close()
            self._channel = None
            self._results.clear()
            _board.record("close", **self._facts)

    def run(self, input, timeout_ms=-1, copy=False, layout=None, image_format=None):
        timeout_ms = converted(timeout_ms, int, "timeout_ms")
        prefix = f"[{_errors.ERROR_RUNTIME_PULL}] Run::run:"
        require(self.push(input, copy, layout, image_format), f"{prefix} closed", RuntimeError)
        tensors = self.pull_tensors(timeout_ms)
        require(tensors, f"{prefix} timeout, with no output (status=Timeout)", RuntimeError)
        return tensors

    def push(self, input, copy=False, layout=None, image_format=None):
        tensors = tensor_list(input, copy, layout, image_format)
        if not self:
            return False
        self._note_activity()
        if self._failure:
            raise neat_error(self._failure, "the stream has failed")
        fault = _board.setting("fault", clear=True)
        _board.record("run", **self._facts, fault=fault)
        if fault == "crash":
            _board.crash()
        if fault == "hang" or len(self._results) >= self._options.queue_depth + 4:
            _board.hang()  # a full queue blocks a push, which keeps the GIL
        if fault == "error":
            self._failure = _errors.ERROR_ACCELERATOR_EXECUTION_FAILED
        self._late = fault == "timeout"
        self._results.append(self._compute(tensors))
        return True

    def _note_activity(self):
        """The real watchdog never asks whether anything is in flight, so an idle stream fails."""
        limit_ms, now = self._options.input_timeout_ms, _board.now()
        if limit_ms < 0:
            limit_ms = int(os.environ.get("SIMA_GST_RUN_INPUT_TIMEOUT_MS", 10_000))
        if self._active is not None and (now - self._active) * 1000 > max(limit_ms, 10):
            self._failure = self._failure or _errors.ERROR_OUTPUT_TIMEOUT
        self._active = now

    def pull(self, timeout_ms=-1):
        sample = Sample()
        sample.kind, sample.tensors = SampleKind.TensorSet, self.pull_tensors(timeout_ms)
        return sample if sample.tensors else None

    def pull_tensors(self, timeout_ms=-1):
        timeout_ms = converted(timeout_ms, int, "timeout_ms")
        if not self:
            return []
        if self._failure:
            raise neat_error(self._failure, "the stream has failed")
        if self._results and not self._late:
            return self._results.popleft()
        if timeout_ms < 0:
            threading.Event().wait()
        # A timeout takes no time here. It cancels nothing, so the next pull gets the late result.
        self._late = False
        return []
