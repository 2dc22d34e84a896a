"""The implementations of OperationImpl for an action that is under way on a server."""

import _thread
import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from .._connection import STREAM_INPUT, STREAM_OUTPUT, Event, ToolCall
from .._generated import ErrorCode
from ..errors import failed_result
from ..results import Chunk, Result
from .calls import CannotRepeatError
from .messages import METHODS, UPLOAD_FIELDS, Control, message_class, to_result
from .replicas import Channel

# Reading from the server pauses while this much output is unread.
_MAX_UNREAD_BYTES = 2 << 20
# A writer waits while this much input is unsent.
_MAX_UNSENT_BYTES = 1 << 20
# Up to this much of the input that was sent is kept, in case its replica refuses the action.
_MAX_REPLAY_BYTES = 16 << 20
_CHUNK_BYTES = 256 << 10
# This is about what a control costs in memory, apart from its input.
_CONTROL_BYTES = 512
# Output that the caller does not stream is gathered into the result, up to this size.
_MAX_GATHERED_BYTES = 1 << 30
_SECONDS_TO_CANCEL = 10


def _cancelled() -> Result:
    return failed_result(ErrorCode.CANCELLED, "the caller cancelled it")


class Stream:
    """An action on the server's Operate stream.

    A thread of its own reads the server's events, and a thread of gRPC's sends the queued controls.
    """

    def __init__(self, start: Any, streams: int, headers: object) -> None:
        self._start, self._headers = start, headers
        lock = threading.RLock()
        self._changed = threading.Condition(lock)
        # The sending thread waits apart, or each piece of output would wake it.
        self._may_send = threading.Condition(lock)
        self._is_called = threading.Condition(lock)
        self._tool_calls: deque[ToolCall] = deque()
        # These are the ids of the calls that have not been answered, and the answers to be sent.
        self._open_calls: set[int] = set()
        self._answers: deque[Any] = deque()
        self._watchers: list[Callable[[], None]] = []
        self._controls: deque[Any] = deque()
        self._unsent = self._unread = 0
        # The controls that this attempt has sent, or None once they can no longer be sent again.
        self._sent: list[Any] | None = []
        self._sent_bytes, self._max_replay_bytes = 0, _MAX_REPLAY_BYTES
        self._chunks: deque[Chunk] = deque()
        self._gathered: list[bytes] | None = None if streams & STREAM_OUTPUT else []
        self._takes_input = bool(streams & STREAM_INPUT)
        self._has_input = self._is_cancelled = self._is_detached = self._is_released = False
        self._call: Any = None
        self._channel: Channel | None = None
        self._result: Result | None = None

        start.stream_output = bool(streams & STREAM_OUTPUT)
        start.stream_input = self._takes_input
        action = start.WhichOneof("action")
        self.cleans_up = action in ("close_session", "delete_session", "delete_snapshot")
        if action in UPLOAD_FIELDS and not self._takes_input:
            request = getattr(start, action)
            start.stream_input = self._takes_input = True
            self.write(getattr(request, UPLOAD_FIELDS[action]))
            self.close_input()
            self._max_replay_bytes += self._unsent + len(self._controls) * _CONTROL_BYTES
            request.ClearField(UPLOAD_FIELDS[action])

    def begin(self, send: Callable[[Callable[[Channel], Result]], Result]) -> None:
        """Starts the thread, which calls `send` with the function that tries one replica."""

        def run() -> None:
            result = failed_result(ErrorCode.HOST_ERROR, "the client failed")
            try:
                result = send(self._exchange)
            finally:
                self.finish(result)

        # The garbage collector may be closing a session here, and `threading` would take locks.
        _thread.start_new_thread(run, ())

    def finish(self, result: Result) -> None:
        with self._changed:
            self._result, self._sent = result, None
            for queue in (self._controls, self._tool_calls, self._answers):
                queue.clear()
            self._is_called.notify_all()
            self._notify()

    def _notify(self) -> None:
        self._changed.notify_all()
        for watcher in self._watchers:
            watcher()

    def _exchange(self, channel: Channel) -> Result:
        if self._is_cancelled:
            return _cancelled()
        self._rewind()
        is_over = threading.Event()
        self._call = channel.methods["Operate"](
            self._outgoing(channel, is_over), metadata=self._headers
        )
        try:
            if self._is_cancelled:
                self._call.cancel()
            for event in self._call:
                kind = event.WhichOneof("kind")
                if kind == "result":
                    result = to_result(event.result)
                    if self._gathered:
                        result.stdout_bytes = b"".join(self._gathered)
                    return result
                if kind == "accepted":
                    self._accept(channel)
                elif kind == "tool_call":
                    self._store_call(event.tool_call)
                elif kind in ("stdout", "stderr") and not self._store_output(
                    Chunk(kind, getattr(event, kind))
                ):
                    why = "a result holds at most 1GiB; stream anything larger"
                    return failed_result(ErrorCode.TOO_LARGE, why)
            return failed_result(
                ErrorCode.SANDBOX_LOST, "the server ended the call without a result"
            )
        except grpc.RpcError as error:
            if self._is_cancelled and error.code() == grpc.StatusCode.CANCELLED:
                return _cancelled()
            raise
        finally:
            self._call.cancel()
            with self._changed:
                is_over.set()
                self._may_send.notify_all()

    def _rewind(self) -> None:
        """Queues again what an earlier replica was sent before it refused the action."""
        with self._changed:
            if self._sent is None:
                raise CannotRepeatError
            self._controls.extendleft(reversed(self._sent))
            self._unsent += sum(len(control.input) for control in self._sent)
            self._sent, self._sent_bytes, self._channel = [], 0, None

    def _note_sent(self, control: Any) -> None:
        self._unsent -= len(control.input)
        self._sent_bytes += len(control.input) + _CONTROL_BYTES
        if self._sent is not None and self._sent_bytes <= self._max_replay_bytes:
            self._sent.append(control)
        else:
            self._sent = None

    def _accept(self, channel: Channel) -> None:
        with self._changed:
            self._channel = channel
            self._may_send.notify_all()

    def _outgoing(self, channel: Channel, is_over: threading.Event) -> Iterator[Any]:
        yield Control(start=self._start)
        while True:
            with self._changed:
                # Input is held until the action is accepted, since another replica may need it.
                self._may_send.wait_for(
                    lambda: is_over.is_set() or (self._channel is channel and self._has_unsent())
                )
                if is_over.is_set():
                    return
                control = (self._answers or self._controls).popleft()
                self._note_sent(control)
                self._notify()
            yield control

    def _has_unsent(self) -> bool:
        if self._answers or not self._controls:
            return bool(self._answers)
        # Code that waits for a tool reads no input, which would then block the answer behind it.
        return not (self._open_calls and self._controls[0].input)

    def _store_call(self, call: Any) -> None:
        with self._changed:
            self._sent = None
            if not call.is_withdrawn:
                self._open_calls.add(call.id)
            else:
                self._open_calls.discard(call.id)
                self._may_send.notify_all()
            self._tool_calls.append(ToolCall(call.id, call.name, call.arguments, call.is_withdrawn))
            self._is_called.notify()

    def next_call(self) -> ToolCall | None:
        with self._changed:
            self._is_called.wait_for(lambda: self._tool_calls or self._result is not None)
            return self._tool_calls.popleft() if self._tool_calls else None

    def answer(self, call: int, content: bytes, error: str | None) -> None:
        with self._changed:
            if self._result is not None:
                return
            self._open_calls.discard(call)
            for at in range(0, len(content) or 1, _CHUNK_BYTES):
                end = at + _CHUNK_BYTES
                piece = {"id": call, "content": content[at:end], "has_more": end < len(content)}
                self._answers.append(Control(tool_answer={**piece, "error": error}))
            self._may_send.notify_all()

    def _store_output(self, chunk: Chunk) -> bool:
        """Stores a piece of output. Returns False if too much has been gathered."""
        with self._changed:
            self._sent = None
            if self._gathered is not None:
                self._gathered.append(chunk.data)
                self._unread += len(chunk.data)
                return self._unread <= _MAX_GATHERED_BYTES
            # A cancelled action has little output left, and its result comes only after that.
            self._changed.wait_for(
                lambda: self._unread < _MAX_UNREAD_BYTES or self._is_cancelled or self._is_released
            )
            if not self._is_released:
                self._chunks.append(chunk)
                self._unread += len(chunk.data)
                self._notify()
        return True

    def _send(self, **control: object) -> None:
        with self._changed:
            if self._result is None:
                self._controls.append(Control(**control))
                self._may_send.notify_all()
                self._notify()

    def _holds(self, event: Event) -> bool:
        if self._result is not None:
            return True
        if event == Event.READABLE:
            return bool(self._chunks)
        return event == Event.WRITABLE and (
            not self._takes_input or self._unsent < _MAX_UNSENT_BYTES
        )

    def wait_for(self, event: Event, milliseconds: int) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._holds(event), milliseconds / 1000)

    @contextlib.contextmanager
    def watch(self, event: Event, changed: asyncio.Event) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def wake() -> None:
            if self._holds(event):
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(changed.set)

        with self._changed:
            self._watchers.append(wake)
        try:
            yield
        finally:
            with self._changed:
                self._watchers.remove(wake)

    def result(self) -> Result:
        assert self._result is not None
        return self._result

    def read(self) -> Chunk | None:
        with self._changed:
            self._changed.wait_for(lambda: self._holds(Event.READABLE))
            if not self._chunks:
                return None
            chunk = self._chunks.popleft()
            self._unread -= len(chunk.data)
            self._changed.notify_all()
            return chunk

    def write(self, data: bytes) -> bool:
        with self._changed:
            if self._result is not None or not self._takes_input:
                return False
            self._has_input = True
            self._unsent += len(data)
            for at in range(0, len(data), _CHUNK_BYTES):
                self._send(input=data[at : at + _CHUNK_BYTES])
            return True

    def close_input(self) -> None:
        with self._changed:
            if self._takes_input:
                self._takes_input = False
                self._send(end_of_input=True)

    def signal(self, number: int) -> None:
        self._send(signal=number)

    def resize(self, columns: int, rows: int) -> None:
        self._send(resize={"columns": columns, "rows": rows})

    def cancel(self) -> None:
        with self._changed:
            if self._result is not None or self._is_cancelled:
                return
            self._is_cancelled, self._takes_input = True, False
            self._controls.clear()
            self._send(cancel=True)
            if not self._channel and self._call:
                self._call.cancel()
            elif self._has_input and self._channel:
                try:
                    _thread.start_new_thread(self._cancel_by_id, (self._channel,))
                except RuntimeError:  # Python starts no thread at exit.
                    self._call.cancel()

    def _cancel_by_id(self, channel: Channel) -> None:
        """Cancels in a separate call, since the stream's own cancel may be behind unread input."""
        request = message_class(METHODS["Cancel"].input_type)(id=self._start.id)
        try:
            channel.methods["Cancel"](request, metadata=self._headers, timeout=_SECONDS_TO_CANCEL)
        except (grpc.RpcError, ValueError):
            self._call.cancel()

    def detach(self) -> None:
        self._is_detached = True

    def release(self) -> None:
        with self._changed:
            self._is_released = True
            self._chunks.clear()
            self._changed.notify_all()
            if self._is_detached:
                self.close_input()
            else:
                self.cancel()


class UnaryCall(Stream):
    """An action that streams nothing, sent as one request.

    gRPC's threads for a stream wake ten times a second, and a thousand of those starve each other.
    This call's one thread sleeps until the answer has come.
    """

    def __init__(self, start: Any, method: str, headers: object) -> None:
        super().__init__(start, 0, headers)
        self._method = method

    def _exchange(self, channel: Channel) -> Result:
        if not self._is_cancelled:
            request = getattr(self._start, self._start.WhichOneof("action"))
            self._call = channel.methods[self._method].future(request, metadata=self._headers)
            if self._is_cancelled:
                self._call.cancel()
            is_answered = threading.Event()
            self._call.add_done_callback(lambda _: is_answered.set())
            is_answered.wait()
            if not self._call.cancelled():
                return to_result(self._call.result())
        return _cancelled()
