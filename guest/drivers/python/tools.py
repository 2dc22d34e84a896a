"""Gives the code a function for each of its run's tools."""

import builtins
import json
import sys

from . import hooks, tool_calls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LAZY_ANNOTATIONS = 1 << 24
TOP_LEVEL_AWAIT = 1 << 13
JSON_TYPES = (dict, list, str, bytes, int, float, bool, type(None))
client: tool_calls.Client | None = None
# Each entry is a scope, a name, and the function that was put there.
installed: list[tuple[dict[str, Any], str, object]] = []


class Annotation(str):
    """The text of a type, which `help` shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def name_arguments(tool: dict[str, Any], given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Returns all of a call's arguments by name."""
    names = tool["positional"]
    arguments = dict(zip(names, given))
    if len(given) > len(names):
        if not tool["rest"]:
            why = f"takes at most {len(names)} positional arguments, but got {len(given)}"
            raise tool_calls.ToolError(f"{tool['name']}() {why}", "TypeError")
        arguments[tool["rest"]] = given[len(names) :]
    for name in named:
        if name in arguments:
            why = f"got multiple values for argument {name!r}"
            raise tool_calls.ToolError(f"{tool['name']}() {why}", "TypeError")
    arguments.update(named)
    return arguments


def is_in_a_loop() -> bool:
    events = sys.modules.get("asyncio.events")
    return bool(events and events._get_running_loop())


def make_function(tool: dict[str, Any]) -> Any:
    """Returns the function for a tool. It calls the tool of that name in whichever run is current."""
    name = tool["name"]

    def function(*given: Any, **named: Any) -> Any:
        if not (current := client):
            raise tool_calls.ToolError(f"this run was not given the tool {name!r}")
        arguments = name_arguments(tool, given, named)
        if tool["is_async"] and is_in_a_loop():
            return current.call_in_loop(name, arguments)
        return current.call(name, arguments)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "builtins", tool["description"]
    vars(function).update(sandhost_tool=tool, **signature_holder(tool["signature"]))
    return function


def signature_holder(signature: str) -> dict[str, Any]:
    """Returns the attribute in which `inspect` finds a signature, unless that is not Python's."""
    # A default that is not told would otherwise be shown as `Ellipsis`.
    scope: dict[str, Any] = {"untold": Annotation("...")}
    source = f"def model{signature}: pass".replace("= ...", "= untold").replace("=...", "=untold")
    try:
        exec(compile(source, "<sandhost>", "exec", LAZY_ANNOTATIONS), scope)
    except Exception:
        return {}
    model = scope["model"]
    model.__annotations__ = {key: Annotation(text) for key, text in model.__annotations__.items()}
    return {"__wrapped__": model}


def accept_results_in_run(runners: Any) -> None:
    """Makes `asyncio.run(tool())` work. No loop is running yet, so the tool has given its result."""
    real = runners.run

    def run(main: Any, **options: Any) -> Any:
        return main if type(main) in JSON_TYPES else real(main, **options)

    if real.__globals__ is not globals():
        run.__module__, run.__qualname__, run.__doc__ = real.__module__, "run", real.__doc__
        runners.run = vars(sys.modules["asyncio"])["run"] = run


def install(folder: str) -> None:
    """Makes the tools built-in functions, which every module sees and no saved state holds."""
    global client
    with open(folder + "/tools.json", "rb") as manifest:
        tools = json.load(manifest)
    client = tool_calls.Client(folder)
    vars(builtins)["ToolError"] = tool_calls.ToolError
    for tool in tools:
        name, function = tool["name"], make_function(tool)
        # Libraries must still get the real `open` or `sum`.
        scope = vars(sys.modules["__main__"] if name in vars(builtins) else builtins)
        if scope.setdefault(name, function) is function:
            installed.append((scope, name, function))
    if any(tool["is_async"] for tool in tools):
        hooks.after_import("asyncio.runners", accept_results_in_run)


def compile_script(code: bytes, path: str) -> Any:
    """Compiles a script that may await at its top level, as models write where a tool is async."""
    return compile(code, path, "exec", TOP_LEVEL_AWAIT, dont_inherit=True)


def remove() -> None:
    """Ends a cell's use of its tools."""
    global client
    if client:
        client.close()
    client = None
    while installed:
        scope, name, function = installed.pop()
        if scope.get(name) is function:
            del scope[name]
