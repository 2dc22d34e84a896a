"""usage: embed.py HEADER

Writes the drivers as C++ constants, for the guest to embed.

Comments and docstrings are removed, because the guest has a size limit and sends a whole driver on
every cold start. Every line keeps its number, so a position in a traceback matches the source.

kPythonDriver holds "NAME\\0SOURCE\\0" for each module, with boot.py first, and then one more NUL.
After that come this Python's magic number and the marshalled bytecode of the start-up modules. A
sandbox whose Python has the same magic number starts 2 ms sooner. Any other compiles the source.
"""

import ast
import importlib.util
import io
import marshal
import re
import sys
import tokenize
from pathlib import Path

DRIVERS = Path(__file__).parent
# Every cold start needs these modules.
START_UP_MODULES = ("boot", "main", "channel", "hooks", "script")
# Users call these functions as `display` and `pyplot.show`, so help() needs their docstrings.
DOCUMENTED_FUNCTIONS = {("display", "display"), ("plots", "show")}
# This compiler flag has the effect of `from __future__ import annotations`.
LAZY_ANNOTATIONS = 1 << 24


def strip_python(module: str, source: str) -> str:
    """Returns `source` without its comments and docstrings."""
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)):
            continue
        is_for_users = (module, getattr(node, "name", "")) in DOCUMENTED_FUNCTIONS
        if ast.get_docstring(node) is None or is_for_users:
            continue
        docstring = node.body[0]
        for row in range(docstring.lineno, (docstring.end_lineno or 0) + 1):
            lines[row - 1] = ""
        if len(node.body) == 1:
            lines[docstring.lineno - 1] = " " * docstring.col_offset + "pass"
    return "\n".join(lines)


def strip_comment_lines(source: str, marker: str) -> str:
    """Empties each line that holds only a comment. No string in `source` may span lines."""
    return re.sub(rf"^ *{marker}.*", "", source, flags=re.MULTILINE)


def python_driver() -> bytes:
    """Returns the content of kPythonDriver."""
    paths = sorted(DRIVERS.glob("python/[a-z]*.py"), key=lambda path: (path.stem != "boot", path))
    sources = {path.stem: strip_python(path.stem, path.read_text("utf-8")) for path in paths}
    bytecode = {
        name: compile(sources[name], "<sandhost>", "exec", LAZY_ANNOTATIONS, True, 2)
        for name in START_UP_MODULES
    }
    text = "".join(f"{name}\0{source}\0" for name, source in sources.items()) + "\0"
    return text.encode() + importlib.util.MAGIC_NUMBER + marshal.dumps(bytecode)


def constant(name: str, data: bytes) -> str:
    """Returns the C++ definition of a string_view that holds `data`."""
    escaped = "".join(f"\\x{byte:02x}" for byte in data)
    return f'inline constexpr std::string_view {name}("{escaped}", {len(data)});\n'


def main(header: Path) -> None:
    bash = strip_comment_lines((DRIVERS / "session.bash").read_text("utf-8"), "#")
    node = strip_comment_lines((DRIVERS / "session.js").read_text("utf-8"), "//")
    header.write_text(
        "#pragma once\n#include <string_view>\n"
        + constant("kPythonDriver", python_driver())
        + constant("kBashDriver", bash.encode())
        + constant("kNodeDriver", node.encode())
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
