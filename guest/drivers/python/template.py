"""Makes this interpreter a template that sandboxes are forked or copied from.

A fork shares the template's memory until it writes to it, and each page that it writes to costs a
fault. Much of this module exists to keep the number of such pages small.
"""

import _thread
import os
import sys

from . import channel, preload, script

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

modules_at_start = set(sys.modules)
import _io  # noqa: E402
import atexit  # noqa: E402
import ctypes  # noqa: E402
import gc  # noqa: E402

from . import generators  # noqa: E402

WARM_UP_CODE = b"import sys\ndef f(n): return [n, {'k': 1.5}]\nprint(f'{f(1)}'[:0], end=' \\n')"
WARM_UP_REQUEST = b"\0".join([b"99", b"main.py", b"1", b"SANDHOST_WARM_UP=1", WARM_UP_CODE])
# After this many runs Python has specialised the driver's bytecode, which the forks then share.
WARM_UP_RUNS = 12
libc = ctypes.PyDLL(None)
inherited_modules: set[str] = set()


def load(package: Any, modules: list[str]) -> None:
    """Loads the whole driver and `modules`, and freezes the heap for sharing."""
    for name in package.names:
        getattr(package, name)
    modules, _, imports = map(str.split, " ".join(modules).partition(preload.IMPORTS))
    if imports:
        preload.imported_ahead = package.import_ahead
    preload.is_for_cells = preload.NOTEBOOK in modules
    if modules or imports:  # Beside their imports, this adds little to the template's start.
        package.compile_packed()
    # The code must find only the modules that a new Python would have, and the preloaded ones.
    for name in set(sys.modules) - modules_at_start - {"atexit"}:
        del sys.modules[name]
    # The shell comes first, so that the modules find themselves in a notebook.
    if preload.is_for_cells and not package.cell.load_shell():
        raise SystemExit("IPython did not start")
    names = [name for name in modules if name != preload.NOTEBOOK]
    generators.import_modules((lambda: import_all(names, imports)) if names or imports else None)
    preload.template_files = f"{preload.loaded_files()}{preload.MEMORY}{private_memory()}\n"
    if package.cell.has_ipython():
        preload.template_files += preload.NOTEBOOK + "\n"
    inherited_modules.update(sys.modules)
    gc.collect()
    gc.freeze()
    for _ in range(WARM_UP_RUNS):
        if preload.is_for_cells:
            package.cell.shell.warm_up()
        else:
            warm_up(package)
    gc.freeze()


def import_all(names: list[str], imports: list[str]) -> str:
    """Imports the modules in `preload`, and then a script's own. Returns any failure."""
    failure = preload.load(names)
    if imports and not failure and (obstacle := preload.imported_ahead.load(imports)):
        return f"its imports cannot be made in advance, because {obstacle}"
    return failure


def private_memory() -> int:
    """Returns the bytes of this process's memory that no file backs."""
    with open("/proc/self/statm") as sizes:
        _, resident, shared, *_ = map(int, sizes.read().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def prepare_snapshot(package: Any, modules: list[str]) -> None:
    """Gets ready to be copied with the whole sandbox, which preserves open files and threads."""
    load(package, modules)
    sys.modules["__main__"] = new_main()
    channel.send("ready")


def serve_forks(package: Any, modules: list[str]) -> None:
    """Serves forks through the plugin's library. Returns in each fork, once it is confined."""
    serve = ctypes.PyDLL(os.environ.pop("SANDHOST_FORK_LIBRARY")).sandhost_serve_forks
    after_fork = ctypes.pythonapi.PyOS_AfterFork_Child
    before = unforkable()
    load(package, modules)
    if held := unforkable() - before:
        raise SystemExit(f"a preloaded module holds what a fork cannot have: {min(held)}")
    # A fork sheds the native threads that modules have started, and those modules expect forks.
    if os.fork():
        os._exit(0)
    fill_heap_gaps()
    ctypes.pythonapi.PyOS_BeforeFork()
    if serve():
        os._exit(0)
    after_fork()
    generators.reseed(is_fork=True)
    # The template's `__main__` is frozen, so objects that the code left in it would never be
    # finalized. That matters only to a script, and the shell cannot change its module.
    if not preload.is_for_cells:
        sys.modules["__main__"] = new_main()
    if preload.imported_ahead:
        preload.imported_ahead.begin_fork()


def unforkable() -> set[str]:
    """Describes each resource that a fork would lose, or would share with other sandboxes."""
    held = {
        "the open file " + os.path.realpath(f"/proc/self/fd/{fd}")
        for fd in os.listdir("/proc/self/fd")
        if os.path.lexists(f"/proc/self/fd/{fd}")
    }
    with open("/proc/self/maps") as maps:
        held.update("shared memory at " + line.split()[0] for line in maps if " rw-s " in line)
    return held | ({"a thread"} if _thread._count() else set())


def new_main() -> Any:
    """Returns a copy of the `__main__` module."""
    main = type(sys)("__main__")
    vars(main).update(vars(sys.modules["__main__"]))
    return main


def fill_heap_gaps() -> None:
    """Uses up the gaps in both heaps, so that a fork's new objects fall on few pages.

    The gaps that fit numbers are left, for the reason that `script.fill_small_gaps` gives.
    """
    for allocate, overhead in ((ctypes.pythonapi.PyObject_Malloc, 0), (libc.malloc, 8)):
        allocate.restype, allocate.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
        for size in range(512, 48, -16):
            last = unbroken = 0
            for _ in range(100_000):
                address = allocate(size - overhead)
                last, unbroken = address, unbroken + size if address == last + size else 0
                if unbroken >= 4096:
                    break


def reseed_copy() -> None:
    """Handles the `reseed` message, which a copy of a snapshot gets when it wakes."""
    generators.reseed(is_fork=False)
    # The copy's own disk may have been mounted over the working folder.
    os.chdir(os.getcwd())


def exit_code(status: object) -> int:
    """Turns an argument of `sys.exit` into an exit code, and prints it if Python would."""
    if status is None or isinstance(status, int):
        return (status or 0) & 0xFF
    print(status, file=sys.stderr)
    return 1


def warm_up(package: Any) -> None:
    """Runs a small script and undoes its effects.

    A fork faults on every page that it first writes to, and this takes those faults before a
    request.
    """
    main, path, arguments = sys.modules["__main__"], sys.path[0], sys.argv[:]
    owner, channel.owner = channel.owner, 0  # With no owner, nothing is sent.
    sys.modules["__main__"] = new_main()
    name, environment, code = package.main.begin_run(WARM_UP_REQUEST)
    package.preload.can_serve(environment)
    status = package.script.run(name, environment, code)
    del os.environ[environment.popitem()[0]]
    package.template.finish(status, is_warm_up=True)
    sys.modules["__main__"], sys.path[0], sys.argv[:] = main, path, arguments
    channel.owner = owner


def clear_survivors(scopes: set[int]) -> None:
    """Empties the modules' globals that are still alive, for example through a handler.

    `scopes` holds the id of each module's dict.
    """
    survivors = [each for each in gc.get_objects() if id(each) in scopes and type(each) is dict]
    for scope in survivors:
        # The newest names go first, so that a `__del__` still finds the modules that it uses.
        for name in reversed(list(scope) if "__spec__" in scope else ()):
            if name != "__builtins__":
                scope[name] = None
    if survivors:
        gc.collect()


def release_objects() -> bool:
    """Finalizes the code's objects, as Python does at exit. Returns whether it loaded native code.

    The template's objects are left alone, because freeing them would copy every shared page.
    """
    added: dict[str, str] = {}
    # The search starts from the newest module and stops early, so as not to touch the template's.
    for name in reversed(sys.modules):
        if name in inherited_modules and len(sys.modules) - len(added) <= len(inherited_modules):
            break
        if name not in inherited_modules:
            added[name] = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
    scopes = {
        id(getattr(sys.modules.pop(name, None), "__dict__", 0)) for name in ("__main__", *added)
    }
    # Files are kept alive until later, because the collector could close one before its buffer is
    # flushed.
    files = [each for each in gc.get_objects() if issubclass(type(each), _io._IOBase)]
    gc.collect()
    clear_survivors(scopes)
    if files:
        script.flush(files)
        del files
        gc.collect()
    script.flush()
    return "ctypes" in added or any(path.endswith(".so") for path in added.values())


def finish(status: object, is_warm_up: bool = False) -> None:
    """Ends a script in a fork, with the visible effects of Python's own exit but faster.

    Native code that the script loaded may have exit handlers, so the process then leaves through
    C's `exit`. Otherwise the driver sends `done`, and the result need not wait for the process to
    die. A warm-up takes the same steps as far as it can, and returns.
    """
    code = exit_code(status)
    if "threading" in sys.modules and not is_warm_up:
        sys.modules["threading"]._shutdown()
    run_exit_handlers = atexit._run_exitfuncs
    if not is_warm_up:
        run_exit_handlers()
    script.flush()
    try:
        loaded_native_code = release_objects()
    except RuntimeError:  # A daemon thread is importing.
        loaded_native_code = True
    if preload.imported_ahead and preload.imported_ahead.needs_full_exit() and not is_warm_up:
        gc.unfreeze()
        raise SystemExit(code)
    if loaded_native_code and not is_warm_up:
        libc.exit(code)
    libc.fflush(None)
    channel.send("done", str(code))
    if is_warm_up:
        return
    try:
        if channel.is_owner():
            channel.receive()
    finally:
        os._exit(code)
