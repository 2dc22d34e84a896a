"""usage: servers.py STATE

HTTPS on 443, HTTP on 80, a forward proxy on 3129 and a greeting on 7. They pose as an API, PyPI, npm
and GitHub, and append each request to STATE/requests.jsonl.
"""

import contextlib
import hashlib
import io
import json
import socket
import socketserver
import ssl
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path

STATE = Path(sys.argv[1])
MIB = bytes(1 << 20)


def wheel():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("greeting.py", "text = 'installed'")
        about = "greeting-1.0.dist-info"
        archive.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{about}/RECORD", "")
    return packed.getvalue()


def npm_package():
    packed = io.BytesIO()
    files = {
        "package.json": b'{"name": "@a/b", "version": "1.0.0"}',
        "index.js": b"module.exports = 'installed'",
    }
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(f"package/{name}")
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return packed.getvalue()


VERSION = {
    "name": "@a/b",
    "version": "1.0.0",
    "dist": {"tarball": "https://registry.npmjs.org/b.tgz"},
}
FILES = {
    "/simple/greeting/": (
        "text/html",
        b'<a href="https://files.pythonhosted.org/greeting-1.0-py3-none-any.whl">it</a>',
    ),
    "/greeting-1.0-py3-none-any.whl": ("application/zip", wheel()),
    "/@a%2fb": (
        "application/json",
        json.dumps({"name": "@a/b", "versions": {"1.0.0": VERSION}}).encode(),
    ),
    "/b.tgz": ("application/gzip", npm_package()),
    "/quick": ("text/plain", b"quick"),
}


def pour(source, sink):
    with contextlib.suppress(OSError):
        while piece := source.recv(65536):
            sink.sendall(piece)
        sink.shutdown(socket.SHUT_WR)


class Web(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def note(self):
        entry = {"method": self.command, "path": self.path, "headers": dict(self.headers)}
        with (STATE / "requests.jsonl").open("a") as log:
            log.write(json.dumps({**entry, "from": self.client_address[1]}) + "\n")

    def read_body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def begin(self, kind, *more):
        self.send_response(200)
        for name, value in [("Content-Type", kind), *more]:
            self.send_header(name, value)
        self.end_headers()

    def answer(self, kind, body):
        self.begin(kind, ("Content-Length", len(body)))
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        if self.path != "/quick":
            self.note()
        body, path = self.read_body(), self.path.lower()
        upload_pack = ["git", "upload-pack", "--stateless-rpc", STATE / "repository"]
        if path in FILES:
            self.answer(*FILES[path])
        elif path.startswith("/mib/"):
            self.begin("application/octet-stream", ("Content-Length", int(path[5:]) << 20))
            for _ in range(int(path[5:])):
                self.wfile.write(MIB)
        elif path.endswith("/echo"):
            # Each chunk holds one byte, so a secret in the body is split at every position.
            self.begin(
                "text/plain",
                ("Transfer-Encoding", "chunked"),
                ("X-Echo", self.headers["Authorization"]),
            )
            for byte in str(self.headers).encode():
                self.wfile.write(b"1\r\n%c\r\n" % byte)
            self.wfile.write(b"0\r\n\r\n")
        elif path == "/endless":
            self.begin("text/plain", ("Connection", "close"))
            self.wfile.write(b"first\n")
            self.rfile.read(1)
        elif path.endswith("service=git-upload-pack"):
            refs = subprocess.check_output([*upload_pack, "--advertise-refs"])
            self.answer(
                "application/x-git-upload-pack-advertisement",
                b"001e# service=git-upload-pack\n0000" + refs,
            )
        elif path.endswith("/git-upload-pack"):
            self.answer(
                "application/x-git-upload-pack-result",
                subprocess.check_output(upload_pack, input=body),
            )
        else:
            self.answer(
                "text/plain",
                f"served {self.path} {hashlib.md5(body).hexdigest() if body else ''}".strip().encode(),
            )

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def do_CONNECT(self):
        self.note()
        with socket.create_connection(self.path.split(":")) as server:
            # A real proxy's answer can share a packet with the server's greeting.
            greeting = server.recv(100) if self.path.endswith(":7") else b""
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + greeting)
            threading.Thread(target=pour, args=(self.connection, server)).start()
            pour(server, self.connection)
        self.close_connection = True


class Greeter(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"hello\n")
        pour(self.request, self.request)


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 256


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(STATE / "server.pem", STATE / "server.key")
for port, handler in {443: Web, 80: Web, 3129: Web, 7: Greeter}.items():
    server = Server(("", port), handler)
    if port == 443:
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
    threading.Thread(target=server.serve_forever).start()
(STATE / "requests.jsonl").touch()
threading.Event().wait()
