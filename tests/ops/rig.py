"""Runs plans on real firmware processes, in dirty and guarded memory."""

import asyncio
import contextlib
import itertools
import mmap
import os

import numpy as np

from evkernels.admission import Request, admit
from evkernels.chunks import place_chunks
from evkernels.descriptor import ISA_NAMES, MAX_WORKERS
from evkernels.tiles import round_up
from evrun.daemon.devices.capabilities import query_capabilities
from evrun.daemon.devices.cvu.device import CvuDevice
from evrun.daemon.devices.device import Relocation, run
from evrun.daemon.devices.soft.device import SoftDevice
from evrun.daemon.memory.block import Block
from evrun.daemon.memory.cpu_access import cpu_access
from evrun.daemon.memory.dma_heap import DmaHeap
from tests.fake_board import dma_bufs, syscalls
from tests.fake_board.board import GRAPH_ID, Board

DIRT = 0xA5
# Emulation is slow, so a run may choose its devices.
ONLY_TIERS = os.environ.get("KERNEL_TIERS", "").split()  # the last must be the CPU's best
ONLY_WORKERS = [int(count) for count in os.environ.get("KERNEL_WORKERS", "").split()]


class Rig:
    """One device for every instruction set that this CPU has, and every worker count."""

    def __init__(self):
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._cvu, self._plug = None, contextlib.ExitStack()
        self.cvu_checks_left = 0
        self.devices = {}
        self._turn = 0
        for isa in ONLY_TIERS or ISA_NAMES:
            for workers in ONLY_WORKERS or range(1, MAX_WORKERS + 1):
                device = SoftDevice(workers, isa)
                if self.wait(query_capabilities(device)).isa == isa:
                    self.devices[isa, workers] = device
                else:
                    self.wait(device.stop())

    def add_cvu(self, folder):
        """`check` then runs on that too, over a fake board."""
        self._board = Board.create(folder)
        self._plug.enter_context(syscalls.plugged_in(self._board))
        self._heap = DmaHeap()
        self._cvu = CvuDevice(GRAPH_ID, self._heap, timeout=60)

    def wait(self, coroutine):
        # Not `run`, whose signal handler makes Python format each result, however large.
        return self._runner.get_loop().run_until_complete(coroutine)

    def close(self):
        for device in self.devices.values():
            self.wait(device.stop())
        if self._cvu:
            self.wait(self._cvu.stop())
            self._heap.close()
            self._plug.close()
        self._runner.close()

    def _next_devices(self):
        """Work is divided before a tier sees it, so the tiers take turns at each worker count."""
        tiers = list(dict.fromkeys(isa for isa, _ in self.devices))
        self._turn += 1
        return [
            (isa, workers)
            for isa, workers in self.devices
            if workers == 1 or isa == tiers[(self._turn + workers) % len(tiers)]
        ]

    def check(self, op, inputs, outputs, expected, devices=None, input_ports=()):
        """Every device gives `expected`, and touches nothing outside its ports."""
        specs = tuple(tensor.spec for tensor in inputs)
        plan = admit(Request(op, specs, tuple(outputs), input_ports=tuple(input_ports)))
        devices = devices or self._next_devices()
        # A stray read faults only where a port touches an unmapped page, so try both ends.
        for at_end in (True, False):
            with Bound(plan, inputs, at_end) as bound:
                for key in devices:
                    if key in self.devices and (at_end or key[1] == 1):
                        actual = self.wait(bound.run(self.devices[key]))
                        assert_same_bytes(actual, expected, f"{key[0]} with {key[1]} workers")
        # Only freed memory closes the lane, so a job that has none would leave it open.
        if self._cvu and self.cvu_checks_left and bound.relocations:
            self.cvu_checks_left -= 1
            with Bound(plan, inputs, new_block=self._heap.new_block) as bound:
                assert_same_bytes(self.wait(bound.run(self._cvu)), expected, "cvu")
            assert self.wait(self._cvu.unpin())
            self._board.require_no_violations()
            dma_bufs.sweep(self._board)


class Bound:
    """A plan's ports, each in a block of its own and against one end of it."""

    def __init__(self, plan, inputs, at_end=True, new_block=Block):
        self.plan = plan
        self._inputs = [np.frombuffer(tensor.tobytes(), np.uint8) for tensor in inputs]
        self._needs = [*plan.inputs, *plan.outputs, *filter(None, [plan.steps[0].workspace])]
        self._places = []
        for need in self._needs:
            block = new_block(round_up(need.size + 64, mmap.PAGESIZE))
            block.commit()
            last = (block.size - need.size) // need.alignment * need.alignment
            self._places.append(Relocation(need.slot, block, last if at_end else 0))
        # As in the daemon, an empty port gets no address.
        has_own = (need.size and not need.is_chunk for need in self._needs)
        self.relocations = list(itertools.compress(self._places, has_own))
        places = [place[1:] for place in self._places[: len(plan.inputs)]]
        self.descriptor, covers = place_chunks(plan.steps[0], places)
        self.relocations += [Relocation(*cover[:3]) for cover in covers]

    async def run(self, device, descriptor=None, relocations=None):
        blocks = [block for _, block, _ in self._places]
        async with cpu_access(dict.fromkeys(blocks, True)):
            ports = []
            for need, (_, block, offset) in zip(self._needs, self._places, strict=True):
                memory = block.cpu_bytes(0, block.size)
                memory.fill(DIRT)
                ports.append(np.split(memory, [offset, offset + need.size]))
            for data, (_, port, _) in zip(self._inputs, ports, strict=False):
                port[:] = data

        await run(device, descriptor or self.descriptor, relocations or self.relocations)

        async with cpu_access(dict.fromkeys(blocks, False)):
            for need, (before, _, after) in zip(self._needs, ports, strict=True):
                assert (before == DIRT).all(), f"wrote before {need.name}"
                assert (after == DIRT).all(), f"wrote after {need.name}"
            for data, (_, port, _) in zip(self._inputs, ports, strict=False):
                assert np.array_equal(port, data), "wrote to an input"
            outputs = ports[len(self._inputs) :][: len(self.plan.outputs)]
            return b"".join(port.tobytes() for _, port, _ in outputs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for _, block, _ in self._places:
            for forget in block.on_discard:
                forget(block)
            block.close()


def assert_same_bytes(actual, expected, where):
    assert len(actual) == len(expected), where
    if actual != expected:
        wrong = np.flatnonzero(np.frombuffer(actual, np.uint8) != np.frombuffer(expected, np.uint8))
        raise AssertionError(
            f"{where}: {len(wrong)} of {len(expected)} bytes differ; at {wrong[0]}, "
            f"{actual[wrong[0]]} should be {expected[wrong[0]]}"
        )
