"""Turns a call's JSON into values, and a tool's result into JSON."""

import base64
import dataclasses
import decimal
import enum
import json
import os
import uuid
from collections.abc import Iterator, Mapping, MappingView, Set
from typing import Any


def _to_json_value(value: Any) -> object:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (Set, MappingView, Iterator, range)):
        return list(value)  # type: ignore[arg-type]
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (decimal.Decimal, uuid.UUID, os.PathLike)):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("isoformat", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a tool must return JSON values and bytes, and not a {type(value).__name__}")


def _from_json_object(members: dict[str, Any]) -> object:
    if len(members) == 1 and isinstance(members.get("$bytes"), str):
        return base64.b64decode(members["$bytes"], validate=True)
    return members


_encoder = json.JSONEncoder(default=_to_json_value, separators=(",", ":"), ensure_ascii=False)
_decoder = json.JSONDecoder(object_hook=_from_json_object)


def encode_result(value: object) -> bytes:
    """Returns a result as JSON. Raises TypeError or ValueError if it has no such form."""
    # For a lone surrogate, Python's escape is JSON's too.
    return _encoder.encode(value).encode(errors="backslashreplace")


def decode_arguments(sent: bytes) -> dict[str, Any]:
    """Returns a call's arguments by name. Raises TypeError if they are not a JSON object."""
    try:
        arguments = _decoder.decode(sent.decode())
    except (ValueError, RecursionError) as error:
        raise TypeError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise TypeError("the arguments must be a JSON object")
    return arguments
