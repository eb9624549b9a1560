"""One life of the EV74: the real firmware, given one job after another."""

import contextlib
import mmap
import os
import queue
import socket
import struct
import subprocess
import threading

from evkernels.descriptor import ISA_NAMES, MAX_DESCRIPTOR_BYTES
from evrun import memfd
from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.devices.soft.process import firmware_path
from tests.fake_board import dma_bufs
from tests.fake_board.board import GRAPH_ID

FIRST_ADDRESS = 0x8000_0000
_PAGE = mmap.PAGESIZE


def bus_addresses(fds):
    """The firmware's window puts each mapping a page after the last."""
    addresses, address = {}, FIRST_ADDRESS
    for fd in fds:
        if (status := os.fstat(fd)).st_ino not in addresses:
            addresses[status.st_ino] = address
            address += status.st_size + _PAGE
    return addresses


class Ev74:
    def __init__(self, board):
        self.jobs = queue.SimpleQueue()
        self._board = board
        self._is_running = threading.Event()
        self._thread = threading.Thread(target=self._live, daemon=True)
        self._thread.start()
        self._is_running.wait()

    def stop(self):
        self._process.kill()
        self.jobs.put(None)
        self._thread.join()

    def _live(self):
        """The firmware dies with the thread that started it."""
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        command = [firmware_path(), str(self._board["workers"]), str(len(ISA_NAMES) - 1)]
        with theirs:
            self._process = subprocess.Popen(command, stdin=theirs)
        with self._process, self._socket:
            with open(memfd.create("low addresses"), "rb") as nothing:
                self._map(0, nothing.fileno(), FIRST_ADDRESS - 2 * _PAGE)
            self._is_running.set()
            unanswered = []  # after one of these, it is wedged
            while job := self.jobs.get():
                failed = None if unanswered else self._run(job)
                if failed is None:
                    unanswered.append(job)
                else:
                    job.reply(failed)
            for job in unanswered:
                job.release()

    def _run(self, job):
        """Whether the job failed, or None if it gets no reply."""
        if job.graph_id & 0xFF != GRAPH_ID:
            return {"silent": None, "succeeds": False, "fails": True}[self._board["stock"]]
        buffers = {os.fstat(fd).st_ino: fd for fd in job.buffers}
        with (
            contextlib.suppress(ConnectionError),
            dma_bufs.device_view(job.descriptor).open("r+b", buffering=0) as descriptor,
        ):
            for inode, fd in buffers.items():
                with dma_bufs.device_view(fd).open("r+b") as memory:
                    self._map(inode, memory.fileno(), os.fstat(fd).st_size)
            data = descriptor.read(MAX_DESCRIPTOR_BYTES)
            (size,) = struct.unpack_from("<I", data, 8)
            self._socket.send(wire.SUBMISSION.pack(wire.SUBMIT, 0, 1) + data[: max(size, 112)])
            if not (reply := self._socket.recv(4096)[wire.COMPLETION.size :]):
                return None
            os.pwrite(descriptor.fileno(), reply, 0)
            for inode in buffers:
                self._socket.send(bytes(wire.SoftUnmap(wire.UNMAP, 0, inode)))
            return any(reply[12:16])
        return None

    def _map(self, name, fd, size):
        socket.send_fds(self._socket, [bytes(wire.SoftMap(wire.MAP, size, name, True))], [fd])
