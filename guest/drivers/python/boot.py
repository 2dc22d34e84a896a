"""Loads the driver's other modules without showing them to the code, and starts `main`.

The command line in src/processes/drivers.cpp runs this module, and gives it two globals. PARTS is in
the format that embed.py describes. BYTECODE holds the modules that were compiled at build time, if
this Python can use them.
"""

import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    PARTS = b""
    BYTECODE: dict[str, Any] = {}

PLAIN: dict[str, bytes] = {}
UNPACKED: dict[str, bytes] = {}
SYSTEM_PATH = [folder for folder in sys.path if folder]
LAZY_ANNOTATIONS = 1 << 24
real_import = builtins.__import__


class Package:
    """Compiles and runs a driver module when it is first used, and keeps it out of sys.modules."""

    @property
    def names(self) -> list[str]:
        """The modules that are not compressed."""
        return [name for name in plain_sources() if name != "packed"]

    def __getattr__(self, name: str) -> object:
        part = type(sys)("sandhost." + name)
        vars(part)["__builtins__"] = BUILTINS
        exec(BYTECODE.get(name) or compile_module(name), vars(part))
        setattr(self, name, part)
        return part

    def has_compiled(self) -> bool:
        """Returns whether any module has had to be compiled from its source."""
        return bool(PLAIN)

    def compile_packed(self) -> None:
        """Compiles the compressed modules, so that a template's forks need not."""
        try:
            sources = packed_sources()
        except ImportError:
            return  # A Python without zlib cannot save, but it can run code.
        BYTECODE.update((name, compile_module(name)) for name in sources)


def split_modules(text: bytes) -> dict[str, bytes]:
    parts = text.split(b"\0")
    return dict(zip(map(bytes.decode, parts[::2]), parts[1::2]))


def plain_sources() -> dict[str, bytes]:
    """Returns the modules that follow this one. A short script needs the source of none."""
    global PARTS
    if PARTS:
        PLAIN.update(split_modules(PARTS.rpartition(b"\0boot\0")[2].partition(b"\0")[2]))
        PARTS = b""
    return PLAIN


def packed_sources() -> dict[str, bytes]:
    if not UNPACKED:
        is_visible = "zlib" in sys.modules
        zlib: Any = private_import("zlib")
        if not is_visible:
            del sys.modules["zlib"]
        packed = plain_sources()["packed"].replace(b"\1\3", b"\0").replace(b"\1\2", b"\1")
        UNPACKED.update(split_modules(zlib.decompress(packed)))
    return UNPACKED


def compile_module(name: str) -> Any:
    source = plain_sources().get(name) or packed_sources()[name]
    return compile(source, "<sandhost>", "exec", LAZY_ANNOTATIONS)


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
