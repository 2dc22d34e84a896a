"""Checks a call's hostile arguments against the `inputs` that a tool or a managed agent declares.

smolagents' `validate_tool_arguments` is for a model's JSON. It would refuse every image and tuple,
and it does not look inside a list.
"""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import PIL.Image

# smolagents says "object" of every class that it does not know, so that type is not among these.
_CLASSES: dict[str, Any] = {
    "array": (list, tuple),
    "boolean": bool,
    "image": PIL.Image.Image,
    "integer": int,
    "null": type(None),
    "number": (int, float),
    "string": str,
}


def _is_of_type(value: object, kind: str) -> bool:
    if kind == "audio":
        # An audio tool would open text as a path or a URL, with the host's rights.
        return not isinstance(value, (str, PurePath))
    if isinstance(value, bool) and kind in ("integer", "number"):
        return False
    return isinstance(value, _CLASSES.get(kind, object))


def _problem(value: Any, schema: Mapping[str, Any]) -> str:
    """Returns how a value differs from its schema, as the end of a sentence, or else ""."""
    if value is None and schema.get("nullable"):
        return ""
    if alternatives := schema.get("anyOf"):
        problems = [_problem(value, each) for each in alternatives]
        return problems[0] if all(problems) else ""
    declared = schema.get("type", "any")
    kinds = [declared] if isinstance(declared, str) else declared
    if not any(_is_of_type(value, kind) for kind in kinds):
        return f" must be of type {' or '.join(kinds)}, not {type(value).__name__}"
    choices = schema.get("enum")
    if choices and not any(type(each) is type(value) and each == value for each in choices):
        return f" must be one of {choices}"
    members: Any = ()
    each_schema: Any
    if isinstance(each_schema := schema.get("additionalProperties"), Mapping):
        if not isinstance(value, dict):
            return f" must be a dict, not {type(value).__name__}"
        members = value.items()
    elif isinstance(each_schema := schema.get("items"), Mapping) and isinstance(
        value, (list, tuple)
    ):
        members = enumerate(value)
    for key, member in members:
        if problem := _problem(member, each_schema):
            return f"[{key!r:.200}]{problem}"
    return ""


def bind(name: str, tool: Any, given: list[Any], named: dict[str, Any]) -> dict[str, Any]:
    """Returns a call's arguments by name. Raises TypeError if any is wrong."""
    inputs = tool.inputs
    # A smolagents tool also takes all of its arguments in one dict.
    is_one_dict = len(given) == 1 and not named and isinstance(given[0], dict)
    if is_one_dict and given[0].keys() <= inputs.keys() and (given[0] or not inputs):
        given, named = [], given[0]
    if len(given) > len(inputs):
        raise TypeError(f"{name}() takes at most {len(inputs)} arguments, but got {len(given)}")
    arguments = dict(zip(inputs, given, strict=False))
    for key, value in named.items():
        if key not in inputs:
            raise TypeError(f"{name}() has no parameter {key!r:.200}; it has {list(inputs)}")
        if key in arguments:
            raise TypeError(f"{name}() got multiple values for argument {key!r}")
        arguments[key] = value
    # An MCP tool's `inputs` do not say what is optional, and call every union a string. Its server
    # has the whole schema, and does the checking.
    is_exact = not getattr(tool, "skip_forward_signature_validation", False)
    for key, schema in inputs.items():
        if key not in arguments:
            if is_exact and not schema.get("nullable"):
                raise TypeError(f"{name}() needs the argument {key!r}")
        elif (is_exact or schema.get("type") in ("image", "audio")) and (
            problem := _problem(arguments[key], schema)
        ):
            raise TypeError(f"{name}(): {key}{problem}")
    return arguments
