"""Keeps one sandbox for each of LangGraph's threads, which are its conversations."""

from __future__ import annotations

import contextlib
import hashlib
import json
import secrets
import threading
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import ensure_config

from .._adapter import LazySandbox
from ..errors import SessionError
from ..host import Host


def current_thread() -> str | None:
    """Returns the `thread_id` of the run that is calling, if there is one."""
    thread = ensure_config()["configurable"].get("thread_id")
    return None if thread is None else str(thread)


class ThreadSandboxes:
    """A host, and a sandbox for each thread. None stands for the calls that have no thread."""

    def __init__(self, host: Host, options: Mapping[str, Any], durable: str | None) -> None:
        self._host = host
        self._options = options
        self._is_durable = durable is not None
        self._owner = durable or secrets.token_hex(16)
        self._sandboxes: dict[str | None, LazySandbox] = {}
        self._lock = threading.Lock()

    def name(self, thread: str | None) -> str:
        digest = hashlib.sha256(json.dumps([self._owner, thread]).encode()).hexdigest()
        return f"deepagents-{digest[:32]}"

    def get(self, thread: str | None) -> LazySandbox:
        with self._lock:
            if thread not in self._sandboxes:
                naming = {"name": self.name(thread), "durable": True} if self._is_durable else {}
                self._sandboxes[thread] = LazySandbox(self._host, {**self._options, **naming})
            return self._sandboxes[thread]

    def _take(self, thread: str | None) -> LazySandbox | None:
        with self._lock:
            return self._sandboxes.pop(thread, None)

    def close(self, thread: str | None) -> None:
        """Saves a thread's sandbox if it is durable, and otherwise ends it."""
        if sandbox := self._take(thread):
            sandbox.close()

    def delete(self, thread: str | None) -> None:
        if self._is_durable:
            with contextlib.suppress(SessionError):
                self._host.delete_session(self.name(thread))
        self.close(thread)

    def close_all(self) -> None:
        self._host.close()
        with self._lock:
            self._sandboxes.clear()
