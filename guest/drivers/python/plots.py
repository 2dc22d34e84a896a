"""Shows matplotlib's figures, each once."""

import _io
import sys

from . import channel, display

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

pyplot: Any = None
last_shown: Any = None


def is_figure(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


def take_picture(figure: Any) -> dict[str, Any]:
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
    picture = take_picture(figure)
    if picture:
        display.send({"text/plain": repr(figure), **picture})


def show(*_: object, **__: object) -> None:
    """Adds every open figure to the result's displays, and closes it."""
    for number in pyplot.get_fignums():
        show_figure(pyplot.figure(number))


def show_leftovers() -> None:
    global last_shown
    for number in pyplot.get_fignums() if pyplot else ():
        try:
            show_figure(pyplot.figure(number))
        except Exception as error:
            channel.send("warning", f"a figure could not be drawn: {error!r}")
    last_shown = None


def reach_back(real: Any) -> Any:
    """With no screen, `show` then `savefig` saves the plot, and so it must here."""
    import functools

    @functools.wraps(real)
    def call(*arguments: object, **options: object) -> object:
        use_shown = last_shown is not None and not pyplot.get_fignums()
        return (getattr(last_shown, real.__name__) if use_shown else real)(*arguments, **options)

    return call


def capture(module: Any) -> None:
    global pyplot
    for name in ("savefig", "tight_layout", "subplots_adjust"):
        setattr(module, name, reach_back(getattr(module, name)))
    module.Figure.show = show_figure
    module.show = show
    pyplot = module
