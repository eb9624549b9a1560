"""Converts between dataclasses and protobuf messages, matching their fields by name.

An enum member `Foo.BAR` is `FOO_BAR`. A union is a message with a oneof `kind`, whose fields have
message types named like the classes. An optional tuple is a message with a list of `values`,
and with a `rule` too if an enum may stand in its place.
"""

import dataclasses
import re
from collections.abc import Callable, Sized
from enum import Enum
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast, get_args

from google.protobuf.message import Message

from evkernels.contract import Operation
from evkernels.descriptor import MAX_RELOCATIONS
from evkernels.errors import field_path
from evkernels.ops import CONTRACTS
from evkernels.pacing import paced
from evkernels.ports import MAX_INPUTS
from evkernels.spec import TensorSpec
from evkernels.values import alternatives, cached, field_types, is_list_or_rule, is_list_type
from evrun.errors import InvalidRequest, Unsupported
from evrun.wire.records import first_unknown_field, is_unpacked_list

T = TypeVar("T")
EnumT = TypeVar("EnumT", bound=Enum)
MessageT = TypeVar("MessageT", bound=Message)

_Decoder = Callable[[Any, str, bool], Any]  # takes protobuf's value, its path, and `strict`

# No list in a request is longer, so a hostile one is refused before it becomes objects.
_MAX_LIST = 4096
_MAX_INTEGERS = 64  # the longest is a shape
_OTHER_LIMITS = {
    "Request.inputs": MAX_INPUTS,
    "Request.input_ports": MAX_INPUTS,
    "Request.outputs": MAX_RELOCATIONS,
    "Step.inputs": MAX_INPUTS,
    "Step.input_ports": MAX_INPUTS,
    "Step.outputs": MAX_RELOCATIONS,
    "Graph.inputs": MAX_INPUTS,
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
        for item in paced(items):
            encode(item, container.add())
    else:
        container.extend(items)


def decode(cls: type[T], message: Message, path: str = "", *, strict: bool = True) -> T:
    """Builds a dataclass. A refusal names its field under `path`.

    A strict decoding refuses fields that it does not know: ignoring one could change a result.
    """
    arguments, missing = {}, ""
    for name, has_presence, is_enum, decode_field in _fields(cls, type(message)):
        raw = getattr(message, name) if not has_presence or message.HasField(name) else None
        if raw is None or (is_enum and raw == 0):
            missing = missing or (name if name in _required_fields(cls) else "")
        elif decode_field:
            arguments[name] = decode_field(raw, field_path(path, name), strict)
        else:
            arguments[name] = raw
    if strict:
        require_known_fields(message, path)  # only now is it known to be quick to serialise
    if missing:
        raise InvalidRequest(field_path(path, missing), "is required")
    try:
        return cls(**arguments)
    except InvalidRequest as error:
        raise InvalidRequest(field_path(path, error.field), error.reason) from None


def decode_case(classes: tuple[type, ...], message: Message, path: str, strict: bool) -> Any:
    """Builds whichever of `classes` the message's oneof holds."""
    value: Any = None
    name = message.WhichOneof("kind")
    if name and (cls := _case_classes(classes, type(message)).get(name)):
        # An operation's parameters are named as the SDK's caller wrote them.
        where = path.rpartition(".")[0] if issubclass(cls, Operation) else path
        value = decode(cls, getattr(message, name), where, strict=strict)
    require_known_fields(message, path)
    if value is None:
        raise InvalidRequest(
            path, f"needs one of {', '.join(_case_fields(type(message)).values())}"
        )
    return value


def enum_number(message: Message, name: str, member: str) -> Any:
    """The number that the message's enum field has for a member such as "rgb"."""
    enum = message.DESCRIPTOR.fields_by_name[name].enum_type
    assert enum
    return enum.values_by_name[f"{_prefix(enum.name)}_{member.upper()}"].number


def enum_in(enum: type[EnumT], message: Message, name: str) -> EnumT | None:
    """The member in that field, or None if it is unspecified."""
    if not (number := getattr(message, name)):
        return None
    return cast(
        EnumT, _enum_decoder(enum, message.DESCRIPTOR.fields_by_name[name])(number, name, True)
    )


def count_entries(message: Message, path: str = "") -> int:
    """How many messages and strings are in its lists, and in those of its single messages.

    It looks inside no list, so it is quick. It refuses one that is too long, as `decode` would.
    """
    count = 0
    for field, value in message.ListFields():
        if isinstance(value, Message):
            is_operation = "Operation" in (message.DESCRIPTOR.name, value.DESCRIPTOR.name)
            count += count_entries(value, path if is_operation else field_path(path, field.name))
        elif is_unpacked_list(field, value):
            where = path if field.name == "values" else field_path(path, field.name)
            _require_length(value, _most_entries(field), where)
            count += len(value)
    return count


def require_known_fields(message: Message, path: str = "", serialised: bytes = b"") -> None:
    number = first_unknown_field(message, serialised or message.SerializeToString())
    if number is not None:
        raise Unsupported(
            path,
            f"{message.DESCRIPTOR.name} has a field numbered {number}, which only a newer evrun "
            "knows",
        )


class _Field(NamedTuple):
    name: str
    has_presence: bool
    is_enum: bool
    decode: _Decoder | None  # None if protobuf's value is ours too


@cached
def _fields(cls: Any, message_type: Any) -> tuple[_Field, ...]:
    fields = []
    for name, hint in field_types(cls).items():
        field = message_type.DESCRIPTOR.fields_by_name[name]
        fields.append(
            _Field(name, field.has_presence, bool(field.enum_type), _decoder(hint, field))
        )
    return tuple(fields)


def _decoder(hint: Any, field: Any) -> _Decoder | None:
    allowed = alternatives(hint)
    if allowed == (Operation,):
        allowed = tuple(contract.parameters for contract in CONTRACTS)
    if is_list_or_rule(allowed):
        rule = _enum_decoder(allowed[1], field.message_type.fields_by_name["rule"])
        return partial(_list_or_rule, _list_decoder(allowed[0], field), rule)
    if is_list_type(allowed[0]):
        return _list_decoder(allowed[0], field)
    if field.message_type:
        if "kind" in field.message_type.oneofs_by_name:
            return partial(decode_case, allowed)
        return lambda raw, path, strict: decode(allowed[0], raw, path, strict=strict)
    return _enum_decoder(allowed[0], field) if field.enum_type else None


@cached
def _enum_decoder(enum: type[Enum], field: Any) -> _Decoder:
    members = {field.enum_type.values_by_name[_enum_name(member)].number: member for member in enum}

    def decode_enum(raw: int, path: str, _: bool) -> Enum:
        if raw not in members:
            raise InvalidRequest(path, f"{raw} is not a value of {field.enum_type.full_name}")
        return members[raw]

    return decode_enum


def _list_decoder(hint: Any, field: Any) -> _Decoder:
    item_hint = get_args(hint)[0]
    most = _MAX_INTEGERS if item_hint is int else _most_entries(field)
    decode_item = None if item_hint in (int, float, str) else _decoder(item_hint, field)

    def decode_list(raw: Any, path: str, strict: bool) -> tuple[Any, ...]:
        items = getattr(raw, "values") if isinstance(raw, Message) else raw  # noqa: B009
        _require_length(items, most, path)
        # Equal entries become one object, since a column's chunks are mostly alike.
        distinct: dict[Any, Any] = {}
        if item_hint is str:
            return tuple([distinct.setdefault(item, item) for item in paced(items)])
        if not decode_item:
            return tuple(items)
        values = []
        for index, item in enumerate(paced(items)):
            key = item.SerializeToString() if item_hint is TensorSpec else index
            if key not in distinct:
                distinct[key] = decode_item(item, f"{path}[{index}]", strict)
            values.append(distinct[key])
        return tuple(values)

    return decode_list


def _list_or_rule(
    decode_list: _Decoder, decode_rule: _Decoder, raw: Any, path: str, strict: bool
) -> Any:
    if not raw.rule:
        return decode_list(raw, path, strict)
    if raw.values:
        raise InvalidRequest(path, f"takes values or a rule, got both: {len(raw.values)} values")
    return decode_rule(raw.rule, path, strict)


@cached
def _most_entries(field: Any) -> int:
    return _OTHER_LIMITS.get(field.full_name.removeprefix("evrun.v1."), _MAX_LIST)


def _require_length(items: Sized, most: int, path: str) -> None:
    if len(items) > most:
        raise InvalidRequest(path, f"may have at most {most} entries, got {len(items)}")


@cached
def _enum_name(member: Enum) -> str:
    return f"{_prefix(type(member).__name__)}_{member.name}"


@cached
def _prefix(enum_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", enum_name).upper()


@cached
def _case_fields(message_type: Any) -> dict[str, str]:
    """The oneof's field for each class name."""
    return {field.message_type.name: field.name for field in message_type.DESCRIPTOR.fields}


@cached
def _case_classes(classes: tuple[type, ...], message_type: Any) -> dict[str, type]:
    """The class for each of the oneof's fields."""
    return {_case_fields(message_type)[cls.__name__]: cls for cls in classes}


@cached
def _required_fields(cls: Any) -> frozenset[str]:
    fields = dataclasses.fields(cls)
    return frozenset(field.name for field in fields if field.default is dataclasses.MISSING)
