"""Converts between Python's values and sandhost.v1's messages, by the generated tables."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .._actions import as_bytes, bad_request, input_files, to_json_value, unknown_name
from .._decoding import Converter, Decoder
from .._generated import ACTION_FIELDS, RECORD_FIELDS, BackendReport
from .._schema import FieldInfo
from ..errors import RequestError
from ..results import Result

# A private pool lets the program have stubs of its own from the same proto.
_pool = descriptor_pool.DescriptorPool()
_pool.Add(
    descriptor_pb2.FileDescriptorSet.FromString(
        Path(__file__).with_name("sandhost.binpb").read_bytes()
    ).file[0]
)
METHODS = _pool.FindServiceByName("sandhost.v1.Sandhost").methods_by_name
message_class: Any = message_factory.GetMessageClass
Control: Any = message_class(METHODS["Operate"].input_type)
_Start: Any = message_class(_pool.FindMessageTypeByName("sandhost.v1.Start"))

# Maps each action that has an upload field to that field's name. An upload is always streamed,
# because it need not fit in one message.
UPLOAD_FIELDS = {
    action: name
    for action, fields in ACTION_FIELDS.items()
    for name, field in fields.items()
    if field.is_upload
}
# Maps an action to the method that takes it whole and returns its result, where there is one.
# Every other action goes through Operate.
UNARY_METHODS = {
    action.name: method.name
    for action in _Start.DESCRIPTOR.oneofs_by_name["action"].fields
    for method in METHODS.values()
    if method.input_type == action.message_type
    and method.output_type.name == "Result"
    and action.name not in UPLOAD_FIELDS
}


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    is_number = isinstance(value, (int, float))
    return json.dumps(value, allow_nan=False) if is_number else _as_text(to_json_value(value))


def _as_path(value: object) -> object:
    return value if isinstance(value, str) else to_json_value(value)


def _encode_value(name: str, field: FieldInfo, value: Any) -> Any:
    match field.type:
        case "identifier" | "duration" | "size":
            return _as_text(value)
        case "path":
            return _as_path(value)
        case "bytes":
            return as_bytes(value, name)
        case "dictionary":
            return {key: _as_text(each) for key, each in value.items()}
        case "record":
            return _encode_fields(RECORD_FIELDS[field.of], value)
    return value


def _encode_fields(fields: Mapping[str, FieldInfo], given: Mapping[str, Any]) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    for name, value in given.items():
        if value is None:
            continue
        if (field := fields.get(name)) is None:
            raise unknown_name("key", name, fields)
        if not field.is_list:
            encoded[name] = _encode_value(name, field, value)
        elif field.of == "file":
            encoded[name] = [
                {"path": _as_path(path), "content": content, "mode": mode}
                for path, content, mode in input_files(value)
            ]
        else:
            encoded[name] = [_encode_value(name, field, each) for each in value]
    return encoded


def to_start(action: str, fields: Mapping[str, Any]) -> Any:
    """Returns the Start message for an action. Raises RequestError for a wrong argument."""
    try:
        return _Start(**{action: _encode_fields(ACTION_FIELDS[action], fields)})
    except RequestError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise bad_request(f"a bad argument: {error}") from None


def _to_display(message: Any) -> dict[str, Any]:
    """Returns a display's data. As in a notebook, data of a JSON type is parsed."""
    display: dict[str, Any] = dict(message.data)
    for mime_type in display:
        if mime_type.endswith("json"):
            with contextlib.suppress(ValueError, RecursionError):
                display[mime_type] = json.loads(display[mime_type])
    return display


def _enum_names(enum: Any) -> dict[int, str]:
    """Maps each number but the unspecified one to its name in Python, such as 1 to "ok"."""
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return {each.number: each.name.removeprefix(prefix).lower() for each in enum.values[1:]}


class _MessageDecoder(Decoder):
    """Decodes the server's messages."""

    def fields_in(self, encoded: Any) -> Iterable[tuple[str, Any]]:
        # Most fields are unset, and reading one costs more than listing those that are set.
        return [(field.name, value) for field, value in encoded.ListFields()]

    def converter(self, field: FieldInfo) -> Converter | None:
        if field.type == "enum":
            # An enum's name is its path in the proto, so entry_kind is Entry.Kind.
            path = field.of.title().replace("_", ".")
            names = _enum_names(_pool.FindEnumTypeByName(f"sandhost.v1.{path}"))
            unknown = "error" if field.of == "status" else "other"
            return lambda number: names.get(number, unknown)
        if field.type == "display":
            return _to_display
        return dict if field.type == "dictionary" else super().converter(field)


_decoder = _MessageDecoder()


def to_result(message: Any) -> Result:
    arguments = _decoder.arguments("result", message)
    return Result(arguments.pop("status", "error"), **arguments)


def to_report(message: Any) -> BackendReport:
    report: BackendReport = _decoder.decode("backend_report", message)
    return report
