"""Traces a thread's proxy connections to the cell that started the thread.

The guest tags the whole interpreter with the current cell (see src/jobs/job_tags.hpp). A thread
that an earlier cell left running therefore marks its connections itself, by their source address.
"""

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The code may have a resource.py of its own, so the standard module is imported without a trace.
displaced = sys.modules.pop("resource", None)
resource: Any = __import__("resource")
del sys.modules["resource"]
if displaced:
    sys.modules["resource"] = displaced

PROXY = ("127.0.0.1", 3128)
# Maps the id of each thread that an earlier cell left to its Thread and that cell's tag.
leftover_threads: dict[int, tuple[Any, int]] = {}
current_tag = 0
is_hooked = False


def begin_cell() -> None:
    """Notes the threads that earlier cells left running, and reads the new cell's tag."""
    global leftover_threads, current_tag, is_hooked
    threading = sys.modules.get("threading")
    # An executor's threads work for whichever cell submits to them.
    pooled = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    known = dict(leftover_threads.values())
    leftover_threads = {
        ident: (thread, known.get(thread, current_tag))
        for ident, thread in dict(getattr(threading, "_active", ())).items()
        if ident != get_ident() and thread not in pooled
    }
    soft, hard = resource.getrlimit(resource.RLIMIT_RSS)
    current_tag = (hard if 0 <= hard < 1 << 62 else 1 << 62) - soft
    if leftover_threads and not is_hooked:
        is_hooked = True
        sys.addaudithook(tag_connection)


def tag_connection(event: str, arguments: Any) -> None:
    """Binds a leftover thread's proxy connection to its cell's address. It is an audit hook."""
    if event != "socket.connect" or arguments[1] != PROXY:
        return
    try:
        thread, cell = leftover_threads[get_ident()]
        # A new thread can reuse the id of one that has ended.
        if thread is sys.modules["threading"].current_thread() and 0 < cell < 0xFFFFFE:
            arguments[0].bind((".".join(map(str, (0x7F000001 + cell).to_bytes(4, "big"))), 0))
    except (KeyError, OSError):
        return
