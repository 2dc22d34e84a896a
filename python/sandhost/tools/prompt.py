"""Writes the tools' typed signatures for a model's prompt."""

import textwrap
from typing import Any

from .annotations import members_of, type_text
from .names import to_identifier
from .tool import Tools, by_identifier


def _parameter_text(parameter: dict[str, str]) -> str:
    text, kind, default = parameter["name"], parameter.get("type"), parameter.get("default_value")
    text += f": {kind}" if kind else ""
    return text + ((" = " if kind else "=") + default if default else "")


def _function_text(tool: dict[str, Any]) -> str:
    parameters = ", ".join(map(_parameter_text, tool["parameters"]))
    returns = f" -> {tool['returns']}" if tool["returns"] else ""
    head = f"{'async ' if tool['is_async'] else ''}def {tool['name']}({parameters}){returns}:"
    text = tool["description"].replace("\\", "\\\\").replace('"""', '\\"\\"\\"').replace("\0", "")
    if not text:
        return head + " ..."
    end = "\n" if "\n" in text or text.endswith('"') else ""
    return head + "\n" + textwrap.indent(f'"""{text}{end}"""', "    ")


def _record_text(name: str, records: dict[str, Any]) -> str:
    keys = {}
    for key, member in (members_of(records[name]) or {}).items():
        text = type_text(member.annotation, records)
        keys[key] = text if member.is_required else f"NotRequired[{text}]"
    if all(key == to_identifier(key) for key in keys):
        return f"class {name}(TypedDict):" + "".join(f"\n    {k}: {v}" for k, v in keys.items())
    return f"{name} = TypedDict({name!r}, {{{', '.join(f'{k!r}: {v}' for k, v in keys.items())}}})"


def describe_tools(tools: Tools) -> str:
    """Returns the tools as Python stubs, under the names that the sandbox gives them.

    A name such as `get-weather` becomes `get_weather`. A record crosses as a dict, so each is
    written as a TypedDict.
    """
    records: dict[str, Any] = {}
    functions = [
        _function_text(tool.declare(name, records)) for name, tool in by_identifier(tools).items()
    ]
    definitions: list[str] = []
    # Describing one record may add others.
    while len(definitions) < len(records):
        definitions.append(_record_text(list(records)[len(definitions)], records))
    return "\n\n".join([*reversed(definitions), *functions])
