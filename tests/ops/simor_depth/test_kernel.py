"""SimorDepth gives the model's bytes on every tier, and judges its calibration."""

import itertools

import numpy as np
import pytest

from evkernels.admission import Request, admit
from evkernels.ops.simor_depth.contract import SimorDepthDesc
from evrun import DeviceFault, InvalidRequest, ops
from reference.simor_depth import simor_depth
from tests.ops.rig import Bound
from tests.ops.simor_depth.frames import depth_bytes, stereo_frame
from tests.support.images import packed

LARGEST, SMALLEST = np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal


def check(rig, frame):
    rig.check(ops.SimorDepth(), list(map(packed, frame)), (), depth_bytes(frame))


def bound(frame):
    inputs = list(map(packed, frame))
    return Bound(admit(Request(ops.SimorDepth(), tuple(one.spec for one in inputs))), inputs)


def test_the_model_gives_known_values():
    y, u, v, disparity, *calibration = stereo_frame(8, 8, bf=1000, f=500, cx=1, cy=2)
    y[0, :3], u[0, :2], v[0, :2] = (16, 235, 81), (128, 90), (128, 240)
    disparity[0, :3] = 0, 64, 12_800
    rgb, depth, xyz = simor_depth(y, u, v, disparity, *calibration)
    assert rgb[0, :3].tolist() == [[0, 0, 0], [255, 255, 255], [255, 0, 0]]
    assert depth[0, :3].tolist() == [0, 500, 3]
    expected = [[np.nan] * 3, [0, -0.002, 0.5], [5e-6, -1e-5, 0.0025]]
    np.testing.assert_allclose(xyz[0, :3], expected, rtol=1e-6)


def test_every_tail(rig):
    for width in range(8, 36, 2):
        check(rig, stereo_frame(8 + width % 6, width))


@pytest.mark.parametrize("size", [(8, 2048), (1536, 8)], ids=str)
def test_the_longest_sides(rig, size):
    check(rig, stereo_frame(*size, cx=1023.3, cy=-700.7))


def test_every_disparity_and_every_luma_at_the_ends_of_chroma(rig):
    y, u, v, disparity, *calibration = stereo_frame(256, 256, bf=70_000.25)
    disparity.flat = np.arange(65536)
    y[:] = np.arange(256)
    for row, ends in enumerate(itertools.product((0, 128, 255), repeat=2)):
        u[row], v[row] = ends
    check(rig, [y, u, v, disparity, *calibration])


@pytest.mark.parametrize(
    "calibration",
    [
        {"bf": LARGEST},  # z is infinite, and is multiplied by zero at the centre
        {"f": SMALLEST},  # so is 1 / f
        {"bf": SMALLEST, "f": SMALLEST},  # z is zero
        {"bf": 1e-38, "f": 2.0},  # subnormal results
        {"cx": LARGEST, "cy": -LARGEST, "f": LARGEST},
        {"bf": 65535.5 / 32},
        {"bf": 0.5 / 32},  # a tie, and depths that round to zero
    ],
    ids=str,
)
def test_extreme_calibration_gives_the_same_bytes_everywhere(rig, calibration):
    for cx in (3, 20):  # in a vector, and in a tail
        check(rig, stereo_frame(8, 22, **{"cx": cx, **calibration}))


@pytest.mark.parametrize(
    ("name", "field", "rule", "finite_values"),
    [
        ("bf", "inputs[4][0]", "bf must be positive and finite", ["0.0", "-0.0", "-0.1"]),
        ("f", "inputs[5][0]", "projection's f must be positive and finite", ["0.0", "-1e-45"]),
        ("cx", "inputs[5][1]", "projection's cx must be finite", []),
        ("cy", "inputs[5][2]", "projection's cy must be finite", []),
    ],
)
def test_bad_calibration_is_named(rig, name, field, rule, finite_values):
    device = next(iter(rig.devices.values()))
    for value in ("nan", "inf", "-inf", *finite_values):
        frame = stereo_frame(8, 8, **{name: float(value)})
        with bound(frame) as job, pytest.raises(InvalidRequest) as raised:
            rig.wait(job.run(device))
        assert (raised.value.field, raised.value.reason) == (field, f"{rule}, got {value}")


@pytest.mark.parametrize(("side", "too_long"), [("width", 2050), ("height", 1538)])
def test_the_firmware_checks_the_sides_again(rig, side, too_long):
    device = next(iter(rig.devices.values()))
    with bound(stereo_frame(8, 8)) as job:
        for extent, said in ((6, side), (9, side), (too_long, side), (10, "span.size")):
            desc = SimorDepthDesc.from_buffer_copy(job.descriptor)
            setattr(desc, side, extent)
            with pytest.raises(DeviceFault, match=said):
                rig.wait(job.run(device, bytes(desc)))
