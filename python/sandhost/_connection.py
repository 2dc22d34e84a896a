"""The interface that the embedded host and a server's client both implement."""

import asyncio
import atexit
import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from .results import BackendReport, Chunk, Result

STREAM_INPUT, STREAM_OUTPUT, STREAM_TOOL_CALLS = 1, 2, 4


class Event(IntEnum):
    """Each event holds while `result`, `read` or `write` would not block, and all do at the end."""

    FINISHED = 0
    READABLE = 1
    WRITABLE = 2


class OperationImpl(Protocol):
    """An action that is under way. Operation and AsyncOperation wrap one and do the waiting."""

    def wait_for(self, event: Event, milliseconds: int) -> bool:
        """Blocks until the event holds or the time has passed, and returns whether it holds."""

    def watch(
        self, event: Event, changed: asyncio.Event
    ) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which `changed` is set whenever the event may have come to hold."""

    def result(self) -> Result: ...
    def read(self) -> Chunk | None: ...
    def write(self, data: bytes) -> bool: ...
    def close_input(self) -> None: ...
    def cancel(self) -> None: ...
    def signal(self, number: int) -> None: ...
    def resize(self, columns: int, rows: int) -> None: ...
    def detach(self) -> None: ...
    def release(self) -> None:
        """Frees the operation, and cancels it unless it was detached. No call may follow."""


class ToolCall(NamedTuple):
    """A call that the code has made to a tool, or the notice that it has been withdrawn."""

    id: int
    name: str
    arguments: bytes
    is_withdrawn: bool


class CallingOperation(OperationImpl, Protocol):
    """A run that was started with STREAM_TOOL_CALLS. Any thread may use these two methods."""

    def next_call(self) -> ToolCall | None:
        """Blocks until a call has come, and returns it. Returns None once the run has ended."""

    def answer(self, call: int, content: bytes, error: str | None) -> None:
        """Answers with a result's JSON or, if `error` names a kind of failure, with its message."""


class FinishedOperation:
    """Implements OperationImpl for a call that has already returned."""

    def __init__(self, result: Result) -> None:
        self._result = result

    def wait_for(self, event: Event, milliseconds: int) -> bool:
        return True

    def watch(self, event: Event, changed: asyncio.Event) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def result(self) -> Result:
        return self._result

    def write(self, data: bytes) -> bool:
        return False

    def _do_nothing(self, *_: Any, **__: Any) -> None: ...

    read = close_input = cancel = signal = resize = detach = release = _do_nothing


class Closeable(Protocol):
    """Something that must be closed before the interpreter exits."""

    def close(self) -> None: ...
    def reset_after_fork(self) -> None:
        """Drops the parent's state in a forked child, which lacks its threads and sandboxes."""


class Connection(Closeable, Protocol):
    """A host, in this process or on a server."""

    def start(
        self, action: str, fields: Mapping[str, Any], streams: int, may_block: bool
    ) -> OperationImpl:
        """Starts the named action. `streams` is made of STREAM_INPUT and STREAM_OUTPUT.

        `may_block` says that the caller will do nothing but wait for the result, so this call may
        wait for it too.
        """

    def keep_open(self, session: str) -> None:
        """Lets the session stay open after this connection has closed, where that is possible."""

    def backends(self) -> list[str]: ...
    def diagnose(self, backend: str | None) -> list[BackendReport]: ...


# These connections and background tasks are closed at exit, and reset in a forked child.
open_resources: "weakref.WeakSet[Closeable]" = weakref.WeakSet()


def _close_all() -> None:
    for resource in list(open_resources):
        resource.close()


def _close_all_after_other_threads() -> None:
    while others := [
        thread
        for thread in threading.enumerate()
        if thread.is_alive()
        and not thread.daemon
        and thread not in (threading.current_thread(), threading.main_thread())
    ]:
        others[0].join()
    _close_all()


@functools.cache
def close_at_exit_of_worker(process_id: int) -> None:
    """Closes the hosts when this process ends, if `multiprocessing` started it.

    Such a process may skip `atexit`, and would then lose what its durable sessions had not saved.
    It does run that module's finalizers, and then waits for its threads.
    """
    if (module := sys.modules.get("multiprocessing")) and module.parent_process():
        from multiprocessing.util import Finalize

        closer = threading.Thread(target=_close_all_after_other_threads, daemon=False)
        Finalize(None, closer.start, exitpriority=0)


def _reset_all() -> None:
    for resource in list(open_resources):
        resource.reset_after_fork()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
