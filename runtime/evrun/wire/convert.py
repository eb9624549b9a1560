"""Converts between dataclasses and protobuf messages, matching their fields by name.

An enum member `Foo.BAR` is `FOO_BAR`. A union is a message with a oneof `kind`, whose fields have
message types named like the classes. An optional tuple is a message with a list of `values`,
and with a `rule` too if an enum may stand in its place.
"""

import dataclasses
import re
from enum import Enum
from typing import Any, TypeVar, get_args

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from evkernels.contract import Operation
from evkernels.errors import field_path
from evkernels.ops import CONTRACTS
from evkernels.ports import MAX_INPUTS
from evkernels.values import alternatives, cached, field_types, is_list_or_rule, is_list_type
from evrun.errors import InvalidRequest, Unsupported

T = TypeVar("T")
MessageT = TypeVar("MessageT", bound=Message)

# No other list in any request is longer, so a hostile one is refused before it becomes objects.
_MAX_LIST = 4096
_LONGER_LISTS = {
    f"evrun.v1.{field}": MAX_INPUTS
    for field in (
        "Request.inputs",
        "Request.input_ports",
        "Step.inputs",
        "Step.input_ports",
        "Graph.inputs",
    )
}


def encode(value: object, message: MessageT) -> MessageT:
    """Fills `message` from a dataclass, and returns it."""
    message.SetInParent()
    if "kind" in message.DESCRIPTOR.oneofs_by_name:
        encode(value, getattr(message, _case_fields(type(message))[type(value).__name__]))
        return message
    for name in field_types(type(value)):
        item = getattr(value, name)
        field = message.DESCRIPTOR.fields_by_name[name]
        if item is None:
            continue
        if isinstance(item, tuple):
            _encode_list(item, getattr(message, name))
        elif field.message_type and isinstance(item, Enum):
            getattr(message, name).rule = _enum_name(item)
        elif field.message_type:
            encode(item, getattr(message, name))
        else:
            setattr(message, name, _enum_name(item) if isinstance(item, Enum) else item)
    return message


def _encode_list(items: tuple[Any, ...], container: Any) -> None:
    if isinstance(container, Message):
        container.SetInParent()
        container = getattr(container, "values")  # noqa: B009 (only wrappers have it)
    if items and dataclasses.is_dataclass(items[0]):
        for item in items:
            encode(item, container.add())
    else:
        container.extend(items)


def decode(cls: type[T], message: Message, path: str = "", *, strict: bool = True) -> T:
    """Builds a dataclass. A refusal names its field under `path`.

    A strict decoding refuses fields that it does not know: ignoring one could change a result.
    """
    if strict:
        _require_known_fields(message, path)
    arguments = {}
    for name, hint in field_types(cls).items():
        field, where = message.DESCRIPTOR.fields_by_name[name], field_path(path, name)
        present = not field.has_presence or message.HasField(name)
        raw = getattr(message, name)
        if present and not (field.enum_type and raw == 0):
            arguments[name] = _decode_field(hint, field, raw, where, strict)
        elif name in _required_fields(cls):
            raise InvalidRequest(where, "is required")
    try:
        return cls(**arguments)
    except InvalidRequest as error:
        raise InvalidRequest(field_path(path, error.field), error.reason) from None


def decode_case(classes: tuple[type, ...], message: Message, path: str, *, strict: bool) -> Any:
    """Builds whichever of `classes` the message's oneof holds."""
    _require_known_fields(message, path)
    fields = _case_fields(type(message))
    for cls in classes:
        if message.HasField(name := fields[cls.__name__]):
            # An operation's parameters are named as the SDK's caller wrote them.
            where = path.rpartition(".")[0] if issubclass(cls, Operation) else path
            return decode(cls, getattr(message, name), where, strict=strict)
    raise InvalidRequest(path, f"needs one of {', '.join(fields.values())}")


def _decode_field(hint: Any, field: Any, raw: Any, path: str, strict: bool) -> Any:
    allowed = alternatives(hint)
    if allowed == (Operation,):
        allowed = tuple(contract.parameters for contract in CONTRACTS)
    if is_list_or_rule(allowed) and raw.rule:
        if raw.values:
            raise InvalidRequest(
                path, f"takes values or a rule, got both: {len(raw.values)} values"
            )
        rule = raw.DESCRIPTOR.fields_by_name["rule"]
        return _decode_field(allowed[1], rule, raw.rule, path, strict)
    if is_list_type(allowed[0]):
        items = getattr(raw, "values") if isinstance(raw, Message) else raw  # noqa: B009
        if len(items) > (most := _LONGER_LISTS.get(field.full_name, _MAX_LIST)):
            raise InvalidRequest(path, f"may have at most {most} entries, got {len(items)}")
        item_hint = get_args(allowed[0])[0]
        if item_hint in (int, float, str):
            return tuple(items)
        return tuple(
            _decode_field(item_hint, field, item, f"{path}[{index}]", strict)
            for index, item in enumerate(items)
        )
    if isinstance(raw, Message):
        if "kind" in raw.DESCRIPTOR.oneofs_by_name:
            return decode_case(allowed, raw, path, strict=strict)
        return decode(allowed[0], raw, path, strict=strict)
    if field.enum_type:
        for member in allowed[0]:
            if field.enum_type.values_by_name[_enum_name(member)].number == raw:
                return member
        raise InvalidRequest(path, f"{raw} is not a value of {field.enum_type.full_name}")
    return raw


def _require_known_fields(message: Message, path: str) -> None:
    if unknown := UnknownFieldSet(message):
        raise Unsupported(
            path,
            f"{message.DESCRIPTOR.name} has a field numbered {unknown[0].field_number}, which "
            "only a newer evrun knows",
        )


@cached
def _enum_name(member: Enum) -> str:
    prefix = re.sub(r"(?<!^)(?=[A-Z])", "_", type(member).__name__).upper()
    return f"{prefix}_{member.name}"


@cached
def _case_fields(message_type: Any) -> dict[str, str]:
    """The oneof's field for each class name."""
    return {field.message_type.name: field.name for field in message_type.DESCRIPTOR.fields}


@cached
def _required_fields(cls: Any) -> frozenset[str]:
    fields = dataclasses.fields(cls)
    return frozenset(field.name for field in fields if field.default is dataclasses.MISSING)
