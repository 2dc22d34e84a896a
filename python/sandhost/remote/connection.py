"""A server, behind the interface of the embedded host."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .._connection import STREAM_INPUT, STREAM_OUTPUT, Event, Work, open_connections
from ..errors import RequestError, require_ok
from ..results import BackendReport, Result
from . import Server
from .calls import failure, send
from .forwarder import Forwarder
from .messages import METHODS, message_class, to_report, to_result, to_start
from .replicas import Channel, Replicas, address_in
from .stream import Stream, UnaryCall

_UNARY_METHODS = {
    "run": "Run",
    "open_session": "OpenSession",
    "close_session": "CloseSession",
    "command": "Command",
    "list_files": "ListFiles",
}
# Unless they stream, nothing is done with these but to wait for them or to cancel them.
_ONLY_AWAITED = ("run", "command", "list_files")
_SECONDS_TO_CLOSE = 30


class _Finished:
    """A call that has returned."""

    def __init__(self, result: Result) -> None:
        self._result = result

    def holds(self, event: Event, milliseconds: int) -> bool:
        return True

    def watch(self, event: Event, changed: asyncio.Event) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def result(self) -> Result:
        return self._result

    def write(self, data: bytes) -> bool:
        return False

    def _do_nothing(self, *_: Any, **__: Any) -> None: ...

    read = close_input = cancel = signal = resize = detach = abandon = _do_nothing


class RemoteConnection:
    def __init__(self, server: Server, backend: str | None) -> None:
        self._server, self._backend = server, backend
        self._is_closed = False
        self.forget()
        open_connections.add(self)

    def forget(self) -> None:
        self._replicas = Replicas(self._server)
        # With their tokens: those that closing this closes.
        self._sessions: dict[str, str] = {}
        self._streams: dict[int, weakref.ref[Stream]] = {}
        self._forwarders: dict[tuple[str, int], Forwarder] = {}

    def start(self, action: str, fields: Mapping[str, Any], streams: int, may_block: bool) -> Work:
        if self._is_closed:
            return _Finished(failure("rejected", "HostClosed", "the host is closed"))
        if action == "forward_port":
            return _Finished(self._forward(fields["session"], fields["port"]))
        return self._start(action, fields, streams, may_block)

    def _start(self, action: str, fields: Mapping[str, Any], streams: int, may_block: bool) -> Work:
        start = to_start(action, fields)
        request = getattr(start, action)
        session: str = request.session
        opens = action == "open_session"
        if self._backend and (opens or not session) and not request.backend:
            request.backend = self._backend
        key = "" if address_in(session) else session or (request.id if action == "run" else "")

        def perform(call: Callable[[Channel], Result]) -> Result:
            result = send(self._replicas, session, key, call)
            if opens and result.ok:
                self._replicas.trust(result.session or "")
                self._sessions[result.session or ""] = result.opening or ""
            elif action == "close_session":
                self._note_closed(session, request.opening)
            return result

        headers = self._replicas.headers
        if may_block and (method := _UNARY_METHODS.get(action)):
            return _Finished(
                perform(
                    lambda channel: to_result(channel.methods[method](request, metadata=headers))
                )
            )
        stream = (
            UnaryCall(start, _UNARY_METHODS[action], headers)
            if not streams and action in _ONLY_AWAITED
            else Stream(start, streams, headers)
        )
        number, streams_by_id = id(stream), self._streams
        streams_by_id[number] = weakref.ref(stream, lambda _: streams_by_id.pop(number, None))
        stream.begin(perform)
        return stream

    def _note_closed(self, session: str, opening: str) -> None:
        if self._sessions.get(session, opening) != opening:
            return
        self._sessions.pop(session, None)
        for key in list(self._forwarders):
            if key[0] == session and (forwarder := self._forwarders.pop(key, None)):
                forwarder.close()

    def _forward(self, session: str, port: int) -> Result:
        if not isinstance(port, int) or not 0 < port < 65536:
            raise RequestError("the port must be from 1 to 65535", "BadRequest")
        if (session, port) not in self._forwarders:
            fields = {"session": session, "port": port}
            self._forwarders[session, port] = Forwarder(
                lambda: self.start("connect", fields, STREAM_INPUT | STREAM_OUTPUT, False)
            )
        return Result("ok", port=self._forwarders[session, port].port)

    def keep_open(self, session: str) -> None:
        self._sessions.pop(session, None)

    def diagnose(self, backend: str | None) -> list[BackendReport]:
        request = message_class(METHODS["ListBackends"].input_type)(backend=backend)
        reports: list[BackendReport] = []

        def ask(channel: Channel) -> Result:
            answer = channel.methods["ListBackends"](request, metadata=self._replicas.headers)
            reports.extend(map(to_report, answer.backends))
            return Result("ok")

        require_ok(send(self._replicas, "", "", ask))
        return reports

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        streams = [each for ref in self._streams.copy().values() if (each := ref())]
        for stream in streams:
            if not stream.closes_a_session:
                stream.cancel()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        # One by one, since at exit Python starts no thread.
        for session, opening in self._sessions.copy().items():
            if time.monotonic() < deadline:
                self._start("close_session", {"session": session, "opening": opening}, 0, True)
        for stream in streams:
            stream.holds(Event.FINISHED, int(max(deadline - time.monotonic(), 0) * 1000))
        for forwarder in self._forwarders.copy().values():
            forwarder.close()
        self._replicas.close()
