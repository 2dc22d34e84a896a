"""The Connection to a server."""

import functools
import secrets
import time
import weakref
from collections.abc import Mapping
from typing import Any

from .._actions import bad_request
from .._connection import (
    STREAM_INPUT,
    STREAM_OUTPUT,
    Event,
    FinishedOperation,
    OperationImpl,
    open_resources,
)
from .._generated import ErrorCode
from .._tracing import TRACED_ACTIONS, trace_headers
from ..errors import error_code_of, failed_result, require_ok
from ..results import BackendReport, Result
from ..tools.serving import Toolbox
from . import Server
from .calls import ID_HEADER, Call, list_everywhere, send
from .forwarder import Forwarder
from .messages import METHODS, UNARY_METHODS, message_class, to_report, to_result, to_start
from .replicas import Channel, Replicas, Target
from .stream import Stream, UnaryCall

# Cancelling a unary call drops its answer. These actions need the answer even then, to keep track
# of which sessions and snapshots exist, so they use Operate unless the caller blocks.
_SESSION_LIFETIME_ACTIONS = (
    "open_session",
    "close_session",
    "delete_session",
    "fork_session",
    "take_snapshot",
    "delete_snapshot",
)
_SECONDS_TO_CLOSE = 30


class RemoteConnection:
    """Sends actions to a server's replicas, and closes the sessions that it opened."""

    def __init__(self, server: Server, backend: str | None) -> None:
        self._server, self._backend = server, backend
        self._is_closed = False
        self.reset_after_fork()
        open_resources.add(self)

    def reset_after_fork(self) -> None:
        self._replicas = Replicas(self._server)
        # Maps each session that `close` must close to its `opening` token.
        self._sessions: dict[str, str] = {}
        # The snapshots that `close` must delete, as an embedded host's closing would.
        self._snapshots: set[str] = set()
        self._streams: dict[int, weakref.ref[Stream]] = {}
        self._forwarders: dict[tuple[str, int], Forwarder] = {}

    def start(
        self, action: str, fields: Mapping[str, Any], streams: int, may_block: bool
    ) -> OperationImpl:
        if self._is_closed:
            return FinishedOperation(failed_result(ErrorCode.HOST_CLOSED, "the host is closed"))
        # A server must not listen on a client's behalf, so the client does this action itself.
        if action == "forward_port":
            return FinishedOperation(self._forward(fields.get("session", ""), fields.get("port")))
        if "tools" in fields:
            toolbox: Toolbox = fields["tools"]
            start: Any = functools.partial(self._start, action, may_block=False)
            return toolbox.start(start, fields, streams)
        return self._start(action, fields, streams, may_block)

    def _start(
        self, action: str, fields: Mapping[str, Any], streams: int, may_block: bool
    ) -> OperationImpl:
        start = to_start(action, fields)
        request = getattr(start, action)
        session: str = getattr(request, "session", "")
        opens = action == "open_session"
        if self._backend and (opens or not session) and getattr(request, "backend", None) == "":
            request.backend = self._backend
        target = Target(action, session, request.id if action == "run" else "")
        deliver = list_everywhere if action == "list_sessions" else send
        # The server uses this id if the request has none, and does not remember it. Picking it here
        # lets a call whose connection breaks be found in the server's logs.
        start.id = secrets.token_hex(8)

        def perform(call: Call) -> Result:
            result = deliver(self._replicas, target, start, call)
            if action in TRACED_ACTIONS:
                result.id = request.id or result.id or start.id
            self._keep_track(action, request, result)
            return result

        headers = (*(self._replicas.headers or ()), (ID_HEADER, start.id), *trace_headers().items())
        method = UNARY_METHODS.get(action)
        if may_block and method:
            return FinishedOperation(
                perform(
                    lambda channel: to_result(channel.methods[method](request, metadata=headers))
                )
            )
        stream = (
            UnaryCall(start, method, headers)
            if method and not streams and action not in _SESSION_LIFETIME_ACTIONS
            else Stream(start, streams, headers)
        )
        number, streams_by_id = id(stream), self._streams
        streams_by_id[number] = weakref.ref(stream, lambda _: streams_by_id.pop(number, None))
        stream.begin(perform)
        return stream

    def _keep_track(self, action: str, request: Any, result: Result) -> None:
        """Notes the sessions and snapshots that an action has made, named or ended."""
        for each in result.sessions:
            self._replicas.trust(each.name)
        if action == "close_session":
            # A session that could not be saved is still open.
            if error_code_of(result) is not ErrorCode.SAVE_FAILED:
                self._note_closed(request.session, request.opening)
        elif not result.ok:
            return
        elif action == "open_session":
            self._replicas.trust(result.session or "")
            self._sessions[result.session or ""] = result.opening or ""
        elif action == "fork_session":
            self._sessions.update({each.name: each.opening for each in result.sessions})
        elif action == "delete_session" and not request.client:
            self._note_closed(request.session, "")
        elif action == "take_snapshot" and request.outlives_session and not result.durable:
            self._snapshots.add(result.snapshot or "")
        elif action == "delete_snapshot":
            self._snapshots.discard(request.snapshot)

    def _note_closed(self, session: str, opening: str) -> None:
        if opening and self._sessions.get(session, opening) != opening:
            return
        self._sessions.pop(session, None)
        for key in list(self._forwarders):
            if key[0] == session and (forwarder := self._forwarders.pop(key, None)):
                forwarder.close()

    def _forward(self, session: str, port: object) -> Result:
        if not isinstance(port, int) or not 0 < port < 65536:
            raise bad_request("the port must be from 1 to 65535")
        if (session, port) not in self._forwarders:
            fields = {"session": session, "port": port}
            self._forwarders[session, port] = Forwarder(
                lambda: self.start("connect", fields, STREAM_INPUT | STREAM_OUTPUT, False)
            )
        return Result("ok", port=self._forwarders[session, port].port)

    def keep_open(self, session: str) -> None:
        self._sessions.pop(session, None)

    def backends(self) -> list[str]:
        return [report.name for report in self.diagnose(None)]

    def diagnose(self, backend: str | None) -> list[BackendReport]:
        request = message_class(METHODS["ListBackends"].input_type)(backend=backend)
        reports: list[BackendReport] = []

        def ask(channel: Channel) -> Result:
            answer = channel.methods["ListBackends"](request, metadata=self._replicas.headers)
            reports.extend(map(to_report, answer.backends))
            return Result("ok")

        require_ok(send(self._replicas, Target(), request, ask))
        return reports

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        streams = [each for ref in self._streams.copy().values() if (each := ref())]
        for stream in streams:
            if not stream.cleans_up:
                stream.cancel()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        # The sessions are closed one by one, because Python starts no thread at exit.
        for session, opening in self._sessions.copy().items():
            if time.monotonic() < deadline:
                self._start("close_session", {"session": session, "opening": opening}, 0, True)
        for snapshot in self._snapshots.copy():
            if time.monotonic() < deadline:
                self._start("delete_snapshot", {"snapshot": snapshot}, 0, True)
        for stream in streams:
            stream.wait_for(Event.FINISHED, int(max(deadline - time.monotonic(), 0) * 1000))
        for forwarder in self._forwarders.copy().values():
            forwarder.close()
        self._replicas.close()
