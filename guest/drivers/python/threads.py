"""Ties the proxy connections of a thread to the cell that started it. See jobs/accept.cpp."""

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The code may have a resource.py of its own, so the standard one leaves no trace.
displaced = sys.modules.pop("resource", None)
resource: Any = __import__("resource")
del sys.modules["resource"]
if displaced:
    sys.modules["resource"] = displaced

PROXY = ("127.0.0.1", 3128)
# For each thread that an earlier cell left: its Thread, and that cell's channel.
left: dict[int, tuple[Any, int]] = {}
channel = 0
is_hooked = False


def begin_cell() -> None:
    global left, channel, is_hooked
    threading = sys.modules.get("threading")
    # An executor's threads work for whichever cell submits to them.
    pooled = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    known = dict(left.values())
    left = {
        ident: (thread, known.get(thread, channel))
        for ident, thread in dict(getattr(threading, "_active", ())).items()
        if ident != get_ident() and thread not in pooled
    }
    soft, hard = resource.getrlimit(resource.RLIMIT_RSS)
    channel = (hard if 0 <= hard < 1 << 62 else 1 << 62) - soft
    if left and not is_hooked:
        is_hooked = True
        sys.addaudithook(mark_connection)


def mark_connection(event: str, arguments: Any) -> None:
    if event != "socket.connect" or arguments[1] != PROXY:
        return
    try:
        thread, cell = left[get_ident()]
        # A new thread can have the number of one that has ended.
        if thread is sys.modules["threading"].current_thread() and 0 < cell < 0xFFFFFE:
            arguments[0].bind((".".join(map(str, (0x7F000001 + cell).to_bytes(4, "big"))), 0))
    except (KeyError, OSError):
        return
