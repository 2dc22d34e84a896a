"""Stands between a client and the real Kubernetes API server, to inject faults."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading


def answer(status, body="", headers=""):
    """Returns the bytes of an HTTP response."""
    return f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(body)}\r\n{headers}\r\n{body}".encode()


def _pipe_both(client, server):
    with contextlib.suppress(OSError):
        while True:
            ready = [server] if server.pending() else select.select([client, server], [], [])[0]
            source, target = (server, client) if server in ready else (client, server)
            source.setblocking(False)
            try:
                piece = source.recv(65536)
            except ssl.SSLWantReadError:
                continue
            finally:
                source.setblocking(True)
            if not piece:
                return
            target.sendall(piece)


class ApiServerProxy(socketserver.ThreadingTCPServer):
    """Accepts plain HTTP, and calls `intercept(line, fetch)` with each request's first line.

    The function returns bytes to send as the response, which may be empty so that none ever comes;
    another request line to pass on instead; or None to pass the request on unchanged. Within it,
    `fetch()` returns the body of the real server's response.
    """

    daemon_threads = True

    def __init__(self, port, authority, token, intercept):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.token, self.intercept = port, token, intercept
        self.tls = ssl.create_default_context(cafile=authority)
        self.seen = []
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def _send(self, line, rest):
        plain = socket.create_connection(("127.0.0.1", self.port))
        server = self.tls.wrap_socket(plain, server_hostname="127.0.0.1")
        more = b"" if b"websocket" in rest else b"Connection: close\r\n"
        server.sendall(f"{line}\r\nAuthorization: Bearer {self.token}\r\n".encode() + more + rest)
        return server

    def finish_request(self, client, _):
        first, rest = client.recv(65536).split(b"\r\n", 1)
        line = first.decode()

        def fetch():
            with self._send(line.replace("HTTP/1.1", "HTTP/1.0"), rest) as server:
                return server.makefile("rb").read().split(b"\r\n\r\n", 1)[1].decode()

        self.seen.append(line)
        replacement = self.intercept(line, fetch)
        if isinstance(replacement, bytes):
            client.sendall(replacement)
            while client.recv(65536):
                pass
            return
        with self._send(replacement or line, rest) as server:
            _pipe_both(client, server)
