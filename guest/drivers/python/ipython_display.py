"""Passes what IPython displays to the host."""

import contextlib
import sys

from IPython.core import display_functions, displayhook, displaypub

from . import channel, display, hooks, plots, script

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# These are the figures that the cell has displayed by itself.
shown_figures: list[Any] = []


class Publisher(displaypub.DisplayPublisher):  # type: ignore[misc]
    """Takes the calls of `display`, `update_display` and `clear_output`."""

    def publish(
        self, data: Any, *_: object, transient: Any = None, update: bool = False, **__: object
    ) -> None:
        self._validate_data(data)
        display.send(data, (transient or {}).get("display_id"), update)

    def clear_output(self, wait: bool = False) -> None:
        script.flush()
        display.clear(wait)


class ResultHook(displayhook.DisplayHook):  # type: ignore[misc]
    """Takes the value of a cell's last expression."""

    # This is the exception that the value's `__repr__` raised.
    failure: BaseException | None = None
    is_formatting = False

    def compute_format_data(self, result: object) -> Any:
        self.is_formatting = True
        try:
            return super().compute_format_data(result)
        finally:
            self.is_formatting = False

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        display.send(format_dict)

    def log_output(self, format_dict: Any) -> None:
        """Keeps only the text in the history, because pictures would fill the memory."""
        super().log_output({"text/plain": format_dict.get("text/plain", "")})

    def finish_displayhook(self) -> None:
        self._is_active = False


def note_failure(shell: Any, error: BaseException, frames: Any) -> bool:
    """Handles an exception if a formatter raised it. Returns whether it needs no traceback.

    A rich format that fails gives a warning, and the value's other formats are still shown.
    """
    if not frames or frames.tb_frame.f_globals.get("__name__") != "IPython.core.formatters":
        return False
    scope = frames.tb_frame.f_locals
    method = getattr(scope.get("self"), "print_method", "")
    if method in ("_repr_pretty_", "_ipython_display_") or not isinstance(error, Exception):
        if shell.displayhook.is_formatting:
            shell.displayhook.failure = error
        return False
    value = (scope.get("args") or [None])[0]
    channel.send("warning", f"{type(value).__name__}.{method} failed: {error!r}")
    return True


def page(_: object, data: Any, **__: object) -> None:
    """Prints what Jupyter would show in its pager, such as the answer to `name?`."""
    print(data["text/plain"] if isinstance(data, dict) else data)


def close_shown_figures() -> None:
    """Keeps the inline backend from displaying a figure again, unless it has changed since."""
    for figure in shown_figures:
        if plots.is_inline() and not figure.stale:
            settings = sys.modules["matplotlib_inline.config"].InlineBackend.instance()
            if settings.close_figures:
                plots.pyplot.close(figure)
    shown_figures.clear()


def capture(shell: Any) -> None:
    """Makes the shell the one that displays values and figures."""
    real_format = shell.display_formatter.format

    def format(value: Any, *arguments: Any, **options: Any) -> Any:
        bundle, metadata = real_format(value, *arguments, **options)
        if plots.is_figure(value):
            if len(bundle) > 1:
                value.stale = False
                shown_figures.append(value)
            elif not plots.is_inline():
                with contextlib.suppress(Exception):
                    bundle.update(plots.render_png(value))
        return bundle, metadata

    shell.display_formatter.format = format
    shell.events.register("post_execute", close_shown_figures)
    display.in_ipython = display.in_ipython or vars(display_functions)
    display.has_shell = True
    if hooks.is_installed("matplotlib_inline"):
        plots.default_backend = plots.INLINE
        hooks.after_import("matplotlib", lambda _: plots.use_backend())
