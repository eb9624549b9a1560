"""Runs vision kernels through a daemon that owns the device's memory and queues."""

import importlib as _importlib

from evkernels.dtypes import DType
from evkernels.geometry import Rect
from evkernels.layouts import Contiguous, MlaCBlocked, MlaTiled, Planar, Strided
from evkernels.spec import TensorSpec
from evrun import ops, sync
from evrun.client.buffers import Buffer, DeviceTensor
from evrun.client.client import Client
from evrun.client.connecting import connect, local
from evrun.client.connection.grpc_credentials import Tls
from evrun.client.graph import Graph
from evrun.client.jobs import Job, Plan, Result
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
from evrun.wire.status import Status

__all__ = [
    "Buffer",
    "Client",
    "Contiguous",
    "DType",
    "DeadlineExceeded",
    "DeviceFault",
    "DeviceTensor",
    "Error",
    "Graph",
    "InvalidRequest",
    "Job",
    "MlaCBlocked",
    "MlaTiled",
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
    "sync",
]


def __getattr__(name: str) -> object:
    if name == "media":  # it loads Pillow, which most programs never need
        return _importlib.import_module("evrun.media")
    raise AttributeError(f"module 'evrun' has no attribute {name!r}")
