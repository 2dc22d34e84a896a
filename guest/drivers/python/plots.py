"""Turns matplotlib's figures into displays, so that each figure is shown once."""

import _io
import sys

from . import channel, display

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

pyplot: Any = None
last_shown: Any = None


def is_figure(value: object) -> bool:
    """Returns whether `value` is a figure, without importing matplotlib."""
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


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


def show(*_: object, **__: object) -> None:
    """Adds every open figure to the result's displays, and closes it."""
    for number in pyplot.get_fignums():
        show_figure(pyplot.figure(number))


def show_open_figures() -> None:
    """Displays the figures that the code left open, at the end of a run."""
    global last_shown
    for number in pyplot.get_fignums() if pyplot else ():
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
    global pyplot
    for name in ("savefig", "tight_layout", "subplots_adjust"):
        setattr(module, name, use_last_shown(getattr(module, name)))
    module.Figure.show = show_figure
    module.show = show
    pyplot = module
