"""The failures. Many real ones are a plain RuntimeError or ValueError, which NeatError is not."""

import json

ERROR_PIPELINE_SHAPE = "misconfig.pipeline_shape"
ERROR_INPUT_SHAPE = "misconfig.input_shape"
ERROR_RUNTIME_PULL = "runtime.pull"
ERROR_OUTPUT_TIMEOUT = "runtime.output_timeout"
ERROR_IO_PARSE = "io.parse"
ERROR_DISPATCHER_UNAVAILABLE = "infra.dispatcher_unavailable"
ERROR_DISPATCHER_UNAVAILABLE_LEGACY = "DispatcherUnavailable"
ERROR_ACCELERATOR_EXECUTION_FAILED = "infra.accelerator_execution_failed"

__all__ = ["NeatError", *(name for name in dir() if name.startswith("ERROR_"))]


class NeatError(Exception):
    pass


class NotModelled(BaseException):
    """The real one may accept this. Not an Exception, lest a client pass it on as a refusal."""


def neat_error(code, message):
    # The real messages run to several lines.
    error = NeatError(f"[{code}] {message}\n\nHow to fix:\n- Read the report.")
    error.error_code, error.repro_note, error.pipeline_string = code, message, ""
    error.report_json = json.dumps({"error_code": code})
    return error


def require(condition, message, kind=ValueError):
    if not condition:
        raise kind(message)


def modelled(condition, what):
    require(condition, f"the fake pyneat does not model {what}", NotModelled)
