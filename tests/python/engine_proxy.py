"""Stands between the docker backend and a real engine, to inject faults."""

import contextlib
import http.client
import json
import select
import socket
import socketserver
import threading


class EngineProxy(socketserver.ThreadingUnixStreamServer):
    """Calls `intercept(line, body, send)` for each request that comes to the socket at `path`.

    The function returns the bytes of a response, or None to pass the request on to the engine.
    Within it, `send(line, body)` makes a request of the real engine and returns the response.
    """

    daemon_threads = True

    def __init__(self, path, engine, intercept):
        super().__init__(str(path), None)
        self.url, self.engine, self.intercept = f"unix://{path}", str(engine), intercept
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def _open(self, line, headers, body):
        headers = {"Connection": "close", **headers, "Content-Length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        engine = socket.socket(socket.AF_UNIX)
        engine.connect(self.engine)
        engine.sendall(f"{line}\r\n{head}\r\n".encode() + body)
        return engine

    def finish_request(self, client, _):
        with client.makefile("rb") as request:
            line = request.readline().decode().strip()
            headers = dict(http.client.parse_headers(request))
            body = request.read(int(headers.get("Content-Length", 0)))

        def send(line, body):
            with self._open(line, headers, body) as engine, engine.makefile("rb") as answer:
                return answer.read()

        if (answer := self.intercept(line, body, send)) is not None:
            client.sendall(answer)
            return
        with self._open(line, headers, body) as engine, contextlib.suppress(OSError):
            while True:
                source = select.select([client, engine], [], [])[0][0]
                if not (piece := source.recv(65536)):
                    return
                (engine if source is client else client).sendall(piece)


def changed_answer(line, send, change):
    """Returns the engine's response to the GET in `line`, after `change` has edited its JSON."""
    # HTTP/1.0 keeps the body from coming in chunks.
    body = json.loads(send(line.replace("HTTP/1.1", "HTTP/1.0"), b"").partition(b"\r\n\r\n")[2])
    change(body)
    return b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + json.dumps(body).encode()
