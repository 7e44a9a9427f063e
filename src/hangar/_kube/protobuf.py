"""Kubernetes' own kinds as an API server stores them, read without an API server.

protobuf_fields.json is generated from k8s.io/api by `make protobuf-fields`.
"""

import base64
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from hangar._kube.objects import Object

MAGIC = b"k8s\0"
OBJECT, METADATA, SPEC, STATUS = 2, 1, 2, 3
"""The envelope's field for the object, and the fields that most kinds have."""

MALFORMED = (ValueError, TypeError, LookupError, OverflowError, RecursionError)
"""What decoding raises for bytes that no API server has written."""

_MANAGED_FIELDS = 17
_EPOCH = datetime.fromtimestamp(0, UTC)


class _Field(NamedTuple):
    name: str
    """Empty if JSON has its fields inline."""
    type: str
    if_zero: str


class _Schema(msgspec.Struct):
    kinds: dict[str, str]
    messages: dict[str, msgspec.Raw]


@cache
def _schema() -> _Schema:
    content = Path(__file__).with_name("protobuf_fields.json").read_bytes()
    return msgspec.json.decode(content, type=_Schema)


@cache
def _fields_of(message: str) -> dict[int, _Field]:
    return msgspec.json.decode(_schema().messages[message], type=dict[int, _Field])


def _parsed(message: bytes) -> list[tuple[int, Any]]:
    try:
        fields: Any = UnknownFieldSet(Empty.FromString(message))
    except DecodeError as error:
        raise ValueError("it is not protobuf") from error
    return [(field.field_number, field.data) for field in fields]


def field(value: bytes | None, *path: int) -> bytes:
    """By the numbers from the envelope down. Empty if the value is not in protobuf."""
    found = value.removeprefix(MAGIC) if value and value.startswith(MAGIC) else b""
    try:
        for number in path:
            found = dict(_parsed(found)).get(number, b"")
    except (ValueError, TypeError):
        return b""
    return found


def encoded(number: int, content: bytes) -> bytes:
    """A field of bytes, with a number below 16."""
    head, size = [number << 3 | 2], len(content)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + content


def with_field_of(value: bytes, other: bytes, number: int) -> bytes:
    """The stored object `value` with one of `other`'s top fields. None may be an integer."""
    own, others = (_parsed(field(one, OBJECT)) for one in (value, other))
    kept = [one for one in own if one[0] != number] + [one for one in others if one[0] == number]
    if not (own and others and all(isinstance(content, bytes) for _, content in kept)):
        return value
    spliced = b"".join(encoded(*one) for one in sorted(kept, key=lambda one: one[0]))
    envelope = dict(_parsed(value.removeprefix(MAGIC))) | {OBJECT: spliced}
    return MAGIC + b"".join(encoded(*one) for one in envelope.items())


def type_of(value: bytes) -> tuple[str, str]:
    """Its apiVersion and its kind."""
    names = dict(_parsed(field(value, 1)))
    return _value("string", names[1]), _value("string", names[2])


def metadata_of(value: bytes) -> Object:
    """Without managedFields, which are most of it."""
    return _message("meta.v1.ObjectMeta", field(value, OBJECT, METADATA), _MANAGED_FIELDS)


def decode(value: bytes) -> Object:
    """As the API would serve it in JSON. A field that is newer than the table shows its number."""
    api_version, kind = type_of(value)
    message = _schema().kinds.get(f"{api_version}/{kind}", "meta.v1.PartialObjectMetadata")
    return {"apiVersion": api_version, "kind": kind} | _message(message, field(value, OBJECT))


def _unknown(number: int, data: object) -> _Field:
    return _Field(f"field{number}", "[]int" if isinstance(data, int) else "[]bytes", "")


def _message(name: str, content: bytes, skipped: int = 0) -> Object:
    known = _fields_of(name)
    decoded: Object = {}
    for number, data in _parsed(content):
        if number == skipped:
            continue
        key, type_, if_zero = known.get(number) or _unknown(number, data)
        if type_.startswith("[]"):
            decoded.setdefault(key, []).append(_value(type_[2:], data))
        elif type_.startswith("{}"):
            pair = dict(_parsed(data))
            decoded.setdefault(key, {})[_value("string", pair[1])] = _value(
                type_[2:], pair.get(2, b"")
            )
        elif not key:
            decoded |= _value(type_, data)
        elif (value := _value(type_, data)) or value == {} or if_zero != "omit":
            decoded[key] = value
    return decoded


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _value(type_: str, data: Any) -> Any:
    match type_:
        case "string":
            return str(data, errors="replace")
        case "bytes":
            return base64.b64encode(data).decode()
        case "bool":
            return bool(data)
        case "int":
            return _signed(data)
        case "Items":
            return [_value("string", item) for _, item in _parsed(data)]
    return _message(type_, data) if "." in type_ else _scalar(type_, dict(_parsed(data)))


def _scalar(type_: str, fields: dict[int, Any]) -> Any:
    """The messages that JSON writes as one value."""
    if not fields:
        return None
    match type_:
        case "Time" | "MicroTime":
            since = timedelta(0, _signed(fields.get(1, 0)), fields.get(2, 0) // 1000)
            digits = "seconds" if type_ == "Time" else "microseconds"
            return (_EPOCH + since).isoformat(timespec=digits).replace("+00:00", "Z")
        case "Duration":
            return f"{_signed(fields[1]) / 1e9:g}s"
        case "IntOrString":
            return _value("string", fields[3]) if fields.get(1) else _signed(fields.get(2, 0))
        case "Quantity":
            return _value("string", fields[1])
    return msgspec.json.decode(fields[1]) if fields[1] else None
