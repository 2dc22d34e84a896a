"""Wakes the tasks of one event loop through one fd, however many operations they wait for."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import Iterator

from . import _native
from .errors import CapacityError


class Watcher:
    """Owns a `sandhost_watcher` for one event loop, and is used only on that loop's thread.

    Each operation that a Watcher has watched keeps it alive.
    """

    _pointer: int | None = None

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._library = _native.library()
        self._pointer = self._library.sandhost_watcher_new()
        if not self._pointer:
            raise CapacityError("the process has too many open files; raise `ulimit -n`")
        self._loop = loop
        self._fd = self._library.sandhost_watcher_fd(self._pointer)
        self._tags = _native.Tags()
        # The key is an operation's address, which is also its tag.
        self._waiters: dict[int, list[asyncio.Event]] = {}

    @contextlib.contextmanager
    def watch(self, operation: int, changed: asyncio.Event) -> Iterator[None]:
        """Returns a context in which `changed` is set whenever the operation may have changed."""
        if not self._library.sandhost_watcher_add(self._pointer, operation, operation):
            raise MemoryError
        if not self._waiters:
            self._loop.add_reader(self._fd, self._wake)
        waiters = self._waiters.setdefault(operation, [])
        waiters.append(changed)
        try:
            yield
        finally:
            waiters.remove(changed)
            if not waiters:
                del self._waiters[operation]
            if not self._waiters:
                self._loop.remove_reader(self._fd)

    def _wake(self) -> None:
        count = self._library.sandhost_watcher_take(self._pointer, self._tags, len(self._tags))
        for operation in self._tags[:count]:
            for changed in self._waiters.get(operation, ()):
                changed.set()

    def __del__(self) -> None:
        if self._pointer:
            self._library.sandhost_watcher_free(self._pointer)


# The key is the loop's id, since the loop itself would keep its watcher alive from here.
_watchers: "weakref.WeakValueDictionary[int, Watcher]" = weakref.WeakValueDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchers.clear)


def watcher_of_running_loop() -> Watcher:
    loop = asyncio.get_running_loop()
    watcher = _watchers.get(id(loop))
    if watcher is None:
        watcher = _watchers[id(loop)] = Watcher(loop)
    return watcher
