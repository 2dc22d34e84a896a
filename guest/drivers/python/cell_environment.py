"""Makes a cell's own variables act as they would in a new process, until the cell ends.

Python and its libraries read many variables only once. Each function here does again what that
reading did, after os.environ has changed, and returns a function that undoes it once os.environ has
changed back.
"""

import _io
import _locale
import os
import sys
import time

from . import channel, script

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Python reads PYTHON and each of these as it starts, and cannot act on it later.
START_UP_SUFFIXES = """
    HASHSEED HOME OPTIMIZE UTF8 DEVMODE MALLOC MALLOCSTATS VERBOSE DEBUG INSPECT NOUSERSITE SAFEPATH
    PLATLIBDIR FAULTHANDLER TRACEMALLOC PROFILEIMPORTTIME COERCECLOCALE WARNDEFAULTENCODING
    NODEBUGRANGES PERFSUPPORT _GIL _JIT _CPU_COUNT _FROZEN_MODULES
"""
# Maps a module to the variables that it reads as it is imported.
READ_AT_IMPORT = {
    "sys": ["PYTHON" + suffix for suffix in START_UP_SUFFIXES.split()],
    "numpy": ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"],
    "matplotlib": ["MPLCONFIGDIR", "MATPLOTLIBRC"],
    "zoneinfo": ["PYTHONTZPATH"],
    "_hashlib": ["OPENSSL_CONF"],
}
# These are the folders that the running cell has added to sys.path, and those that earlier ones did.
added_folders: list[str] = []
earlier_folders: set[str] = set()


def set_time_zone(_: Any) -> Callable[[], object]:
    time.tzset()
    return time.tzset


def set_locale(_: Any) -> Callable[[], object]:
    before = _locale.setlocale(_locale.LC_ALL)
    try:
        is_plain = _locale.setlocale(_locale.LC_CTYPE, "") in ("C", "POSIX")
    except Exception:
        is_plain = True
    import locale

    real = locale.getpreferredencoding
    # A new Python uses UTF-8, and not ASCII, in the C locale and in one that is not installed.
    if is_plain:
        _locale.setlocale(_locale.LC_ALL, before)
        locale.getpreferredencoding = lambda do_setlocale=True: real(False)

    def undo() -> None:
        locale.getpreferredencoding = real
        _locale.setlocale(_locale.LC_ALL, before)

    return undo


def set_streams(_: Any) -> Callable[[], object]:
    encoding, _, on_error = os.getenv("PYTHONIOENCODING", "").partition(":")
    on_error = on_error or ("strict" if encoding else "surrogateescape")
    encoding = encoding or _locale.nl_langinfo(_locale.CODESET).lower()
    is_unbuffered = is_set("PYTHONUNBUFFERED")
    streams: dict[str, Any] = {}
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        if getattr(old, "name", None) not in (fd, f"<{name}>"):
            continue  # The code has put an object of its own there.
        errors = "backslashreplace" if fd == 2 else on_error
        if (old.encoding, old.errors) != (encoding, errors) or (fd and is_unbuffered):
            buffering = 0 if fd and is_unbuffered else -1
            binary: Any = open(fd, "wb" if fd else "rb", buffering, closefd=False)  # noqa: SIM115
            streams[name] = old, _io.TextIOWrapper(binary, encoding, errors, "\n", True, True)
    script.flush()
    for name, (_, new) in streams.items():
        setattr(sys, name, new)

    def undo() -> None:
        for name, (old, new) in streams.items():
            script.flush([new])
            if getattr(sys, name) is new:
                setattr(sys, name, old)

    return undo


def folders_in(path: str | None) -> list[str]:
    return list(map(os.path.abspath, path.split(":"))) if path else []


def forget_modules_from(folders: set[str]) -> None:
    """Forgets the Python modules that were found in `folders`, so that others can take their names."""
    homes = {
        name: getattr(object.__getattribute__(module, "__dict__").get("__spec__"), "origin", None)
        for name, module in sys.modules.copy().items()
        if issubclass(type(module), type(sys))
    }
    # A package that has native code cannot be imported twice.
    native = {name.partition(".")[0] for name, home in homes.items() if str(home).endswith(".so")}
    for name, home in homes.items():
        top = name.partition(".")[0]
        places = tuple(f"{folder}/{top}{end}" for folder in folders for end in "./")
        if top not in native and str(home).startswith(places):
            del sys.modules[name]


def set_path(hidden: dict[str, str | None]) -> Callable[[], object]:
    wanted = folders_in(os.getenv("PYTHONPATH"))
    replaced = set(folders_in(hidden.get("PYTHONPATH"))) - set(wanted)
    removed = [(at, each) for at, each in enumerate(sys.path) if each in replaced]
    first = [each for each in wanted if each not in sys.path]
    base = os.getenv("PYTHONUSERBASE") or os.path.expanduser("~/.local")
    own = f"{base}/lib/python3.{sys.version_info[1]}/site-packages"
    has_own = getattr(sys.modules.get("site"), "ENABLE_USER_SITE", False) and os.path.isdir(own)
    added_folders[:] = first + [own] * (has_own and own not in sys.path)
    sys.path[:] = [each for each in sys.path if each not in replaced]
    at = sys.path.index("") + 1 if "" in sys.path else 0
    sys.path[at:at] = added_folders
    for each in added_folders:
        sys.path_importer_cache.pop(each, None)

    def undo() -> None:
        sys.path[:] = [each for each in sys.path if each not in added_folders]
        for at, each in removed:
            sys.path.insert(at, each)
        earlier_folders.update(added_folders)
        added_folders.clear()

    if gone := earlier_folders - set(sys.path):
        forget_modules_from(gone)
        earlier_folders.difference_update(gone)
    return undo


def set_temporary_folder(_: Any) -> Callable[[], object]:
    def use(folder: str | None) -> None:
        getattr(sys.modules.get("tempfile"), "__dict__", {})["tempdir"] = folder

    before = getattr(sys.modules.get("tempfile"), "tempdir", None)
    use(None)
    return lambda: use(before)


def set_warnings(_: Any) -> Callable[[], object]:
    import warnings as module

    warnings: Any = module
    before, options = warnings.filters[:], sys.warnoptions[:]
    sys.warnoptions[:] = filter(None, os.environ["PYTHONWARNINGS"].split(","))
    warnings._processoptions(sys.warnoptions)
    applied = warnings.filters[:]

    def undo() -> None:
        sys.warnoptions[:] = options
        kept = [each for each in before if each in warnings.filters]
        own = [each for each in warnings.filters if not any(each is old for old in applied)]
        warnings.filters[:] = own + [each for each in kept if each not in own]
        warnings._filters_mutated()

    return undo


def is_set(name: str) -> bool:
    return os.getenv(name, "") not in ("", "0")


def set_bytecode(_: Any) -> Callable[[], object]:
    before = {name: getattr(sys, name) for name in ("dont_write_bytecode", "pycache_prefix")}
    sys.dont_write_bytecode = is_set("PYTHONDONTWRITEBYTECODE")
    sys.pycache_prefix = os.getenv("PYTHONPYCACHEPREFIX") or None
    return lambda: vars(sys).update(before)


def set_digits(_: Any) -> Callable[[], object]:
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(int(os.environ["PYTHONINTMAXSTRDIGITS"] or before))
    return lambda: sys.set_int_max_str_digits(before)


def set_plot_backend(_: Any) -> Callable[[], object]:
    from . import plots

    before = plots.backend()
    plots.use_backend()
    return lambda: plots.use_backend(before)


LOCALE = ("LANG", "LC_", "LOCPATH")
# Each function is called if a variable that starts with one of these prefixes has changed.
EFFECTS = {
    set_time_zone: ("TZ",),
    set_locale: LOCALE,
    set_streams: (*LOCALE, "PYTHONIOENCODING", "PYTHONUNBUFFERED"),
    set_path: ("PYTHONPATH", "PYTHONUSERBASE", "HOME"),
    set_temporary_folder: ("TMP", "TEMP"),
    set_warnings: ("PYTHONWARNINGS",),
    set_bytecode: ("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
    set_digits: ("PYTHONINTMAXSTRDIGITS",),
    set_plot_backend: ("MPLBACKEND",),
}


def apply(hidden: dict[str, str | None], undo_steps: list[Callable[[], object]]) -> None:
    """Acts on the cell's variables. `hidden` maps each to the value that it has replaced."""
    changed = [name for name, old in hidden.items() if os.environ[name] != old]
    for effect, prefixes in EFFECTS.items():
        if names := [name for name in changed if name.startswith(prefixes)]:
            try:
                undo_steps.append(effect(hidden))
            except Exception as error:
                channel.send("warning", f"{', '.join(names)} did not take effect: {error}")
    for module, names in READ_AT_IMPORT.items():
        moment = "Python starts" if module == "sys" else module.lstrip("_") + " is imported"
        for name in changed if module in sys.modules else ():
            if name in names:
                channel.send(
                    "warning",
                    f"{name} is read only when {moment}, so it reaches this cell's child processes "
                    "but not the cell itself; set it in the session's `env` instead",
                )
