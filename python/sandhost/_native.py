"""Loads libsandhost and declares its C API. ctypes releases the GIL for every call."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_size_t,
    c_uint,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

END, STDOUT, STDERR = range(3)


class Attachment(ctypes.Structure):
    """A `sandhost_bytes` that is passed to the library."""

    _fields_ = (("data", c_char_p), ("length", c_size_t))


class Bytes(ctypes.Structure):
    """A `sandhost_bytes` that the library returns, and still owns."""

    _fields_ = (("data", c_void_p), ("length", c_size_t))

    def copy(self) -> bytes:
        return ctypes.string_at(self.data, self.length) if self.length else b""


class ToolCall(ctypes.Structure):
    """A `sandhost_tool_call`."""

    _fields_ = (("id", c_uint64), ("name", c_char_p), ("arguments", Bytes), ("is_withdrawn", c_int))


Tags = c_uint64 * 256
LogFunction = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)

# Each entry has a function's return type, and then the types of its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "free": (None, c_void_p),
    "host_open": (c_void_p, c_char_p, LogFunction, c_void_p, POINTER(c_void_p)),
    "host_close": (None, c_void_p),
    "host_free": (None, c_void_p),
    "host_diagnose": (c_void_p, c_void_p, c_char_p),
    "host_backends": (c_void_p, c_void_p, c_void_p),
    "host_reload": (c_int, c_void_p, POINTER(c_void_p)),
    "host_load": (c_void_p, c_void_p),
    "host_collect_garbage": (c_void_p, c_void_p, c_char_p, c_int),
    "host_update_client": (None, c_void_p, c_void_p),
    "host_remove_client": (None, c_void_p, c_char_p),
    "host_stop_waking": (None, c_void_p),
    "client_new": (c_void_p, c_char_p, POINTER(c_void_p)),
    "client_free": (None, c_void_p),
    "start": (c_void_p, c_void_p, c_char_p, POINTER(Attachment), c_size_t, c_uint),
    "start_for": (c_void_p, c_void_p, c_void_p, c_char_p, POINTER(Attachment), c_size_t, c_uint),
    "operation_free": (None, c_void_p),
    "operation_detach": (None, c_void_p),
    "operation_cancel": (None, c_void_p),
    "operation_signal": (None, c_void_p, c_int),
    "operation_resize": (None, c_void_p, c_uint16, c_uint16),
    "operation_wait_for": (c_int, c_void_p, c_int, c_uint32),
    "operation_read": (c_int, c_void_p, POINTER(Bytes)),
    "operation_write": (c_int, c_void_p, c_char_p, c_size_t),
    "operation_close_input": (None, c_void_p),
    "operation_next_call": (POINTER(ToolCall), c_void_p),
    "operation_answer": (None, c_void_p, c_uint64, c_char_p, c_size_t, c_char_p),
    "tool_call_free": (None, POINTER(ToolCall)),
    "watcher_new": (c_void_p,),
    "watcher_free": (None, c_void_p),
    "watcher_add": (c_int, c_void_p, c_void_p, c_uint64),
    "watcher_fd": (c_int, c_void_p),
    "watcher_take": (c_size_t, c_void_p, POINTER(c_uint64), c_size_t),
    "result_json": (c_char_p, c_void_p, c_int),
    "result_output": (Bytes, c_void_p, c_int),
    "result_file": (Bytes, c_void_p, c_size_t),
    "folder_open": (c_void_p, c_char_p, c_int, POINTER(c_void_p)),
    "folder_free": (None, c_void_p),
    "folder_begin": (None, c_void_p, c_int),
    "folder_next_round": (c_int, c_void_p, POINTER(c_void_p)),
    "folder_read": (c_int, c_void_p, POINTER(Bytes), POINTER(c_void_p)),
    "folder_write": (c_int, c_void_p, c_char_p, c_size_t, POINTER(c_void_p)),
    "folder_end_round": (c_int, c_void_p, POINTER(c_void_p)),
    "folder_report": (c_void_p, c_void_p),
}


def install_prefix() -> Path:
    """Returns the folder with bin/ and lib/: $SANDHOST_PREFIX, the wheel's, or build/."""
    package = Path(__file__).resolve().parent
    named = os.environ.get("SANDHOST_PREFIX")
    for folder in [Path(named)] if named else [package / "native", package.parents[1] / "build"]:
        if (folder / "lib" / "libsandhost.so").exists():
            return folder
    raise ImportError(
        f"libsandhost.so is not in {named or package / 'native'}. Install sandhost with pip, "
        "or build a checkout with tools/sandhost --version. Off Linux, use sandhost.connect"
    )


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(install_prefix() / "lib" / "libsandhost.so"))
    for name, (returns, *takes) in _SIGNATURES.items():
        function = getattr(loaded, "sandhost_" + name)
        function.restype, function.argtypes = returns, takes
    return loaded


def version() -> str:
    return str(library().sandhost_version().decode())


def take_text(pointer: int | None) -> str:
    """Copies and frees a string that the library returned."""
    if not pointer:
        raise MemoryError
    text = ctypes.string_at(pointer).decode(errors="replace")
    library().sandhost_free(pointer)
    return text


@contextlib.contextmanager
def client(json: bytes) -> Iterator[int]:
    """Yields a `sandhost_client`. Raises ValueError if the JSON does not describe one.

    No object keeps one, because its finalizer could run before that of a session which needs it.
    """
    error = c_void_p()
    pointer = library().sandhost_client_new(json, ctypes.byref(error))
    if not pointer:
        raise ValueError(take_text(error.value))
    try:
        yield pointer
    finally:
        library().sandhost_client_free(pointer)


class FolderError(OSError):
    """A call on a `sandhost_folder` has failed."""


class Folder:
    """Owns a `sandhost_folder`. sandhost.h describes each method."""

    _pointer: int | None = None

    def __init__(self, path: bytes) -> None:
        self._library = library()
        self._process = os.getpid()
        error = c_void_p()
        self._pointer = self._library.sandhost_folder_open(path, 0, ctypes.byref(error))
        if not self._pointer:
            raise FolderError(take_text(error.value))

    def __del__(self) -> None:
        # In a forked child, freeing it could remove a file that the parent is writing.
        if self._pointer and self._process == os.getpid():
            self._library.sandhost_folder_free(self._pointer)

    def _call(self, function: Any, *arguments: object) -> bool:
        error = c_void_p()
        answer: int = function(self._pointer, *arguments, ctypes.byref(error))
        if answer < 0:
            raise FolderError(take_text(error.value))
        return answer > 0

    def begin(self, direction: int) -> None:
        self._library.sandhost_folder_begin(self._pointer, direction)

    def next_round(self) -> bool:
        return self._call(self._library.sandhost_folder_next_round)

    def read(self) -> bytes:
        piece = Bytes()
        self._call(self._library.sandhost_folder_read, ctypes.byref(piece))
        return piece.copy()

    def write(self, data: bytes) -> None:
        self._call(self._library.sandhost_folder_write, data, len(data))

    def end_round(self) -> None:
        self._call(self._library.sandhost_folder_end_round)

    def report(self) -> str:
        return take_text(self._library.sandhost_folder_report(self._pointer))
