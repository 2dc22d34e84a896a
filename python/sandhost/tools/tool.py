"""Tool, which joins a function with what a sandbox is told of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._actions import bad_request
from .._schema import Time
from .annotations import type_text
from .checks import Check, Mismatch, make_check
from .names import to_identifier
from .parameters import Kind, Parameter, is_async, parameters_in, parameters_of, unwrap_partial
from .schemas import SchemaReader

_PREFIXES = {Kind.VAR_POSITIONAL: "*", Kind.VAR_KEYWORD: "**"}


class Tool:
    """A function that code in a sandbox may call. A plain function serves as one too."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        timeout: Time | None = None,
        schema: Mapping[str, Any] | None = None,
        result_schema: Mapping[str, Any] | None = None,
        returns: Any = inspect.Parameter.empty,
    ) -> None:
        """By default, the name, the description and the parameters are the function's own.

        `timeout` limits one call. With `schema`, a JSON Schema of an object, the parameters are its
        properties, and the function gets them as keywords. The result is then described by
        `result_schema`, or by the annotation `returns`.
        """
        if not callable(function):
            raise bad_request(f"a tool must be a function, not {type(function).__name__}")
        inner, _ = unwrap_partial(function)
        self.function, self.timeout = function, timeout
        self.name: str = name or getattr(inner, "__name__", type(inner).__name__)
        self.description = (inspect.getdoc(inner) or "") if description is None else description
        self.is_async = is_async(function)
        self._hidden: set[str] = set()
        self._returns: Any = inspect.Parameter.empty
        try:
            if schema is None:
                self._parameters, self._hidden, self._returns = parameters_of(function)
            else:
                self._parameters = parameters_in(schema)
            self._checks = [self._make_check(each) for each in self._parameters]
        except (TypeError, NameError) as error:
            raise bad_request(f"the tool {self.name!r}: {error}") from None
        if returns is not inspect.Parameter.empty:
            self._returns = returns
        if result_schema is not None:
            self._returns = SchemaReader(result_schema).annotation(
                result_schema, self.name + "_result"
            )

    @staticmethod
    def _make_check(parameter: Parameter) -> Check:
        annotation = parameter.annotation
        if parameter.kind is Kind.VAR_POSITIONAL:
            annotation = list[annotation]  # type: ignore[valid-type]
        try:
            check = make_check(annotation, {})
        except TypeError as error:
            raise TypeError(
                f"{error}, so code cannot give {parameter.name!r}; change its type, or bind it with "
                "functools.partial"
            ) from None
        if parameter.default != "None":
            return check
        # Many functions have a default of None that their annotation leaves out.
        return lambda value: None if value is None else check(value)

    def declare(self, name: str, records: dict[str, Any]) -> dict[str, Any]:
        """Returns the tool as a request holds it, and adds the records that it names to `records`."""

        def text(annotation: Any) -> str:
            return "" if annotation is inspect.Parameter.empty else type_text(annotation, records)

        parameters, notes = [], []
        is_positional = True
        for each in self._parameters:
            if each.kind is Kind.KEYWORD_ONLY and is_positional:
                parameters.append({"name": "*"})
            is_positional = each.kind < Kind.VAR_POSITIONAL
            label = _PREFIXES.get(each.kind, "") + each.name
            parameters.append(
                {"name": label, "type": text(each.annotation), "default_value": each.default}
            )
            if each.description:
                notes.append(f"\n    {each.name}: {each.description}")
        arguments = "\n\nArgs:" + "".join(notes) if notes else ""
        return {
            "name": name,
            "description": (self.description.strip() + arguments).lstrip(),
            "parameters": parameters,
            "returns": text(self._returns),
            "is_async": self.is_async,
            "timeout": self.timeout,
        }

    def bind(self, name: str, sent: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Returns the function's arguments for a call to `name`. Raises TypeError if any is wrong."""
        left = dict(sent)
        positional: list[Any] = []
        named: dict[str, Any] = {}

        def checked(check: Check, key: str) -> Any:
            try:
                return check(left.pop(key))
            except Mismatch as wrong:
                raise TypeError(f"{name}(): {key:.200}{wrong.path} {wrong.problem}") from None

        has_rest = any(p.kind is Kind.VAR_POSITIONAL and p.name in sent for p in self._parameters)
        for index, (each, check) in enumerate(zip(self._parameters, self._checks, strict=True)):
            if each.kind is Kind.VAR_KEYWORD:
                # Another parameter's key must not bring its value past that parameter's check.
                closed = self._hidden | {p.key for p in self._parameters[:index]}
                named |= {key: checked(check, key) for key in list(left) if key not in closed}
            elif each.name not in left:
                if not each.default and each.kind is not Kind.VAR_POSITIONAL:
                    raise TypeError(f"{name}() needs the argument {each.name!r}")
            elif each.kind is Kind.POSITIONAL_ONLY or (has_rest and each.kind < Kind.KEYWORD_ONLY):
                if len(positional) < index:
                    raise TypeError(f"{name}() needs every argument before {each.name!r}")
                value = checked(check, each.name)
                positional += value if each.kind is Kind.VAR_POSITIONAL else [value]
            else:
                named[each.key] = checked(check, each.name)
        if left:
            raise TypeError(f"{name}() has no parameter {next(iter(left))!r:.200}")
        return positional, named


Tools = Mapping[str, Callable[..., Any] | Tool] | Iterable[Callable[..., Any] | Tool]


def by_identifier(tools: Tools | None) -> dict[str, Tool]:
    """Returns each tool under its name in the sandbox. Names that are identifiers stay as they are."""
    if isinstance(tools, Mapping):
        named = [(str(name), _as_tool(tool, str(name))) for name, tool in tools.items()]
    elif tools is None or (isinstance(tools, Iterable) and not isinstance(tools, str)):
        named = [(tool.name, tool) for tool in map(_as_tool, tools or ())]
    else:
        raise bad_request("`tools` must map each name to a function, or be a list of functions")
    taken = {name for name, _ in named if name == to_identifier(name)}
    found: dict[str, Tool] = {}
    for name, tool in named:
        if name == "<lambda>":
            raise bad_request('a lambda has no name, so give the tools as {"name": function}')
        identifier = name if name == to_identifier(name) else to_identifier(name, taken)
        if identifier in found:
            raise bad_request(f"there are two tools named {name!r}")
        taken.add(identifier)
        found[identifier] = tool
    return found


def _as_tool(tool: Callable[..., Any] | Tool, name: str | None = None) -> Tool:
    return tool if isinstance(tool, Tool) else Tool(tool, name=name)
