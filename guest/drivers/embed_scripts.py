"""usage: embed_scripts.py HEADER

Writes every driver but Python's as a C++ constant, for the host to embed and send to its guests.
Comments are removed, because a driver is sent with each cell. Every line keeps its number.
"""

import base64
import re
import shlex
import sys
import zlib
from pathlib import Path

from embed import DRIVERS, constant


def strip_script(name: str, marker: str) -> str:
    """Returns a file without its indentation and comment lines. No string in it may span lines."""
    source = (DRIVERS / name).read_text("utf-8")
    return re.sub(rf"^ *({marker}.*)?", "", source, flags=re.MULTILINE)


def bash_driver() -> bytes:
    """Returns the content of kBashDriver, in which state.bash is a string to evaluate later."""
    state = shlex.quote(strip_script("state.bash", "#"))
    return f"__sandhost_state_code={state};{strip_script('session.bash', '#')}".encode()


def node_driver() -> bytes:
    """Returns the content of kNodeDriver, in which the state_*.js files are one packed script."""
    state = "".join(strip_script(path.name, "//") for path in sorted(DRIVERS.glob("state_*.js")))
    packed = base64.b64encode(zlib.compress(state.encode(), 9))
    return strip_script("session.js", "//").encode().replace(b"@PACKED_STATE@", packed)


def main(header: Path) -> None:
    header.write_text(
        "#pragma once\n#include <string_view>\n"
        + constant("kBashDriver", bash_driver())
        + constant("kNodeDriver", node_driver())
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
