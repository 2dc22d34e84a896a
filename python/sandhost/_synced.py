"""Puts a sync of the caller's folder before and after each action of a session with `dir=`."""

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._actions import EncodedAction, bad_request
from ._connection import Connection, Event, OperationImpl
from ._folder import Direction, Folder
from ._generated import ErrorCode
from .errors import failed_result, has_ended
from .results import Chunk, Result

# These actions have nothing to do with files.
_UNSYNCED_ACTIONS = ("connect", "forward_port")
_ENDING_ACTIONS = ("close_session", "delete_session")
# These actions store or replace the session's files, so the two sides must be the same first.
_STORING_ACTIONS = ("sleep_session", "take_snapshot", "fork_session", "rollback")
_FOREGROUND = ("run", "command")
_SLICE_MS = 1000
_SECONDS_BETWEEN_CHECKS = 0.05


class SyncedActions:
    """Starts a session's actions, in the order in which they were asked for."""

    def __init__(self, folder: Folder, connection: Connection) -> None:
        self.folder = folder
        self.connection = connection
        self._lock = threading.Lock()
        self._last_has_started: threading.Event | None = None
        # Each of these is set once an action that was cancelled has brought its changes back.
        self.cancelled: list[threading.Event] = []
        # This maps the end of each action that is under way to its name, or to "background".
        self.under_way: dict[threading.Event, str] = {}
        # This is the action that last freed the sandbox, or is empty once another has needed it.
        # Until then a sync would wake the session.
        self.freed_by = ""
        # Whether every change had come back when the sandbox was freed.
        self.is_all_back = False
        self.is_durable = False

    def start(
        self, action: str, fields: Mapping[str, Any], streams: int, may_block: bool
    ) -> OperationImpl:
        if action in _UNSYNCED_ACTIONS:
            self.freed_by = ""
            return self.connection.start(action, fields, streams, may_block)
        if fields.get("closes_session"):
            raise bad_request("with `dir`, use close(), so that the last changes can come back")
        if fields.get("background"):
            # Nobody need wait for a background process, so a bad argument must be raised here.
            EncodedAction(action, fields)
        has_started = threading.Event()
        try:
            with self._lock:
                previous, self._last_has_started = self._last_has_started, has_started
            return _SyncedOperation(self, action, fields, streams, previous, has_started)
        except BaseException:
            has_started.set()
            raise


class _SyncedOperation:
    """Implements OperationImpl. A thread of its own syncs, starts the action, and syncs again.

    The changes thus come back even if nobody waits, and no event loop is blocked.
    """

    def __init__(
        self,
        owner: SyncedActions,
        action: str,
        fields: Mapping[str, Any],
        streams: int,
        previous: threading.Event | None,
        has_started: threading.Event,
    ) -> None:
        self._owner, self._action, self._fields, self._streams = owner, action, fields, streams
        self._previous, self._has_started = previous, has_started
        self._is_done = threading.Event()
        self._outcome: Result | Exception = failed_result(ErrorCode.HOST_ERROR, "the sync failed")
        self._is_cancelled = self._is_detached = self._has_no_reader = False
        self._lock = threading.RLock()
        self._work: OperationImpl | None = None
        # These calls were made before the action had started.
        self._deferred: list[Callable[[OperationImpl], None]] = []
        self._watchers: list[Callable[[], None]] = []
        # The caller's context has the current span, which a server is told of.
        run = functools.partial(contextvars.copy_context().run, self._run)
        threading.Thread(target=run, name="sandhost-sync", daemon=True).start()

    def __del__(self) -> None:
        if self._work:
            self._work.release()

    def _run(self) -> None:
        try:
            if self._previous:
                self._previous.wait()
                self._previous = None
            self._outcome = self._sync_and_act()
            # The result of a sync that failed stands in for the action's.
            if given_id := self._fields.get("id"):
                self._outcome.id = str(given_id)
        except Exception as error:  # The caller gets it in place of the result.
            self._outcome = error
        finally:
            self._owner.under_way.pop(self._is_done, None)
            self._is_done.set()
            self._announce_start()

    def _sync_and_act(self) -> Result:
        if self._action == "open_session":
            return self._open()
        if self._action in _ENDING_ACTIONS:
            return self._end()
        if self._action in _STORING_ACTIONS:
            return self._store()
        owner = self._owner
        kind = "background" if self._fields.get("background") else self._action
        owner.freed_by = ""
        owner.under_way[self._is_done] = kind
        before = self._send_in()
        if not before.ok:
            return before
        result = _with_warnings(self._act(), before.warnings)
        if result.status in ("rejected", "unavailable", "lost"):
            return result
        # An action that a sleep or a close has ended must not wake the session again.
        if owner.freed_by in _ENDING_ACTIONS or (
            owner.freed_by and kind in ("background", "watch")
        ):
            return result
        owner.freed_by = ""
        return _with_warnings(result, self._bring_back())

    def _open(self) -> Result:
        opened = self._act(announces=False)
        if not opened.ok or not opened.session:
            return opened
        self._owner.folder.opening = opened.opening or ""
        self._owner.is_durable = opened.durable
        copied = self._owner.folder.sync(opened.session, Direction.IN, lambda: self._is_cancelled)
        if copied.ok:
            return _with_warnings(opened, copied.warnings)
        # A durable session that already existed has a token of its own, and must be kept.
        if opened.durable and opened.opening == self._fields["opening"]:
            action, fields = "delete_session", {"session": opened.session}
        else:
            action = "close_session"
            fields = {"session": opened.session, "opening": opened.opening or ""}
        ending = self._owner.connection.start(action, fields, 0, False)
        while not ending.wait_for(Event.FINISHED, _SLICE_MS):
            pass
        ending.release()
        return copied

    def _end(self) -> Result:
        for is_done in self._owner.cancelled.copy():
            is_done.wait()
        # A durable session's close lets its cells and commands finish.
        if self._action == "close_session" and self._owner.is_durable:
            self._wait_for(_FOREGROUND)
        return self._free_sandbox([] if self._is_at_rest() else self._bring_back())

    def _store(self) -> Result:
        """Carries out one of the _STORING_ACTIONS, once the earlier cells' changes are back."""
        ends_commands = self._action in ("sleep_session", "rollback")
        self._wait_for(_FOREGROUND if ends_commands else ("run",))
        if self._is_cancelled:
            return failed_result(ErrorCode.CANCELLED, "the caller cancelled it")
        if self._action == "rollback":
            return self._roll_back()
        if self._action == "sleep_session" and self._is_at_rest():
            return self._act()
        self._owner.freed_by = ""
        before = self._send_in()
        if not before.ok:
            return before
        not_back = self._bring_back()
        if self._action == "sleep_session":
            return _with_warnings(self._free_sandbox(not_back), before.warnings)
        return _with_warnings(self._act(), before.warnings + not_back)

    def _wait_for(self, kinds: tuple[str, ...]) -> None:
        """Waits until the earlier actions of these kinds have ended, or this one is cancelled."""
        for is_done, kind in self._owner.under_way.copy().items():
            while kind in kinds and not (self._is_cancelled or is_done.is_set()):
                is_done.wait(_SECONDS_BETWEEN_CHECKS)

    def _roll_back(self) -> Result:
        not_back = [] if self._is_at_rest() else self._bring_back()
        self._owner.freed_by = ""
        result = _with_warnings(self._act(announces=False), not_back)
        if not result.ok:
            return result
        after = self._send_in()
        return _with_warnings(result if after.ok else after, result.warnings + after.warnings)

    def _is_at_rest(self) -> bool:
        """Returns whether the session has no sandbox, and nothing more for the folder."""
        return bool(self._owner.freed_by) and self._owner.is_all_back

    def _free_sandbox(self, not_back: list[str]) -> Result:
        """Carries out a sleep, a close or a deletion, given the warnings of the last sync."""
        owner = self._owner
        owner.freed_by, owner.is_all_back = self._action, not (not_back or owner.under_way)
        result = self._act(announces=False)
        if not result.ok:
            owner.freed_by = ""
        return _with_warnings(result, not_back)

    def _send_in(self) -> Result:
        session = self._fields["session"]
        return self._owner.folder.sync(session, Direction.IN, lambda: self._is_cancelled)

    def _bring_back(self) -> list[str]:
        """Returns the sync's warnings. Even a cancelled action keeps its files."""
        synced = self._owner.folder.sync(self._fields["session"], Direction.OUT, lambda: False)
        # A session that had ended already has reported that, and has nothing more to give.
        if synced.ok or (self._action in _ENDING_ACTIONS and has_ended(synced)):
            return synced.warnings
        return [f"the changes did not all come back: {synced.failure_text}"]

    def _act(self, announces: bool = True) -> Result:
        work = self._owner.connection.start(self._action, self._fields, self._streams, False)
        with self._lock:
            self._work = work
            for call in self._deferred:
                call(work)
        if announces:
            self._announce_start()
        while not work.wait_for(Event.FINISHED, _SLICE_MS):
            # Output that nobody will read must not pause the action.
            while self._has_no_reader and work.wait_for(Event.READABLE, _SLICE_MS) and work.read():
                pass
        return work.result()

    def _announce_start(self) -> None:
        with self._lock:
            self._has_started.set()
            for watcher in self._watchers:
                watcher()

    def _when_started(self, call: Callable[[OperationImpl], None]) -> None:
        with self._lock:
            if self._work:
                call(self._work)
            else:
                self._deferred.append(call)

    def wait_for(self, event: Event, milliseconds: int) -> bool:
        if event != Event.FINISHED and self._has_started.wait(milliseconds / 1000) and self._work:
            if not self._work.wait_for(event, milliseconds):
                return False
            # The end of the output must not be seen before the changes are back.
            if not self._work.wait_for(Event.FINISHED, 0):
                return True
        elif event != Event.FINISHED:
            return self._is_done.is_set()
        return self._is_done.wait(milliseconds / 1000)

    @contextlib.contextmanager
    def watch(self, event: Event, changed: asyncio.Event) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        inner = contextlib.ExitStack()
        is_watching_inner = False

        def follow() -> None:
            nonlocal is_watching_inner
            if wake in self._watchers and self._work and not is_watching_inner:
                is_watching_inner = True
                inner.enter_context(self._work.watch(event, changed))
            changed.set()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(follow)

        with self._lock:
            self._watchers.append(wake)
        try:
            with inner:
                follow()
                yield
        finally:
            with self._lock:
                self._watchers.remove(wake)

    def result(self) -> Result:
        self._is_done.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def read(self) -> Chunk | None:
        return self._work.read() if self._work else None

    def write(self, data: bytes) -> bool:
        return self._work.write(data) if self._work else False

    def close_input(self) -> None:
        self._when_started(lambda work: work.close_input())

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._action not in _ENDING_ACTIONS and not self._is_done.is_set():
            waiting = [each for each in self._owner.cancelled if not each.is_set()]
            self._owner.cancelled = [*waiting, self._is_done]
        self._when_started(lambda work: work.cancel())

    def signal(self, number: int) -> None:
        self._when_started(lambda work: work.signal(number))

    def resize(self, columns: int, rows: int) -> None:
        self._when_started(lambda work: work.resize(columns, rows))

    def detach(self) -> None:
        self._is_detached = True
        self._when_started(lambda work: work.detach())

    def release(self) -> None:
        """Leaves the freeing to `__del__`, because the thread may still use the action."""
        if self._is_detached:
            self._has_no_reader = True
            self.close_input()
        else:
            self.cancel()


def _with_warnings(result: Result, warnings: list[str]) -> Result:
    # Both a sync and the action after it report what a wake has left out.
    result.warnings += [each for each in dict.fromkeys(warnings) if each not in result.warnings]
    return result
