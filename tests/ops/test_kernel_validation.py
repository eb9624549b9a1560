"""The firmware checks every descriptor again, whatever the host admitted."""

import ctypes
import random

import pytest

from evkernels.admission import Request, admit
from evkernels.ops import FIRMWARE_CONTRACTS
from evkernels.ops.histogram.contract import HistogramDesc
from evkernels.ops.preproc.descriptor import PreprocDesc
from evkernels.ops.transforms.descriptor import TransformDesc
from evrun import DeviceFault, MlaCBlocked, MlaTiled, ResourceExhausted, Strided, Unsupported, ops
from evrun.daemon.devices.capabilities import query_capabilities
from tests.ops.rig import Bound
from tests.support.images import IMAGENET, PreprocJob, noise, noise_planes, packed
from tests.support.tensors import random_values
from tests.support.transforms import Transform

PREPROC = PreprocJob(
    noise_planes("nv12", (40, 24), outer=(2,)),
    (2, 20, 20, 3),
    "int8",
    ((8, 8, 3), "compact"),
    {"input_format": "nv12", "destination": (0, 4, 20, 12), "quantization": (48, 0), **IMAGENET},
)
ROI_LIST = PreprocJob(
    [noise((24, 40, 3))],
    (3, 9, 9, 3),
    "float32",
    "planar",
    {"destination": (0, 0, 9, 9), "source_rois": [(0, -3, 2, 30, 30)], "interpolation": "bicubic"},
)
CLIPPED = PreprocJob(
    [noise((24, 40, 3))],
    (2, 9, 9, 3),
    "uint8",
    "contiguous",
    {
        "destination": (-3, -1, 15, 11),
        "source_rois": [(0, -3, 2, 30, 30)],
        "interpolation": "bicubic_antialias",
        "clip_destination": True,
    },
)


def bound(op, arrays, outputs=()):
    inputs = [packed(array) for array in arrays]
    return Bound(admit(Request(op, tuple(tensor.spec for tensor in inputs), outputs)), inputs)


def transform(name, before, after, **layouts):
    case = Transform(name, random_values((5, 7, 19), before), after, **layouts)
    request = Request(case.op, (case.input.spec,), (case.output,))
    return TransformDesc, lambda: Bound(admit(request), [case.input])


JOBS = {
    "histogram": (HistogramDesc, lambda: bound(ops.Histogram(), [noise((2, 30, 40, 1))])),
    "preproc": (PreprocDesc, lambda: bound(PREPROC.op, PREPROC.planes, (PREPROC.output,))),
    "roi list": (PreprocDesc, lambda: bound(ROI_LIST.op, ROI_LIST.planes, (ROI_LIST.output,))),
    "clipped": (PreprocDesc, lambda: bound(CLIPPED.op, CLIPPED.planes, (CLIPPED.output,))),
    "tiling": transform("QuantTess", "float32", "int8", output_layout=MlaTiled((2, 4, 17))),
    "untiling": transform(
        "DetessDequant",
        "int8",
        "float32",
        input_layout=MlaCBlocked((2, 4, 17)),
        output_layout=Strided((600, 80, 4)),
    ),
}


@pytest.fixture
def device(rig):
    return next(reversed(rig.devices.values()))


def test_the_capability_query_lists_every_operation(rig):
    for (isa, workers), device in rig.devices.items():
        capabilities = rig.wait(query_capabilities(device))
        assert (capabilities.isa, capabilities.workers) == (isa, workers)
        assert capabilities.operations == {(0, 1)} | {
            (c.opcode, c.abi_version) for c in FIRMWARE_CONTRACTS
        }


@pytest.mark.parametrize(
    ("job", "damage", "named"),
    [
        ("histogram", "header.magic = 0", "header.magic"),
        ("histogram", "header.size += 8", "header.size"),
        ("histogram", "images = 0", "images"),
        ("histogram", "pixels = 2**31", "pixels"),
        ("histogram", "pixels += 1", "span.size"),
        ("histogram", "workspace.size -= 16", "span.size"),
        ("preproc", "input_format = 6", "enumerated"),
        ("preproc", "output_format = 0", "output_format"),
        ("preproc", "source_width = 4098", "source"),
        ("preproc", "source_height = desc.crops[0].source.height = 23", "even"),
        ("preproc", "canvas_height = 0", "canvas"),
        ("preproc", "tile_width = 21", "tile"),
        ("preproc", "dtype = 3", "tile"),
        ("preproc", "dtype = 0", "identity"),
        ("preproc", "offset[1] = float('nan')", "finite"),
        ("preproc", "offset[2] = -65280", "binary16"),
        ("preproc", "quantization_multiplier = 0", "quantization"),
        ("preproc", "zero_point = 128", "quantization"),
        ("preproc", "planes[1].row_pitch = 39", "pitch"),
        ("preproc", "planes[0].frame_pitch += 1", "span.size"),
        ("preproc", "slots = 3", "crop_count"),
        ("preproc", "crops[0].destination.y = 9", "crop.destination"),
        ("preproc", "crops[0].source.x = -1", "crop.source"),
        ("preproc", "interpolation = 0", "identity"),
        ("preproc", "interpolation = 7", "enumerated"),
        ("preproc", "clip_destination = 2", "enumerated"),
        ("clipped", "clip_destination = 0", "inside the canvas"),
        ("clipped", "crops[0].destination.width = 2**21 + 1", "crop.destination"),
        ("clipped", "crops[0].destination.height = 0", "crop.destination"),
        ("clipped", "crops[0].destination.x = -(2**21) - 1", "crop.destination"),
        ("clipped", "crops[0].destination.y = 2**21 + 1", "crop.destination"),
        ("roi list", "crop_count = 4", "crop_count"),
        ("roi list", "crops[0].frame = 1", "crop.source"),
        ("roi list", "crops[0].source.y = -8193", "crop.source"),
        ("roi list", "interpolation = 4; desc.crops[0].source.width = 73", "eight taps"),
        ("tiling", "input.type = 5", "tensor.type: unknown"),
        ("tiling", "input.type = 1", "not a conversion"),
        ("tiling", "output.type = 4", "MLA layouts hold"),
        ("tiling", "output.storage = 4", "tensor.storage: unknown"),
        ("tiling", "output.storage = 3", "not a layout"),
        ("tiling", "output.storage = 2", "span.size"),
        ("tiling", "output.tile[3] = 0", "tensor.tile"),
        ("tiling", "output.tile[1] = 6", "tensor.tile"),
        ("tiling", "shape[6] = 2**32 - 1", "4 GiB"),
        ("tiling", "shape[0] = 0", "span.size"),
        ("tiling", "factor = float('nan')", "factor"),
        ("tiling", "zero_point = 128", "zero_point"),
        ("tiling", "rounding = 4", "rounding"),
        ("tiling", "fill = -129", "fill"),
        ("untiling", "factor = 0", "factor"),
        ("untiling", "header.opcode = 7", "not a conversion"),
        ("untiling", "input.span.size -= 16", "span.size"),
        ("untiling", "output.strides[7] = 82", "multiple of the element"),
        ("untiling", "output.strides[7] = 72", "elements overlap"),
        ("untiling", "output.strides[6] += 4", "span.size"),
    ],
)
def test_a_damaged_field_is_refused_by_name(rig, device, job, damage, named):
    struct, make = JOBS[job]
    with make() as ports:
        before = rig.wait(ports.run(device))
        desc = struct.from_buffer_copy(ports.plan.steps[0].descriptor)
        exec(f"desc.{damage}", {"desc": desc})
        with pytest.raises(DeviceFault, match=f"refused.*{named}"):
            rig.wait(ports.run(device, bytes(desc)))
        assert rig.wait(ports.run(device)) == before


@pytest.mark.parametrize("field", ["opcode", "abi_version"])
def test_an_unknown_operation_is_unsupported(rig, device, field):
    with JOBS["histogram"][1]() as ports:
        desc = HistogramDesc.from_buffer_copy(ports.plan.steps[0].descriptor)
        setattr(desc.header, field, 99)
        with pytest.raises(Unsupported, match=r"header\.opcode"):
            rig.wait(ports.run(device, bytes(desc)))


def test_bad_addresses_are_refused(rig, device):
    with JOBS["histogram"][1]() as ports:
        image, counts, workspace = ports.relocations
        for relocations, error, named in [
            ([image, counts], DeviceFault, "nonzero"),
            ([image, counts._replace(offset=8), workspace], DeviceFault, "misaligned"),
            ([image, workspace._replace(slot=counts.slot), workspace], DeviceFault, "overlaps"),
            ([image._replace(offset=image.offset + 1), counts, workspace], DeviceFault, "mapped"),
            ([image._replace(slot=ctypes.sizeof(HistogramDesc) - 7)], DeviceFault, "malformed"),
            ([image] * 65, DeviceFault, "malformed"),
            ([image._replace(offset=image.block.size)], ResourceExhausted, "could not map"),
        ]:
            with pytest.raises(error, match=named):
                rig.wait(ports.run(device, relocations=relocations))


@pytest.mark.parametrize("job", JOBS)
def test_random_damage_never_escapes_the_ports(rig, device, job):
    choose = random.Random(job)
    outcomes = set()
    with JOBS[job][1]() as ports:
        for _ in range(1500):
            damaged = bytearray(ports.plan.steps[0].descriptor)
            at = choose.randrange(112, min(len(damaged), 336), 4)
            value = choose.choice([0, 1, 2, 3, 4, 5, 19, 4096, 2**31 - 1, 2**31, 2**32 - 1])
            damaged[at : at + 4] = value.to_bytes(4, "little")
            try:
                rig.wait(ports.run(device, bytes(damaged)))
                outcomes.add("ran")
            except DeviceFault as fault:
                outcomes.add(str(fault).partition(" (")[0])
    assert outcomes == {"ran", "the firmware refused the job"}
