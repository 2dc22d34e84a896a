"""The Connection to a host in this process, through the C API."""

import _thread
import asyncio
import ctypes
import functools
import json
import logging
import os
import site
import sys
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from . import _application, _native
from ._actions import EncodedAction, to_json
from ._connection import Event, OperationImpl, ToolCall, open_resources
from ._decoding import Decoder
from ._generated import ErrorCode
from ._schema import PathLike
from ._watcher import Watcher, watcher_of_running_loop
from .errors import make_error
from .results import BackendReport, Chunk, Load, Result, Sweep
from .tools.serving import Toolbox

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)
_decoder = Decoder()
# Every result is parsed with this, because `json.loads` first looks for an encoding and for spaces.
_parser = json.JSONDecoder()


@_native.LogFunction  # type: ignore[untyped-decorator]
def _log(_context: int, level: int, message: bytes) -> None:
    logging.getLogger("sandhost").log(_LEVELS[level], "%s", message.decode(errors="replace"))


def _own_python() -> dict[str, object]:
    """Returns the options that give the local backend this interpreter and its packages."""
    if not os.path.basename(sys.executable or "").startswith(("python", "pypy")):
        return {}  # The executable is a program that embeds Python, such as uWSGI.
    user_site = site.USER_SITE if site.ENABLE_USER_SITE else None
    return {"python": sys.executable, "python_path": [user_site] if user_site in sys.path else []}


class _NativeOperation:
    """Implements CallingOperation, and owns a `sandhost_operation`."""

    def __init__(self, pointer: int) -> None:
        self._library = _native.library()
        self._pointer = pointer
        # The watcher is kept between waits, so that a stream does not make one for each chunk.
        self._watcher: Watcher | None = None

    def wait_for(self, event: Event, milliseconds: int) -> bool:
        return bool(self._library.sandhost_operation_wait_for(self._pointer, event, milliseconds))

    def watch(self, event: Event, changed: asyncio.Event) -> AbstractContextManager[None]:
        watcher = self._watcher = watcher_of_running_loop()
        return watcher.watch(self._pointer, changed)

    def result(self) -> Result:
        library, pointer = self._library, self._pointer
        fields = _parser.raw_decode(library.sandhost_result_json(pointer, 0).decode())[0]
        # The JSON leaves out the bytes, which are copied exactly instead.
        for index, file in enumerate(fields["files"]):
            file["content"] = library.sandhost_result_file(pointer, index).copy()
        fields["stdout"] = library.sandhost_result_output(pointer, _native.STDOUT).copy()
        fields["stderr"] = library.sandhost_result_output(pointer, _native.STDERR).copy()
        return Result(**_decoder.arguments("result", fields))

    def read(self) -> Chunk | None:
        piece = _native.Bytes()
        stream = self._library.sandhost_operation_read(self._pointer, ctypes.byref(piece))
        if stream == _native.END:
            return None
        return Chunk("stdout" if stream == _native.STDOUT else "stderr", piece.copy())

    def write(self, data: bytes) -> bool:
        return bool(self._library.sandhost_operation_write(self._pointer, data, len(data)))

    def close_input(self) -> None:
        self._library.sandhost_operation_close_input(self._pointer)

    def next_call(self) -> ToolCall | None:
        pointer = self._library.sandhost_operation_next_call(self._pointer)
        if not pointer:
            return None
        call = pointer.contents
        copy = ToolCall(call.id, call.name.decode(), call.arguments.copy(), bool(call.is_withdrawn))
        self._library.sandhost_tool_call_free(pointer)
        return copy

    def answer(self, call: int, content: bytes, error: str | None) -> None:
        kind = error.encode(errors="replace") if error else None
        self._library.sandhost_operation_answer(self._pointer, call, content, len(content), kind)

    def cancel(self) -> None:
        self._library.sandhost_operation_cancel(self._pointer)

    def signal(self, number: int) -> None:
        self._library.sandhost_operation_signal(self._pointer, number)

    def resize(self, columns: int, rows: int) -> None:
        self._library.sandhost_operation_resize(self._pointer, columns, rows)

    def detach(self) -> None:
        self._library.sandhost_operation_detach(self._pointer)

    def release(self) -> None:
        self._library.sandhost_operation_free(self._pointer)
        # A later finalizer in the same garbage cycle then gets an exception, and not freed memory.
        del self._pointer


class _BackgroundClose:
    """Closes and frees a host on a thread of its own.

    The interpreter's exit waits for that thread, because a host that is closing may still log
    through Python. The `threading` module is not used, as its locks are unsafe in a finalizer.
    """

    def __init__(self, pointer: int) -> None:
        self._running = _thread.allocate_lock()
        self._running.acquire()
        open_resources.add(self)
        _thread.start_new_thread(self._free, (pointer,))

    def _free(self, pointer: int) -> None:
        try:
            _native.library().sandhost_host_free(pointer)
        finally:
            self._running.release()

    def close(self) -> None:
        with self._running:
            pass

    def reset_after_fork(self) -> None:
        self._running = _thread.allocate_lock()


class EmbeddedConnection:
    """Owns a `sandhost_host`. In a forked child, it opens a new one at the first use."""

    def __init__(
        self,
        config: PathLike | Mapping[str, Any] | None,
        backend: str | None,
        options: Mapping[str, Any] | None,
        policy: PathLike | None,
        warm: bool,
    ) -> None:
        self._pointer: int | None = None
        self._closed = False
        self._library = _native.library()
        settings = dict(config) if isinstance(config, Mapping) else {}
        try:
            self._options = to_json(
                {
                    "config_file": None
                    if config is None or isinstance(config, Mapping)
                    else os.path.abspath(config),
                    "config": settings or None,
                    "backend": backend,
                    "options": options or None,
                    "policy": None if policy is None else os.path.abspath(policy),
                    "default_options": {
                        "local": {**_own_python(), "application": _application.distributions()}
                    },
                    "warm": warm,
                }
            )
        except (TypeError, ValueError) as error:
            raise make_error(ErrorCode.BAD_CONFIG, f"a bad config: {error}") from None
        self._lock = threading.Lock()
        self._open()
        open_resources.add(self)

    def _open(self) -> int:
        with self._lock:
            if self._closed:
                raise make_error(ErrorCode.HOST_CLOSED, "the host is closed")
            if not self._pointer:
                error = ctypes.c_void_p()
                self._pointer = self._library.sandhost_host_open(
                    self._options, _log, None, ctypes.byref(error)
                )
                if not self._pointer:
                    raise make_error(ErrorCode.BAD_CONFIG, _native.take_text(error.value))
            return self._pointer

    def start(
        self,
        action: str,
        fields: Mapping[str, Any],
        streams: int,
        may_block: bool,
        client: bytes = b"",
    ) -> OperationImpl:
        """Here and below, `client` is a client's JSON, or is empty for the host's owner."""
        if "tools" in fields:
            toolbox: Toolbox = fields["tools"]
            return toolbox.start(functools.partial(self._start, action, client), fields, streams)
        return self._start(action, client, fields, streams)

    def _start(
        self, action: str, client: bytes, fields: Mapping[str, Any], streams: int
    ) -> _NativeOperation:
        encoded = EncodedAction(action, fields)
        count = len(encoded.attachments)
        attachments = (
            (_native.Attachment * count)(
                *[_native.Attachment(a, len(a)) for a in encoded.attachments]
            )
            if count
            else None
        )
        host, arguments = self._pointer or self._open(), (encoded.json, attachments, count, streams)
        if client:
            with _native.client(client) as pointer:
                started = self._library.sandhost_start_for(host, pointer, *arguments)
        else:
            started = self._library.sandhost_start(host, *arguments)
        if not started:
            raise MemoryError
        return _NativeOperation(started)

    def keep_open(self, session: str) -> None:
        """Does nothing, because an embedded host's close ends or saves every session."""

    def diagnose(self, backend: str | None) -> list[BackendReport]:
        name = None if backend is None else backend.encode()
        reports = self._library.sandhost_host_diagnose(self._pointer or self._open(), name)
        return [
            _decoder.decode("backend_report", report)
            for report in json.loads(_native.take_text(reports))
        ]

    def backends(self, client: bytes = b"") -> list[str]:
        with _native.client(client) if client else nullcontext() as pointer:
            names = self._library.sandhost_host_backends(self._open(), pointer)
        return list(json.loads(_native.take_text(names)))

    def update_client(self, client: bytes) -> None:
        with _native.client(client) as pointer:
            self._library.sandhost_host_update_client(self._open(), pointer)

    def remove_client(self, name: str) -> None:
        self._library.sandhost_host_remove_client(self._open(), name.encode())

    def stop_waking(self) -> None:
        self._library.sandhost_host_stop_waking(self._open())

    def reload(self) -> None:
        error = ctypes.c_void_p()
        if not self._library.sandhost_host_reload(self._open(), ctypes.byref(error)):
            message = _native.take_text(error.value)
            self._open()  # This raises if the cause is that another thread has closed the host.
            raise make_error(ErrorCode.BAD_CONFIG, message)

    def load(self) -> Load:
        text = self._library.sandhost_host_load(self._open())
        if not text:
            self._open()  # This raises if the cause is that another thread has closed the host.
        load: Load = _decoder.decode("load", json.loads(_native.take_text(text)))
        return load

    def collect_garbage(self, backend: str | None, dry_run: bool) -> list[Sweep]:
        name = None if backend is None else backend.encode()
        sweeps = self._library.sandhost_host_collect_garbage(self._open(), name, bool(dry_run))
        return [_decoder.decode("sweep", sweep) for sweep in json.loads(_native.take_text(sweeps))]

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._pointer:
            self._library.sandhost_host_close(self._pointer)

    def __reduce__(self) -> str:
        raise TypeError("a host cannot be copied or pickled; make another from the same config")

    def reset_after_fork(self) -> None:
        self._pointer = None
        self._lock = threading.Lock()

    def __del__(self) -> None:
        # Other finalizers in the same garbage cycle may run after this one, and still call here.
        pointer, self._pointer = self._pointer, None
        was_closed, self._closed = self._closed, True
        if pointer and was_closed:
            self._library.sandhost_host_free(pointer)
        elif pointer:
            # The garbage collector may run on any thread, even one that closing would wait for.
            _BackgroundClose(pointer)
