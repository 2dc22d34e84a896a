"""Carries out the calls that one run makes to its tools, on threads and on an event loop."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import Any

from .._connection import STREAM_TOOL_CALLS, CallingOperation, OperationImpl, ToolCall
from .encoding import decode_arguments, encode_result
from .tool import Tool


@functools.cache
def _shared_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Returns the loop for the async tools of blocking calls.

    It lasts as long as the process, because a tool may keep a client that is tied to one loop.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sandhost-tool-loop", daemon=True).start()
    return loop


# These are the toolboxes of the runs that are waiting for the present call.
_callers: contextvars.ContextVar[tuple[Toolbox, ...]] = contextvars.ContextVar("calls", default=())


def is_called_from(session: object) -> bool:
    """Returns whether this is a tool for which a cell of `session` is waiting."""
    return any(each.session == session and not each.is_over for each in _callers.get())


class Toolbox:
    """One run's tools, with the context and the event loop of the caller who started the run."""

    def __init__(self, tools: Mapping[str, Tool], is_async_caller: bool, session: object) -> None:
        """`session` is what `is_called_from` is asked about."""
        self.tools, self.session = tools, session
        self.is_over = False
        self.context = contextvars.copy_context()
        self.context.run(_callers.set, (*_callers.get(), self))
        self.loop = asyncio._get_running_loop() if is_async_caller else None

    def start(
        self, start: Callable[..., CallingOperation], fields: Mapping[str, Any], streams: int
    ) -> OperationImpl:
        """Starts the run by `start(fields, streams)`, and serves its calls until it ends."""
        records: dict[str, Any] = {}
        declared = [tool.declare(name, records) for name, tool in self.tools.items()]
        work = start({**fields, "tools": declared}, streams | STREAM_TOOL_CALLS)
        return _ServedOperation(_CallServer(self, work))


class _CallServer:
    """Takes an operation's calls, and always keeps one thread free for the next.

    It frees the operation once neither its threads nor the caller need it.
    """

    def __init__(self, toolbox: Toolbox, work: CallingOperation) -> None:
        self._toolbox, self.work = toolbox, work
        self._lock = threading.Lock()
        self._free_threads = 0
        # These are the async calls under way. A withdrawal that comes first leaves None here.
        self._futures: dict[int, Future[None] | None] = {}
        self.is_released = False
        with self._lock:
            self._add_thread()

    def __del__(self) -> None:
        self.is_released = True
        self.work.release()

    def _add_thread(self) -> None:
        threading.Thread(target=self._serve, name="sandhost-tool", daemon=True).start()
        self._free_threads += 1

    def _serve(self) -> None:
        while call := self.work.next_call():
            if call.is_withdrawn:
                with self._lock:
                    future = self._futures.setdefault(call.id, None)
                if future:
                    future.cancel()
            else:
                self._toolbox.context.copy().run(self._perform, call)
        with self._lock:
            self._toolbox.is_over = True
            futures = list(self._futures.values())
        for future in filter(None, futures):
            future.cancel()

    def _perform(self, call: ToolCall) -> None:
        try:
            tool = self._toolbox.tools[call.name]
            positional, named = tool.bind(call.name, decode_arguments(call.arguments))
            invoke = functools.partial(tool.function, *positional, **named)
            if tool.is_async:
                return self._schedule(call, invoke)
            value = self._call_blocking(invoke)
            if inspect.isawaitable(value):
                return self._schedule(call, lambda: value)
            self.work.answer(call.id, encode_result(value), None)
        except BaseException as error:  # Not even SystemExit may leave the code waiting.
            self._fail(call, error)

    def _call_blocking(self, invoke: Callable[[], Any]) -> Any:
        with self._lock:
            if self._free_threads == 1:
                self._add_thread()
            self._free_threads -= 1
        try:
            return invoke()
        finally:
            with self._lock:
                self._free_threads += 1

    def _schedule(self, call: ToolCall, invoke: Callable[[], Awaitable[Any]]) -> None:
        async def perform() -> None:
            try:
                self.work.answer(call.id, encode_result(await invoke()), None)
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                self._fail(call, error)

        def note_end(ended: Future[None]) -> None:
            with self._lock:
                self._futures.pop(call.id, None)
            if ended.cancelled():
                self.work.answer(call.id, b"the tool was cancelled", "CancelledError")

        loop = self._toolbox.loop or _shared_loop(os.getpid())
        future = asyncio.run_coroutine_threadsafe(perform(), loop)
        with self._lock:
            is_wanted = call.id not in self._futures and not self._toolbox.is_over
            self._futures[call.id] = future
        future.add_done_callback(note_end)
        if not is_wanted:
            future.cancel()

    def _fail(self, call: ToolCall, error: BaseException) -> None:
        logging.getLogger("sandhost.tools").debug("the tool %s failed", call.name, exc_info=error)
        name = type(error).__name__
        try:
            message = str(error) or name
        except Exception:
            message = name
        self.work.answer(call.id, message.encode(errors="replace"), name)


class _ServedOperation:
    """Implements OperationImpl, for an operation that tools' threads use too."""

    def __init__(self, server: _CallServer) -> None:
        self._server = server
        self._process = os.getpid()
        self._is_detached = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server.work, name)

    def detach(self) -> None:
        self._is_detached = True

    def release(self) -> None:
        # In a garbage cycle, the server's finalizer may have run first.
        if self._process != os.getpid() or self._server.is_released:
            return
        if self._is_detached:
            self._server.work.close_input()
        else:
            self._server.work.cancel()
