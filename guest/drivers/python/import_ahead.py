"""Makes a script's leading imports in a template, where that cannot change what the script does."""

import gc
import os
import sys
import time

from . import import_trial, script

# The imports are made as if by a script of this name. One that had to be renamed starts cold.
SCRIPT = "main.py"
WRITABLE_FOLDERS = ("/tmp", "/dev/shm")
MAX_WRITTEN_BYTES = 1 << 20
# A file in the workspace could have changed the imports if its name has one of these stems. The
# empty stem stands for hidden files, in which native libraries look for their settings unobserved.
sought = {""}
# The files and folders that the imports made, such as matplotlib's cache of fonts. Each has its
# path, its mode and, unless it is a folder, its content.
written: list[tuple[str, int, bytes | None]] = []
# Whether the imports left an object that has work to do at exit.
has_own_finalizers = False


def writable_paths() -> list[str]:
    """Lists what is in the writable folders, with each folder before its contents."""
    paths = list(WRITABLE_FOLDERS)
    device = os.stat(".").st_dev
    for path in paths:
        # A folder on another device is a read-only mount.
        if not os.path.islink(path) and os.path.isdir(path) and os.stat(path).st_dev == device:
            paths += (os.path.join(path, name) for name in sorted(os.listdir(path)))
    return paths


def process_state() -> object:
    """Returns the state that imports must leave alone, because a fork would not inherit it right."""
    with open("/proc/self/limits") as limits, open("/proc/self/status") as status:
        settings = [line for line in status if line.startswith(("Umask", "SigBlk", "Cpus_"))]
        return limits.read(), settings, os.getcwd(), os.listdir("."), sys.path[0], sys.argv[:]


def make_imports(entries: list[str]) -> set[str]:
    """Runs each import as a script's own statement. Returns the modules that this added."""
    before = set(sys.modules)
    # Whether a warning is shown depends on the globals of the code that imports.
    scope = dict(vars(sys.modules["__main__"]))
    for entry in entries:
        module, _, member = entry.partition(":")
        statement = f"from {module} import {member}" if member else f"import {module}"
        exec(compile(statement, scope["__file__"], "exec", dont_inherit=True), scope.copy())
    return set(sys.modules) - before


def note_written(paths: list[str]) -> str:
    """Fills in `written`. Returns what rules a template out, or an empty string."""
    for path in paths:
        # A run would be warned of a file anywhere but in a hidden folder.
        is_hidden = path.startswith("/tmp/.") and path.count("/") > 2
        if os.path.islink(path) or not (
            os.path.isdir(path) or (is_hidden and os.path.isfile(path))
        ):
            return f"they make {path}"
    if sum(map(os.path.getsize, paths)) > MAX_WRITTEN_BYTES:
        return "they write too much"
    for path in paths:
        content = None
        if os.path.isfile(path):
            with open(path, "rb") as file:
                content = file.read()
        written.append((path, os.stat(path).st_mode & 0o7777, content))
    return ""


def has_finalizers() -> bool:
    """Returns whether any object that is not frozen has a `__del__` written in Python."""
    kinds = set(map(type, gc.get_objects()))
    methods = (vars(base).get("__del__") for kind in kinds for base in kind.__mro__)
    return type(has_finalizers) in map(type, methods)


def needs_full_exit() -> bool:
    """Returns whether the imported modules hold an object that Python's exit would finalize."""
    return has_own_finalizers or has_finalizers()


def load(entries: list[str]) -> str:
    """Makes the imports. Returns why this process cannot be a template, or an empty string."""
    global has_own_finalizers
    script.become_main(SCRIPT)
    state, earlier = process_state(), set(writable_paths())
    obstacle, names, trial_values = import_trial.run(lambda: make_imports(entries))
    if obstacle:
        return obstacle
    if import_trial.stem(SCRIPT) in names:
        return "they look at the script"
    sought.update(names)
    for path in reversed(writable_paths()):
        if path not in earlier:
            (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)

    main = sys.modules["__main__"]
    references = sys.getrefcount(main), sys.getrefcount(vars(main))
    values = import_trial.module_values(make_imports(entries))
    # A fork has a `__main__` of its own. `begin_fork` mends the one reference that is usual.
    has_alias = sys.modules.get("__mp_main__") is main
    if (sys.getrefcount(main) - has_alias, sys.getrefcount(vars(main))) != references:
        return "they keep hold of `__main__`"
    if process_state() != state:
        return "they change the process or its working folder"
    if differing := [name for name in values if values[name] != trial_values.get(name)]:
        return f"{min(differing)} differs from one import to the next"
    gc.collect()
    has_own_finalizers = has_finalizers()
    # Python has cached that the workspace is empty, and must look again once it has files.
    sys.path_importer_cache.pop(os.getcwd(), None)
    return note_written([path for path in writable_paths() if path not in earlier])


def begin_fork() -> None:
    """Gives a new fork the files that the imports wrote, and its own `multiprocessing` state."""
    for path, mode, content in written:
        if content is None:
            os.makedirs(path, mode, exist_ok=True)
        else:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(content)
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = sys.modules["__main__"]
        sys.modules["multiprocessing"].current_process().authkey = os.urandom(32)


def could_affect_imports(name: str) -> bool:
    """Returns whether a file or folder of this name in the workspace could change the imports."""
    is_library = name.endswith("-info") or ".so" in name or ".egg" in name
    return is_library or import_trial.stem(name) in sought


def begin_script() -> bool:
    """Gets ready for the script that is in the workspace. Returns False if it needs a cold start."""
    names = os.listdir(".")
    if "_" + SCRIPT in names or any(map(could_affect_imports, names)):
        return False
    # The clock of `logging` counts from its import.
    if logging := sys.modules.get("logging"):
        is_in_seconds = isinstance(logging._startTime, float)
        vars(logging)["_startTime"] = time.time() if is_in_seconds else time.time_ns()
    return True
