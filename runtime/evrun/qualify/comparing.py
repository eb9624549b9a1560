"""Sets a device whose kernels are not evrun's beside a soft one, which has the right values."""

import contextlib
from collections.abc import AsyncIterator

import numpy as np

from evkernels.catalogue import Case, CaseJob
from evrun.client.client import Client
from evrun.client.connecting import open_private
from evrun.client.connection.private_daemon import starting_daemon
from evrun.client.jobs import Result
from evrun.client.tensor import Tensor
from evrun.errors import Unavailable
from evrun.qualify.checking import by_port
from evrun.qualify.report import Difference

_SOFT = {"EVRUN_EV74": "soft", "EVRUN_MLA": "onnx", "EVRUN_MODELS": ""}


@contextlib.asynccontextmanager
async def soft_client() -> AsyncIterator[Client | None]:
    """A private daemon's, or None if this host cannot run one."""
    try:
        with starting_daemon(settings=_SOFT) as daemon:
            client = await open_private(daemon)
    except Unavailable:
        yield None
        return
    try:
        yield client
    finally:
        await client.close()


async def differences(
    client: Client, soft: Client, case: Case, timeout: float
) -> tuple[Difference, ...]:
    found = []
    for index, job in enumerate(case.jobs):
        given, right = await _run(client, job, timeout), await _run(soft, job, timeout)
        for port in right._ports:
            ours, theirs = np.asarray(right[port]), np.asarray(given[port])
            bits = f"u{ours.itemsize}"
            if (is_other := ours.view(bits) != theirs.view(bits)).any():
                with np.errstate(invalid="ignore"):
                    gaps = abs(ours[is_other].astype(float) - theirs[is_other].astype(float))
                largest = float(gaps.max()) if np.isfinite(gaps).all() else None
                found.append(Difference(index, port, int(is_other.sum()), ours.size, largest))
    return tuple(found)


async def _run(client: Client, job: CaseJob, timeout: float) -> Result:
    inputs, named = by_port(job, list(map(Tensor, job.inputs, job.input_bytes())))
    return await client.run(
        job.op, *inputs, outputs=job.output_specs, target=None, timeout=timeout, **named
    )
