"""Runs one step's code as smolagents' local executor would. It runs only in the sandbox."""

from __future__ import annotations
import __future__

import ast
import builtins
import json
import linecache
import sys
import zlib
from typing import Any

from .sandbox_values import pack, unpack

# The display of this type holds the value of the step's last statement. It is text, because a
# display of JSON would lose the order of its keys.
OUTPUT_TYPE = "text/vnd.sandhost.smolagents-output"
# This built-in name holds the exceptions that no `except` clause of the code may catch.
_ENDINGS = "__step_endings__"


class FinalAnswer(BaseException):
    """Unwinds the code once the host has its answer."""


class InterpreterError(Exception):
    """The code has failed. The message is for the model."""


def _let_endings_through(tree: ast.AST) -> None:
    """Gives each `try` a first clause that lets a final answer or a timeout pass a bare `except`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and node.handlers:
            clause = ast.ExceptHandler(ast.Name(_ENDINGS, ast.Load()), None, [ast.Raise()])
            ast.fix_missing_locations(ast.copy_location(clause, node.handlers[0]))
            node.handlers.insert(0, clause)


def _compile(code: str) -> list[tuple[ast.stmt, Any]]:
    """Returns each top-level statement with its bytecode, which gives an expression's value."""
    name = f"<step {zlib.crc32(code.encode(errors='replace')):08x}>"
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    compiled, flags = [], 0
    try:
        tree = ast.parse(code, name)
        _let_endings_through(tree)
        for node in tree.body:
            if isinstance(node, ast.Expr):
                bytecode = compile(ast.Expression(node.value), name, "eval", flags, True)
            else:
                bytecode = compile(ast.Module([node], []), name, "exec", flags, True)
            flags |= bytecode.co_flags & __future__.annotations.compiler_flag
            compiled.append((node, bytecode))
    except (SyntaxError, ValueError) as error:
        line, column = getattr(error, "lineno", None) or 1, getattr(error, "offset", None) or 0
        text = linecache.getline(name, line).rstrip("\n")
        raise InterpreterError(
            f"Code parsing failed on line {line} due to: {type(error).__name__}: "
            f"{getattr(error, 'msg', error)}\n{text}\n{'^':>{column}}"
        ) from None
    return compiled


def _describe(error: BaseException) -> str:
    # A tool's failure has the name of the exception that the tool raised.
    is_from_tool = isinstance(error, getattr(builtins, "ToolError", ()))
    return f"{vars(error)['name'] if is_from_tool else type(error).__name__}: {error}"


def _output_of(value: Any, max_chars: int) -> Any:
    """Returns a small JSON value as it is, and the text of any other."""
    text = str(value)
    if len(text) > max_chars:
        end = max_chars // 2 - 50
        return f"{text[:end]}\n[... {len(text) - 2 * end} characters left out ...]\n{text[-end:]}"
    try:
        copy = json.loads(json.dumps(value))
    except (TypeError, ValueError):
        return text
    return copy if str(copy) == text else text


def _display(value: object, **options: bool) -> None:
    vars(builtins)["display"](value, **options)


def _make_function(tool: dict[str, str], scope: dict[str, Any]) -> Any:
    # sandhost's function is a global only if a built-in function has its name.
    call: Any = vars(builtins).get(tool["identifier"])
    call = call if hasattr(call, "sandhost_tool") else scope[tool["identifier"]]
    is_final = tool["name"] == "final_answer"

    def function(*given: Any, **named: Any) -> Any:
        result = call(pack(list(given)), [[key, pack(value)] for key, value in named.items()])
        if is_final:
            _answers.append(True)
            raise FinalAnswer
        return unpack(result)

    function.__name__ = function.__qualname__ = tool["name"]
    function.__doc__ = tool["help"]
    return function


# This has an item once the current step has given its answer, from whichever thread.
_answers: list[bool] = []


def _execute(code: str, scope: dict[str, Any], tools: dict[str, Any], max_chars: int) -> None:
    statements = _compile(code)
    for node, bytecode in statements:
        try:
            value = eval(bytecode, scope)
            if _answers:
                return
            for name, function in tools.items():
                if scope.get(name) is not function:
                    raise NameError(f"cannot assign to {name!r}, which is the name of a tool")
            if node is statements[-1][0]:
                _show(node, value, scope, max_chars)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if _answers or (isinstance(error, SystemExit) and not error.code):
                return
            line = ast.get_source_segment(code, node)
            message = f"Code execution failed at line '{line}' due to: {_describe(error)}"
            raise InterpreterError(message) from None


def _show(node: ast.stmt, value: Any, scope: dict[str, Any], max_chars: int) -> None:
    """Reports the value of the last statement, which for an assignment is what it assigned."""
    target = node.targets[0] if isinstance(node, ast.Assign) else None
    target = node.target if isinstance(node, (ast.AugAssign, ast.AnnAssign)) else target
    if isinstance(target, ast.Name):
        value = scope.get(target.id)
    elif hasattr(type(value), "_repr_png_"):
        _display(value)
    if value is not None:
        _display({OUTPUT_TYPE: json.dumps(_output_of(value, max_chars))}, raw=True)


def run(request: dict[str, Any]) -> None:
    """Runs the step that the executor has described."""
    scope = vars(sys.modules["__main__"])
    vars(builtins)[_ENDINGS] = (FinalAnswer, KeyboardInterrupt)
    _answers.clear()
    tools = {tool["name"]: _make_function(tool, scope) for tool in request["tools"]}
    for name, packed in request["variables"].items():
        if name in request["new"] or name not in scope:
            scope[name] = unpack(packed)
    scope.update(tools)
    try:
        _execute(request["code"], scope, tools, request["max_chars"])
    finally:
        # The tools belong to this step, so a saved session must not hold them.
        for name in tools:
            scope.pop(name, None)
