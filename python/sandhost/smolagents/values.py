"""Packs Python's values as JSON, and unpacks them, so that nothing crosses as a pickle.

A value that JSON lacks becomes {"$TAG": [PART, ...]}. Both the host and the sandbox run this module,
so it keeps to Python 3.8. What the host unpacks is hostile.
"""

from __future__ import annotations

import base64
import collections
import contextlib
import datetime
import decimal
import enum
import fractions
import pathlib
import types
import uuid
from collections.abc import Callable, Mapping, MappingView
from typing import Any

from . import libraries

_LIST_TYPES = (list, range, collections.deque, MappingView, types.GeneratorType, map, filter, zip)
# Each tag has its class, and what gives the arguments from which that class makes the value again.
_CLASSES: dict[str, tuple[type, Callable[[Any], list[Any]]]] = {
    "set": (set, lambda value: [list(value)]),
    "frozenset": (frozenset, lambda value: [list(value)]),
    "complex": (complex, lambda value: [value.real, value.imag]),
    "decimal": (decimal.Decimal, lambda value: [str(value)]),
    "timedelta": (datetime.timedelta, lambda v: [v.days, v.seconds, v.microseconds]),
    "path": (pathlib.Path, lambda value: [str(value)]),
    "uuid": (uuid.UUID, lambda value: [str(value)]),
}


def _make_datetime(text: str, zone: str | None) -> datetime.datetime:
    value = datetime.datetime.fromisoformat(text)
    if zone:
        # A machine that does not know the zone keeps the offset, which is the same instant.
        with contextlib.suppress(ImportError, LookupError):
            import zoneinfo

            return value.astimezone(zoneinfo.ZoneInfo(zone))
    return value


_MAKERS: dict[str, Callable[..., Any]] = {
    **{tag: kind for tag, (kind, _) in _CLASSES.items()},
    "date": datetime.date.fromisoformat,
    "datetime": _make_datetime,
    "dict": dict,
    "base64": base64.b64decode,
    # Given text such as "1e999999999", Fraction itself would compute for hours.
    "fraction": lambda top, bottom: fractions.Fraction(int(top), int(bottom)),
    "time": datetime.time.fromisoformat,
    "tuple": lambda items, _names: tuple(items),
}


def _is_plain_key(key: object) -> bool:
    return type(key) is str and not key.startswith("$")


def _split(value: Any) -> tuple[str, list[Any]] | None:
    """Returns the tag and the parts of a value of the standard library's."""
    if isinstance(value, (bytes, bytearray, memoryview)):
        return "base64", [base64.b64encode(value).decode()]
    if isinstance(value, tuple):
        return "tuple", [list(value), list(getattr(value, "_fields", ()))]
    if isinstance(value, Mapping):
        return "dict", [[list(pair) for pair in value.items()]]
    if isinstance(value, datetime.datetime):
        return "datetime", [datetime.datetime.isoformat(value), libraries.zone_name(value.tzinfo)]
    if isinstance(value, (datetime.date, datetime.time)):
        return "date" if isinstance(value, datetime.date) else "time", [value.isoformat()]
    if isinstance(value, fractions.Fraction):
        return "fraction", [value.numerator, value.denominator]
    for tag, (kind, parts_of) in _CLASSES.items():
        if isinstance(value, kind):
            return tag, parts_of(value)
    return None


def public_fields(value: Any) -> dict[str, Any] | None:
    """Returns the fields of a dataclass or a pydantic model that it does not hide, or else None."""
    kind = type(value)
    fields = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "model_fields", None)
    if not fields:
        return None
    return {
        name: getattr(value, name)
        for name, field in fields.items()
        if field.repr and not getattr(field, "exclude", False)
        if not name.startswith("_") and hasattr(value, name)
    }


def pack(value: Any, pack_other: Callable[[Any], Any]) -> Any:
    """Returns a value's JSON form. `pack_other` gives that of an object of any unknown class."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, _LIST_TYPES):
        return [pack(each, pack_other) for each in value]  # type: ignore[union-attr]
    if isinstance(value, dict) and all(map(_is_plain_key, value)):
        return {key: pack(each, pack_other) for key, each in value.items()}
    if isinstance(value, enum.Enum):
        return pack(value.value, pack_other)
    if libraries.is_scalar(value):
        return pack(value.item(), pack_other)
    if found := libraries.split(value) or _split(value):
        return {"$" + found[0]: pack(found[1], pack_other)}
    return pack_other(value)


def plain_base(value: object) -> str | int | float | None:
    """Returns the plain value that an instance of a subclass of str, int or float holds."""
    if isinstance(value, str):
        return "".join(value)
    return (
        int(value) if isinstance(value, int) else float(value) if isinstance(value, float) else None
    )


class Unpacker:
    """Unpacks the values of one message."""

    def __init__(self, makers: Mapping[str, Callable[..., Any]]) -> None:
        """`makers` add tags, or replace what makes a tag's value from its parts."""
        self._makers = {**_MAKERS, **libraries.makers(), **makers}

    def unpack(self, packed: Any) -> Any:
        if isinstance(packed, list):
            return [self.unpack(each) for each in packed]
        if not isinstance(packed, dict):
            return packed
        if all(map(_is_plain_key, packed)):
            return {key: self.unpack(each) for key, each in packed.items()}
        ((key, parts),) = packed.items()
        return self.make(key[1:], self.unpack(parts), packed)

    def make(self, tag: str, parts: list[Any], packed: Any) -> Any:
        return self._makers[tag](*parts)
