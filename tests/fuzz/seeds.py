"""usage: python -m seeds FOLDER

Writes well-formed inputs for the fuzzers to start from, and words for them to insert.
"""

import json
import re
import struct
import sys
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[2] / "config"
PROTOCOL = (CONFIG.parent / "guest/protocol/protocol.hpp").read_text()
# The frame types are read from the header, so that their numbers always match the protocol.
TYPES = re.findall(r"^  (\w+),", PROTOCOL.split("enum class Type")[1].split("};")[0], re.M)


def text(value):
    """Encodes bytes as the guest's protocol encodes a string."""
    return struct.pack("<I", len(value)) + value


def frame(kind, payload):
    """Encodes a frame of the guest's protocol, for job 1."""
    return struct.pack("<IIB", len(payload), 1, TYPES.index(kind)) + payload


ENTRY = text(b"a/b.png") + struct.pack("<BQIq", 0, 2, 0o644, 0)
END = frame("end", bytes(11) + text(b"Name") + text(b"message") + text(b"") + bytes(25))
RUN = [
    frame("out", b"42\n"),
    frame("dropped", struct.pack("<BQ", TYPES.index("out"), 9)),
    frame("display", struct.pack("<I", 2) + text(b"text/plain") + text(b"42")),
    frame("credit", struct.pack("<I", 9)),
    frame("warning", b"mind"),
    frame("deleted", b"a/c"),
    frame("file", ENTRY),
    frame("file_data", b"ab"),
]
EVERY_KEY = b"""version: 1
filesystem_policy: {include_workdir: true, read_only: [/usr], read_write: [/tmp]}
landlock: {compatibility: best_effort}
process: {run_as_user: sandbox, run_as_group: 1000}
network_policies:
  a:
    binaries: [{path: "/usr/{bin,lib}/[a-z]ur*"}]
    endpoints:
      - {ports: [80], allowed_ips: [10.0.0.0/8, "fd00::/8"], tls: skip}
      - {host: "**.example.test", port: 443, protocol: rest, path: /v1/**,
         rules: [{allow: {method: GET, path: /v1/*, query: {a: "b*", c: {any: [d]}}}}],
         deny_rules: [{method: "*", path: "/v1/{a,%20}/[^1]"}]}
"""
HEAD = b" HTTP/1.1\r\nHost: api.example.test\r\n"


def record(kind, path=b"", data=b"", number=0):
    """Encodes a record of libs/tree/change_record.hpp."""
    kinds = "start unsaved receipt folder file data symlink removal withheld end hard_link area"
    header = (kinds.split().index(kind), 0o755, number or len(data), 0, len(path), len(data))
    return struct.pack("<BHQqHI", *header) + path + data


CHANGES = [
    record("start", number=1) + record("unsaved", b"up") + record("receipt", number=1),
    record("folder", b"d") + record("file", b"d/f", b"a", 2) + record("data", data=b"b"),
    record("symlink", b"l", b"..") + record("file", b"up/secret", b"x"),
    record("file", b".git/hooks/a", b"x") + record("file", b".git/index", b"DIRC"),
    record("removal", b".git") + record("removal", b"d") + record("end", number=1),
]
SAVE = [
    record("area", data=b"workspace") + record("folder", b"d") + record("file", b"d/f"),
    record("data", data=b"x") + record("hard_link", b"g", b"d/f"),
    record("area", data=b"workspace") + record("removal", b"g") + record("symlink", b"l", b".."),
    record("area", data=b"state/bash") + record("file", b"content") + record("withheld", b"a"),
]
MANIFEST = next((CONFIG.parent / "tests/formats").glob("store-1/clients/*/session-*/manifest"))
INDEX = b"DIRC" + struct.pack(">II", 2, 1) + bytes(60) + b"\0\3a/b" + bytes(7) + b"TREE" + bytes(24)
SEEDS = {
    "changes": [b"".join(CHANGES), INDEX],
    "config": [
        (CONFIG / "example.yaml").read_bytes(),
        b"env: {A: '${SET}$${', B: '${UNSET:-${SET}}'}\naudit_log: ${SET}\nmax_timeout: ${T:-1m}",
        b"credentials: {T: {env: T, endpoints: ['*.pypi.org/a']}}\nlanguages: {r: {command: [r]}}",
        b"backends: {a: {policy: p, images: [i], fallback: [local]}}\n"
        b"routes: [{when: {language: r, labels: {a: b}}, backend: a}, {backend: local}]\n"
        b"server: {clients: {c: {backends: [a]}}}",
    ],
    "frames": [b"\x04" + b"".join(RUN) + END, b"\x01" + frame("entry", ENTRY) + END],
    "imports": [b'"""A."""\nimport a.b as c, os; from d import (e as f,  # coding\n g,)\r\nx'],
    "policy": [b",", EVERY_KEY, *(path.read_bytes() for path in CONFIG.glob("policies/*.yaml"))],
    "replies": [b"sandhost-machine=x=\n[sandhost:AAAA\n:sandhost]", bytes(17) + b"\1\0\0\0x"],
    "saves": [b"".join(SAVE), MANIFEST.read_bytes().partition(b"\n")[2]],
    "tool-calls": [
        b'tool\0{"text": "a", "data": {"$bytes": "AA=="}, "rest": [1], "flag": true}\0\0',
        b"tool\0+--flag\0+--text=a\0+--data\0+b\0+--\0+1\0\0",
    ],
    "request": [
        b"GET /open/a HTTP/1.1\r\nHost:\r\n\r\n",
        b"GET /open/a/../%62?k=sandhost-secret-KEY-" + HEAD + b"\r\n",
        b"GET https://api.example.test/open/a" + HEAD + b"X: sandhost-secret-KEY-\r\n\r\n",
        b"POST /open/a" + HEAD + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
        b"POST /open/shut" + HEAD + b"Authorization: Basic YTpi\r\nContent-Length: 1\r\n\r\na",
        b"GET /open/a" + HEAD + b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
    ],
}

top = Path(sys.argv[1])
for name, inputs in SEEDS.items():
    (top / name).mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(inputs):
        (top / name / f"seed-{number}").write_bytes(content)
words = ["/..", "%2e", "%2F", "%25", "shut", "**", "%20", "{,", "[^", "Content-Length: "]
for schema in sorted(CONFIG.glob("*.schema.json")):
    json.loads(
        schema.read_text(),
        object_hook=lambda each: words.extend(each.get("properties", ())) or each,
    )
(top / "words").write_text("".join(f'"{word}"\n' for word in words))
