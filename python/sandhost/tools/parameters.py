"""A tool's parameters, as read from its function or from a JSON Schema."""

import ast
import enum
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .annotations import resolve, split
from .names import to_identifier
from .schemas import SchemaReader

Kind = inspect._ParameterKind


@dataclass(frozen=True)
class Parameter:
    """One parameter. The sandbox knows it as `name`, and the function as `key`."""

    name: str
    key: str
    kind: Kind
    annotation: Any
    # The text of the default, which is empty if the parameter has none.
    default: str = ""
    description: str = ""


def _literal_text(value: object) -> str:
    text = repr(value)
    try:
        return text if ast.literal_eval(text) == value else "..."
    except (ValueError, SyntaxError):
        return "..."


def _default_text(default: object, annotation: Any) -> str:
    """Returns what the sandbox is told of a default. Free text may be a secret, so it is left out."""
    if default is inspect.Parameter.empty:
        return ""
    if isinstance(default, enum.Enum):
        return _literal_text(default.value)
    is_empty = type(default) in (str, list, tuple, dict) and not default
    is_plain = default is None or isinstance(default, (int, float))
    is_choice = split(annotation)[0] is Literal
    return _literal_text(default) if is_empty or is_plain or is_choice else "..."


def unwrap_partial(function: Any) -> tuple[Any, set[str]]:
    """Returns the function inside any `partial`, and the names of the keywords that it binds."""
    bound: set[str] = set()
    while isinstance(function, functools.partial):
        bound.update(function.keywords)
        function = function.func
    return function, bound


def is_async(function: Callable[..., Any]) -> bool:
    """Returns whether a function, a `partial` or a callable object is async."""
    inner = unwrap_partial(function)[0]
    return any(map(inspect.iscoroutinefunction, (inner, type(inner).__call__)))


def parameters_of(function: Callable[..., Any]) -> tuple[list[Parameter], set[str], Any]:
    """Returns the parameters that code may give, the names that it may not, and the result's type.

    Raises TypeError if the annotation of a parameter cannot be evaluated.
    """
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have none.
        signature = inspect.signature(lambda *args: None)
    inner, hidden = unwrap_partial(function)

    def evaluated(annotation: Any) -> Any:
        return annotation if isinstance(annotation, type) else resolve(inner, annotation)

    parameters = []
    is_after_hidden = False
    for name, each in signature.parameters.items():
        if name in hidden or (name.startswith("_") and each.default is not each.empty):
            hidden.add(name)
            is_after_hidden = True
            continue
        if is_after_hidden and each.kind in (Kind.POSITIONAL_ONLY, Kind.VAR_POSITIONAL):
            continue
        if hasattr(each.default, "default_factory") and hasattr(each.default, "metadata"):
            raise TypeError(f"write {name!r} as `Annotated[TYPE, Field(...)] = DEFAULT`")
        try:
            annotation = evaluated(each.annotation)
        except (NameError, AttributeError) as error:
            raise TypeError(f"the annotation of {name!r} cannot be checked: {error}") from None
        default = _default_text(each.default, annotation)
        notes = (getattr(m, "description", "") for m in getattr(annotation, "__metadata__", ()))
        description = next(filter(None, notes), "")
        parameters.append(Parameter(name, name, each.kind, annotation, default, description))
    try:
        returns = evaluated(signature.return_annotation)
    except (NameError, AttributeError):
        returns = Any
    return parameters, hidden, returns


def parameters_in(schema: Mapping[str, Any]) -> list[Parameter]:
    """Returns a parameter for each of an object's properties, with the required ones first."""
    reader, required = SchemaReader(schema), schema.get("required") or ()
    properties = schema.get("properties") or {}
    parameters: dict[str, Parameter] = {}
    for key in sorted(properties, key=lambda each: each not in required):
        details = properties[key] if isinstance(properties[key], Mapping) else {}
        name = to_identifier(key, parameters)
        default = "" if key in required else _literal_text(details.get("default", ...))
        parameters[name] = Parameter(
            name,
            key,
            Kind.POSITIONAL_OR_KEYWORD,
            reader.annotation(details, key),
            default,
            details.get("description") or "",
        )
    if schema.get("additionalProperties"):
        name = to_identifier("others", parameters)
        annotation = reader.annotation(schema["additionalProperties"], name)
        parameters[name] = Parameter(name, name, Kind.VAR_KEYWORD, annotation)
    return list(parameters.values())
