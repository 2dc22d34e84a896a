"""Reads a JSON Schema as an annotation, for tools that a framework or an MCP server describes.

Only types are read. Whoever owns the tool checks the schema's other constraints.
"""

import functools
import operator
import typing
from collections.abc import Mapping
from typing import Any, Literal

from .names import to_identifier

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}


def _union(annotations: list[Any]) -> Any:
    return Any if Any in annotations else functools.reduce(operator.or_, annotations)


class SchemaReader:
    """Reads the parts of one schema, which may refer to each other."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        # A reference that is being read stands for Any, which cuts a recursive schema short.
        self._references: dict[str, Any] = {}

    def annotation(self, schema: object, name: str) -> Any:
        """Returns the annotation for a part of the schema. A record with no title gets `name`."""
        if not isinstance(schema, Mapping):
            return Any
        annotation = self._annotation(schema, name)
        return _union([annotation, type(None)]) if schema.get("nullable") else annotation

    def _annotation(self, schema: Mapping[str, Any], name: str) -> Any:
        if "$ref" in schema:
            return self._follow(schema["$ref"])
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if choices and all(isinstance(each, (str, int, type(None))) for each in choices):
            return Literal[tuple(choices)]
        if alternatives := schema.get("anyOf") or schema.get("oneOf"):
            return _union([self.annotation(each, name) for each in alternatives])
        kind = schema.get("type")
        if kind and isinstance(kind, list):
            return _union([self._annotation({**schema, "type": each}, name) for each in kind])
        kind = str(kind).lower()
        if kind == "array":
            item = None if "prefixItems" in schema else schema.get("items")
            return list[self.annotation(item, name)]  # type: ignore[misc]
        if kind == "object" and schema.get("properties"):
            return self._record(schema, name)
        if kind == "object":
            return dict[str, self.annotation(schema.get("additionalProperties"), name)]  # type: ignore[misc]
        # A sandbox can send bytes where a schema can only ask for them as text.
        return _union([str, bytes]) if schema.get("format") == "binary" else _TYPES.get(kind, Any)

    def _follow(self, reference: str) -> Any:
        if reference not in self._references:
            self._references[reference] = Any
            target: Any = self._root
            for key in reference.split("/")[1:]:
                target = target.get(key) if isinstance(target, Mapping) else None
            self._references[reference] = self.annotation(target, reference.rpartition("/")[2])
        return self._references[reference]

    def _record(self, schema: Mapping[str, Any], name: str) -> Any:
        title = to_identifier(schema.get("title") or name.title().replace("_", ""))
        members = {key: self.annotation(each, key) for key, each in schema["properties"].items()}
        record = typing.cast(Any, typing.TypedDict)(title, members)
        record.__required_keys__ = frozenset(schema.get("required") or ())
        record.allows_other_keys = schema.get("additionalProperties") is not False
        return record
