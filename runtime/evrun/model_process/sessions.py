"""Opens ONNX Runtime's sessions, and puts its errors into words that a client may see."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime

Session = Any

_ONLY_FATAL = 4  # the daemon's log is JSON, and every error is raised as well
_LONGEST_CAUSE = 600
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Error in execution: |Load model from .*? failed:"
    r"|\S*/\S+\.(?:cc|cpp|h):\d+ (?:[^(\n]*\(.*?\)(?: const)?(?: \[with .*?\])? )?"
)


def open_session(file: Path, data: Mapping[str, bytes], threads: int) -> Session:
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_ONLY_FATAL)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False  # it never gives back what the largest job needed
    options.enable_mem_pattern = False  # its one block for each shape would fragment the heap
    if data:
        sizes = [len(contents) for contents in data.values()]
        options.add_external_initializers_from_files_in_memory([*data], [*data.values()], sizes)
    # Without the last, a failure prints to standard output and is tried a second time.
    return onnxruntime.InferenceSession(
        str(file), options, providers=["CPUExecutionProvider"], enable_fallback=0
    )


def cause_of(error: Exception, file: Path) -> str:
    """It leaves out the host's paths, and the places in ONNX Runtime's source."""
    text = str(error)
    for folder in sorted({str(file.parent), str(file.resolve().parent)}, key=len, reverse=True):
        text = text.replace(f"{folder}/", "").replace(folder, ".")
    words = " ".join(_NOISE.sub("", text).split())[:_LONGEST_CAUSE].rstrip(".")
    return "".join(letter if letter.isprintable() else "?" for letter in words)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(re.search("bad_alloc|to allocate", str(error)))
