"""Compiles a script without `compile`, whose first call spends 1 ms on making the `ast` classes.

`exec` compiles source without them, and a profile function can take its code object before the first
instruction runs.
"""

import _imp
import _warnings
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def intercept(source: bytes) -> Any:
    """Returns the code that `exec` makes of `source`, or None if there is a warning or an error."""
    scope: dict[str, Any] = {}
    found = None

    def stop(frame: Any, *_: object) -> None:
        nonlocal found
        if frame.f_globals is scope:
            found = frame.f_code
            raise RuntimeError

    _warnings.filters.insert(0, ("error", None, Warning, None, 0))
    try:
        sys.setprofile(stop)
        exec(source, scope)
    except Exception:
        return found
    finally:
        sys.setprofile(None)
        del _warnings.filters[0]


# `exec` would give the script the driver's `from __future__ import annotations`.
intercept.__code__ = intercept.__code__.replace(co_flags=intercept.__code__.co_flags & ~(1 << 24))


def compile_script(source: bytes, path: str) -> Any:
    """Returns the script's code, or None if `compile` must make it or say what is wrong with it."""
    # The module `warnings` may have replaced the filters.
    code = None if sys.getprofile() or "warnings" in sys.modules else intercept(source)
    if code:
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
    return code
