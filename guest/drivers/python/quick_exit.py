"""Ends a script without Python's finalization, where nothing could tell the difference.

Finalization takes a tenth of a short script's time, and mostly frees memory.
"""

import _imp
import _thread
import sys
from posix import _exit, environ

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# These native modules leave nothing to be done at exit. `atexit` and `gc` are not among them.
INERT_MODULES = """builtins errno itertools marshal math posix sys time _abc _bisect _codecs
_collections _datetime _functools _heapq _imp _io _json _operator _signal _sre _stat _string _struct
_thread _warnings _weakref"""


def has_exit_work() -> bool:
    """Returns whether a thread, a module or a setting could act while Python exits."""
    modules = sys.modules
    if (
        modules.keys() & {"threading", "warnings", "weakref"}
        or environ.keys() & {b"PYTHONINSPECT", b"PYTHONMALLOCSTATS", b"PYTHONVERBOSE"}
        or _thread._count()
        or sys.gettrace()
        or sys.getprofile()
        or sys.stdout is not sys.__stdout__
        or sys.stderr is not sys.__stderr__
    ):
        return True
    native = modules.keys() & sys.builtin_module_names
    for name, module in modules.items():
        if type(module) is not type(sys) or vars(module).get("__file__", "")[-3:] == ".so":
            native.add(name)
    return not native.issubset(INERT_MODULES.split())


def has_finalizers() -> bool:
    """Returns whether any object but a standard stream has a `__del__`, as an open file does."""
    # An import would be slower, and would call the script's own finders.
    spec: Any = sys.modules["_frozen_importlib"].ModuleSpec("gc", None)
    kinds = list(map(type, _imp.create_builtin(spec).get_objects()))
    finalized = {kind for kind in set(kinds) for base in kind.__mro__ if "__del__" in vars(base)}
    streams: Any = sys.__stdin__, sys.__stdout__, sys.__stderr__
    layers = {layer for text in streams for layer in (text, text.buffer, text.buffer.raw)}
    return len(list(filter(finalized.__contains__, kinds))) != len(layers)


def exit_if_unobserved(status: object) -> None:
    """Ends the process as `sys.exit(status)` would, or returns if Python must do that itself."""
    try:
        # An older Python's collector does not know of every instance of a class.
        if sys.version_info < (3, 11) or has_exit_work() or has_finalizers():
            return
        sys.stdout.flush()
        sys.stderr.flush()
        if status is None or type(status) is int:
            _exit(status or 0)
    except Exception:
        return  # The script has left something unusual, such as a closed stream.
