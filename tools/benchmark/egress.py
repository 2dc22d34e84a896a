"""The egress proxy's cases. The peer is the same client, connected straight to the server."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .measure import PYTHON, ROOT, SANDHOST, Comparison, expect

ENTER = str(ROOT / "tests/rigs/internet/enter")
ENDPOINT = {
    "host": "api.example.test",
    "port": 443,
    "protocol": "rest",
    "enforcement": "enforce",
    "access": "read-only",
}
POLICY = {
    "version": 1,
    "network_policies": {"it": {"endpoints": [ENDPOINT], "binaries": [{"path": "/**"}]}},
}
# The client prints the time of each request but the first, which also makes the connection.
CLIENT = """
import http.client, os, time
if "HTTPS_PROXY" in os.environ:
    server = http.client.HTTPSConnection("127.0.0.1", 3128)
    server.set_tunnel("api.example.test")
else:
    server = http.client.HTTPSConnection("api.example.test")
room, times = bytearray(1 << 20), []
for path, size in [("/quick", 5)] + {requests}:
    start = time.perf_counter()
    server.request("GET", path)
    answer = server.getresponse()
    assert sum(iter(lambda: answer.readinto(room), 0)) == size
    times.append(time.perf_counter() - start)
print(times[1:])
"""


def download(mebibytes: int) -> str:
    return CLIENT.format(requests=[(f"/mib/{mebibytes}", mebibytes << 20)])


@contextlib.contextmanager
def proxy_flags() -> Iterator[list[str]]:
    """Yields the flags with which sandboxes may reach the rig's server."""
    with tempfile.NamedTemporaryFile("w") as policy:
        print(json.dumps(POLICY), file=policy, flush=True)
        yield ["--config", str(ROOT / "build/rigs/internet.yaml"), "--policy", policy.name]


@contextlib.contextmanager
def _proxied() -> Iterator[tuple[Callable[[str], list[float]], int]]:
    """Yields a function that runs a client in a `local` sandbox, and the host's pid."""
    with (
        proxy_flags() as flags,
        subprocess.Popen(
            [ENTER, SANDHOST, "batch", "-", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as host,
    ):

        def run(code: str) -> list[float]:
            assert host.stdin and host.stdout
            print(json.dumps({"code": code}), file=host.stdin, flush=True)
            result = json.loads(host.stdout.readline())
            expect(result["error"], None)
            return list(json.loads(result["stdout"]))

        yield run, host.pid


def _direct(code: str) -> list[float]:
    trust = f"SSL_CERT_FILE={ROOT}/build/rigs/internet/ca.pem"
    return list(json.loads(subprocess.check_output([ENTER, "env", trust, PYTHON, "-c", code])))


def _compare(comparison: Comparison, code: str) -> Comparison:
    with _proxied() as (run, _):
        return comparison.interleave(7, lambda: run(code), lambda: _direct(code))


def proxy_request() -> Comparison:
    comparison = Comparison("a kept-alive request by the proxy", "direct", None, allowance=0.001)
    return _compare(comparison, CLIENT.format(requests=[("/quick", 5)] * 500))


def proxy_download() -> Comparison:
    return _compare(Comparison("a 512 MiB download by the proxy", "direct", 1 / 2), download(512))


def memory() -> dict[str, float]:
    figures = {}
    with _proxied() as (run, pid):
        for mebibytes in (64, 4096):
            run(download(mebibytes))
            peak = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
            figures[f"The host's peak (RSS), after proxying {mebibytes:,} MiB"] = int(peak) / 1024
    return figures


COMPARISONS = [proxy_request, proxy_download]
