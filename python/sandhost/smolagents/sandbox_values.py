"""The sandbox's side of the values that cross. It runs only in the sandbox."""

from __future__ import annotations

import collections
import functools
from typing import Any

from . import values


class HostObject:
    """Stands for an object that the sandbox cannot have. A tool that is given it gets the object."""

    def __init__(self, packed: Any, name: str, fields: dict[str, Any] | None, why: str) -> None:
        vars(self).update(fields or {}, _packed=packed, _name=name, _fields=fields, _why=why)

    def __repr__(self) -> str:
        if self._fields:
            return f"{self._name}({', '.join(f'{k}={v!r}' for k, v in self._fields.items())})"
        return f"<{self._name} that can only be passed to a tool or to final_answer: {self._why}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._fields:
            known = ", ".join(self._fields)
            raise AttributeError(f"this {self._name} has only the fields {known}, and no {name!r}")
        raise AttributeError(f"{name!r} is out of reach in a {self!r}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            f"this {self._name} is read-only, because it stays outside the sandbox"
        )

    def __eq__(self, other: object) -> bool:
        return _is_host_object(other) and self._packed == vars(other)["_packed"]

    def __hash__(self) -> int:
        return hash(self._name)


def _is_host_object(value: object) -> bool:
    # A variable that has been saved and restored has its own copy of the class.
    return (type(value).__module__, type(value).__name__) == (__name__, "HostObject")


def _make_handle(key: str, name: str, fields: dict[str, Any] | None) -> HostObject:
    return HostObject({"$handle": [key]}, name, fields, "it stays outside the sandbox")


@functools.lru_cache(None)
def _row_class(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Row", names, rename=True)


def _make_tuple(items: list[Any], names: list[str]) -> Any:
    return _row_class(tuple(names))(*items) if names else tuple(items)


class _Unpacker(values.Unpacker):
    def make(self, tag: str, parts: list[Any], packed: Any) -> Any:
        try:
            return super().make(tag, parts, packed)
        except Exception as error:
            # The sandbox may lack the library, and the value can still go on to another tool.
            return HostObject(packed, tag, None, f"the sandbox cannot load it ({error})")


def unpack(packed: Any) -> Any:
    return _Unpacker({"handle": _make_handle, "tuple": _make_tuple}).unpack(packed)


def _pack_other(value: Any) -> Any:
    if _is_host_object(value):
        return value._packed
    if (plain := values.plain_base(value)) is not None:
        return plain
    if fields := values.public_fields(value):
        return pack(fields)
    raise TypeError(
        f"a {type(value).__name__} cannot leave the sandbox; convert it to text, numbers, lists, "
        "dicts, bytes, an array, a DataFrame or an image"
    )


def pack(value: object) -> Any:
    return values.pack(value, _pack_other)
