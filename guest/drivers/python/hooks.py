"""Acts when the code imports a module, or has printed a great deal."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

waiting: dict[str, Callable[[Any], object]] = {}


def flush_lines_for(live_bytes: int) -> None:
    """Only the start of the output is live. After it, a system call for each line is a waste."""
    text: Any = sys.__stdout__
    try:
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
