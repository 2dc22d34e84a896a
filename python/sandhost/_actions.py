"""Checks and converts the arguments of an action, and encodes them for the C API."""

import datetime
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._generated import ACTION_FIELDS, ErrorCode
from ._schema import Data, PathLike
from .errors import SandhostError, make_error


def bad_request(message: str) -> SandhostError:
    return make_error(ErrorCode.BAD_REQUEST, message)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> SandhostError:
    """Returns the error for a misspelt name, with the nearest known one if any is near."""
    from difflib import get_close_matches  # Importing it would slow every start.

    nearest = get_close_matches(str(name), list(known), 1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return bad_request(f"unknown {kind} {name!r}{hint}")


def as_bytes(data: Data, what: str) -> bytes:
    """Returns `data` as bytes. `what` names the argument in the error for a wrong type."""
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise bad_request(f"{what} must be str or bytes, not {type(data).__name__}")
    return bytes(data)


def input_files(files: Any) -> list[tuple[PathLike, bytes, int]]:
    """Returns the path, content and mode of each file in a mapping or in a list of File."""
    try:
        if isinstance(files, Mapping):
            given = [(path, content, 0) for path, content in files.items()]
        else:
            given = [(file.path, file.content, getattr(file, "mode", 0)) for file in files]
    except (AttributeError, TypeError):
        raise bad_request("files must map each path to its content, or be a list of File") from None
    return [(path, as_bytes(data, f"the file {path!r}"), mode) for path, data, mode in given]


def to_json_value(value: object) -> object:
    """Converts a timedelta, a path or a mapping for JSON. Raises TypeError for anything else."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be used here")


_encoder = json.JSONEncoder(default=to_json_value, ensure_ascii=False, allow_nan=False)


def to_json(value: object) -> bytes:
    """Encodes a value as JSON in UTF-8. Raises TypeError or ValueError if that cannot be done."""
    return _encoder.encode(value).encode()


# For each action, the fields whose content goes beside the JSON and not in it.
_ATTACHED_FIELDS = {
    action: [(key, f.type) for key, f in fields.items() if f.type == "bytes" or f.of == "file"]
    for action, fields in ACTION_FIELDS.items()
}


class EncodedAction:
    """An action as `sandhost_start` takes it: JSON, and the attachments that the JSON refers to."""

    def __init__(self, name: str, fields: Mapping[str, Any]) -> None:
        self.attachments: list[bytes] = []
        body = {**fields, "action": name}
        for key, field_type in _ATTACHED_FIELDS[name]:
            if (value := body.get(key)) is None:
                continue
            if field_type == "bytes":
                body[key] = self._attach(as_bytes(value, key))
            else:
                body[key] = [
                    {"path": path, "mode": mode, **self._attach(content)}
                    for path, content, mode in input_files(value)
                ]
        try:
            self.json = to_json(body)
        except (TypeError, ValueError) as error:
            raise bad_request(f"a bad argument: {error}") from None

    def _attach(self, data: bytes) -> dict[str, int]:
        self.attachments.append(data)
        return {"attachment": len(self.attachments) - 1}


def command_fields(command: str | Sequence[PathLike], options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a command's fields. A string is for the shell, and a list is run as it is."""
    return {**options, "arguments": ["sh", "-c", command] if isinstance(command, str) else command}


def background_fields(
    command: str | Sequence[PathLike], terminal: tuple[int, int] | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns a background command's fields. `terminal` is the number of columns and of rows."""
    size = terminal and {"columns": terminal[0], "rows": terminal[1]}
    return {**command_fields(command, options), "background": True, "terminal": size}
