"""usage: embed_scripts.py HEADER

Writes every driver but Python's as a C++ constant, for the host to embed and send to its guests.
Comments are removed, because a driver is sent with each cell. Every line keeps its number.
"""

import json
import re
import shlex
import sys
from pathlib import Path

from embed import DRIVERS, constant


def strip_script(path: Path) -> str:
    """Returns a file without its indentation and comment lines. No string in it may span lines."""
    marker = "//" if path.suffix == ".js" else "#"
    return re.sub(rf"^ *({marker}.*)?", "", path.read_text("utf-8"), flags=re.MULTILINE)


def bash_driver() -> bytes:
    """Returns the hook for scripts, a NUL, and the driver for cells.

    In that driver, the code for a state is a string to evaluate later.
    """
    hold, state, handover, endings, session = (
        strip_script(DRIVERS / f"bash/{name}.bash")
        for name in ("hold", "state", "handover", "endings", "session")
    )
    state_code = shlex.quote(state + handover)
    return f"{hold}\0__sandhost_state_code={state_code};{endings}{session}".encode()


def node_driver(is_typescript: bool = False) -> bytes:
    """Returns node's driver, in which boot.js compiles each other file when it is first needed."""
    sources = {path.stem: strip_script(path) for path in sorted(DRIVERS.glob("node/*.js"))}
    boot = sources.pop("boot")
    if not is_typescript:
        del sources["typescript"]
    driver = json.dumps({"isTypeScript": is_typescript, "sources": sources})
    return f"const DRIVER = {driver};{boot}".encode()


def r_driver() -> bytes:
    """Returns R's driver, whose names are in an environment that the code's own cannot hide."""
    source = "".join(map(strip_script, sorted(DRIVERS.glob("r/*.R"))))
    return f"invisible(local({{{source}start()}}, new.env(parent = baseenv())))\n".encode()


def tool_command() -> bytes:
    """Returns the command for a tool, whose first line is not a comment."""
    return f"#!/bin/sh{strip_script(DRIVERS / 'tools/command.sh')}".encode()


def main(header: Path) -> None:
    header.write_text(
        "#pragma once\n#include <string_view>\n"
        + constant("kBashDriver", bash_driver())
        + constant("kNodeDriver", node_driver())
        + constant("kTypeScriptDriver", node_driver(is_typescript=True))
        + constant("kRDriver", r_driver())
        + constant("kNodeToolSource", strip_script(DRIVERS / "tools/client.js").encode())
        + constant("kToolCommandSource", tool_command())
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
