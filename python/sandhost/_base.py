"""The base classes of the blocking and asyncio interfaces, with every call that does not wait."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import sys
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Union

from . import _extras
from ._actions import background_fields, bad_request, unknown_name
from ._connection import STREAM_INPUT, STREAM_OUTPUT, Connection, close_at_exit_of_worker
from ._embedded import EmbeddedConnection
from ._generated import ACTION_FIELDS, ErrorCode
from ._schema import PathLike
from ._tracing import start_span
from ._views import ClientTable, ViewConnection
from .clients import Client
from .errors import RequestError, error_code_of, has_ended, make_error, require_ok, require_started
from .operation import Op, Operation
from .remote import Server
from .results import Result
from .snapshots import BaseSnapshot, SharedSnapshot, SnapshotLike, id_of
from .tools.serving import Toolbox, is_called_from
from .tools.tool import Tool, Tools, by_identifier

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._connection import OperationImpl
    from ._generated import Action, CommandOptions, RunOptions
    from ._synced import SyncedActions

Config = Union[PathLike, Mapping[str, Any], Server, "BaseHost[Any]", None]
AnySnapshot = TypeVar("AnySnapshot", bound=BaseSnapshot[Any])
# A Check is applied to a result before the caller gets it, and may raise its error.
Check = Callable[[Result], Result]


class Runner(Generic[Op]):
    """Starts actions. Hosts and sessions both derive from this class."""

    _operation_type: type[Op]
    _connection: Connection
    _is_session = False
    # A session gives these to each of its cells.
    _tools: Mapping[str, Tool] = {}
    _tool_limits: Mapping[str, float | str] = {}

    def _submit(
        self, action: str, fields: Mapping[str, Any], streams: int, may_block: bool
    ) -> OperationImpl:
        return self._connection.start(action, fields, streams, may_block)

    def _note_result(self, result: Result) -> None:
        """Takes note of each result, before the caller gets it."""

    def _identity(self) -> object:
        """Returns a value that is equal for two objects of one session. A host has None."""
        return None

    def _with_toolbox(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns a run's fields, in which `tools` is a Toolbox or is absent."""
        fields = dict(fields)
        if tools := {**self._tools, **by_identifier(fields.pop("tools", None))}:
            fields["tools"] = Toolbox(
                tools, self._operation_type is not Operation, self._identity()
            )
            fields["tool_limits"] = {**self._tool_limits, **(fields.get("tool_limits") or {})}
        return fields

    def _start(
        self,
        action: str,
        fields: Mapping[str, Any],
        streams: int = 0,
        check: Check = require_started,
        will_wait: bool = True,
    ) -> Op:
        if "tools" in fields or (self._tools and action == "run"):
            fields = self._with_toolbox(fields)
        may_block = will_wait and not streams and self._operation_type is Operation
        span = start_span(action, fields, self._is_session)
        if span is None:
            work = self._submit(action, fields, streams, may_block)
            return self._operation_type(work, self, check)
        span.may_be_collected_late = bool(streams) or not will_wait
        fields = {**fields, "trace_id": fields.get("trace_id") or span.trace_id}
        try:
            with span.as_current():
                work = self._submit(action, fields, streams, may_block)
        except BaseException as error:
            span.end_with_exception(error)
            raise
        return self._operation_type(work, self, check, span)

    def start(self, code: str, *, stream_input: bool = False, **options: Unpack[RunOptions]) -> Op:
        """Starts code, with live output. If `stream_input`, its input comes by `write`."""
        streams = STREAM_OUTPUT | (STREAM_INPUT if stream_input else 0)
        return self._start("run", {**options, "code": code}, streams)

    def start_action(
        self, action: Action, *, stream_input: bool = False, stream_output: bool = False
    ) -> Op:
        """Starts any action, even one that has no method of its own.

        `action` has the keys of the action's JSON, as in `{"action": "list_files", "path": "a"}`.
        A session fills in `session`. As with `run`, the operation raises only if the action could
        not be started, and any other failure is in its result.
        """
        fields: dict[str, Any] = dict(action)
        name = fields.pop("action", "run")
        if name not in ACTION_FIELDS:
            raise unknown_name("action", name, ACTION_FIELDS)
        streams = (STREAM_INPUT if stream_input else 0) | (STREAM_OUTPUT if stream_output else 0)
        return self._start(name, fields, streams, will_wait=False)


class BaseHost(Runner[Op]):
    """What Host and AsyncHost have in common."""

    # Only a host that runs in this process, and is not a view, has clients.
    _clients: ClientTable | None = None
    # Only a view keeps track of its sessions, which it must close itself.
    _view_sessions: weakref.WeakValueDictionary[int, Any] | None = None

    def __init__(
        self,
        config: Config = None,
        *,
        backend: str | None = None,
        options: Mapping[str, Any] | None = None,
        policy: PathLike | None = None,
        warm: bool = True,
    ) -> None:
        """Opens a host in this process, or connects to a server.

        `config` is a config file, a mapping whose keys override the default file's, a Server, or
        a view from `for_client`, which gives another view for the same client. `backend` takes
        every action that names none, in place of the config's default and routes. `options`
        override that backend's options, and `policy` is a policy file. If `warm` is false, no
        sandbox is made ahead of need.
        """
        # This has an item for each object that holds a durable session open, by the session's name.
        self._durable_holders: dict[str, list[None]] = {}
        if isinstance(config, BaseHost):
            view = config._connection
            if not isinstance(view, ViewConnection):
                message = "to share a host, give a view of it, from `host.for_client`"
                raise make_error(ErrorCode.BAD_CONFIG, message)
            if backend or options or policy:
                message = "a view takes no backend, options or policy; give its client `backends`"
                raise make_error(ErrorCode.BAD_CONFIG, message)
            self._become_view(ViewConnection(view.table, view.rights))
            return
        if not isinstance(config, Server):
            self._connection = EmbeddedConnection(config, backend, options, policy, warm)
            self._clients = ClientTable(self._connection)
            return
        if options or policy:
            raise make_error(
                ErrorCode.BAD_CONFIG, "a server's own config sets its options and policy"
            )
        for module in ("grpc", "google.protobuf"):
            _extras.require(module, "remote")
        from .remote.connection import RemoteConnection

        self._connection = RemoteConnection(config, backend)

    def _become_view(self, connection: ViewConnection) -> None:
        self._connection = connection
        self._durable_holders = connection.rights.durable_holders
        self._view_sessions = weakref.WeakValueDictionary()

    def __deepcopy__(self, _: object) -> Self:
        # An adapter that was given a view is copied with its agent.
        if not self.client:
            raise TypeError("a host cannot be copied or pickled; make another from the same config")
        return type(self)(self)

    def _as_owner(self, call: str) -> ClientTable:
        """Returns the table of clients. Raises AccessError if this host is itself a client."""
        if self._clients:
            return self._clients
        cure = (
            "call it on the host that this view came from"
            if self.client
            else "a server does this for itself, as its config and its signals say"
        )
        raise make_error(ErrorCode.FORBIDDEN, f"only a host's owner may call `{call}`; {cure}")

    def _sessions_to_close(self) -> list[Any]:
        """Returns the sessions that a view has open. Any other host closes its sessions itself."""
        references = self._view_sessions.valuerefs() if self._view_sessions else []
        return [each for ref in references if (each := ref()) and each._closes_when_dropped]

    @property
    def client(self) -> Client | None:
        """The client that a view is for, with its present rights. Any other host has None."""
        connection = self._connection
        return connection.rights.client if isinstance(connection, ViewConnection) else None

    def for_client(self, client: Client) -> Self:
        """Returns a view of this host, whose every call is made for `client`. It does not block.

        A name has one set of rights, so this does as `update_client` does too. Give the view to an
        adapter as its `config`.
        """
        table = self._as_owner("for_client")
        rights = table.update(client)
        view = type(self).__new__(type(self))
        view._become_view(ViewConnection(table, rights))
        return view

    def update_client(self, client: Client) -> None:
        """Gives new rights to the views, sessions and actions of the client with this name.

        An action on a backend that the client may no longer use is cancelled. It does not block.
        """
        self._as_owner("update_client").update(client)

    def remove_client(self, name: str) -> None:
        """Cancels a client's actions, and starts closing its sessions. It does not block.

        The client's views raise AccessError from now on. Its durable sessions stay in the store.
        """
        self._as_owner("remove_client").remove(name)

    def stop_waking(self) -> None:
        """Leaves the durable sessions that are asleep to other hosts, as before a stop."""
        self._as_owner("stop_waking").host.stop_waking()

    def _start_listing(self, snapshots: bool) -> Op:
        return self._start("list_sessions", {"snapshots": snapshots}, check=require_ok)

    def _start_deleting_session(self, name: str, client: str | None) -> Op:
        return self._start("delete_session", {"session": name, "client": client}, check=require_ok)

    def _start_deleting_snapshot(self, snapshot: SnapshotLike, client: str | None) -> Op:
        fields = {"snapshot": id_of(snapshot), "client": client}
        return self._start("delete_snapshot", fields, check=require_ok)


class BaseSession(Runner[Op]):
    """What Session and AsyncSession have in common."""

    _is_session = True
    # These defaults are the class's, which keeps thousands of sleeping sessions small.
    _closes_when_dropped = False
    # A session that works on a folder starts its actions through this.
    _synced: SyncedActions | None = None
    _snapshots: list[SharedSnapshot[Op]] | None = None
    # The name under which this object is one of the host's `_durable_holders`.
    _held_name = ""
    # Whether opening made the session, and did not find it in the store.
    _is_new = True
    _is_deleted = False

    def __init__(
        self, host: BaseHost[Op], name: str | None, folder: PathLike | None = None
    ) -> None:
        self._host: BaseHost[Op] = host
        self._connection = host._connection
        if host._view_sessions is not None:
            host._view_sessions[id(self)] = self
        self._process = os.getpid()
        # This token keeps `close` from closing a later session of the same name.
        self._opening_token = secrets.token_hex(8)
        self.id: str = name or secrets.token_hex(16)
        # Opening sets these. `workspace` is the working folder, as the code sees it.
        self.workspace = self.backend = self.isolation = ""
        self.durable = False
        if folder is not None:
            from ._folder import Folder
            from ._synced import SyncedActions

            self._synced = SyncedActions(Folder(folder, self._connection), self._connection)

    def _submit(
        self, action: str, fields: Mapping[str, Any], streams: int, may_block: bool
    ) -> OperationImpl:
        if "session" not in ACTION_FIELDS[action]:
            return self._connection.start(action, fields, streams, may_block)
        if action == "run" and is_called_from(self._identity()):
            raise bad_request(
                "a tool cannot run a cell in the session whose cell is waiting for it; use "
                "`command`, or another session"
            )
        starter = self._synced or self._connection
        return starter.start(action, {**fields, "session": self.id}, streams, may_block)

    def _note_result(self, result: Result) -> None:
        # A wake or a rollback gives the session another sandbox, perhaps on another backend.
        if result.backend and result.isolation:
            self.backend, self.isolation = sys.intern(result.backend), sys.intern(result.isolation)
        if result.workspace:
            self.workspace = sys.intern(result.workspace)

    def _identity(self) -> object:
        return self._connection, self.id

    def _set_tools(self, tools: Tools | None, limits: Mapping[str, float | str] | None) -> None:
        if tools is not None:
            self._tools = by_identifier(tools)
        if limits:
            self._tool_limits = dict(limits)

    def _start_opening(
        self, options: Mapping[str, Any], snapshot: SnapshotLike | None = None
    ) -> Op:
        fields = {**options, "opening": self._opening_token}
        if snapshot is not None:
            fields["snapshot"] = id_of(snapshot)
        if options.get("durable"):
            self._held_name = self.id
            self._host._durable_holders.setdefault(self.id, []).append(None)
        # The check refers to the snapshot, so that it is not deleted while the session opens.
        check = functools.partial(self._note_opened, snapshot)
        opening = self._start("open_session", fields, check=check)
        self._closes_when_dropped = True
        return opening

    def _note_opened(self, _: SnapshotLike | None, result: Result) -> Result:
        require_ok(result)
        # A replica adds its address to the session's name.
        self.id = result.session or self.id
        # A durable session that already existed keeps its own token.
        if result.opening and result.opening != self._opening_token:
            self._opening_token, self._is_new = result.opening, False
        self.durable = result.durable
        if self.durable:
            close_at_exit_of_worker(os.getpid())
        return warn_of(result, stacklevel=6) if self._synced else result

    def _stop_holding(self) -> bool:
        """Returns whether no other object of this host still holds the session open."""
        name, self._held_name = self._held_name, ""
        if holders := self._host._durable_holders.get(name):
            holders.pop()
            if not holders:
                self._host._durable_holders.pop(name, None)
        return not holders

    def _start_closing(self) -> Op | None:
        self._closes_when_dropped = False
        self._stop_holding()
        # A forked child can reach its parent's durable sessions, and no others.
        if self._process != os.getpid() and not self.durable:
            return None
        fields = {"opening": self._opening_token}
        return self._start("close_session", fields, check=self._note_ended)

    def _start_deleting(self) -> Op | None:
        # Unlike a deletion, a close leaves a later session of the same name alone.
        if not self.durable or self._is_deleted:
            return self._start_closing()
        self._closes_when_dropped = False
        self._stop_holding()

        def note_deleted(result: Result) -> Result:
            if error_code_of(result) is ErrorCode.HOST_CLOSED:
                require_ok(result)
            self._note_ended(result, stacklevel=7)
            self._is_deleted = True
            return result

        return self._start("delete_session", {}, check=note_deleted)

    def _note_ended(self, result: Result, stacklevel: int = 6) -> Result:
        if self._synced:
            warn_of(result, stacklevel)
        if not self.durable:
            self._synced = None
        elif not has_ended(result):
            require_ok(result)
        return result

    def _release_snapshots(self, will_wait: bool = True) -> list[Op]:
        """Starts deleting each of the session's snapshots whose Snapshot object is gone."""
        deletions = []
        with contextlib.suppress(IndexError):  # Another thread has taken the last one.
            while self._snapshots:
                if deleting := self._snapshots.pop().release(will_wait):
                    deletions.append(deleting)
        return deletions

    def __del__(self) -> None:
        # A finalizer must not take the locks of a sync, so this close has none.
        self._synced = None
        is_last = not self._held_name or self._stop_holding()
        if not (self._closes_when_dropped and is_last and self._process == os.getpid()):
            return
        # A host that was collected first refuses the call, and has closed its sessions already.
        with contextlib.suppress(RequestError):
            fields = {"session": self.id, "opening": self._opening_token}
            self._host._start("close_session", fields, will_wait=False).detach()
        self._release_snapshots(will_wait=False)

    def detach(self) -> None:
        """Leaves the session open when this object is gone, for `host.run(code, session=id)`."""
        self._closes_when_dropped = False
        self._connection.keep_open(self.id)

    def _start_snapshot(self, durable: bool) -> Op:
        fields = {"durable": durable, "outlives_session": True}
        return self._start("take_snapshot", fields, check=require_ok)

    def _adopt_snapshot(self, kind: type[AnySnapshot], taken: Result) -> AnySnapshot:
        snapshot = kind(taken.snapshot or "", taken.durable, taken.warnings)
        snapshot._host = self._host
        if not taken.durable:
            snapshot._shared = SharedSnapshot(self._host, snapshot.id)
            if self._snapshots is None:
                self._snapshots = []
            self._snapshots.append(snapshot._shared)
        return snapshot

    def _adopt_children(self, forked: Result) -> list[Self]:
        children = []
        for info in forked.sessions:
            child = type(self)(self._host, info.name)
            child._opening_token, child._closes_when_dropped = info.opening, True
            child._set_tools(self._tools or None, self._tool_limits)
            child.workspace = sys.intern(info.workspace or self.workspace)
            child.backend, child.isolation = sys.intern(info.backend), self.isolation
            children.append(child)
        warn_of(forked, stacklevel=4)
        return children

    def spawn(
        self,
        command: str | Sequence[PathLike],
        *,
        terminal: tuple[int, int] | None = None,
        stream_output: bool = True,
        keeps_session: bool = False,
        **options: Unpack[CommandOptions],
    ) -> Op:
        """Starts a process in the background, on a terminal if given (columns, rows).

        The process runs until it exits, is cancelled, or the session ends. With `stream_output`,
        it pauses while 2 MiB of its output is unread. Without, the output is in its result. The
        session counts as idle meanwhile, unless `keeps_session` is true.
        """
        fields = background_fields(command, terminal, {**options, "keeps_session": keeps_session})
        started = self._start(
            "command", fields, STREAM_INPUT | (STREAM_OUTPUT if stream_output else 0)
        )
        started.detach()
        return started

    def connect(self, port: int) -> Op:
        """Connects to a TCP port in the sandbox. Use the operation's `write` and `read`."""
        return self._start(
            "connect", {"port": port}, STREAM_INPUT | STREAM_OUTPUT, _require_ok_or_cancelled
        )

    def start_read(self, path: PathLike) -> Op:
        """Streams a file out, as chunks."""
        return self._start("read_file", {"path": path}, STREAM_OUTPUT, require_ok)

    def start_write(self, path: PathLike, *, mode: int | None = None) -> Op:
        """Streams a file in, whole or not at all: `write` to it in a `with` block."""
        return self._start_upload("write_file", {"path": path, "mode": mode})

    def start_save(self) -> Op:
        """Streams the workspace out as a tar. The result's warnings name what was skipped."""
        return self._start("save_workspace", {}, STREAM_OUTPUT, require_ok)

    def start_restore(self) -> Op:
        """Streams a tar into the workspace."""
        return self._start_upload("restore_workspace", {})

    def _start_watch(self, path: PathLike) -> Op:
        return self._start("watch", {"path": path}, STREAM_OUTPUT, _require_ok_or_cancelled)

    def _start_upload(self, action: str, fields: Mapping[str, Any]) -> Op:
        upload = self._start(action, fields, STREAM_INPUT, require_ok)
        upload._is_upload = True
        return upload


def _require_ok_or_cancelled(result: Result) -> Result:
    return result if result.status == "cancelled" else require_ok(result)


def warn_of_skipped(result: Result) -> Result:
    """Raises the result's error, if any, and issues each of its warnings as a RuntimeWarning."""
    return warn_of(require_ok(result), stacklevel=4)


def warn_of(result: Result, stacklevel: int) -> Result:
    """Issues each of the result's warnings as a RuntimeWarning."""
    for warning in result.warnings:
        warnings.warn(warning, RuntimeWarning, stacklevel=stacklevel)
    return result
