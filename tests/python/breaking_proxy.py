"""Stands between a client and an engine's TCP port, and breaks their connections."""

import contextlib
import random
import select
import socket
import socketserver
import threading


class BreakingProxy(socketserver.ThreadingTCPServer):
    """Passes bytes on unchanged, so TLS goes through it, until the test sets one of its flags."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.engine_port = self.server_address[1], port
        self.random = random.Random(14)
        # Each connection is cut after a random number of bytes, and what is in flight is lost.
        self.is_cutting = False
        # Every connection is cut at once.
        self.is_down = False
        self.era = 0
        self.clients = set()
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def hang(self):
        """Makes the connections that are open now drop all their bytes, without closing."""
        self.era += 1

    def finish_request(self, client, _):
        self.clients.add(client)
        try:
            self._relay(client)
        finally:
            self.clients.remove(client)

    def _relay(self, client):
        era = self.era
        # One connection in five is cut while it is being set up.
        left = self.random.randrange(5_000 if self.random.random() < 0.2 else 1_000_000)
        engine = socket.create_connection(("127.0.0.1", self.engine_port))
        with engine, contextlib.suppress(OSError):
            while not self.is_down:
                for source in select.select([client, engine], [], [], 0.05)[0]:
                    target = engine if source is client else client
                    if not (piece := source.recv(65536)):
                        return
                    if era != self.era:
                        continue
                    if self.is_cutting and len(piece) > left:
                        target.sendall(piece[:left])
                        return
                    left -= len(piece) if self.is_cutting else 0
                    target.sendall(piece)
