"""Chooses the device that serves each target, and starts it. Nothing ever falls back."""

import asyncio
import contextlib
import importlib.util
import os
import platform
import sys
import time
from collections.abc import AsyncIterator, Callable

import structlog

from evkernels.descriptor import ISA_NAMES
from evkernels.ops.infer.contract import InferContract
from evkernels.plan import Target
from evrun.daemon.devices.capabilities import Capabilities
from evrun.daemon.devices.cvu.abi import CVU_PATH, RESERVED_GRAPH_IDS
from evrun.daemon.devices.device import ModelSource
from evrun.daemon.devices.soft.device import SoftDevice
from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.hangs import TimeLimit
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.model_queues import ModelQueues
from evrun.daemon.executor.queue import DeviceQueue
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.budget import Budget
from evrun.daemon.memory.dma_heap import DmaHeap
from evrun.daemon.models.folder import require_folder
from evrun.daemon.models.library import Models, Shelf
from evrun.daemon.settings import NEWEST_PYTHON_FOR_MODELS, Settings
from evrun.daemon.state import Health
from evrun.errors import DeviceFault, InvalidRequest, Unavailable

_log = structlog.get_logger()


@contextlib.asynccontextmanager
async def running_executor(
    settings: Settings, health: Health, on_finished: Callable[[Job], None]
) -> AsyncIterator[Executor]:
    """Gives an executor with a device for each target, and stops them when the block ends."""
    heap = DmaHeap() if _uses_cvu(settings) else None
    allocator = Allocator(Budget(settings.limits.memory_bytes), settings.limits.buffers, heap)
    executor = Executor(allocator, on_finished, health.changed.set)
    health.alarms.append(lambda: executor.quarantine.jobs)
    try:
        if heap:
            await _attach_cvu(executor, settings, heap, health)
        elif settings.ev74 == "neat":
            await _attach_neat(executor, settings, health)
        else:
            await _attach_soft(executor, settings, Target.EV74)
        await _attach_soft(executor, settings, Target.A65)
        yield executor
    finally:
        await executor.stop()
        allocator.pool.evict_all()
        if heap:
            heap.close()


async def attach_mla(executor: Executor, settings: Settings) -> Models:
    """Only a daemon with a model folder has this target. A process starts with the first lookup."""
    is_neat, limits = settings.mla == "neat", settings.limits
    if not settings.models:
        if is_neat:
            raise InvalidRequest("--models", "is needed with --mla neat: a folder of NAME.tar.gz")
        return Models()
    folder = require_folder(settings.models, suffix := ".tar.gz" if is_neat else ".onnx")
    if not (is_neat or importlib.util.find_spec("onnxruntime")):
        lack = _lack_of_onnx_runtime()
        if not settings.is_private:  # whose owner gets the same words as an error
            _log.warning("models cannot run", reason=lack)
        return Models(lack=lack)
    from evrun.daemon.devices.models.device import ModelDevice, ModelShare  # few need them
    from evrun.daemon.devices.models.worker import Program

    if is_neat:
        from evrun.daemon.devices.neat.board import INHERITED, daemons_ledger, probe

        python, ledger = str(settings.neat_python or ""), daemons_ledger()
        isa, workers = f"pyneat {await asyncio.to_thread(probe, python)}", 1
        program = Program(
            "neat", "pyneat", ["evrun.neat_process", python, ledger], [ledger], INHERITED
        )
    else:
        isa, workers = "cpu", settings.workers
        arguments = ["evrun.model_process", workers, limits.model_memory_bytes]
        program = Program("onnx", "ONNX Runtime", arguments)
    device = ModelDevice(program, limits.model_memory_bytes, limits.model_load_seconds)
    models, emulated = Models(Shelf(folder, suffix, device)), not is_neat
    infer = frozenset([(InferContract.opcode, InferContract.abi_version)])
    capabilities = Capabilities(isa, workers, infer)
    limit, source = TimeLimit(limits.watchdog_seconds), ModelSource(device.holds, models.load_again)

    def new_queue() -> DeviceQueue:
        share = ModelShare(device)
        return executor.new_queue(Target.MLA, share, capabilities, emulated, limit, source)

    executor.queues[Target.MLA] = ModelQueues(Target.MLA, device, capabilities, emulated, new_queue)
    return models


def _lack_of_onnx_runtime() -> str:
    if sys.version_info[:2] <= NEWEST_PYTHON_FOR_MODELS:
        return "the daemon needs ONNX Runtime to run models: pip install 'evrun[models]'"
    ours, newest = ("{}.{}".format(*v) for v in (sys.version_info, NEWEST_PYTHON_FOR_MODELS))
    return (
        f"the daemon needs ONNX Runtime to run models, and evrun[models] installs none on Python "
        f"{ours}, because newer releases send telemetry by default; use Python {newest}, or "
        f"install an onnxruntime for {ours} yourself, and evrun will turn its telemetry off"
    )


async def _attach_soft(executor: Executor, settings: Settings, target: Target) -> None:
    workers, isa = settings.workers, settings.isa
    device = SoftDevice(workers, isa or ISA_NAMES[-1], settings.poll_microseconds, target.value)
    native = target is Target.A65 and platform.machine() == "aarch64"
    await executor.attach(target, device, not native, TimeLimit(settings.limits.watchdog_seconds))
    best = executor.queues[target].capabilities.isa
    if isa and isa != best:
        raise Unavailable(f"EVRUN_ISA: this CPU cannot run {isa}; its best is {best}")


async def _attach_neat(executor: Executor, settings: Settings, health: Health) -> None:
    # Late, because only a board needs them.
    from evrun.daemon.devices.neat.board import Board, daemons_ledger
    from evrun.daemon.devices.neat.device import NeatDevice
    from evrun.neat_process.operations import call_for, operations_in, trial

    python, ledger = str(settings.neat_python or ""), daemons_ledger()
    limit = TimeLimit(settings.limits.watchdog_seconds)

    def try_the_board() -> str:
        with Board(python, ledger) as board:
            began, version = time.monotonic(), board.start()
            try:
                board.call(*trial(), seconds=limit.seconds)
            except DeviceFault as error:
                way_out = "restart the board, or use --ev74 soft"
                raise Unavailable(f"neat: a trial job failed, since {error}; {way_out}") from None
            # After a fault, a job waits for all of this.
            if (seconds := time.monotonic() - began) > limit.seconds:
                raise Unavailable(
                    f"neat: pyneat took {seconds:.1f} s to start and run a job; raise "
                    f"watchdog_seconds well above that, from {limit.seconds:g}"
                )
            return version

    version = await asyncio.to_thread(try_the_board)
    device = NeatDevice(python, ledger, health.changed.set)
    health.alarms.append(lambda: device.is_stuck)
    capabilities = Capabilities(f"pyneat {version}", 1, operations_in(version), call_for)
    executor.queues[Target.EV74] = executor.new_queue(
        Target.EV74, device, capabilities, False, limit
    )
    await device.ready()


async def _attach_cvu(
    executor: Executor, settings: Settings, heap: DmaHeap, health: Health
) -> None:
    # Late, because only a board needs them.
    from evrun.daemon.devices.cvu.device import CvuDevice
    from evrun.daemon.devices.cvu.remoteproc import Remoteproc

    allocator, timeout = executor.allocator, settings.cvu_timeout_seconds
    assert settings.cvu_graph_id is not None
    remoteproc = Remoteproc() if settings.cvu_allow_reset else None
    cvu = CvuDevice(
        settings.cvu_graph_id,
        heap,
        timeout,
        remoteproc,
        health.changed.set,
        allocator.pool.evict_all,
    )
    health.alarms.append(lambda: cvu.trouble)
    allocator.unpin = cvu.unpin
    limits = TimeLimit(settings.limits.watchdog_seconds), TimeLimit(timeout, "cvu_timeout_seconds")
    await executor.attach(Target.EV74, cvu, False, min(limits))


def _uses_cvu(settings: Settings) -> bool:
    has_cvu = os.path.exists(CVU_PATH)
    if settings.ev74 is None and has_cvu:
        raise InvalidRequest(
            "--ev74",
            f"is needed, because {CVU_PATH} exists: neat and cvu run jobs on the EV74, and soft "
            "emulates it on the CPU (or set EVRUN_EV74)",
        )
    if settings.ev74 != "cvu":
        # The --cvu-* settings never imply --ev74 cvu, and an explicit --ev74 soft ignores them.
        if settings.ev74 is None and (
            settings.cvu_graph_id is not None or settings.cvu_allow_reset
        ):
            raise InvalidRequest("--ev74", "must be given with the --cvu-* settings, got none")
        return False
    if (graph_id := settings.cvu_graph_id) is None:
        raise InvalidRequest(
            "--cvu-graph-id",
            "is needed with --ev74 cvu: the id under which the platform's firmware links evrun's "
            "entry. There is no default, because a wrong one can wedge the EV74",
        )
    if graph_id in RESERVED_GRAPH_IDS:
        raise InvalidRequest(
            "--cvu-graph-id",
            "must not be one of stock firmware's (2-4, 6-8, 20, 200, 202, 221-227, 235-238); "
            f"got {graph_id}",
        )
    if not has_cvu:
        raise Unavailable(
            f"{CVU_PATH} does not exist: it is there only on a board whose EV74 firmware is "
            "running; start that, or pass --ev74 soft to emulate it on the CPU"
        )
    return True
