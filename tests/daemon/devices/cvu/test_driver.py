"""Our structures against the driver's figures, and the fake against the driver's behaviour."""

import asyncio
import ctypes
import errno
import fcntl
import os
import select
import struct

import pytest

from evkernels.admission import Request, admit
from evkernels.ops.histogram.contract import HistogramDesc
from evrun import DeviceFault, dma_buf, ops
from evrun.daemon.devices.capabilities import QUERY
from evrun.daemon.devices.cvu import abi
from evrun.daemon.devices.cvu.device import CvuDevice
from evrun.daemon.memory import dma_heap
from tests.fake_board import dma_bufs, syscalls
from tests.fake_board.board import GRAPH_ID, Board
from tests.ops.rig import Bound
from tests.support.images import noise, packed
from tests.support.waiting import eventually


def request_number(directions, letter, number, size):
    return directions << 30 | size << 16 | ord(letter) << 8 | number


def test_numbers_and_layouts():
    assert request_number(3, "V", 1, ctypes.sizeof(abi.Submit)) == abi.CVU_IOC_SUBMIT
    assert request_number(3, "H", 0, dma_heap.ALLOCATION.size) == dma_heap.DMA_HEAP_IOCTL_ALLOC
    assert request_number(1, "b", 0, 8) == dma_buf.DMA_BUF_IOCTL_SYNC
    offsets = {
        layout: [getattr(layout, name).offset for name, _ in layout._fields_]
        for layout in (abi.Submit, abi.Reloc, abi.Reply)
    }
    assert list(offsets.values()) == [[0, 4, 8, 12, 16, 24, 32, 36], [0, 4, 8], [0, 8, 12]]


@pytest.fixture
def driver(tmp_path):
    with syscalls.plugged_in(Board.create(tmp_path)) as plugged:
        yield plugged
    plugged.board.require_no_violations()


async def test_addresses_have_their_top_bit_and_a_refusal_keeps_its_words(driver):
    heap, image = dma_heap.DmaHeap(), packed(noise((8, 8, 1)))
    device = CvuDevice(GRAPH_ID, heap, timeout=60)
    plan = admit(Request(ops.Histogram(), (image.spec,), ()))
    try:
        with Bound(plan, [image], new_block=heap.new_block) as ports:
            damaged = HistogramDesc.from_buffer_copy(plan.steps[0].descriptor)
            damaged.images = 0
            with pytest.raises(DeviceFault, match=r"refused the job \(images"):
                await ports.run(device, bytes(damaged))
            first, *rest = ports.relocations
            with pytest.raises(DeviceFault, match=r"driver refused the job \(Invalid argument"):
                await ports.run(
                    device, relocations=[first._replace(offset=first.block.size), *rest]
                )
            await ports.run(device)
            seen = dma_bufs.device_view(device._lane._descriptor.fd).read_bytes()
            assert HistogramDesc.from_buffer_copy(seen).workspace.address >> 31 == 1
    finally:
        await device.stop()
        heap.close()


async def test_the_fake_has_the_drivers_ways(driver):
    def fails(call, *arguments):
        with pytest.raises(OSError) as raised:  # noqa: PT011
            call(*arguments)
        return raised.value.errno

    def submit(lane, graph_id=GRAPH_ID):
        fcntl.ioctl(lane, 0xC0285601, struct.pack("<IiIIQQII", graph_id, query, 0, 1, 0, 5, 0, 0))

    def is_readable(lane):
        return bool(select.select([lane], [], [], 0)[0])

    query = dma_bufs.allocate(driver.board, 4096)
    with dma_buf.accessing(query, writes=True):
        os.pwrite(query, QUERY, 0)
    lane, late, idle = (os.open("/dev/cvu", os.O_RDWR | os.O_NONBLOCK) for _ in range(3))

    assert fails(os.read, lane, 16) == errno.ENODATA
    submit(lane, GRAPH_ID + 256)  # only the low bits count
    await eventually(lambda: is_readable(lane))
    assert os.read(lane, 16) == struct.pack("<QIi", 5, 0, 0)

    driver.board.change(timeout=-1)
    submit(late)
    await eventually(lambda: driver.board.events("late reply"))
    assert (is_readable(late), fails(os.read, late, 16)) == (False, errno.EAGAIN)
    assert fails(submit, late) == errno.ENOTRECOVERABLE

    driver.board.change(timeout=3600)
    submit(lane, 2)  # it wedges the EV74
    assert (fails(submit, lane), fails(os.read, lane, 16)) == (errno.EBUSY, errno.EAGAIN)
    os.close(lane)  # and this does not wait
    await asyncio.to_thread(driver.stop)
    assert fails(submit, idle) == errno.ENOTRECOVERABLE
    assert fails(os.open, "/dev/cvu", os.O_RDWR | os.O_NONBLOCK) == errno.ENOENT
    for fd in (late, idle, query):
        os.close(fd)
