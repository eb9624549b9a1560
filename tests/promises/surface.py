"""Lists what programs may rely on. `make promises` adds to the record."""

import dataclasses
import enum
import inspect
import typing
from pathlib import Path

import evrun
from evkernels.catalogue import EXACT, cases_of
from evkernels.ops import CONTRACTS, contract_of
from evrun import media, ops, stages, sync
from evrun.cli import app

RECORD = Path(__file__).with_name("surface.txt")

# Programs get these from evrun, and never construct one.
_HANDED_OUT = {
    *("Buffer", "Client", "DeviceTensor", "Job", "Plan", "Result", "Status", "RoiFacts"),
    *("Camera", "Ready", "Results", "SourceStats"),
    *("CameraStatus", "Observation", "Observations", "Detections", "Classifications"),
    *("ModelInfo", "ModelPort"),
}
_LOADED_LATE = {"SourceStats": media.SourceStats}  # the SDK names it without importing it
_PROTOCOLS = {
    *("__aenter__", "__aiter__", "__anext__", "__array__", "__await__", "__dlpack__"),
    *("__enter__", "__getitem__", "__iter__", "__len__", "__next__"),
}


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith(("evrun", "evkernels"))


def _parameters(name, function):
    """A line for each, so that adding a parameter changes no other line."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(given):
        default = "" if parameter.default is parameter.empty else f"={_shown(parameter.default)}"
        form = {
            parameter.POSITIONAL_ONLY: f"{place}",
            parameter.POSITIONAL_OR_KEYWORD: f"{place}, {parameter.name}",
            parameter.VAR_POSITIONAL: "*",
            parameter.KEYWORD_ONLY: parameter.name,
            parameter.VAR_KEYWORD: "**",
        }[parameter.kind]
        yield f"{name}({form}{default})"


def _shown(value):
    return repr(value.value if isinstance(value, enum.Enum) else value)


def _function(name, function):
    yield f"{name}()" + " async" * inspect.iscoroutinefunction(function)
    yield from _parameters(name, function)


def _classes_in(hint):
    if inspect.isclass(hint) and _is_ours(hint):
        yield hint
    for argument in typing.get_args(hint):
        yield from _classes_in(argument)


def _attribute(name, hint, exported):
    """With what can be reached through it, and has no public name of its own."""
    yield name
    for cls in set(_classes_in(hint)) - exported:
        if issubclass(cls, enum.Enum):
            yield from (f"{name} may be {_shown(member)}" for member in cls)
        else:
            yield from _members(name, cls, exported)


def _members(name, cls, exported):
    own = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        own |= vars(base)
    if dataclasses.is_dataclass(cls):
        own |= dict.fromkeys(field.name for field in dataclasses.fields(cls))
    hints = typing.get_type_hints(cls)
    for member, value in (dict.fromkeys(hints) | own).items():
        path = f"{name}.{member}"
        if member in _PROTOCOLS:
            yield path
        elif member.startswith("_"):
            continue
        elif isinstance(value, enum.Enum):
            yield f"{path} = {_shown(value)}"
        elif inspect.isfunction(value) or isinstance(value, classmethod):
            yield from _function(path, getattr(cls, member))
        else:
            is_property = isinstance(value, property)
            hint = (
                typing.get_type_hints(value.fget, localns=_LOADED_LATE)["return"]
                if is_property
                else hints.get(member)
            )
            yield from _attribute(path, hint, exported)


def _class(name, cls, exported):
    yield name
    yield from _members(name, cls, exported)
    if issubclass(cls, Exception):
        bases = (base for base in cls.__mro__[1:] if base in exported or not _is_ours(base))
        yield from (
            f"{name} is a {base.__name__}" for base in bases if base not in Exception.__mro__
        )
    elif not issubclass(cls, enum.Enum) and cls.__name__ not in _HANDED_OUT:
        yield from _parameters(name, cls)


def _python():
    modules = (evrun, ops, media, stages, sync)
    named = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    exported = set(named.values())
    for name, thing in named.items():
        if inspect.isclass(thing):
            yield from _class(name, thing, exported)
        elif callable(thing):
            yield from _function(name, thing)


def _operations():
    for op in {job.op for case in cases_of(EXACT) for job in case.jobs}:
        name, contract = f"evrun.ops.{type(op).__name__}", contract_of(op)
        for side, ports in (("takes", contract.input_ports), ("gives", contract.output_ports)):
            yield f"{name} {side} {', '.join(ports(op))}"
    for contract in CONTRACTS:
        name = f"evrun.ops.{contract.parameters.__name__}"
        yield from (f"{name} also takes {port}" for port in contract.optional_ports)
        yield f"{name} runs on {contract.targets[0]} by default"
        yield from (f"{name} runs on {target}" for target in contract.targets)


def _command_line():
    for name, command in app.load_commands(app.SUMMARIES).commands.items():
        yield f"$ evrun {name}"
        for parameter in command.params:
            if parameter.param_type_name == "option" and not parameter.hidden:
                flags = *parameter.opts, *parameter.secondary_opts
                yield from (f"$ evrun {name} {flag}" for flag in flags)


def current():
    return {*_python(), *_operations(), *_command_line()}


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.write_text("\n".join(sorted(recorded() | current())) + "\n")
