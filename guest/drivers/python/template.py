"""Life as a template that sandboxes are forked or copied from, and as one of them."""

import _thread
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

from . import generators  # noqa: E402

REHEARSAL = b"import sys\ndef f(n): return [n, {'k': 1.5}]\nprint(f'{f(1)}'[:0], end=' \\n')"
# Enough for Python to finish specialising the driver's bytecode, which forks then share.
REHEARSALS = 12
process = ctypes.PyDLL(None)
inherited_modules: set[str] = set()


def load(package: Any, preload: list[str]) -> None:
    for name in package.names:
        getattr(package, name)
    # The code finds only what `python3 main.py` would have imported, and what it asked for.
    for name in set(sys.modules) - modules_at_start - {"atexit"}:
        del sys.modules[name]
    generators.preload(preload)
    warmth.templates_files = warmth.loaded_files()
    inherited_modules.update(sys.modules)
    look_where_pip_installs()
    gc.collect()
    gc.freeze()
    for _ in range(REHEARSALS):
        rehearse(package)
    gc.freeze()


def look_where_pip_installs() -> None:
    """As the guest arranges for an interpreter that starts after the policy is applied."""
    folder = os.environ.get("PIP_TARGET")
    if folder:
        sys.path.insert(1, folder)
        for name, first in ("PYTHONPATH", folder), ("PATH", folder + "/bin"):
            os.environ[name] = ":".join(filter(None, [first, os.environ.get(name)]))


def prepare_for_snapshot(package: Any, preload: list[str]) -> None:
    """The whole sandbox is copied, so its files and threads come too."""
    load(package, preload)
    sys.modules["__main__"] = new_main()
    channel.send("ready")


def serve_forks(package: Any, preload: list[str]) -> None:
    """Returns in each fork, once the plugin's library has confined it."""
    serve = ctypes.PyDLL(os.environ.pop("SANDHOST_FORK_LIBRARY")).sandhost_serve_forks
    after_fork = ctypes.pythonapi.PyOS_AfterFork_Child
    before = unforkable()
    load(package, preload)
    if held := unforkable() - before:
        raise SystemExit(f"a preloaded module holds what a fork cannot have: {min(held)}")
    # Sheds the threads that modules have started, by the route that they are prepared for.
    if os.fork():
        os._exit(0)
    fill_holes()
    ctypes.pythonapi.PyOS_BeforeFork()
    if serve():
        os._exit(0)
    after_fork()
    generators.reseed(is_fork=True)
    # The template's `__main__` is frozen, and so what the code left in it would never be finalized.
    sys.modules["__main__"] = new_main()


def unforkable() -> set[str]:
    """What forks would lose, or worse, share."""
    held = {
        "the open file " + os.path.realpath(f"/proc/self/fd/{fd}")
        for fd in os.listdir("/proc/self/fd")
        if os.path.lexists(f"/proc/self/fd/{fd}")
    }
    with open("/proc/self/maps") as maps:
        held.update("shared memory at " + line.split()[0] for line in maps if " rw-s " in line)
    return held | ({"a thread"} if _thread._count() else set())


def new_main() -> Any:
    main = type(sys)("__main__")
    vars(main).update(vars(sys.modules["__main__"]))
    return main


def fill_holes() -> None:
    """Uses up the gaps in the heaps, so that a fork's new objects touch few pages."""
    for allocate, overhead in ((ctypes.pythonapi.PyObject_Malloc, 0), (process.malloc, 8)):
        allocate.restype, allocate.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
        for size in range(512, 2 * overhead, -16):
            last = unbroken = 0
            for _ in range(100_000):
                address = allocate(size - overhead)
                last, unbroken = address, unbroken + size if address == last + size else 0
                if unbroken >= 4096:
                    break


def reseed_copy() -> None:
    generators.reseed(is_fork=False)


def exit_code(status: object) -> int:
    if status is None or isinstance(status, int):
        return (status or 0) & 0xFF
    print(status, file=sys.stderr)
    return 1


def rehearse(package: Any) -> None:
    """Goes through a run, and undoes it.

    A fork faults on every page that it first writes to, and that is better done before a request.
    """
    main, path, arguments = sys.modules["__main__"], sys.path[0], sys.argv[:]
    owner, channel.owner = channel.owner, 0  # So that nothing is sent.
    sys.modules["__main__"] = new_main()
    warmth.can_honour({})
    exit_code(script.run(*package.main.begin_run(b"99\0main.py\x000\0" + REHEARSAL)))
    release_objects()
    process.fflush(None)
    sys.modules["__main__"], sys.path[0], sys.argv[:] = main, path, arguments
    channel.owner = owner


def clear_survivors(scopes: set[int]) -> None:
    """Empties the globals that something of the template's, such as a handler, still refers to."""
    survivors = [each for each in gc.get_objects() if id(each) in scopes and type(each) is dict]
    for scope in survivors:
        # The newest first, so that a `__del__` still finds the modules that it uses.
        for name in reversed(list(scope) if "__spec__" in scope else ()):
            if name != "__builtins__":
                scope[name] = None
    if survivors:
        gc.collect()


def release_objects() -> bool:
    """Finalizes what the code made, as Python does at exit. Returns whether it loaded native code.

    The template's objects are left alone: taking them apart would copy every page that is shared.
    """
    added: dict[str, str] = {}
    # From the newest, so as not to touch the rest.
    for name in reversed(sys.modules):
        if name in inherited_modules and len(sys.modules) - len(added) <= len(inherited_modules):
            break
        if name not in inherited_modules:
            added[name] = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
    scopes = {
        id(getattr(sys.modules.pop(name, None), "__dict__", 0)) for name in ("__main__", *added)
    }
    # Held back, because the collector could close a file before the buffer on top of it.
    files = [each for each in gc.get_objects() if issubclass(type(each), _io._IOBase)]
    gc.collect()
    clear_survivors(scopes)
    if files:
        script.flush(files)
        del files
        gc.collect()
    script.flush()
    return "ctypes" in added or any(path.endswith(".so") for path in added.values())


def finish(status: object) -> None:
    code = exit_code(status)
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    script.flush()
    try:
        loaded_native_code = release_objects()
    except RuntimeError:  # A daemon thread is importing.
        loaded_native_code = True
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
