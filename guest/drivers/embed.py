"""usage: embed.py HEADER CLOUDPICKLE

Writes Python's driver and its site hook as C++ constants, for the guest to embed.

Comments and docstrings are removed, because the guest has a size limit and sends a whole driver on
every cold start. Every line keeps its number, so a position in a traceback matches the source.

kPythonDriver begins with this Python's magic number and the marshalled bytecode of the start-up
modules. A sandbox whose Python has the same magic number starts 2 ms sooner. Any other compiles the
source, which follows as "\\0NAME\\0SOURCE" for each module, with boot.py first.

Most interpreters are no template, run no cell and save no state, so most of the code for those is
compressed, and is unpacked when it is first needed. For Python it is the last "module", named `packed`, and includes
the file CLOUDPICKLE.
"""

import ast
import importlib.util
import io
import marshal
import re
import sys
import tokenize
import zlib
from pathlib import Path

DRIVERS = Path(__file__).parent
# Every cold start needs these modules.
START_UP_MODULES = ("boot", "main", "channel", "hooks", "script", "quick_compile", "quick_exit")
PACKED_MODULES = (
    "state_",
    "cloudpickle",
    "ipython_",
    "magics",
    "cell_environment",
    "template",
    "generators",
    "import_",
    "tool",
)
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


def narrow_indents(source: str) -> str:
    """Returns Python source with one space for each level of indentation."""
    lines = source.split("\n")
    in_strings: set[int] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and re.match(
            r"\w*(\"{3}|'{3})", lines[node.lineno - 1][node.col_offset :]
        ):
            in_strings.update(range(node.lineno, node.end_lineno or 0))
    return "\n".join(
        line if row in in_strings else re.sub(r"\A(    )+", lambda run: run[0][::4], line)
        for row, line in enumerate(lines)
    )


def join_modules(sources: dict[str, str]) -> bytes:
    return "".join(f"{name}\0{source}\0" for name, source in sources.items()).encode()


def python_driver(cloudpickle: Path) -> bytes:
    """Returns the content of kPythonDriver."""
    paths = sorted(DRIVERS.glob("python/[a-z]*.py"), key=lambda path: (path.stem != "boot", path))
    sources = {
        name: narrow_indents(strip_python(name, path.read_text("utf-8")))
        for name, path in {
            **{path.stem: path for path in paths},
            "cloudpickle": cloudpickle,
        }.items()
    }
    rare = {name: sources.pop(name) for name in list(sources) if name.startswith(PACKED_MODULES)}
    # The escapes keep NULs out of the compressed bytes.
    packed = zlib.compress(join_modules(rare), 9).replace(b"\1", b"\1\2").replace(b"\0", b"\1\3")
    bytecode = {
        name: compile(sources[name], "<sandhost>", "exec", LAZY_ANNOTATIONS, True, 2)
        for name in START_UP_MODULES
    }
    text = b"\0" + join_modules(sources) + b"packed\0" + packed
    return importlib.util.MAGIC_NUMBER + marshal.dumps(bytecode) + text


def site_hook() -> str:
    """Returns the constants for sitecustomize.py, and for its file in `__pycache__`."""
    source = strip_python("sitecustomize", (DRIVERS / "sitecustomize.py").read_text("utf-8"))
    text = narrow_indents(source).encode()
    # These flags make Python check the cache against the source's hash, and not its time.
    header = importlib.util.MAGIC_NUMBER + b"\3\0\0\0" + importlib.util.source_hash(text)
    code = compile(text, "sitecustomize.py", "exec", dont_inherit=True)
    cache_path = f"__pycache__/sitecustomize.{sys.implementation.cache_tag}.pyc"
    return (
        constant("kSiteHook", text)
        + constant("kSiteHookCachePath", cache_path.encode())
        + constant("kSiteHookCache", header + marshal.dumps(code))
    )


def constant(name: str, data: bytes) -> str:
    """Returns the C++ definition of a string_view that holds `data`."""
    escaped = "".join(f"\\x{byte:02x}" for byte in data)
    return f'inline constexpr std::string_view {name}("{escaped}", {len(data)});\n'


def main(header: Path, cloudpickle: Path) -> None:
    header.write_text(
        "#pragma once\n#include <string_view>\n"
        + constant("kPythonDriver", python_driver(cloudpickle))
        + site_hook()
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
