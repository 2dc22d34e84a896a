"""Reports an exception to the guest as a name, a message and a traceback of the code's frames."""

import sys
from _thread import get_ident

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_TEXT = 1 << 18


def keep_frames(error: BaseException, wanted: Callable[[str], bool]) -> None:
    """Drops frames from the tracebacks of `error` and of every exception that led to it.

    A frame stays if `wanted` accepts its file's name.
    """
    seen = set()
    pending: list[Any] = [error]
    while pending:
        each = pending.pop()
        if not isinstance(each, BaseException) or id(each) in seen:
            continue
        seen.add(id(each))
        pending += [each.__cause__, each.__context__]
        if any(kind.__name__ == "BaseExceptionGroup" for kind in type(each).__mro__):
            pending += getattr(each, "exceptions", ())
        entries = []
        entry = each.__traceback__
        while entry:
            entries.append(entry)
            entry = entry.tb_next
        rebuilt = None
        for entry in reversed(entries):
            if wanted(entry.tb_frame.f_code.co_filename):
                rebuilt = type(entry)(rebuilt, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        BaseException.with_traceback(each, rebuilt)


def keep_users_frames(error: BaseException, folder: str) -> None:
    """Keeps only the frames of cells and of files in `folder`, the workspace."""
    keep_frames(
        error,
        lambda name: (
            name.startswith((folder + "/", "<cell ", "<string>", "<timed ", "<magic-timeit>"))
            and "/site-packages/" not in name
        ),
    )


def send(error: BaseException, traceback: str) -> None:
    """Sends the `error` message, keeping the start of a long text and the end of a traceback."""
    try:
        message = str(error)
    except Exception:
        message = "<exception str() failed>"
    channel.send("error", type(error).__name__, message[:MAX_TEXT], traceback[-MAX_TEXT:])


class StderrRecorder:
    """Replaces standard error, keeps what this thread writes, and passes on the rest."""

    def __init__(self) -> None:
        self.real = sys.stderr
        self.thread = get_ident()
        self.pieces: list[str] = []

    def write(self, text: str) -> None:
        (self.pieces.append if get_ident() == self.thread else self.real.write)(text)

    def flush(self) -> None:
        pass


def report_uncaught(error: BaseException, folder: str) -> None:
    """Prints a script's exception as Python would, and then reports it."""
    keep_frames(error, lambda name: name != "<sandhost>")
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except Exception:
        sys.__excepthook__(type(error), error, error.__traceback__)
    keep_users_frames(error, folder)
    # Using the built-in printer avoids importing `traceback`, which takes longer than a whole run.
    sys.stderr = recorder = StderrRecorder()
    try:
        sys.__excepthook__(type(error), error, error.__traceback__)
    finally:
        sys.stderr = recorder.real
    send(error, "".join(recorder.pieces))


def format_from_cell(error: BaseException, folder: str) -> str:
    """Returns the traceback of a cell's exception."""
    keep_users_frames(error, folder)
    try:
        import traceback

        return "".join(traceback.format_exception(type(error), error, error.__traceback__))
    except Exception:
        return type(error).__name__ + "\n"
