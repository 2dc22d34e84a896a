"""The sessions of a stateful code executor, one for each conversation."""

from __future__ import annotations

import contextlib
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._durable import NOT_DURABLE, RESTARTED, open_durable
from .._generated import ErrorCode, RunOptions
from ..errors import CapacityError, SandhostError, SessionError
from ..host import Host, Session
from ..results import Result
from ..tools import Tool
from .attachments import Attachment
from .delivery import ADD_TO_LIST, READ_LIST, UNDELIVERABLE, note_on_missing
from .names import REMEMBERED_CONVERSATIONS, Tokens


@dataclass
class _Conversation:
    """The sandbox of one ADK session."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    session: Session | None = None
    may_be_awake: bool = False
    # The model has yet to be told these.
    notes: list[str] = field(default_factory=list)
    # These input files were sent, but could not be added to the list.
    unlisted: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Place:
    """Where a conversation's cell runs."""

    name: str
    durable: bool
    # Whether ADK's state says that the conversation has had a sandbox.
    was_used: bool
    # This records in ADK's state that the conversation has a sandbox.
    note_used: Callable[[], None]


@dataclass(frozen=True)
class Cell:
    """A block of code, and what it is to find in the working folder."""

    code: str
    language: str
    timeout: int | None
    # ADK sends these files again with every call.
    files: dict[str, bytes]
    attachments: list[Attachment]
    load: Callable[[Attachment], bytes]
    tools: list[Tool]
    tool_limits: Mapping[str, float | str] | None

    def options(self, files: dict[str, bytes]) -> RunOptions:
        """Returns the options of the run that has these input files."""
        options: RunOptions = {"language": self.language, "timeout": self.timeout, "files": files}
        if self.tools:
            options["tools"], options["tool_limits"] = self.tools, self.tool_limits
        return options


def _list_as_sent(conversation: _Conversation, session: Session, marks: list[str]) -> None:
    if not marks:
        return
    conversation.unlisted.update(marks)
    # The code may have run, so no error here may make it look as if it had not.
    with contextlib.suppress(SandhostError):
        added = session.command(ADD_TO_LIST, stdin="\n".join([*marks, ""]))
        conversation.notes += added.warnings
        if added.ok:
            conversation.unlisted.difference_update(marks)


def _write_attachments(
    conversation: _Conversation, session: Session, cell: Cell, sent: set[str]
) -> None:
    written = []
    for each in cell.attachments:
        if each.mark in sent:
            continue
        try:
            session.write_file(each.name, cell.load(each))
            written.append(each.mark)
        except UNDELIVERABLE as error:
            conversation.notes.append(note_on_missing(each.name, error))
    _list_as_sent(conversation, session, written)


def _run_with_inputs(conversation: _Conversation, session: Session, cell: Cell) -> Result:
    marks = {
        hashlib.sha256(ascii(name).encode() + content).hexdigest(): name
        for name, content in cell.files.items()
    }
    sent = set(conversation.unlisted)
    if cell.files or cell.attachments:
        listed = session.command(READ_LIST)
        conversation.notes += listed.warnings
        sent.update(listed.stdout.split())
    _write_attachments(conversation, session, cell, sent)
    unsent = {mark: name for mark, name in marks.items() if mark not in sent}
    files = {name: cell.files[name] for name in unsent.values()}
    result = session.run(cell.code, **cell.options(files))
    result.warnings = list(dict.fromkeys(conversation.notes + result.warnings))
    conversation.notes = []
    _list_as_sent(conversation, session, list(unsent))
    return result


class Conversations:
    """An executor's host and sessions. A copy has a host of its own."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self.host = Host(**settings)
        self.tokens = Tokens()
        self._lock = threading.Lock()
        # The dict is kept in order of last use.
        self._by_name: OrderedDict[str, _Conversation] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return Conversations, (self._settings,)

    def run_fresh(self, cell: Cell) -> Result:
        """Runs a cell as a script, in a sandbox of its own."""
        files, notes = {}, []
        for each in cell.attachments:
            try:
                files[each.name] = cell.load(each)
            except UNDELIVERABLE as error:
                notes.append(note_on_missing(each.name, error))
        result = self.host.run(cell.code, **cell.options(files | cell.files))
        result.warnings = notes + result.warnings
        return result

    def run_cell(self, place: Place, cell: Cell) -> Result:
        with self._lock:
            conversation = self._by_name.setdefault(place.name, _Conversation())
            self._by_name.move_to_end(place.name)
            if len(self._by_name) > REMEMBERED_CONVERSATIONS:
                self._by_name.popitem(last=False)  # Dropping a durable session saves it.

        def run() -> Result:
            if session := conversation.session:
                with contextlib.suppress(SessionError):
                    return _run_with_inputs(conversation, session, cell)
            return _run_with_inputs(conversation, self._open(conversation, place), cell)

        with conversation.lock:
            conversation.may_be_awake = True
            while True:
                try:
                    result = run()
                    break
                except CapacityError as error:
                    if error.name != ErrorCode.TOO_MANY_SESSIONS or not self._make_room():
                        raise
        place.note_used()
        return result

    def _open(self, conversation: _Conversation, place: Place) -> Session:
        session = open_durable(self.host, place.name) if place.durable else self.host.session()
        if session._is_new and (place.was_used or conversation.session):
            conversation.notes.append(RESTARTED.format("variables and files"))
        if place.durable and not session.durable:
            conversation.notes.append(NOT_DURABLE)
        conversation.session = session
        conversation.unlisted.clear()
        return session

    def _make_room(self) -> bool:
        """Puts the conversation that has been idle longest to sleep, if there is one that can."""
        with self._lock:
            candidates = [each for each in self._by_name.values() if each.may_be_awake]
        for each in candidates:
            if not each.lock.acquire(blocking=False):
                continue
            try:
                with contextlib.suppress(SandhostError):
                    if each.session and each.session._start("sleep_session", {}).wait().ok:
                        each.may_be_awake = False
                        return True
            finally:
                each.lock.release()
        return False

    def delete(self, name: str) -> None:
        with self._lock:
            conversation = self._by_name.pop(name, None)
        if conversation and conversation.session:
            conversation.session.delete()
            return
        with contextlib.suppress(SessionError):
            self.host.delete_session(name)
