"""A parameter is written by hand in the dataclass, the proto and the C struct. They must agree."""

import ctypes
import dataclasses
import os
import re
import subprocess
from enum import Enum
from pathlib import Path
from typing import get_args

from evkernels import descriptor
from evkernels.admission import Request
from evkernels.contract import Operation
from evkernels.graph import GraphRequest
from evkernels.operands import columns, tensors
from evkernels.ops import CONTRACTS, FIRMWARE_CONTRACTS
from evkernels.ops.box_decode import descriptor as box_decode
from evkernels.ops.features import descriptor as features
from evkernels.ops.preproc import descriptor as preproc
from evkernels.ops.simor_depth import contract as simor_depth
from evkernels.ops.superpoint import descriptor as superpoint
from evkernels.ops.tracker import contract as tracker
from evkernels.ops.value_histogram import descriptor as value_histogram
from evkernels.ports import MAX_CHUNKS
from evkernels.values import alternatives, field_types, is_list_or_rule, is_list_type
from evrun import Status, ops
from evrun.daemon.devices.soft import protocol as soft_protocol
from evrun.v1 import graph_pb2, job_pb2, operations_pb2, runtime_pb2

FIRMWARE = Path(__file__).parents[2] / "firmware"


def snake_case(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def python_view():
    """The value that Python expects of each C expression."""
    expected = {
        "EVFW_MAGIC": descriptor.MAGIC,
        "EVFW_MAX_WORKERS": descriptor.MAX_WORKERS,
        "SOFT_MAX_RELOCATIONS": descriptor.MAX_RELOCATIONS,
        "SOFT_MAX_DESCRIPTOR": descriptor.MAX_DESCRIPTOR_BYTES,
        "COLUMN_MAX_CHUNKS": MAX_CHUNKS,
    }
    for struct in descriptor.Struct.__subclasses__():
        name = f"struct evfw_{snake_case(struct.__name__)}"
        expected[f"sizeof({name})"] = ctypes.sizeof(struct)
        for field, _ in struct._fields_:
            expected[f"offsetof({name}, {field})"] = getattr(struct, field).offset
            expected[f"sizeof((({name} *)0)->{field})"] = getattr(struct, field).size
    for enum in (ops.InputFormat, ops.OutputFormat, ops.Interpolation, ops.ColorMatrix):
        expected |= {f"({m.name}) /* {enum.__name__} */": descriptor.wire_code(m) for m in enum}
    expected |= {dtype.name: code for code, dtype in enumerate(preproc.DTYPES)}
    expected |= {layout.name: layout for layout in preproc.WireLayout}
    expected |= {f"TENSOR_{dtype.name}": code for code, dtype in enumerate(tensors.TYPES)}
    expected |= {f"TENSOR_{storage.name}": storage for storage in tensors.TensorStorage}
    expected |= {f"ROUND_{mode.name}": descriptor.wire_code(mode) for mode in ops.Rounding}
    expected |= {f"COLUMN_{dtype.name}": code for code, dtype in enumerate(columns.TYPES)}
    expected |= {f"REDUCE_{kind.name}": descriptor.wire_code(kind) for kind in ops.ReduceKind}
    expected |= {f"BINS_{source.name}": source for source in value_histogram.BoundsSource}
    for limit in ("MAX_BINS", "MAX_LITERAL_EDGES", "MAX_LOCAL_BINS"):
        expected[f"VALUE_HISTOGRAM_{limit}"] = getattr(value_histogram, limit)
    for limit in ("MAX_SIDE", "MAX_CROPS", "MAX_BOX_TAPS"):
        expected[f"PREPROC_{limit}"] = getattr(preproc, limit)
    for limit in ("SIDE", "CAPACITY", "WINDOW_HALF", "ITERATIONS", "PYRAMID_LEVELS", "ERROR"):
        expected[f"TRACKER_MAX_{limit}"] = getattr(tracker, f"MAX_{limit}")
    expected["TRACKER_MIN_SIDE"] = tracker.MIN_SIDE
    for limit in ("MIN_SIDE", "MAX_WIDTH", "MAX_HEIGHT"):
        expected[f"SIMOR_{limit}"] = getattr(simor_depth, limit)
    expected |= {f"SUPERPOINT_{name}": n for name, n in vars(superpoint).items() if name.isupper()}
    for profile in set(ops.SuperPointProfile) - {ops.SuperPointProfile.A65_V1}:
        expected[f"SUPERPOINT_{profile.name}"] = descriptor.wire_code(profile)
    expected |= {f"FEATURES_{e.name}": descriptor.wire_code(e) for e in ops.FeatureEncoding}
    expected |= {f"FEATURES_{name}": n for name, n in vars(features).items() if name.isupper()}
    expected |= {f"BOX_{name}": n for name, n in vars(box_decode).items() if name.isupper()}
    for enum in (box_decode.Coding, box_decode.Background, box_decode.Extra):
        expected |= {f"{enum.__name__.upper()}_{member.name}": member for member in enum}
    expected |= {f"ACTIVATION_{a.name}": descriptor.wire_code(a) for a in ops.ScoreActivation}
    kinds = "MAP", "UNMAP", "SUBMIT", "PAUSE", "RESUME", "FOLLOW"
    limits = "MAX_FOLLOWERS", "MAX_FOLLOWER_BYTES"
    for name in (*kinds, *limits, "RAN", "BAD_SUBMISSION", "NOT_MAPPED", "PAUSED"):
        expected[f"SOFT_{name}"] = getattr(soft_protocol, name)
    expected |= {f"EVFW_{status.name}": status for status in descriptor.FirmwareStatus}
    expected |= {f"EVFW_ISA_{isa.upper()}": n for n, isa in enumerate(descriptor.ISA_NAMES)}
    return expected | {f"opcode_of_{c.name}": c.opcode for c in FIRMWARE_CONTRACTS}


def test_ctypes_mirrors_match_the_compiler(tmp_path):
    expected = python_view()
    headers = [
        "evfw/entry.h",
        FIRMWARE / "ports/linux/protocol.h",
        *FIRMWARE.glob("*/*/descriptor.h"),
        "ops/table.h",
    ]
    lines = ["#define OPERATION(opcode, name) enum { opcode_of_##name = opcode };"]
    lines += [f'#include "{header}"' for header in headers]
    lines += ["#include <stdio.h>", "int main(void) {"]
    lines += [f'printf("%ld\\n", (long)({expression}));' for expression in expected]
    (tmp_path / "probe.c").write_text("\n".join([*lines, "}"]))
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run(
        [*compiler, "-I", FIRMWARE / "include", "-I", FIRMWARE, "probe.c"],
        cwd=tmp_path,
        check=True,
    )
    printed = subprocess.check_output(tmp_path / "a.out").split()
    assert dict(zip(expected, map(int, printed), strict=True)) == expected


def check_message(classes, message, defaults_are_optional=True):
    if "kind" in message.oneofs_by_name:
        cases = {field.message_type.name: field.message_type for field in message.fields}
        assert set(cases) == {cls.__name__ for cls in classes}
        for cls in classes:
            check_message([cls], cases[cls.__name__])
        return
    (cls,) = classes
    assert set(message.fields_by_name) == set(field_types(cls)), cls
    for declared in dataclasses.fields(cls):
        field = message.fields_by_name[declared.name]
        if defaults_are_optional and declared.default not in (dataclasses.MISSING, ()):
            assert field.has_presence, f"{field.full_name} has a default, so it must be optional"
        check_field(field_types(cls)[declared.name], field, defaults_are_optional)


def check_field(hint, field, defaults_are_optional):
    allowed = alternatives(hint)
    if allowed == (Operation,):
        allowed = [contract.parameters for contract in CONTRACTS]
    if is_list_or_rule(allowed):
        check_field(allowed[1], field.message_type.fields_by_name["rule"], defaults_are_optional)
    if is_list_type(allowed[0]):
        items = field.message_type.fields_by_name["values"] if field.has_presence else field
        check_field(get_args(allowed[0])[0], items, defaults_are_optional)
    elif field.message_type:
        check_message(allowed, field.message_type, defaults_are_optional)
    elif issubclass(allowed[0], Enum):
        prefix = snake_case(allowed[0].__name__).upper()
        names = [f"{prefix}_{name}" for name in ("UNSPECIFIED", *allowed[0].__members__)]
        assert list(field.enum_type.values_by_name) == names
    else:
        assert (field.type == field.TYPE_DOUBLE) == (allowed[0] is float), field.full_name


def test_dataclasses_match_their_messages():
    check_message([GraphRequest], graph_pb2.Graph.DESCRIPTOR)
    check_message([Request], job_pb2.Request.DESCRIPTOR)
    check_message([c.facts for c in CONTRACTS if c.facts], operations_pb2.Facts.DESCRIPTOR)
    check_message([Status], runtime_pb2.GetStatusResponse.DESCRIPTOR, defaults_are_optional=False)
