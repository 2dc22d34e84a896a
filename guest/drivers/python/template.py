"""Life as a template that sandboxes are forked from, and as one of its forks."""

import os
import sys

from . import channel, script, warmth

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

modules_at_start = set(sys.modules)
import _io  # noqa: E402
import atexit  # noqa: E402
import ctypes  # noqa: E402
import gc  # noqa: E402

process = ctypes.PyDLL(None)
inherited_modules: set[str] = set()


def serve_forks(package: Any, preload: list[str]) -> None:
    """Returns in each fork, once the plugin's library has confined it."""
    serve = ctypes.PyDLL(os.environ.pop("SANDHOST_FORK_LIBRARY")).sandhost_serve_forks
    after_fork = ctypes.pythonapi.PyOS_AfterFork_Child
    for name in package.names:
        getattr(package, name)
    # The code finds only what `python3 main.py` would have imported, and what it asked for.
    for name in set(sys.modules) - modules_at_start:
        del sys.modules[name]
    failure = warmth.load(preload)
    if failure:
        raise SystemExit(failure)
    script.flush()
    process.fflush(None)
    inherited_modules.update(sys.modules)
    gc.collect()
    gc.freeze()
    # Sheds the threads that modules have started, by the route that they are prepared for.
    if os.fork():
        os._exit(0)
    ctypes.pythonapi.PyOS_BeforeFork()
    if serve():
        os._exit(0)
    after_fork()
    reseed()
    # The template's `__main__` is frozen, and so what the code left in it would never be finalized.
    main = type(sys)("__main__")
    vars(main).update(vars(sys.modules["__main__"]))
    sys.modules["__main__"] = main


def reseed() -> None:
    """`random` looks after itself."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "_ssl" in sys.modules:
        sys.modules["_ssl"].RAND_add(os.urandom(32), 32.0)
    if "torch" in sys.modules:
        sys.modules["torch"].seed()


def exit_code(status: object) -> int:
    if status is None or isinstance(status, int):
        return (status or 0) & 0xFF
    print(status, file=sys.stderr)
    return 1


def finish(status: object) -> None:
    """Does what Python does at exit for the code's own objects, and leaves the template's alone.

    Taking those apart would copy every page that the fork shares.
    """
    code = exit_code(status)
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    script.flush()

    added = [name for name in list(sys.modules) if name not in inherited_modules]
    paths = [getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in added]
    loaded_native_code = "ctypes" in added or any(str(path).endswith(".so") for path in paths)
    for name in ("__main__", *added):
        sys.modules.pop(name, None)
    # Held back, because the collector could close a file before the buffer on top of it.
    files = [each for each in gc.get_objects() if issubclass(type(each), _io._IOBase)]
    gc.collect()
    if files:
        script.flush(files)
        del files
        gc.collect()
    script.flush()

    if loaded_native_code:
        process.exit(code)
    process.fflush(None)
    if channel.is_owner():
        channel.send("done", str(code))
        try:
            channel.receive()
        finally:
            os._exit(code)
    os._exit(code)
