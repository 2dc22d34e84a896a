"""Stands between a client and the real Kubernetes API server, to inject faults."""

import base64
import contextlib
import hashlib
import json
import re
import select
import socket
import socketserver
import ssl
import threading

WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def answer(status, body="", headers=""):
    """Returns the bytes of an HTTP response."""
    return f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(body)}\r\n{headers}\r\n{body}".encode()


def exec_failure(message):
    """Returns a response that accepts an exec stream, and then sends a failed Status on it."""

    def respond(head):
        key = re.search(rb"(?i)sec-websocket-key: (\S+)", head)[1]
        accept = base64.b64encode(hashlib.sha1(key + WEBSOCKET_GUID).digest()).decode()
        status = b"\x03" + json.dumps({"status": "Failure", "message": message}).ljust(126).encode()
        return (
            (
                "HTTP/1.1 101 X\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                f"Sec-WebSocket-Protocol: v5.channel.k8s.io\r\nSec-WebSocket-Accept: {accept}\r\n\r\n"
            ).encode()
            + b"\x82\x7e"
            + len(status).to_bytes(2, "big")
            + status
        )

    return respond


def _pipe_both(client, server):
    with contextlib.suppress(OSError):
        while True:
            is_buffered = isinstance(server, ssl.SSLSocket) and server.pending()
            ready = [server] if is_buffered else select.select([client, server], [], [])[0]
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
    a function that makes those bytes from the request's headers; another request line to pass on
    instead; or None to pass the request on unchanged. Within it, `fetch()` returns the body of the
    real server's response.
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
        if callable(replacement):
            replacement = replacement(rest)
        if isinstance(replacement, bytes):
            client.sendall(replacement)
            while client.recv(65536):
                pass
            return
        with self._send(replacement or line, rest) as server:
            _pipe_both(client, server)


class TunnelProxy(socketserver.ThreadingTCPServer):
    """An HTTP and SOCKS5 proxy that asks for a password, and leads every tunnel to one port on
    loopback. `targets` lists what its clients asked for."""

    daemon_threads = True

    def __init__(self, port, user, password):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.user, self.password, self.targets = port, user, password, []
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def _accept_http(self, client, head):
        if base64.b64encode(f"{self.user}:{self.password}".encode()) not in head:
            client.sendall(answer(407))
            return None
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return head.split()[1].decode()

    def _accept_socks(self, client):
        client.sendall(b"\x05\x02")
        login = "".join(chr(len(part)) + part for part in (self.user, self.password))
        if client.recv(1024)[1:] != login.encode():
            client.sendall(b"\x01\x01")
            return None
        client.sendall(b"\x01\x00")
        request = client.recv(1024)
        client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        return f"{request[5:-2].decode()}:{int.from_bytes(request[-2:], 'big')}"

    def finish_request(self, client, _):
        first = client.recv(65536)
        target = self._accept_socks(client) if first[0] == 5 else self._accept_http(client, first)
        if target:
            self.targets.append(target)
            with socket.create_connection(("127.0.0.1", self.port)) as server:
                _pipe_both(client, server)
