"""Owns the native host, and opens a new one in a forked process."""

import _thread
import atexit
import ctypes
import json
import logging
import os
import site
import sys
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from . import _native
from ._actions import Action, PathLike, to_json
from .errors import ConfigError, RequestError
from .results import BackendReport

Config = PathLike | Mapping[str, Any] | None

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


@_native.LogFunction  # type: ignore[untyped-decorator]
def _log(_context: int, level: int, message: bytes) -> None:
    logging.getLogger("sandhost").log(_LEVELS[level], "%s", message.decode(errors="replace"))


def _own_python() -> dict[str, object]:
    """The local backend's options for seeing what this interpreter sees."""
    if not os.path.basename(sys.executable or "").startswith(("python", "pypy")):
        return {}  # An embedder such as uWSGI.
    user_site = site.USER_SITE if site.ENABLE_USER_SITE else None
    return {"python": sys.executable, "python_path": [user_site] if user_site in sys.path else []}


class Connection:
    def __init__(
        self,
        config: Config,
        backend: str | None,
        options: Mapping[str, Any] | None,
        policy: PathLike | None,
        warm: bool,
    ) -> None:
        self._pointer: int | None = None
        self._library = _native.library()
        settings = dict(config) if isinstance(config, Mapping) else {}
        if policy is not None:
            settings["policy"] = policy
        try:
            self._options = to_json(
                {
                    "config_file": None
                    if config is None or isinstance(config, Mapping)
                    else os.path.abspath(config),
                    "config": settings or None,
                    "backend": backend,
                    "options": options or None,
                    "default_options": {"local": _own_python()},
                    "warm": warm,
                }
            )
        except (TypeError, ValueError) as error:
            raise ConfigError(f"a bad config: {error}", "BadConfig") from None
        self._closed = False
        self._lock = threading.Lock()
        self._open()
        _connections.add(self)

    def _open(self) -> int:
        with self._lock:
            if self._closed:
                raise RequestError("the host is closed", "HostClosed")
            if not self._pointer:
                error = ctypes.c_void_p()
                self._pointer = self._library.sandhost_host_open(
                    self._options, _log, None, ctypes.byref(error)
                )
                if not self._pointer:
                    raise ConfigError(_native.take_text(error.value), "BadConfig")
            return self._pointer

    def start(self, action: Action, streams: int) -> int:
        count = len(action.attachments)
        attachments = (
            (_native.Attachment * count)(
                *[_native.Attachment(a, len(a)) for a in action.attachments]
            )
            if count
            else None
        )
        started = self._library.sandhost_start(
            self._pointer or self._open(), action.json, attachments, count, streams
        )
        if not started:
            raise MemoryError
        return int(started)

    def diagnose(self, backend: str | None) -> list[BackendReport]:
        name = None if backend is None else backend.encode()
        reports = self._library.sandhost_host_diagnose(self._pointer or self._open(), name)
        return [BackendReport(**report) for report in json.loads(_native.take_text(reports))]

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._pointer:
            self._library.sandhost_host_close(self._pointer)

    def forget(self) -> None:
        """In a fork: the parent's host has no threads here, and its sandboxes are the parent's."""
        self._pointer = None
        self._lock = threading.Lock()

    def __del__(self) -> None:
        if self._pointer and self._closed:
            self._library.sandhost_host_free(self._pointer)
        elif self._pointer:
            # The collector may run on any thread, even one that closing would wait for.
            _thread.start_new_thread(self._library.sandhost_host_free, (self._pointer,))


def _close_all() -> None:
    for connection in list(_connections):
        connection.close()


def _forget_all() -> None:
    for connection in list(_connections):
        connection.forget()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_forget_all)
