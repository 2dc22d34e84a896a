"""Tries a script's leading imports in a child process, to learn whether a template may make them.

A template makes the imports once, before any request, in an empty workspace. That gives a script
what its own imports would have given only if they depend on nothing in the request and do nothing
that the request would see. The child is instrumented to find that out, and is then thrown away.
"""

import marshal
import os
import posix
import sys
import time

from .generators import class_of, instances
from .template import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# These modules list the workspace only to find modules and distributions in it.
MODULE_FINDERS = ("importlib", "_frozen_importlib", "pkg_resources")
# Values are compared down to this depth below a module's globals, in containers up to this size.
DEPTH, BREADTH = 3, 200
# An integer in this range is taken for an address. Like one in a `repr`, it is not compared.
ADDRESSES = range(1 << 36, 1 << 48)
# The guest puts the proxy's certificate here in each sandbox, and a template does not have it.
EGRESS_FOLDER = "/tmp/.sandhost-egress/"
# jemalloc, which pyarrow has, works on in a fork without this thread.
HARMLESS_THREAD = "jemalloc_bg_thd\n"
STANDARD_LIBRARY = os.path.dirname(os.__file__)


def stem(name: str) -> str:
    """Returns a file's name without its suffixes, or a module's top-level name."""
    return name.partition(".")[0]


class Observer:
    """Records what imports ask of the workspace and the network. It cannot be taken out again."""

    def __init__(self) -> None:
        self.workspace = os.getcwd()
        # The stems of the names that were looked for in the workspace.
        self.sought: set[str] = set()
        self.obstacle = ""
        sys.meta_path.insert(0, self)
        sys.addaudithook(self.audit)
        # These calls raise no audit event.
        for name in ("stat", "lstat", "access", "readlink"):
            self.wrap(name)

    def wrap(self, name: str) -> None:
        plain = getattr(os, name)

        def noting(path: Any, *arguments: Any, **options: Any) -> Any:
            self.note_path(path, is_listing=False)
            return plain(path, *arguments, **options)

        setattr(os, name, noting)
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if plain in functions:
                functions.add(noting)

    def find_spec(self, name: str, *_: object) -> None:
        self.sought.add(stem(name))

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "sqlite3.connect"):
            self.note_path(arguments[0], is_listing=False)
        elif event in ("os.listdir", "os.scandir"):
            if not str(sys._getframe(1).f_globals.get("__name__")).startswith(MODULE_FINDERS):
                self.note_path(arguments[0] or ".", is_listing=True)
        elif event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
            self.obstacle = "they use the network"

    def note_path(self, path: Any, is_listing: bool) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        whole = os.path.abspath(os.fsdecode(path)) + "/"
        if whole.startswith(EGRESS_FOLDER):
            self.obstacle = "they read the proxy's certificate"
        for folder in (self.workspace + "/", "/mnt/data/"):
            if whole == folder and is_listing:
                self.obstacle = "they list the working folder"
            elif whole.startswith(folder):
                self.sought.add(stem(whole[len(folder) :].partition("/")[0]))


def plain_values(value: Any, depth: int) -> Iterator[Any]:
    """Yields the numbers and the text that can be reached from `value`, without running its code."""
    kind = type(value)
    if kind is str:
        yield value.partition(" at 0x")[0]
    elif kind in (bytes, float, bool) or (kind is int and value not in ADDRESSES):
        yield value
    elif kind.__module__ == "datetime" or (kind.__module__, kind.__name__) == ("uuid", "UUID"):
        yield str(value)
    elif depth and not issubclass(kind, type(sys)):
        if kind is dict:
            members = list(value.values())
        elif issubclass(kind, (list, tuple)):
            members = list((list if issubclass(kind, list) else tuple).__iter__(value))
        elif kind is type(stem):
            members = [value.__defaults__]
        else:
            try:
                members = list(object.__getattribute__(value, "__dict__").values())
            except (AttributeError, TypeError):
                return
        for member in members if len(members) <= BREADTH else ():
            yield from plain_values(member, depth - 1)


def module_values(names: set[str]) -> dict[str, int]:
    """Returns a fingerprint of each global in those of the named modules that are not standard."""
    fingerprints = {}
    for name in names:
        module = sys.modules.get(name)
        scope = object.__getattribute__(module, "__dict__") if type(module) is type(sys) else {}
        path = str(scope.get("__file__") or STANDARD_LIBRARY)
        if path.startswith(STANDARD_LIBRARY) and "-packages/" not in path:
            continue
        for key, value in list(scope.items()):
            if key not in ("__builtins__", "__spec__", "__loader__"):
                # The order of a container may follow from addresses, and so is left out.
                values = (marshal.dumps(each, 2) for each in plain_values(value, DEPTH))
                fingerprints[f"{name}.{key}"] = sum(map(hash, values))
    return fingerprints


def has_child() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def has_lasting_thread() -> bool:
    """Returns whether a fork would lack a thread. A library that expects forks ends its own first."""
    child = os.fork()
    if not child:
        os._exit(0)
    os.waitpid(child, 0)
    # A thread that has been joined may stay in the list for a moment.
    time.sleep(0.02)
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with open(f"/proc/self/task/{thread}/comm") as name:
            if name.read() != HARMLESS_THREAD:
                return True
    return False


def observe(make_imports: Callable[[], set[str]]) -> tuple[str, set[str], dict[str, int]]:
    """Makes the imports with stand-ins for the standard streams. Returns as `run` does."""
    streams = [os.memfd_create(name) for name in ("input", "output")]
    os.pwrite(streams[0], b"\n", 0)
    for fd in range(3):
        os.dup2(streams[min(fd, 1)], fd)
    # The clock is shifted so that a value taken from it differs, even if it is only a date.
    clock = time.time
    time.time = lambda: clock() + 400 * 86400
    observer = Observer()
    modules = make_imports()
    values = module_values(modules)
    sys.stdout.flush()
    sys.stderr.flush()
    libc.fflush(None)
    if os.lseek(streams[0], 0, os.SEEK_CUR):
        observer.obstacle = "they read standard input"
    if posix.fstat(streams[1]).st_size:
        observer.obstacle = "they print"
    if has_child():
        observer.obstacle = "they leave a process running"
    if has_lasting_thread():
        observer.obstacle = "they leave a thread running"
    uses_proxy = os.environ.get("SSL_CERT_FILE", "").startswith(EGRESS_FOLDER)
    if uses_proxy and instances(class_of("_ssl", "_SSLContext")):
        observer.obstacle = "they read the proxy's certificate"
    return observer.obstacle, observer.sought, values


def run(make_imports: Callable[[], set[str]]) -> tuple[str, set[str], dict[str, int]]:
    """Calls `make_imports`, which returns the modules that it added, in a child process.

    Returns what rules a template out, or an empty string; the stems of the names that the imports
    looked for in the workspace; and the result of `module_values`.
    """
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            with open(writing, "wb") as answer:
                marshal.dump(observe(make_imports), answer)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading, "rb") as answer:
            findings: tuple[str, set[str], dict[str, int]] = marshal.load(answer)
    except EOFError:
        findings = "they fail", set(), {}
    os.waitpid(child, 0)
    return findings
