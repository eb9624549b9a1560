"""Runs vision kernels through a daemon that owns the device's memory and queues."""

# Each name is loaded when it is first used. So the daemon loads no SDK, a program can start its
# private daemon before it loads gRPC, and a command can catch Ctrl-C from its first moment.
TYPE_CHECKING = False  # type checkers know the name, and `typing` takes a while to load

__all__ = [
    "Buffer",
    "CameraStatus",
    "Classifications",
    "Client",
    "Contiguous",
    "DType",
    "DeadlineExceeded",
    "Detections",
    "DeviceFault",
    "DeviceTensor",
    "Error",
    "Graph",
    "InvalidRequest",
    "Job",
    "MlaCBlocked",
    "MlaTiled",
    "ModelInfo",
    "Observation",
    "Observations",
    "Pipeline",
    "Plan",
    "Planar",
    "Rect",
    "ResourceExhausted",
    "Result",
    "Status",
    "Strided",
    "Tensor",
    "TensorSpec",
    "Tls",
    "Unauthenticated",
    "Unavailable",
    "Unsupported",
    "connect",
    "local",
    "ops",
    "stages",
    "sync",
]

_SUBMODULES = ("media", "ops", "stages", "sync")
_NAMES_IN = {
    "evkernels.dtypes": ["DType"],
    "evkernels.geometry": ["Rect"],
    "evkernels.layouts": ["Contiguous", "MlaCBlocked", "MlaTiled", "Planar", "Strided"],
    "evkernels.spec": ["TensorSpec"],
    "evrun.client.buffers": ["Buffer", "DeviceTensor"],
    "evrun.client.client": ["Client"],
    "evrun.client.connecting": ["connect"],
    "evrun.client.connection.grpc_credentials": ["Tls"],
    "evrun.client.graph": ["Graph"],
    "evrun.client.jobs": ["Job", "Plan", "Result"],
    "evrun.client.local": ["local"],
    "evrun.client.tensor": ["Tensor"],
    "evrun.errors": [
        "DeadlineExceeded",
        "DeviceFault",
        "Error",
        "InvalidRequest",
        "ResourceExhausted",
        "Unauthenticated",
        "Unavailable",
        "Unsupported",
    ],
    "evrun.models.info": ["ModelInfo"],
    "evrun.pipelines.classifications": ["Classifications"],
    "evrun.pipelines.detections": ["Detections"],
    "evrun.pipelines.observation": ["Observation"],
    "evrun.pipelines.pipeline": ["Pipeline"],
    "evrun.pipelines.watching": ["Observations"],
    "evrun.wire.status": ["CameraStatus", "Status"],
}

if TYPE_CHECKING:
    from evkernels.dtypes import DType
    from evkernels.geometry import Rect
    from evkernels.layouts import Contiguous, MlaCBlocked, MlaTiled, Planar, Strided
    from evkernels.spec import TensorSpec
    from evrun import media as media
    from evrun import ops, stages, sync
    from evrun.client.buffers import Buffer, DeviceTensor
    from evrun.client.client import Client
    from evrun.client.connecting import connect
    from evrun.client.connection.grpc_credentials import Tls
    from evrun.client.graph import Graph
    from evrun.client.jobs import Job, Plan, Result
    from evrun.client.local import local
    from evrun.client.tensor import Tensor
    from evrun.errors import (
        DeadlineExceeded,
        DeviceFault,
        Error,
        InvalidRequest,
        ResourceExhausted,
        Unauthenticated,
        Unavailable,
        Unsupported,
    )
    from evrun.models.info import ModelInfo
    from evrun.pipelines.classifications import Classifications
    from evrun.pipelines.detections import Detections
    from evrun.pipelines.observation import Observation
    from evrun.pipelines.pipeline import Pipeline
    from evrun.pipelines.watching import Observations
    from evrun.wire.status import CameraStatus, Status

else:
    from _thread import RLock as _RLock

    # Threads that import a package and its module at once can each get the other's half made.
    _loading = _RLock()

    def __getattr__(name: str) -> object:
        home = next((module for module, names in _NAMES_IN.items() if name in names), None)
        if not home and name not in _SUBMODULES:
            raise AttributeError(f"module 'evrun' has no attribute {name!r}")
        from importlib import import_module

        from evrun.importing import interrupts_held

        with interrupts_held():
            # Its holder may be waiting for a module that this thread is importing.
            is_held = _loading.acquire(timeout=10)
            try:
                module = import_module(home or f"evrun.{name}")
            finally:
                if is_held:
                    _loading.release()
        value = getattr(module, name) if home else module
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
