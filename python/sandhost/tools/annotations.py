"""Reads annotations as the shapes of JSON values, for both checking and describing them."""

import collections.abc as abc
import dataclasses
import datetime
import decimal
import enum
import inspect
import pathlib
import sys
import types
import typing
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

# These types cross as text. Each maps to the function that reads that text.
TEXT_TYPES: dict[Any, Callable[[str], object]] = {
    datetime.datetime: lambda text: datetime.datetime.fromisoformat(text.replace("Z", "+00:00")),
    datetime.date: lambda text: datetime.date.fromisoformat(text.removesuffix("T00:00:00")),
    datetime.time: datetime.time.fromisoformat,
    decimal.Decimal: decimal.Decimal,
    pathlib.Path: pathlib.Path,
    pathlib.PurePath: pathlib.PurePath,
    pathlib.PurePosixPath: pathlib.PurePosixPath,
    uuid.UUID: uuid.UUID,
}
# These types cross as lists. Each maps to the class that the function is given.
LIST_TYPES: dict[Any, Any] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
}
DICT_TYPES = (dict, abc.Mapping, abc.MutableMapping)
UNION_TYPES = (typing.Union, types.UnionType)
PLAIN_TYPES = (str, bytes, int, float, bool, type(None))


class Member(NamedTuple):
    """One key of a record."""

    annotation: Any
    is_required: bool


def _is_qualifier(origin: object) -> bool:
    return getattr(origin, "_name", "") in ("Required", "NotRequired", "ReadOnly")


def split(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Returns the class or the form of an annotation, and its arguments. It sees through aliases."""
    if annotation in (inspect.Parameter.empty, object, Any):
        return Any, ()
    if annotation is None:
        return type(None), ()
    if isinstance(annotation, typing.TypeVar):
        return split(annotation.__bound__ or Any)
    for attribute in ("__supertype__", "__value__"):
        if hasattr(annotation, attribute):
            return split(getattr(annotation, attribute))
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated or _is_qualifier(origin):
        return split(arguments[0])
    if isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        return enum.Enum, tuple(annotation)
    return origin or annotation, arguments


def is_typed_dict(kind: Any) -> bool:
    # `typing.is_typeddict` does not know the class of typing_extensions.
    return isinstance(kind, type) and hasattr(kind, "__required_keys__")


def _is_withheld(field: "dataclasses.Field[Any]") -> bool:
    """Returns whether code can neither see nor set a field, which may be a secret."""
    has_default = not (field.default is field.default_factory is dataclasses.MISSING)
    return has_default and (not field.repr or field.name.startswith("_"))


def members_of(kind: Any) -> dict[str, Member] | None:
    """Returns the keys of a TypedDict, a dataclass or a pydantic model, or else None."""
    if not isinstance(kind, type):
        return None
    if fields := getattr(kind, "model_fields", None):
        return {f.alias or n: Member(f.annotation, f.is_required()) for n, f in fields.items()}
    if not (is_typed_dict(kind) or dataclasses.is_dataclass(kind)):
        return None
    hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    if dataclasses.is_dataclass(kind):
        return {
            f.name: Member(hints[f.name], f.default is f.default_factory is dataclasses.MISSING)
            for f in dataclasses.fields(kind)
            if f.init and not _is_withheld(f)
        }

    def is_required(name: str) -> bool:
        # `__required_keys__` misses these two where annotations are not evaluated.
        qualifier = getattr(typing.get_origin(hints[name]), "_name", "")
        listed = name in kind.__required_keys__  # type: ignore[attr-defined]
        return qualifier == "Required" or (listed and qualifier != "NotRequired")

    return {name: Member(hint, is_required(name)) for name, hint in hints.items()}


def resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """Evaluates an annotation that is, or holds, text. Raises NameError for an unknown name."""
    target = inspect.unwrap(function)
    scope = getattr(target, "__globals__", None) or vars(sys.modules[target.__module__])
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, scope, include_extras=True)["value"]


def _is_same_record(one: Any, other: Any) -> bool:
    """Returns whether two records read the same, as those do that several schemas define alike."""
    return one is other or _outline(one, ()) == _outline(other, ())


def _outline(annotation: Any, within: tuple[Any, ...]) -> object:
    """Returns a value that is equal for equal types. `within` has the records that hold this one."""
    kind, arguments = split(annotation)
    if kind in within:
        return within.index(kind)
    if members := members_of(kind):
        inner = (*within, kind)
        return {key: (_outline(m.annotation, inner), m.is_required) for key, m in members.items()}
    if kind in (typing.Literal, enum.Enum):
        return arguments
    return kind, [_outline(each, within) for each in arguments]


def type_text(annotation: Any, records: dict[str, Any]) -> str:
    """Returns the type as the sandbox sees it, and adds each record that it names to `records`."""
    kind, arguments = split(annotation)

    def texts(annotations: abc.Iterable[Any]) -> list[str]:
        return [type_text(each, records) for each in annotations]

    if kind in PLAIN_TYPES:
        return "None" if kind is type(None) else str(kind.__name__)
    if kind in TEXT_TYPES:
        return "str"
    if kind is datetime.timedelta:
        return "float"
    if kind in UNION_TYPES:
        return " | ".join(sorted(dict.fromkeys(texts(arguments)), key="None".__eq__))
    if kind in (typing.Literal, enum.Enum):
        return f"Literal[{', '.join(repr(getattr(each, 'value', each)) for each in arguments)}]"
    if kind in DICT_TYPES:
        return f"dict[str, {type_text(arguments[1], records)}]" if arguments else "dict"
    if kind is tuple and arguments and arguments[-1] is not ...:
        return f"tuple[{', '.join(texts(arguments))}]"
    if kind in LIST_TYPES or kind in (tuple, abc.Iterator, abc.Generator):
        return f"list[{type_text(arguments[0], records)}]" if arguments else "list"
    if getattr(kind, "__name__", "") == "DataFrame":
        return "list[dict]"
    if not members_of(kind):
        return "Any"
    name = kind.__name__
    while not _is_same_record(records.setdefault(name, kind), kind):
        name += "_"
    return str(name)
