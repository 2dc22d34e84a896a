"""Keeps each client's rights, and starts the actions of a host's view for one client."""

import dataclasses
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from . import _native
from ._actions import bad_request, to_json
from ._connection import FinishedOperation, OperationImpl, open_resources
from ._embedded import EmbeddedConnection
from ._generated import ErrorCode
from .clients import Client
from .errors import failed_result, make_error, require_ok
from .results import BackendReport, Result


def _only_cleans_up(action: str, fields: Mapping[str, Any]) -> bool:
    """Returns whether the action lets go of the view's own session or snapshot."""
    if action == "close_session":
        return bool(fields.get("opening"))
    return action == "delete_snapshot" and not fields.get("client")


def _checked_json(client: Client) -> bytes:
    if not isinstance(client, Client):
        raise bad_request(f"give a sandhost.Client, not a {type(client).__name__}")
    # The host would take an empty list for every backend.
    if client.backends is not None and not client.backends:
        raise bad_request("a client's `backends` is empty; name some, or give None to allow all")
    if client.concurrency == 0:
        raise bad_request("a client's `concurrency` is 0, so nothing could run; give 1 or more")
    try:
        json = to_json(dataclasses.asdict(client))
        with _native.client(json):
            return json
    except (TypeError, ValueError) as error:
        raise bad_request(f"a bad client: {error}") from None


class Rights:
    """What one client may do at present. All of the client's views share one of these."""

    def __init__(self, client: Client, json: bytes) -> None:
        self.client, self.json = client, json
        self.is_removed = False
        self.durable_holders: dict[str, list[None]] = {}


class ClientTable:
    """Finds the Rights of each client that has a view. Thread-safe."""

    def __init__(self, host: EmbeddedConnection) -> None:
        self.host = host
        self._by_name: weakref.WeakValueDictionary[str, Rights] = weakref.WeakValueDictionary()
        # The lock is reentrant, because a signal handler may update a client during a start.
        self.lock = threading.RLock()
        open_resources.add(self)

    def update(self, client: Client) -> Rights:
        """Gives a name this client's rights, in its views and in its actions under way."""
        json = _checked_json(client)
        with self.lock:
            rights = self._by_name.get(client.name)
            if rights and rights.json == json:
                return rights
            rights = self._by_name[client.name] = rights or Rights(client, json)
            rights.client, rights.json = client, json
            self.host.update_client(json)
            return rights

    def remove(self, name: str) -> None:
        if not isinstance(name, str) or not name or "\0" in name:
            raise bad_request(f"{name!r} is not the name of a client")
        with self.lock:
            if rights := self._by_name.pop(name, None):
                rights.is_removed = True
            self.host.remove_client(name)

    def close(self) -> None:
        """Does nothing, because the table is in `open_resources` only to hear of forks."""

    def reset_after_fork(self) -> None:
        self.lock = threading.RLock()


class ViewConnection:
    """The Connection of a view. Closing it leaves the host open."""

    def __init__(self, table: ClientTable, rights: Rights) -> None:
        self.table, self.host, self.rights = table, table.host, rights
        self._is_closed = False

    def _refusal(self) -> Result | None:
        if self._is_closed:
            return failed_result(ErrorCode.HOST_CLOSED, "this view of the host is closed")
        if self.rights.is_removed:
            message = f"the client {self.rights.client.name!r} has been removed"
            return failed_result(ErrorCode.FORBIDDEN, message)
        return None

    def start(
        self, action: str, fields: Mapping[str, Any], streams: int, may_block: bool
    ) -> OperationImpl:
        # Finalizers and `close` send these actions, which therefore meet no lock and no refusal.
        if _only_cleans_up(action, fields):
            return self.host.start(action, fields, streams, may_block, self.rights.json)
        # An update or a removal reaches only the actions that the host already has, so neither may
        # come between reading the rights and starting.
        with self.table.lock:
            if refusal := self._refusal():
                return FinishedOperation(refusal)
            return self.host.start(action, fields, streams, may_block, self.rights.json)

    def keep_open(self, session: str) -> None:
        """Does nothing, because a view closes only the sessions that are not detached."""

    def backends(self) -> list[str]:
        if refusal := self._refusal():
            require_ok(refusal)
        return self.host.backends(self.rights.json)

    def diagnose(self, backend: str | None) -> list[BackendReport]:
        allowed = self.backends()
        if backend and backend not in allowed:
            message = f"the client {self.rights.client.name!r} has no backend {backend!r}"
            raise make_error(ErrorCode.FORBIDDEN, message)
        return [self.host.diagnose(name)[0] for name in ([backend] if backend else allowed)]

    def close(self) -> None:
        self._is_closed = True

    def reset_after_fork(self) -> None:
        """Does nothing, because the host resets itself and a client is only data."""
