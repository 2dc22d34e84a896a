"""The base classes of the blocking and asyncio interfaces, with every call that does not wait."""

from __future__ import annotations

import contextlib
import os
import secrets
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _extras
from ._actions import background_fields, unknown_name
from ._connection import STREAM_INPUT, STREAM_OUTPUT, Connection
from ._embedded import EmbeddedConnection
from ._generated import ACTION_FIELDS, ErrorCode
from ._schema import PathLike
from .errors import RequestError, make_error, require_ok, require_started
from .operation import AsyncOperation, Operation
from .remote import Server
from .results import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._generated import Action, CommandOptions, RunOptions
    from ._synced import SyncedActions

Config = PathLike | Mapping[str, Any] | Server | None
Op = TypeVar("Op", Operation, AsyncOperation)
# A Check is applied to a result before the caller gets it, and may raise its error.
Check = Callable[[Result], Result]


class Runner(Generic[Op]):
    """Starts actions. Hosts and sessions both derive from this class."""

    _operation_type: type[Op]
    _connection: Connection
    # These fields are added to every action. A session keeps its name here.
    _own_fields: Mapping[str, Any] = {}
    # A session that works on a folder starts its actions through this.
    _synced: SyncedActions | None = None

    def _start(
        self,
        action: str,
        fields: Mapping[str, Any],
        streams: int = 0,
        check: Check = require_started,
        will_wait: bool = True,
    ) -> Op:
        may_block = will_wait and not streams and self._operation_type is Operation
        starter = self._synced or self._connection
        work = starter.start(action, {**fields, **self._own_fields}, streams, may_block)
        return self._operation_type(work, self, check)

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

        `config` is a config file, a mapping whose keys override the default file's, or a Server.
        `backend` takes every action that names none, in place of the config's default and routes.
        `options` override that backend's options, and `policy` is a policy file. If `warm` is
        false, no sandbox is made ahead of need.
        """
        if not isinstance(config, Server):
            self._connection = EmbeddedConnection(config, backend, options, policy, warm)
            return
        if options or policy:
            raise make_error(
                ErrorCode.BAD_CONFIG, "a server's own config sets its options and policy"
            )
        for module in ("grpc", "google.protobuf"):
            _extras.require(module, "remote")
        from .remote.connection import RemoteConnection

        self._connection = RemoteConnection(config, backend)


class BaseSession(Runner[Op]):
    """What Session and AsyncSession have in common."""

    def __init__(
        self, host: BaseHost[Op], name: str | None, folder: PathLike | None = None
    ) -> None:
        self._connection = host._connection
        self._closes_when_dropped = False
        self._process = os.getpid()
        # This token keeps `close` from closing a later session of the same name.
        self._opening_token = secrets.token_hex(8)
        self.id: str = name or secrets.token_hex(16)
        self._own_fields = {"session": self.id}
        # Opening sets these. `workspace` is the working folder, as the code sees it.
        self.workspace = self.backend = self.isolation = ""
        if folder is not None:
            from ._folder import Folder
            from ._synced import SyncedActions

            self._synced = SyncedActions(
                Folder(folder, self._connection, self._opening_token), self._connection
            )

    def _start_opening(self, options: Mapping[str, Any]) -> Op:
        opening = self._start(
            "open_session", {**options, "opening": self._opening_token}, check=self._note_opened
        )
        self._closes_when_dropped = True
        return opening

    def _note_opened(self, result: Result) -> Result:
        self.workspace = require_ok(result).workspace or ""
        if self._synced:
            warn_of(result, stacklevel=6)
        # A replica adds its address to the session's name.
        self.id = result.session or self.id
        self._own_fields = {"session": self.id}
        self.backend, self.isolation = result.backend or "", result.isolation or ""
        return result

    def _start_closing(self, will_wait: bool = True) -> Op | None:
        self._closes_when_dropped = False
        if self._process != os.getpid():
            return None
        has_folder = self._synced is not None
        closing = self._start(
            "close_session",
            {"opening": self._opening_token},
            check=lambda result: warn_of(result, stacklevel=5) if has_folder else result,
            will_wait=will_wait,
        )
        self._synced = None
        return closing

    def __del__(self) -> None:
        # A host that was collected first refuses the call, and has ended its sessions already.
        # A finalizer must not take the locks of a sync, so this close has none.
        self._synced = None
        with contextlib.suppress(RequestError):
            if self._closes_when_dropped and (closing := self._start_closing(will_wait=False)):
                closing.detach()

    def detach(self) -> None:
        """Leaves the session open when this object is gone, for `host.run(code, session=id)`."""
        self._closes_when_dropped = False
        self._connection.keep_open(self.id)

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
