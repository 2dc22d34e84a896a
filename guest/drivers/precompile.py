"""usage: precompile.py HEADER PART.py...

Writes the parts' bytecode as a C++ constant. A sandbox whose Python has the same magic number
starts 2 ms sooner for it, and any other compiles the source.
"""

import importlib.util
import marshal
import sys
from pathlib import Path

LAZY_ANNOTATIONS = 1 << 24


def main(header: Path, *parts: Path) -> None:
    compiled = {
        part.stem: compile(part.read_bytes(), "<sandhost>", "exec", LAZY_ANNOTATIONS, True, 2)
        for part in parts
    }
    data = importlib.util.MAGIC_NUMBER + marshal.dumps(compiled)
    text = "".join(f"\\x{byte:02x}" for byte in data)
    constant = f'inline constexpr std::string_view kPythonBytecode("{text}", {len(data)});'
    header.write_text(f"#include <string_view>\n{constant}\n")


main(*map(Path, sys.argv[1:]))
