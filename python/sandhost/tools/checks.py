"""Checks a call's hostile arguments against annotations, and converts them to those types."""

import datetime
import decimal
import enum
import typing
from collections.abc import Callable
from typing import Any

from .annotations import (
    DICT_TYPES,
    LIST_TYPES,
    PLAIN_TYPES,
    TEXT_TYPES,
    UNION_TYPES,
    Member,
    is_typed_dict,
    members_of,
    split,
    type_text,
)

# A check returns the value for the function, or raises Mismatch.
Check = Callable[[Any], Any]
_MAX_QUOTED = 200


class Mismatch(Exception):
    """A value does not fit its annotation. `path` leads to it from the argument, as in `[0]`."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem, self.path = problem, ""


def _expected(annotation: Any, value: object) -> Mismatch:
    found = "None" if value is None else type(value).__name__
    return Mismatch(f"must be {type_text(annotation, {})}, not {found}")


def _within(key: object, check: Check, value: object) -> Any:
    try:
        return check(value)
    except Mismatch as mismatch:
        mismatch.path = f"[{key!r:.{_MAX_QUOTED}}]{mismatch.path}"
        raise


def _needs_pydantic(annotation: Any) -> bool:
    """Returns whether the annotation is one of pydantic's models, types or constraints."""
    if hasattr(annotation, "__get_pydantic_core_schema__") and not typing.get_origin(annotation):
        return True
    return any(
        type(each).__module__.partition(".")[0] in ("pydantic", "annotated_types")
        for each in getattr(annotation, "__metadata__", ())
    )


def _pydantic_check(annotation: Any) -> Check:
    import pydantic

    adapter = pydantic.TypeAdapter(annotation)

    def check(value: object) -> Any:
        try:
            return adapter.validate_python(value)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            mismatch = Mismatch(f"is not valid: {first['msg']}")
            mismatch.path = "".join(f"[{key!r:.{_MAX_QUOTED}}]" for key in first["loc"])
            raise mismatch from None

    return check


def _plain_check(kind: type) -> Check:
    def check(value: object) -> Any:
        if type(value) is kind:
            return value
        # JSON has one type for numbers, so 2 and 2.0 cannot always be told apart.
        if kind is float and type(value) is int and value.bit_length() < 1024:
            return float(value)
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        raise _expected(kind, value)

    return check


def _text_check(kind: Any) -> Check:
    def check(value: object) -> Any:
        if kind is decimal.Decimal and type(value) in (int, float):
            value = str(value)
        if not isinstance(value, str):
            raise _expected(str, value)
        try:
            return TEXT_TYPES[kind](value)
        except (ValueError, ArithmeticError):
            raise Mismatch(f"is not a valid {kind.__name__}") from None

    return check


def _duration_check(value: object) -> datetime.timedelta:
    try:
        return datetime.timedelta(seconds=_plain_check(float)(value))
    except (ValueError, OverflowError):
        raise Mismatch("is not a valid number of seconds") from None


def _choice_check(annotation: Any, choices: tuple[Any, ...]) -> Check:
    def check(value: object) -> Any:
        for choice in choices:
            sent = choice.value if isinstance(choice, enum.Enum) else choice
            if type(sent) is type(value) and sent == value:
                return choice
        raise Mismatch(f"must be {type_text(annotation, {})}")

    return check


def _union_check(annotation: Any, checks: list[Check], kinds: tuple[Any, ...]) -> Check:
    def check(value: object) -> Any:
        if type(value) in kinds and type(value) in PLAIN_TYPES:
            return value
        deepest = _expected(annotation, value)
        for each in checks:
            try:
                return each(value)
            except Mismatch as mismatch:
                deepest = mismatch if mismatch.path else deepest
        raise deepest

    return check


def _list_check(annotation: Any, make: Any, checks: list[Check], is_fixed: bool) -> Check:
    def check(value: object) -> Any:
        if not isinstance(value, list):
            raise _expected(annotation, value)
        if is_fixed and len(value) != len(checks):
            raise Mismatch(f"must have {len(checks)} items, not {len(value)}")
        return make(_within(i, checks[i if is_fixed else 0], item) for i, item in enumerate(value))

    return check


def _dict_check(annotation: Any, key_kind: Any, check_key: Check, check_value: Check) -> Check:
    def to_key(text: str) -> Any:
        is_number = key_kind is int and text.removeprefix("-").isdecimal()
        return check_key(int(text) if is_number else text)

    def check(value: object) -> Any:
        if not isinstance(value, dict):
            raise _expected(annotation, value)
        return {_within(k, to_key, k): _within(k, check_value, v) for k, v in value.items()}

    return check


def _record_check(kind: Any, members: dict[str, Member], known: dict[Any, Check]) -> Check:
    is_open = getattr(kind, "allows_other_keys", False)
    make = dict if is_typed_dict(kind) else kind

    def check(value: object) -> Any:
        if not isinstance(value, dict):
            raise _expected(dict, value)
        for name, member in members.items():
            if member.is_required and name not in value:
                raise Mismatch(f"needs the key {name!r}")
        for name in value:
            if name not in members and not is_open:
                raise Mismatch(f"may not have the key {name!r:.{_MAX_QUOTED}}")
        return make(**{k: _within(k, checks.get(k, _accept), v) for k, v in value.items()})

    # A record may refer to itself.
    known[kind] = check
    checks = {name: make_check(member.annotation, known) for name, member in members.items()}
    return check


def _accept(value: object) -> Any:
    return value


def make_check(annotation: Any, known: dict[Any, Check]) -> Check:
    """Returns the check for an annotation. Raises TypeError if no JSON value could fit it.

    `known` has the checks for the records that have been seen so far.
    """
    if _needs_pydantic(annotation):
        return _pydantic_check(annotation)
    kind, arguments = split(annotation)
    if kind is Any:
        return _accept
    if kind in PLAIN_TYPES:
        return _plain_check(kind)
    if kind in TEXT_TYPES:
        return _text_check(kind)
    if kind is datetime.timedelta:
        return _duration_check
    if kind in (typing.Literal, enum.Enum):
        return _choice_check(annotation, arguments)
    is_container = kind in (*UNION_TYPES, *LIST_TYPES, *DICT_TYPES, tuple)
    if not (is_container or _needs_pydantic(kind) or members_of(kind) is not None):
        raise TypeError(f"{getattr(kind, '__name__', kind)} cannot be made from JSON")
    checks = [make_check(each, known) for each in arguments if each is not ...]
    if kind in UNION_TYPES:
        return _union_check(annotation, checks, arguments)
    if kind in LIST_TYPES or kind is tuple:
        is_fixed = kind is tuple and bool(arguments) and ... not in arguments
        return _list_check(annotation, LIST_TYPES.get(kind, tuple), checks or [_accept], is_fixed)
    if kind in DICT_TYPES:
        return _dict_check(annotation, arguments and arguments[0], *(checks or [_accept] * 2))
    if _needs_pydantic(kind):
        return _pydantic_check(kind)
    return known.get(kind) or _record_check(kind, members_of(kind) or {}, known)
