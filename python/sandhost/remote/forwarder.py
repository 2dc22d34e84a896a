"""Forwards a port for a server's client, by sending `connect` for each local connection.

An embedded host forwards ports in the native library. A client cannot use that code: the server
must not listen on its behalf, and the client-only package has no native library.
"""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable

from .._connection import Event, OperationImpl
from .peer import own_user_check

_MAX_CONNECTIONS = 256


def _copy_to_sandbox(peer: socket.socket, connection: OperationImpl) -> None:
    try:
        while data := peer.recv(1 << 16):
            while not connection.wait_for(Event.WRITABLE, 60_000):
                pass
            if not connection.write(data):
                return
        connection.close_input()
    except OSError:
        connection.cancel()


class Forwarder:
    """Listens on 127.0.0.1 at `port`, and relays only the connections of this process's user."""

    def __init__(self, connect: Callable[[], OperationImpl]) -> None:
        self._connect = connect
        self._is_own_user = own_user_check()
        self._has_refused = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._free_slots = threading.Semaphore(_MAX_CONNECTIONS)
        self._is_closed = False
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while self._free_slots.acquire():
                peer, _ = self._listener.accept()
                if self._is_closed:
                    return peer.close()
                threading.Thread(target=self._serve, args=(peer,), daemon=True).start()

    def _serve(self, peer: socket.socket) -> None:
        try:
            with peer:
                if self._is_own_user(peer):
                    self._relay(peer)
                else:
                    self._note_refusal()
        finally:
            self._free_slots.release()

    def _note_refusal(self) -> None:
        # Only the first refusal is a warning, so that another user cannot fill the log.
        level = logging.DEBUG if self._has_refused else logging.WARNING
        self._has_refused = True
        logging.getLogger("sandhost").log(
            level,
            "forwarded port %d refused a connection that was another user's, or was closed "
            "before its user could be known",
            self.port,
        )

    def _relay(self, peer: socket.socket) -> None:
        connection = self._connect()
        with contextlib.suppress(OSError):
            threading.Thread(target=_copy_to_sandbox, args=(peer, connection), daemon=True).start()
            while chunk := connection.read():
                peer.sendall(chunk.data)
            peer.shutdown(socket.SHUT_RDWR)
        connection.release()

    def close(self) -> None:
        self._is_closed = True
        # Connecting is the only way to end a blocked accept that works on every system.
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
