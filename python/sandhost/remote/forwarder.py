"""Listens on this machine's loopback, and joins this user's connections to a port in a sandbox."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable

from .._connection import Event, Work
from .peer import own_user_check

_MOST_CONNECTIONS = 256


def _upstream(peer: socket.socket, work: Work) -> None:
    try:
        while data := peer.recv(1 << 16):
            while not work.holds(Event.WRITABLE, 60_000):
                pass
            if not work.write(data):
                return
        work.close_input()
    except OSError:
        work.cancel()


class Forwarder:
    def __init__(self, connect: Callable[[], Work]) -> None:
        self._connect = connect
        self._is_own_user = own_user_check()
        self._has_refused = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        self._is_closed = False
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while self._room.acquire():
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
            self._room.release()

    def _note_refusal(self) -> None:
        # Only the first is a warning, so that another user cannot fill the log.
        level = logging.DEBUG if self._has_refused else logging.WARNING
        self._has_refused = True
        logging.getLogger("sandhost").log(
            level,
            "forwarded port %d refused a connection that was another user's, or was closed "
            "before its user could be known",
            self.port,
        )

    def _relay(self, peer: socket.socket) -> None:
        work = self._connect()
        with contextlib.suppress(OSError):
            threading.Thread(target=_upstream, args=(peer, work), daemon=True).start()
            while chunk := work.read():
                peer.sendall(chunk.data)
            peer.shutdown(socket.SHUT_RDWR)
        work.abandon()

    def close(self) -> None:
        self._is_closed = True
        # The one way to end an accept that works on every system.
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
