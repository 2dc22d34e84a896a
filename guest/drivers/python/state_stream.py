"""Writes and reads the records of a saved state, which docs/saved-state.md describes."""

import _signal  # type: ignore[import-not-found]
import os
import time

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SIGNATURE = b"sandhost-python 1\n"
# A library's settings are stored as a variable with this before the library's name.
SETTINGS_PREFIX = "settings of "
# IPython's hooks are stored as the settings of libraries whose names start with this.
IPYTHON_PREFIX = "IPython: "
MAX_MESSAGE = 1 << 18
# A variable is given up when its own code has run for this long with no progress.
STALL_SECONDS = 20
IMPORT_STALL_SECONDS = 300
MAX_WARNINGS = 16
MAX_WARNING_NAMES = 3000


class Stalled(BaseException):
    """Raised in code that has made no progress. `except Exception` in that code lets it through."""


class StreamError(BaseException):
    """Raised when the state cannot be sent or received. No one variable is to blame."""


class Watchdog:
    """While it is entered, it tells the guest that the driver is busy, and interrupts stalls."""

    def __init__(self, send: Callable[[str], object]) -> None:
        self.send = send
        # This is None while none of the code's own functions can be running.
        self.quiet_seconds: int | None = None

    def __enter__(self) -> Any:
        self.handler = _signal.signal(_signal.SIGALRM, self.tick)
        self.timer = _signal.setitimer(_signal.ITIMER_REAL, 1, 1)
        return self

    def __exit__(self, *_: object) -> None:
        _signal.setitimer(_signal.ITIMER_REAL, 0)
        _signal.signal(_signal.SIGALRM, self.handler or _signal.SIG_DFL)
        _signal.setitimer(_signal.ITIMER_REAL, *self.timer)

    def watch(self, is_on: bool) -> None:
        """Starts to count a stall from now, or stops counting."""
        self.quiet_seconds = 0 if is_on else None

    def tick(self, _: int, frame: Any) -> None:
        self.send("busy")
        if self.quiet_seconds is None:
            return
        self.quiet_seconds += 1
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        if self.quiet_seconds > (IMPORT_STALL_SECONDS if frame else STALL_SECONDS):
            self.quiet_seconds = 0
            raise Stalled


class Writer:
    """Sends records as `state` messages. Between calls, it has sent only whole records."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.pending = bytearray()
        self.last_sent = time.monotonic()
        self.is_sending = False

    def send(self, kind: str, body: Any = b"") -> None:
        if self.is_sending:  # The watchdog has interrupted another message.
            return
        self.is_sending = True
        try:
            for part in b"%s %d\n" % (kind.encode(), len(body)), body:
                rest = memoryview(part)
                while rest:
                    rest = rest[os.write(self.fd, rest) :]
        except OSError as error:
            raise StreamError(error) from None
        finally:
            self.is_sending = False
        self.last_sent = time.monotonic()

    def send_state(self, data: Any) -> None:
        with memoryview(data) as view:
            for start in range(0, len(view), MAX_MESSAGE):
                self.send("state", view[start : start + MAX_MESSAGE])

    def flush(self) -> None:
        pending, self.pending = self.pending, bytearray()
        self.send_state(pending)

    def record(self, tag: bytes, data: Any = b"") -> None:
        self.pending += tag + len(data).to_bytes(8, "little")
        if len(data) >= MAX_MESSAGE:
            self.flush()
            self.send_state(data)
            return
        self.pending += data
        if len(self.pending) >= MAX_MESSAGE or time.monotonic() - self.last_sent > 1:
            self.flush()


class Reader:
    """Reads records from the guest's `state` messages, straight into their final place."""

    def __init__(self) -> None:
        self.left_in_message = 0
        self.has_ended = False

    def receive_more(self) -> None:
        more = os.read(channel.FD, 4096)
        if not more:
            os._exit(0)
        channel.unread += more

    def readinto(self, view: Any) -> int:
        """Reads some bytes of the state. Returns how many, which is zero at its end."""
        unread = channel.unread
        if not self.left_in_message and not self.has_ended:
            while not (end := unread.find(b"\n") + 1):
                self.receive_more()
            self.left_in_message = int(unread[:end].split()[1])
            self.has_ended = not self.left_in_message
            del unread[:end]
        count = min(len(view), self.left_in_message)
        if 0 < count < 4096 and not unread:
            self.receive_more()
        if unread or not count:
            count = min(count, len(unread))
            view[:count] = unread[:count]
            del unread[:count]
        elif not (count := os.readv(channel.FD, [view[:count]])):
            os._exit(0)
        self.left_in_message -= count
        return count

    def fill(self, target: Any) -> Any:
        rest = memoryview(target)
        while rest:
            count = self.readinto(rest)
            if not count:
                raise StreamError("the saved state is cut short")
            rest = rest[count:]
        return target

    def read(self, size: int) -> bytes:
        """Returns the next bytes. A large read makes no second copy of them."""
        if size < MAX_MESSAGE:
            return bytes(self.fill(bytearray(size)))
        import _io

        holder = _io.BytesIO(bytes(size))
        with holder.getbuffer() as view:
            self.fill(view)
        return holder.getvalue()

    def record(self) -> tuple[bytes, Any]:
        head = self.read(9)
        tag, size = head[:1], int.from_bytes(head[1:], "little")
        if tag == b"A":
            return tag, self.fill(bytearray(size))
        data = self.read(size)
        return tag, data.decode("utf-8", "surrogatepass") if tag in b"SV" else data

    def skip_rest(self) -> None:
        while not self.has_ended:
            self.readinto(memoryview(bytearray(1 << 16)))


def describe(error: BaseException) -> str:
    """Returns a short reason for a variable's failure."""
    if isinstance(error, Stalled):
        return f"its own code made no progress for {STALL_SECONDS} seconds"
    try:
        return f"{type(error).__name__}: {error}"[:200]
    except Exception:
        return type(error).__name__


def left_out_warnings(reasons: dict[str, str], verb: str) -> list[str]:
    """Returns warnings that name the variables which were not `verb`, grouped by their reason."""
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        is_room = reason in groups or len(groups) < MAX_WARNINGS // 2
        groups.setdefault(reason if is_room else "there were other errors", []).append(repr(name))
    warnings = []
    for reason, names in groups.items():
        count = max(1, MAX_WARNING_NAMES // (max(map(len, names)) + 2))
        for start in range(0, len(names), count):
            some = names[start : start + count]
            if len(some) == 1:
                warnings.append(f"the variable {some[0]} was not {verb}: {reason}")
            else:
                why = "each" + reason[2:] if reason.startswith("it ") else reason
                warnings.append(f"the variables {', '.join(some)} were not {verb}: {why}")
    if len(warnings) > MAX_WARNINGS:
        warnings[MAX_WARNINGS:] = [f"in all, {len(reasons)} variables were not {verb}"]
    return warnings
