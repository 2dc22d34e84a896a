"""Builds results from the C API's JSON or from the server's messages, by the generated tables.

A newer library or server may send a field that this package does not know. It is ignored.
"""

from collections.abc import Callable, Iterable
from typing import Any

from ._generated import RECORD_CLASSES, RECORD_FIELDS, ErrorCode
from ._schema import FieldInfo
from .results import Result

Converter = Callable[[Any], Any]
_CLASSES = {**RECORD_CLASSES, "result": Result}
# Maps the name of each error that this package knows to its code.
ERROR_CODES = {code.value: code for code in ErrorCode}


class Decoder:
    """Decodes parsed JSON. For another format, override `fields_in` and `converter`."""

    def fields_in(self, encoded: Any) -> Iterable[tuple[str, Any]]:
        """Returns the name and the value of each field that an encoded record has."""
        return encoded.items()  # type: ignore[no-any-return]

    def converter(self, field: FieldInfo) -> Converter | None:
        """Returns the function that converts one value of a field, or None if none is needed."""
        if field.type == "record":
            return lambda encoded: self.decode(field.of, encoded)
        return ERROR_CODES.get if field.type == "error_code" else None

    def __init__(self) -> None:
        # Choosing the converters ahead keeps that work out of every call.
        self._fields = {
            record: {
                name: (field.attribute, self._field_converter(field))
                for name, field in RECORD_FIELDS[record].items()
            }
            for record in _CLASSES
        }

    def _field_converter(self, field: FieldInfo) -> Converter | None:
        convert = self.converter(field)
        if not field.is_list:
            return convert
        return (lambda items: [convert(item) for item in items]) if convert else list

    def arguments(self, record: str, encoded: Any) -> dict[str, Any]:
        """Returns the arguments for the class of the named record."""
        fields, arguments = self._fields[record], {}
        for name, value in self.fields_in(encoded):
            if value is not None and name in fields:
                attribute, convert = fields[name]
                arguments[attribute] = convert(value) if convert else value
        return arguments

    def decode(self, record: str, encoded: Any) -> Any:
        """Returns an instance of the class of the named record."""
        return _CLASSES[record](**self.arguments(record, encoded))
