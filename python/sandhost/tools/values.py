"""Turns Python's values into JSON's types and back, in the same way on both sides of a call.

The guest's driver has this file too. It therefore runs on Python 3.8, and knows other libraries'
types by their attributes, so that it imports none of them.
"""

import binascii

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SCALARS = frozenset((str, int, float, bool, type(None)))
_BYTES_KEY = "$bytes"
# The classes of these packages stand for their text, as a URL does.
_TEXT_PACKAGES = ("decimal", "uuid", "ipaddress", "pydantic", "pydantic_core")


def to_json_types(value: "Any") -> "Any":
    """Returns a value that holds only JSON's types. Raises TypeError if there is none for it."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is list or kind is tuple:
        return [item if type(item) in _SCALARS else to_json_types(item) for item in value]
    if kind is dict:
        if len(value) == 1 and isinstance(value.get(_BYTES_KEY), str):
            raise TypeError(f"a dict whose only key is {_BYTES_KEY!r} would be taken for bytes")
        return {
            (key if type(key) in _SCALARS else _to_key(key)): (
                item if type(item) in _SCALARS else to_json_types(item)
            )
            for key, item in value.items()
        }
    if isinstance(value, (bytes, bytearray, memoryview)):
        return {_BYTES_KEY: binascii.b2a_base64(bytes(value), newline=False).decode()}
    return to_json_types(_simplify(value))


def from_json_object(members: "dict[str, Any]") -> object:
    """Returns the bytes that a JSON object stands for, or else the object."""
    if len(members) == 1 and isinstance(members.get(_BYTES_KEY), str):
        return binascii.a2b_base64(members[_BYTES_KEY])
    return members


def _to_key(key: object) -> object:
    converted = to_json_types(key)
    if type(converted) not in _SCALARS:
        raise TypeError(f"JSON has no keys of the type {type(key).__name__}; use a list of pairs")
    return converted


def _simplify(value: "Any") -> object:
    """Returns a simpler value with the same meaning."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    if hasattr(kind, "__members__"):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if hasattr(kind, "model_dump"):
        return value.model_dump(by_alias=True)
    if hasattr(kind, "__dataclass_fields__"):
        # A field that is private, or is kept out of `repr`, may be a secret.
        fields = __import__("dataclasses").fields(value)
        return {f.name: getattr(value, f.name) for f in fields if f.repr and f.name[0] != "_"}
    if kind.__name__ in ("NaTType", "NAType"):
        return None
    if hasattr(kind, "reset_index"):
        return _simplify_table(value)
    if package == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "Mm":
        # NumPy would give times in nanoseconds as plain numbers.
        is_fine = value.dtype.name.endswith(("[ns]", "[ps]"))
        return (value.astype(value.dtype.kind + "8[us]") if is_fine else value).tolist()
    for method in ("total_seconds", "isoformat", "tolist", "__fspath__"):
        if hasattr(kind, method):
            return getattr(value, method)()
    if package in _TEXT_PACKAGES:
        return str(value)
    if hasattr(kind, "keys"):
        return dict(value)
    if hasattr(kind, "__iter__"):
        return list(value)
    raise TypeError(
        f"a value of the type {kind.__name__} cannot go to or from a tool; convert it to JSON's "
        "types or to bytes"
    )


def _simplify_table(table: "Any") -> object:
    """Returns a DataFrame as records, and a Series as a list, or as a dict if it has labels."""
    index = table.index
    has_labels = index.dtype.kind != "i" or any(name is not None for name in index.names)
    if table.ndim == 2:
        table = table.reset_index() if has_labels else table
        if not table.columns.is_unique:
            raise TypeError("a DataFrame's columns must have different names")
        return table.to_dict("records")
    if not has_labels and list(index) == list(range(len(index))):
        return table.tolist()
    if not index.is_unique:
        raise TypeError("a Series repeats a label; use .tolist() or .reset_index()")
    return table.to_dict()
