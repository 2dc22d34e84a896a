"""Hooks into the code's imports, and into its standard output.

Output is flushed line by line so that the caller sees it live. A system call for each line would
slow a flood, so after some amount the output is buffered instead.
"""

import _signal  # type: ignore[import-not-found]
import posix
import site
import sys

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

import_hooks: dict[str, Callable[[Any], object]] = {}
# When output has no limit, this much is flushed line by line at first, and then after each burst.
FIRST_LIVE_BYTES = 1 << 19
LATER_LIVE_BYTES = 1 << 11
is_buffering = False
# A session has more to do on SIGURG, and puts its handler here.
urgent_handler: Callable[..., None] | None = None


def begin_output(limit: int) -> None:
    """Sets up live output for a run with this output limit. A limit of zero means none."""
    global is_buffering
    is_buffering = False
    if not limit:
        _signal.signal(_signal.SIGURG, urgent_handler or end_buffering)
    flush_lines_for(limit // 2 if limit else FIRST_LIVE_BYTES, resumes=not limit)


def end_buffering(*_: object) -> None:
    """Resumes live output. It handles the SIGURG that the guest sends after `buffering`."""
    global is_buffering
    if not is_buffering:
        return
    is_buffering = False
    try:
        flush_lines_for(LATER_LIVE_BYTES, resumes=True)
    except RuntimeError:  # The signal came in the middle of a write.
        ask_for_flush()


def ask_for_flush() -> None:
    """Asks the guest to send SIGURG soon."""
    global is_buffering
    is_buffering = True
    # If the lock is held, this may be a signal handler that interrupted the lock's holder.
    if not channel.lock.locked():
        channel.send("buffering")


def flush_lines_for(live_bytes: int, resumes: bool) -> None:
    """Flushes standard output after each line for `live_bytes`, and then buffers it.

    If `resumes` is set, live output starts again after a short time.
    """
    text: Any = sys.__stdout__
    try:
        if not text.line_buffering:
            text.reconfigure(line_buffering=True)
        binary = text.buffer
        plain_write = type(binary).write
    except (AttributeError, OSError, ValueError):
        return  # An earlier cell has closed or replaced standard output.

    def write(data: bytes) -> int:
        nonlocal live_bytes
        count: int = plain_write(binary, data)
        live_bytes -= count or 0
        if live_bytes < 0 and vars(binary).pop("write", None):
            text.reconfigure(line_buffering=False)
            if resumes:
                ask_for_flush()
        return count

    binary.write = write


class HookLoader:
    """Wraps a module's real loader, and runs the module's hook once it has loaded."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> object:
        return getattr(self.real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.real
        self.real.exec_module(module)
        import_hooks[module.__spec__.name](module)


def user_site_state() -> tuple[int, int, bool] | None:
    """Returns a value that changes when pip installs, or when sys.path loses the user site."""
    folder = site.ENABLE_USER_SITE and site.USER_SITE
    if not folder or not posix.access(folder, posix.R_OK):
        return None
    return posix.stat(folder).st_mtime_ns, id(sys.path), folder in sys.path


class HookFinder:
    """Gives a HookLoader to each module that has a hook, and notices newly installed packages."""

    user_site = user_site_state()

    def find_distributions(self, *_: object) -> tuple[()]:
        """Finds none. importlib.metadata calls this before it searches sys.path."""
        state = user_site_state()
        if state and state != self.user_site:
            self.user_site = (*state[:2], True)
            from . import packages

            packages.refresh(str(site.USER_SITE))
        return ()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        self.find_distributions()
        if name in import_hooks:
            for finder in sys.meta_path:
                spec: Any = finder is not self and finder.find_spec(name, path, target)
                if spec and spec.loader:
                    spec.loader = HookLoader(spec.loader)
                    return spec
        return None


def after_import(name: str, action: Callable[[Any], object]) -> None:
    """Calls `action` with the module `name` when it is imported, or at once if it has been."""

    def run_hook(module: Any) -> None:
        try:
            action(module)
        except AttributeError:
            return  # The code has its own module of the same name.

    import_hooks[name] = run_hook
    if name in sys.modules:
        run_hook(sys.modules[name])


def is_installed(name: str) -> bool:
    """Returns whether a top-level module can be found outside the workspace, without importing it."""
    if name in sys.modules:
        return sys.modules[name] is not None
    users_path, sys.path = sys.path, [folder for folder in sys.path if folder]
    try:
        return any(getattr(each.find_spec(name, None), "origin", None) for each in sys.meta_path)
    finally:
        sys.path = users_path


importer: Any = sys.modules["_frozen_importlib_external"]
plain_path_stats = importer.SourceFileLoader.path_stats


def path_stats(loader: Any, source: str) -> Any:
    """Removes a module's cached bytecode if its source was edited later in the same second.

    Python compares only the size and whole seconds, and a program can edit faster than that.
    """
    stats = plain_path_stats(loader, source)
    if source.startswith(sys.base_prefix + "/lib/"):
        return stats
    try:
        cache = importer.cache_from_source(source)
        if int(stats["mtime"]) <= posix.stat(cache).st_mtime <= stats["mtime"]:
            posix.unlink(cache)
    except OSError:
        pass  # The module has no cache, or is in a read-only folder.
    return stats


importer.SourceFileLoader.path_stats = path_stats
sys.meta_path.insert(0, HookFinder())
