"""Says who took part in a run, for someone who has only its report."""

import platform
from importlib.metadata import version

from evrun.client.client import Client
from evrun.qualify.digests import suite_digest
from evrun.qualify.report import ClientIdentity, DaemonIdentity
from evrun.wire.status import Status


def identify_client() -> ClientIdentity:
    return ClientIdentity(
        version=version("evrun"),
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.release()} {platform.machine()}",
        libraries={name: version(name) for name in ("grpcio", "numpy", "protobuf")},
        suite_sha256=suite_digest(),
    )


def identify_daemon(client: Client, status: Status) -> DaemonIdentity:
    return DaemonIdentity(
        address=client.address,
        version=status.version,
        shared_memory=client.shared_memory,
        other_sessions=len(status.sessions) - 1,
        limits=status.limits,
    )
