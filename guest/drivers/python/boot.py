"""Loads the driver's other modules without showing them to the code, and starts `main`.

The command line in src/processes/drivers.cpp runs this module, and gives it two globals. PARTS
alternates between each module's name and its source. BYTECODE holds the modules that were compiled
at build time, if this Python can use them.
"""

import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    PARTS: list[bytes] = []
    BYTECODE: dict[str, Any] = {}

SOURCES = dict(zip(map(bytes.decode, PARTS[2::2]), PARTS[3::2]))
PACKED = SOURCES.pop("packed")
SYSTEM_PATH = [folder for folder in sys.path if folder]
LAZY_ANNOTATIONS = 1 << 24
real_import = builtins.__import__


class Package:
    """Compiles and runs a driver module when it is first used, and keeps it out of sys.modules."""

    names = tuple(SOURCES)

    def __getattr__(self, name: str) -> object:
        part = type(sys)("sandhost." + name)
        vars(part)["__builtins__"] = BUILTINS
        exec(BYTECODE.get(name) or compile_module(name), vars(part))
        setattr(self, name, part)
        return part

    def compile_packed(self) -> None:
        """Compiles the compressed modules, so that a template's forks need not."""
        try:
            unpack()
        except ImportError:
            return  # A Python without zlib cannot save, but it can run code.
        BYTECODE.update((name, compile_module(name)) for name in SOURCES.keys() - set(self.names))


def unpack() -> None:
    """Adds the compressed modules to SOURCES."""
    is_visible = "zlib" in sys.modules
    zlib: Any = private_import("zlib")
    if not is_visible:
        del sys.modules["zlib"]
    parts = zlib.decompress(PACKED.replace(b"\1\3", b"\0").replace(b"\1\2", b"\1")).split(b"\0")
    SOURCES.update(zip(map(bytes.decode, parts[::2]), parts[1::2]))


def compile_module(name: str) -> Any:
    if name not in SOURCES:
        unpack()
    return compile(SOURCES[name], "<sandhost>", "exec", LAZY_ANNOTATIONS)


def private_import(
    name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0
) -> object:
    """Replaces `__import__` in the driver's modules. A relative import names a driver module."""
    if level:
        return getattr(package, name) if name else package
    if name in sys.modules:
        return real_import(name, scope, local, names)
    # A file such as json.py in the workspace must not shadow the driver's standard modules.
    users_path, sys.path = sys.path, SYSTEM_PATH
    try:
        return real_import(name, scope, local, names)
    finally:
        sys.path = users_path


BUILTINS = dict(vars(builtins), __import__=private_import)
package: Any = Package()
package.main.serve(package)
