"""Acts when the code imports a module, or has printed a great deal."""

import _signal  # type: ignore[import-not-found]
import sys

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

waiting: dict[str, Callable[[Any], object]] = {}
# Where output has no limit: how much of it is flushed line by line at first, and after each burst.
FIRST_LIVE_BYTES = 1 << 19
LATER_LIVE_BYTES = 1 << 11
is_buffering = False


def begin_output(limit: int) -> None:
    """Keeps output live. A limit of zero is none."""
    global is_buffering
    is_buffering = False
    if not limit:
        _signal.signal(_signal.SIGURG, end_buffering)
    flush_lines_for(limit // 2 if limit else FIRST_LIVE_BYTES, resumes=not limit)


def end_buffering(*_: object) -> None:
    """Handles SIGURG, which the guest sends shortly after a `buffering` message."""
    global is_buffering
    if not is_buffering:
        return
    is_buffering = False
    try:
        flush_lines_for(LATER_LIVE_BYTES, resumes=True)
    except RuntimeError:  # The signal came in the middle of a write.
        ask_for_flush()


def ask_for_flush() -> None:
    global is_buffering
    is_buffering = True
    # A signal handler that prints may have interrupted the lock's holder.
    if not channel.lock.locked():
        channel.send("buffering")


def flush_lines_for(live_bytes: int, resumes: bool) -> None:
    """Buffers output after `live_bytes`, since a system call for each line would slow a flood."""
    text: Any = sys.__stdout__
    try:
        if not text.line_buffering:
            text.reconfigure(line_buffering=True)
        binary = text.buffer
        plain_write = type(binary).write
    except (AttributeError, OSError, ValueError):  # An earlier cell closed or replaced it.
        return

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


class Loader:
    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> object:
        return getattr(self.real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.real
        self.real.exec_module(module)
        waiting[module.__spec__.name](module)


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in waiting:
            for finder in sys.meta_path:
                spec: Any = finder is not self and finder.find_spec(name, path, target)
                if spec and spec.loader:
                    spec.loader = Loader(spec.loader)
                    return spec
        return None


def after_import(name: str, action: Callable[[Any], object]) -> None:
    def act_if_genuine(module: Any) -> None:
        try:
            action(module)
        except AttributeError:
            return  # The code's own module of the same name.

    waiting[name] = act_if_genuine
    if name in sys.modules:
        act_if_genuine(sys.modules[name])


sys.meta_path.insert(0, Finder())
