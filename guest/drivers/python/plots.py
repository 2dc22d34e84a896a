"""Turns matplotlib's figures into displays, so that each figure is shown once."""

import _io
import os
import sys

from . import channel, display

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INLINE = "module://matplotlib_inline.backend_inline"
default_backend = "agg"
pyplot: Any = None
real_show: Any = None
last_shown: Any = None


def is_figure(value: object) -> bool:
    """Returns whether `value` is a figure, without importing matplotlib."""
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


def backend() -> str:
    """Returns the name of matplotlib's backend, or "" if it has not chosen one."""
    name = dict.get(getattr(sys.modules.get("matplotlib"), "rcParams", {}), "backend")
    return name if isinstance(name, str) else ""


def use_backend(name: str = "") -> None:
    """Switches matplotlib, if it has been imported, to this backend or to the one it starts with."""
    name = name or os.getenv("MPLBACKEND") or default_backend
    if "matplotlib" in sys.modules and name != backend():
        sys.modules["matplotlib"].rcParams["backend"] = name
        if pyplot:
            pyplot.switch_backend(name)


def is_inline() -> bool:
    """Returns whether IPython's inline backend displays the figures, so that this module need not."""
    return display.has_shell and pyplot is not None and backend() in (INLINE, "inline")


def render_png(figure: Any) -> dict[str, Any]:
    """Closes a figure, and returns its MIME bundle. The bundle of a blank figure is empty."""
    global last_shown
    picture = _io.BytesIO()
    try:
        if not (figure.axes or figure.lines or figure.texts or figure.images or figure.artists):
            return {}
        figure.savefig(picture, format="png", bbox_inches="tight")
    finally:
        if pyplot:
            pyplot.close(figure)
    last_shown = figure
    return {"image/png": picture.getvalue()}


def show_figure(figure: Any, *_: object, **__: object) -> None:
    """Adds one figure to the result's displays. It replaces `Figure.show`."""
    picture = render_png(figure)
    if picture:
        display.send({"text/plain": repr(figure), **picture})


def show(*arguments: object, **options: object) -> None:
    """Adds every open figure to the result's displays, and closes it."""
    global last_shown
    if is_inline():
        last_shown = pyplot.gcf() if pyplot.get_fignums() else last_shown
        real_show(*arguments, **options)
        return
    for number in pyplot.get_fignums():
        show_figure(pyplot.figure(number))


def show_open_figures() -> None:
    """Displays the figures that the code left open, at the end of a run."""
    global last_shown
    for number in pyplot.get_fignums() if pyplot and not is_inline() else ():
        try:
            show_figure(pyplot.figure(number))
        except Exception as error:
            channel.send("warning", f"a figure could not be drawn: {error!r}")
    last_shown = None


def use_last_shown(real: Any) -> Any:
    """Wraps a pyplot function so that it acts on the last shown figure if none is open.

    On a machine with no screen, `show` and then `savefig` saves the plot. Here `show` closes the
    figure, so this wrapper is what keeps that order working.
    """
    import functools

    @functools.wraps(real)
    def call(*arguments: object, **options: object) -> object:
        use_shown = last_shown is not None and not pyplot.get_fignums()
        return (getattr(last_shown, real.__name__) if use_shown else real)(*arguments, **options)

    return call


def capture(module: Any) -> None:
    """Patches `matplotlib.pyplot` when the code imports it."""
    global pyplot, real_show
    for name in ("savefig", "tight_layout", "subplots_adjust"):
        setattr(module, name, use_last_shown(getattr(module, name)))
    module.Figure.show = show_figure
    real_show, module.show = module.show, show
    pyplot = module
