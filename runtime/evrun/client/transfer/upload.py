"""Writes the planes of frames to a daemon that shares no memory, ahead of the first job on them."""

import numpy as np

from evrun.client.transfer.planes import Plane, is_constant
from evrun.client.transfer.staging import Staging
from evrun.client.transfer.transfer import Transfer
from evrun.errors import ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_stream import Payload, gather


class Upload(Transfer):
    """One Write of several planes. If it cannot be sent, the job takes them inline."""

    def __init__(self, planes: list[Plane]) -> None:
        super().__init__()
        self.command = pb.Command(write=pb.Write())
        self.nbytes = self.staged_bytes = sum(plane.nbytes for plane in planes)
        self._to_write = planes
        self._is_written = False

    def reserve(self, staging: Staging) -> bool:
        self._arena = staging.take(self.nbytes)
        return self._arena is not None

    def copy_out(self, staging: Staging) -> Payload:
        planes, self._to_write = self._to_write, []
        if not (arena := self._arena):
            raise ResourceExhausted("the daemon has no room to keep a frame")
        view, start = self.command.write.view, arena.used - self.nbytes
        view.buffer, view.offset, view.size = arena.handle, start, self.nbytes
        payload = []
        for plane in planes:
            sent = None if is_constant(plane) else [bytes(piece) for piece in _pieces_of(plane)]
            payload += sent or _pieces_of(plane)
            staging.planes.add(plane, arena, start, sent)
            start += plane.nbytes
        return payload

    def copy_in(self, payload: Payload) -> None:
        self._is_written = True

    def fail(self, reply: pb.Reply) -> pb.Reply:
        if self._arena:
            self._arena.failure = reply.error
        return reply

    def release(self, staging: Staging) -> None:
        if self._arena and not self._is_written:
            self._arena.is_retired = True  # so that no later job looks for its planes there
        super().release(staging)


def upload_for(job: Transfer, staging: Staging) -> Upload | None:
    """The write of a job's planes that the daemon lacks. A job has at most one."""
    if staging.is_shared or not (job.planes and job.may_upload):
        return None
    job.may_upload, missing = False, {}
    for plane in job.planes.values():
        kept = staging.planes.find(plane)
        if not kept or (kept.sent is not None and _has_changed(plane, kept.sent)):
            staging.planes.forget(plane)
            missing[id(plane)] = plane
    upload = Upload(list(missing.values()))
    fits = upload.nbytes and staging.arena_size(upload.nbytes) <= staging.planes.most_bytes
    return upload if fits else None


def _has_changed(plane: Plane, sent: Payload) -> bool:
    """Each pair of pieces has one length. `==` would compare a view byte by byte."""
    return not all(map(bytes.startswith, sent, _pieces_of(plane)))


def _pieces_of(plane: Plane) -> Payload:
    return gather([np.ascontiguousarray(plane).reshape(-1).view(np.uint8)])
