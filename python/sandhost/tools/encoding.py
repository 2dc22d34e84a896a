"""Turns a call's JSON into values, and a tool's result into JSON."""

import json
from typing import Any

from .values import from_json_object, to_json_types

_encoder = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False)
_decoder = json.JSONDecoder(object_hook=from_json_object)


def encode_result(value: object) -> bytes:
    """Returns a result as JSON. Raises TypeError if it has no such form."""
    # For a lone surrogate, Python's escape is JSON's too.
    return _encoder.encode(to_json_types(value)).encode(errors="backslashreplace")


def decode_arguments(sent: bytes) -> dict[str, Any]:
    """Returns a call's arguments by name. Raises TypeError if they are not a JSON object."""
    try:
        arguments = _decoder.decode(sent.decode())
    except (ValueError, RecursionError) as error:
        raise TypeError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise TypeError("the arguments must be a JSON object")
    return arguments
