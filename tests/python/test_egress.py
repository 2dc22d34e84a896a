"""Tests that one policy holds on every backend, against servers in a network with no route out."""

import base64
import hashlib
import json
import os
import secrets
import subprocess
import sys
from collections import Counter

import pytest
import yaml
from conftest import ROOT, SANDHOST
from rigs import up

API = "https://api.example.test"
ANY_PROGRAM = [{"path": "/**"}]
GITHUB = """
version: 1
network_policies:
  repos:
    endpoints:
      - host: api.example.test
        port: 443
        protocol: rest
        enforcement: enforce
        rules:
          - allow: {method: GET, path: "/repos/*/contents/**"}
    binaries:
      - path: /usr/bin/curl
"""
SEARCH_EVERYWHERE = """
import glob, os
paths = glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline") + glob.glob("/etc/*")
for top in ["/tmp", "."]:
    for folder, inner, files in os.walk(top):
        # A checkout under /tmp puts its whole Python environment here, read-only.
        if os.statvfs(folder).f_flag & os.ST_RDONLY: inner.clear()
        paths += [os.path.join(folder, name) for name in files]
seen = bytearray(repr(os.environ).encode())
for path in paths:
    try: seen += open(path, "rb").read()
    except OSError: pass
print(seen.count(b"sandhost-secret-") > 0, b"real-" + b"token" in seen)
"""


def on(rig, backend):
    return pytest.param((rig, backend), marks=getattr(pytest.mark, rig), id=backend)


network = pytest.mark.internet
LOCAL = on("internet", "local")
EXAMPLE = on("internet", "bubblewrap")
DOCKER = on("docker", "docker")
MICROVM = on("microvm", "microvm")
EVERY_BACKEND = [LOCAL, EXAMPLE, DOCKER, on("docker", "docker-gvisor"), on("gke", "gke"), MICROVM]
EVERY_BACKEND += [on("internet", "jail"), on("internet", "hosted")]
# The rig's network is its own, so this port is free there.
HOSTED_PORT = "7080"
OTHER_BACKENDS = {
    "bubblewrap": {},
    "hosted": {"options": {"url": f"http://127.0.0.1:{HOSTED_PORT}"}},
    "jail": {
        "plugin": "command",
        "options": {
            "start": [f"{ROOT}/config/command/jail", "{guest}"],
            "abilities": ["loopback", "own_root"],
        },
    },
}


def allowing(*endpoints, binaries=ANY_PROGRAM):
    endpoints = [{"host": "api.example.test", "port": 443, **each} for each in endpoints]
    return {
        "version": 1,
        "network_policies": {"it": {"endpoints": endpoints, "binaries": binaries}},
    }


def rest(**more):
    return {"protocol": "rest", "enforcement": "enforce", **more}


def bash(code):
    return {"code": code, "language": "bash"}


def curl(arguments):
    return bash(f"curl -sS --path-as-is {arguments} 2>&1")


class Internet:
    """Runs sandhost beside the servers of the `internet` rig, and reads what they received."""

    def __init__(self, folder):
        self.state, self.folder = up("internet"), folder
        self.token = "real-token-" + secrets.token_hex(8)
        self._log = self.state / "requests.jsonl"
        self._start = self._log.stat().st_size

    def received(self):
        return [json.loads(line) for line in self._log.read_bytes()[self._start :].splitlines()]

    def run(self, policy, *requests, where=("internet", "local"), **settings):
        """Runs the requests in one session under `policy`, and returns their results."""
        rig, backend = where
        state = up(rig)
        config = yaml.safe_load((ROOT / f"build/rigs/{rig}.yaml").read_text())
        if isinstance(policy, dict | str):
            (self.folder / "policy.yaml").write_text(
                policy if isinstance(policy, str) else json.dumps(policy)
            )
            policy = self.folder / "policy.yaml"
        if backend in OTHER_BACKENDS:
            config["plugin_paths"] = [f"{ROOT}/build/lib/test-plugins"]
            config["backends"] = {backend: OTHER_BACKENDS[backend]}
        config.update(egress={"ca_file": str(self.state / "ca.pem"), **settings.pop("egress", {})})
        (self.folder / "config.json").write_text(json.dumps({**config, **settings}))
        enter = ROOT / "tests/rigs/internet/enter"
        command = [
            SANDHOST,
            "batch",
            "-",
            "--config",
            self.folder / "config.json",
            "--policy",
            policy,
            "--backend",
            backend,
        ]
        if backend == "hosted":
            command = [sys.executable, "-m", "hosted_service", HOSTED_PORT, *command]
        if rig == "gke":
            # The cluster's API server must be reachable from the servers' network too.
            port = (state / "port").read_text().strip()
            bridge = (
                f"socat TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr UNIX:{state}/bridge.sock"
            )
            command = ["sh", "-c", f'{bridge} >&- 2>&- & "$@"; kill $!', "sh", *command]
        lines = [
            {
                "session": "s",
                "language": "python",
                **({"code": each} if isinstance(each, str) else each),
            }
            for each in requests
        ]
        done = subprocess.run(
            [enter, *command],
            input="\n".join(map(json.dumps, lines)),
            capture_output=True,
            text=True,
            timeout=300,
            env={**os.environ, "REAL": self.token},
        )
        assert self.token not in done.stdout + done.stderr
        results = [json.loads(line) for line in done.stdout.splitlines()]
        assert len(results) == len(requests), done.stderr
        return results

    def outputs(self, *arguments, **settings):
        results = self.run(*arguments, **settings)
        return [each["stdout"].strip() or each["stderr"] or each["error"] for each in results]


@pytest.fixture
def internet(tmp_path):
    return Internet(tmp_path)


def token_for(*endpoints):
    return {"TOKEN": {"env": "REAL", "endpoints": endpoints}}


@pytest.mark.parametrize("where", EVERY_BACKEND)
def test_one_policy_holds_everywhere(internet, where):
    allowed = f"{API}/repos/a/contents/b"
    with_token = '-H "Authorization: Bearer $TOKEN"'
    first, settings, post, dots, other, from_python, raw, echo, search = internet.run(
        GITHUB,
        curl(f"{with_token} {allowed}"),
        curl(f"{API}/repos/a/settings"),
        curl(f"-d x {allowed}"),
        curl(f"{API}/repos/a/contents/../settings"),
        curl("https://other.example.test/repos/a/contents/b"),
        f"import urllib.request; urllib.request.urlopen('{allowed}')",
        "import socket; socket.create_connection(('198.51.100.10', 443), 2)",
        curl(f"-i {with_token} {API}/repos/a/contents/echo"),
        SEARCH_EVERYWHERE,
        where=where,
        credentials=token_for("api.example.test"),
        audit_log=str(internet.folder / "audit"),
        log_level="debug",
    )
    assert (first["stdout"], first.get("denials", [])) == ("served /repos/a/contents/b", []), first
    for result, method, path in [
        (settings, "GET", "/repos/a/settings"),
        (post, "POST", "/repos/a/contents/b"),
        (dots, "GET", "/repos/a/settings"),
    ]:
        [denial] = result["denials"]
        assert (denial["binary"], denial["method"], denial["path"]) == (
            "/usr/bin/curl",
            method,
            path,
        )
        assert result["stdout"] == f"sandhost: denied by policy: {denial['reason']}\n"
    assert "403" in other["stdout"]
    assert other["denials"][0]["reason"] == "no rule allows other.example.test:443"
    assert "403 denied by policy" in from_python["error"]["message"]
    assert "allows only /usr/bin/curl" in from_python["denials"][0]["reason"]
    assert raw["error"]["name"] in ("OSError", "ConnectionRefusedError", "TimeoutError")
    assert echo["stdout"].count("Bearer " + "*" * len(internet.token)) == 2
    assert search["stdout"] == "True False\n"
    assert [each["headers"]["Authorization"] for each in internet.received()] == [
        f"Bearer {internet.token}"
    ] * 2
    audit = (internet.folder / "audit").read_text()
    entries = [json.loads(line) for line in audit.splitlines()]
    assert [each["decision"] for each in entries if "decision" in each] == [
        "allow",
        *["deny"] * 5,
        "allow",
    ]
    assert sum(each["event"] == "run" for each in entries) == 9
    assert internet.token not in audit


@pytest.mark.parametrize("where", [LOCAL, EXAMPLE, DOCKER])
def test_pip_installs_in_a_session_and_returns_no_files(internet, where):
    installed, used = internet.run(
        ROOT / "config/policies/pypi.yaml",
        bash("PIP_CONFIG_FILE=/dev/null python3 -m pip install -q greeting"),
        "import greeting; print(greeting.text)",
        where=where,
    )
    assert (installed["status"], installed["files"]) == ("ok", []), installed
    assert used["stdout"] == "installed\n"


@pytest.mark.docker
def test_the_usual_clients_trust_the_proxy(internet):
    assert (
        internet.outputs(
            allowing(rest(access="read-only"), {"port": 80}),
            f"import requests; print(requests.get('{API}/a').text)",
            f"import httpx; print(httpx.get('{API}/a').text)",
            {"language": "js", "code": f"console.log(await (await fetch('{API}/a')).text())"},
            bash(f"node -e \"https.get('{API}/a', (r) => r.pipe(process.stdout))\""),
            bash(
                "node -e \"fetch('http://api.example.test/a').then((r) => r.text()).then(console.log)\""
            ),
            where=("docker", "docker"),
        )
        == ["served /a"] * 5
    )


@network
def test_the_github_policy_clones_and_does_not_push(internet):
    clone, push = internet.run(
        ROOT / "config/policies/github-read-only.yaml",
        bash("git clone -q https://github.com/a/b && git -C b log --format=%s"),
        curl("-d x https://github.com/a/b/git-receive-pack"),
    )
    assert clone["stdout"] == "cloned\n", clone
    assert push["denials"]


@network
def test_the_npm_policy_installs_a_scoped_package(internet):
    install = "npm install --silent --no-audit --globalconfig /dev/null @a/b && node -p \"require('@a/b')\""
    assert internet.outputs(ROOT / "config/policies/npm.yaml", bash(install)) == ["installed"]


@network
def test_the_no_network_policy_has_no_proxy(internet):
    [said] = internet.outputs(ROOT / "config/policies/no-network.yaml", curl(API))
    assert "Could not resolve host" in said


@network
def test_every_request_on_a_kept_connection_is_checked(internet):
    policy = allowing(rest(rules=[{"allow": {"method": "GET", "path": "/open/*"}}]))
    [said] = internet.outputs(
        policy, curl(f"-w '%{{num_connects}} ' {API}/open/1 {API}/open/2 {API}/shut")
    )
    assert said.startswith("served /open/11 served /open/20 sandhost: denied")
    assert len({each["from"] for each in internet.received()}) == 1


@network
def test_bodies_stream_both_ways(internet):
    digest = hashlib.md5(bytes(20 << 20)).hexdigest()
    assert internet.outputs(
        allowing(rest(access="full")),
        bash(f"curl -sS {API}/mib/300 | wc -c"),
        bash(f"head -c 20M /dev/zero | curl -sS -T - {API}/up"),
        bash(f"head -c 20M /dev/zero | curl -sS --data-binary @- {API}/up"),
        f"import urllib.request; print(urllib.request.urlopen('{API}/endless').readline())",
        bash(f"curl -sSI {API}/a {API}/b | grep -c 'Content-Length: 9'"),
        bash(f"for i in $(seq 100); do curl -sS {API}/quick & done | wc -c"),
    ) == [str(300 << 20), *[f"served /up {digest}"] * 2, r"b'first\n'", "2", "500"]


@network
def test_ambiguous_requests_reach_no_server(internet):
    heads = [
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding : chunked",
        "Content-Length: +1",
        "Host: other.example.test",
        "X: " + "x" * 70000,
    ]
    code = f"""
import socket
for head in {heads!r}:
    with socket.create_connection(("127.0.0.1", 3128)) as proxy:
        proxy.sendall(f"POST http://api.example.test/ HTTP/1.1\\r\\nHost: api.example.test\\r\\n{{head}}\\r\\n\\r\\n".encode())
        print(proxy.recv(12)[9:].decode(), end=" ")"""
    assert internet.outputs(allowing(rest(port=80, access="full")), code) == [
        " ".join(["400"] * len(heads))
    ]
    assert internet.received() == []


@network
def test_rules_cannot_be_got_round(internet):
    rules = [{"allow": {"method": "GET", "path": "/open/**"}}]
    tricks = [
        f"{API}/open/%2e%2e/shut",
        f"{API}/open/..%2fshut",
        f"'{API}/open/..;/shut'",
        f"'{API}/open/..\\shut'",
        f"-H 'Host: other.example.test' {API}/open/a",
        f"-H 'X-HTTP-Method-Override: DELETE' {API}/open/a",
        f"-H 'X-HTTP-Method;' -H 'X-HTTP-Method: DELETE' {API}/open/a",
        f"-H 'X_Original_URL: /shut' {API}/open/a",
        f"{API}/open/secret",
        f"{API}//open/./secret",
    ]
    policy = allowing(rest(rules=rules, deny_rules=[{"method": "*", "path": "/open/secret"}]))
    for result in internet.run(policy, *map(curl, tricks)):
        assert result.get("denials"), result
    assert internet.received() == []


@network
def test_addresses_are_vetted_after_their_names(internet):
    hosts = ["loopback", "metadata", "inner"]
    requests = [curl(f"https://{host}.example.test/a") for host in hosts]
    exact = internet.outputs(
        allowing(*({"host": f"{host}.example.test"} for host in hosts)), *requests
    )
    assert ["no rule can allow" in each for each in exact[:2]] + exact[2:] == [
        True,
        True,
        "served /a",
    ]
    wide = {"host": "*.example.test"}
    assert "private address" in internet.outputs(allowing(wide), requests[2])[0]
    assert internet.outputs(allowing({**wide, "allowed_ips": ["10.9.0.0/16"]}), requests[2]) == [
        "served /a"
    ]


@network
def test_a_server_must_prove_its_name(internet):
    policy = allowing({}, {"host": "misnamed.example.test"})
    assert "mismatch" in internet.outputs(policy, curl("https://misnamed.example.test"))[0]
    other_authority = {"ca_file": "/etc/ssl/certs/ca-certificates.crt"}
    assert "ca_file" in internet.outputs(policy, curl(API), egress=other_authority)[0]
    assert internet.received() == []


@network
def test_a_credential_goes_only_where_it_is_bound(internet):
    policy = allowing({}, {"port": 80}, {"host": "other.example.test"})
    header = '-H "Authorization: $TOKEN"'
    *denied, basic, query = internet.run(
        policy,
        curl(f"{header} https://other.example.test/v1/a"),
        curl(f"{header} http://api.example.test/v1/a"),
        curl(f"{header} {API}/v1/../v2/a"),
        curl(f'-u "me:$TOKEN" {API}/v1/echo'),
        curl(f'"{API}/v1/a?key=$TOKEN"'),
        credentials=token_for("api.example.test/v1/**"),
    )
    assert all("TOKEN is not for this endpoint" in each["denials"][0]["reason"] for each in denied)
    pair = base64.b64encode(f"me:{internet.token}".encode()).decode()
    assert pair not in basic["stdout"]
    assert query["stdout"] == "served /v1/a?key=" + "*" * len(internet.token)
    assert internet.received()[0]["headers"]["Authorization"] == f"Basic {pair}"


@network
def test_an_upstream_proxy_is_used_with_its_login(internet):
    egress = {
        "proxy": "http://me:p%40ss@proxy.example.test:3129",
        "no_proxy": ["other.example.test"],
    }
    requests = curl(f"{API}/a"), curl("https://other.example.test/a")
    assert (
        internet.outputs(allowing({}, {"host": "other.example.test"}), *requests, egress=egress)
        == ["served /a"] * 2
    )
    tunnel, *rest_of_them = internet.received()
    assert (tunnel["path"], len(rest_of_them)) == ("api.example.test:443", 2)
    assert base64.b64decode(tunnel["headers"]["Proxy-Authorization"].split()[1]) == b"me:p@ss"


@network
def test_other_protocols_pass_unread(internet):
    talk = """
import socket
proxy = socket.create_connection(("127.0.0.1", 3128))
proxy.sendall(b"CONNECT api.example.test:7 HTTP/1.1\\r\\n\\r\\n")
lines = proxy.makefile("rb")
greeting = [lines.readline() for _ in range(3)][-1]
proxy.sendall(b"ping"); proxy.shutdown(socket.SHUT_WR)
print(greeting + lines.read())"""
    for endpoint in ({"port": 7}, {"port": 7, "protocol": "tcp"}):
        for egress in ({}, {"proxy": "http://proxy.example.test:3129"}):
            assert internet.outputs(allowing(endpoint), talk, egress=egress) == [r"b'hello\nping'"]
    [issuer] = internet.outputs(
        allowing({"tls": "skip"}), bash(f"curl -kvs {API} 2>&1 | grep issuer:")
    )
    assert issuer.endswith("CN=rig")


@network
@pytest.mark.parametrize("pauses", [(1.5, 0), (0, 1.5), (1.5, 1.5)])
def test_a_program_that_is_slow_to_speak_is_served_like_any_other(internet, pauses):
    ask = f"""
import http.client, os, ssl, time
tunnel = http.client.HTTPConnection("127.0.0.1", 3128)
tunnel.set_tunnel("api.example.test", 443)
tunnel.connect()
time.sleep({pauses[0]})
context = ssl.create_default_context()
tunnel.sock = context.wrap_socket(tunnel.sock, server_hostname="api.example.test")
time.sleep({pauses[1]})
tunnel.request("GET", "/a", headers={{"Authorization": os.environ["TOKEN"]}})
print(tunnel.getresponse().read().decode())"""
    credentials = token_for("api.example.test")
    assert internet.outputs(allowing({}), ask, credentials=credentials) == ["served /a"]
    assert internet.token in [each["headers"].get("Authorization") for each in internet.received()]


@network
def test_a_rule_that_only_audits_lets_it_pass(internet):
    audit = internet.folder / "audit"
    policy = allowing(rest(access="read-only", enforcement="audit"))
    assert internet.outputs(policy, curl(f"-X DELETE {API}/a"), audit_log=str(audit)) == [
        "served /a"
    ]
    assert '"decision":"audit"' in audit.read_text()


@network
def test_rules_are_enforced_by_default_and_on_the_encoded_path(internet):
    denied = [{"method": "*", "path": "/My%20Docs/**"}]
    policy = allowing({"protocol": "rest", "access": "read-only", "deny_rules": denied})
    requests = f"-X DELETE {API}/a", f"{API}/My%20Docs/a", f"{API}/My%20Notes/a"
    internet.run(policy, *map(curl, requests))
    assert [each["path"] for each in internet.received()] == ["/My%20Notes/a"]


@network
def test_a_credential_is_bound_to_a_path_however_that_is_spelled(internet):
    request = curl(f'-H "Authorization: $TOKEN" {API}/My%20Docs/a')
    for folder in ("My Docs", "My%20Docs"):
        credentials = token_for(f"api.example.test/{folder}/**")
        assert internet.outputs(allowing({}), request, credentials=credentials) == [
            "served /My%20Docs/a"
        ]


def in_the_network(code, *arguments):
    """Runs Python in the servers' network, with mounts of its own, and parses its JSON output."""
    up("internet")
    command = [ROOT / "tests/rigs/internet/enter", sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


ASK = """
import urllib.request
def ask(url):
    try: return urllib.request.urlopen(url).read().decode()
    except urllib.error.HTTPError as error: return error.read().decode()
"""
WITH_SILENT_DNS = """
import json, socket, subprocess, sys, sandhost
folder, ask = sys.argv[1:]
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.bind(("127.0.0.53", 53))
# Without a deadline of the proxy's own, each look-up would outlast the test.
open(f"{folder}/resolv.conf", "w").write("nameserver 127.0.0.53\\noptions timeout:30 attempts:5\\n")
subprocess.run(["mount", "--bind", f"{folder}/resolv.conf", "/etc/resolv.conf"], check=True)
with sandhost.Host(policy=f"{folder}/policy.json") as host:
    flood = host.start(ask + '''
from concurrent.futures import ThreadPoolExecutor
print(*ThreadPoolExecutor(64).map(ask, [f"http://n{i}.example.test/" for i in range(64)]))''', timeout=60)
    dns.recv(512)
    other = host.run(ask + "print(ask('http://api.example.test/a'))", timeout=60)
    dns.setblocking(False)
    names = set()
    try:
        while True: names.add(dns.recv(512)[12:].split(b"example")[0])
    except BlockingIOError: pass
    print(json.dumps([other.stdout, len(names), flood.wait().stdout]))
"""


@network
def test_a_silent_dns_server_holds_up_one_sandbox_and_not_for_long(internet):
    policy = allowing({"host": "*.example.test", "port": 80})
    (internet.folder / "policy.json").write_text(json.dumps(policy))
    other, names_asked, flood = in_the_network(WITH_SILENT_DNS, internet.folder, ASK)
    assert (other, names_asked <= 8) == ("served /a\n", True)
    assert flood.count("did not end in time") == 64


WITH_A_SMALL_DISK = """
import json, os, subprocess, sys, sandhost
folder, ask = sys.argv[1:]
disk = f"{folder}/disk"
os.mkdir(disk)
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "none", disk], check=True)
with sandhost.Host(policy=f"{folder}/policy.json", config={"audit_log": f"{disk}/audit"}) as host:
    session = host.session()
    code = ask + "print(flush=True); input(); [ask(f'http://api.example.test/{i}') for i in range(40)]"
    under_way = session.spawn(["python3", "-c", code])
    under_way.read()
    with open(f"{disk}/filler", "wb", buffering=0) as filler: filler.write(bytes(1 << 20))
    under_way.write("\\n")
    results = [under_way.wait()]
    for start in (host.run, session.run, session.command):
        try: results.append(start("id"))
        except sandhost.UnavailableError as error: results.append(error.result)
    os.remove(f"{disk}/filler")
    results.append(host.run("1"))
    print(json.dumps([
        [(each.status, str(each.error or each.denials)) for each in results],
        [json.loads(line) for line in open(f"{disk}/audit")],
    ]))
"""


@network
def test_nothing_goes_unrecorded_when_the_audit_logs_disk_fills(internet):
    (internet.folder / "policy.json").write_text(json.dumps(allowing({"port": 80})))
    results, lines = in_the_network(WITH_A_SMALL_DISK, internet.folder, ASK)
    assert [status for status, _ in results] == ["ok", *["unavailable"] * 3, "ok"]
    assert all("audit log cannot be written: No space" in said for _, said in results[:4])
    requests = [each for each in lines if each["event"] == "request"]
    assert [each["path"] for each in requests] == [f"/{i}" for i in range(40)]
    allowed = [each["path"] for each in requests if each["decision"] == "allow"]
    assert allowed == [each["path"] for each in internet.received()]
    assert [each["event"] for each in lines if each not in requests] == [
        "start",
        "command",
        "start",
        "run",
    ]


FILES = {"include_workdir": True, "read_only": ["/usr", "/lib", "/etc", "/proc", "/dev"]}


@pytest.mark.parametrize("where", [LOCAL, EXAMPLE, DOCKER, MICROVM])
def test_the_filesystem_is_narrowed(internet, where):
    policy = {
        "version": 1,
        "filesystem_policy": {**FILES, "read_only": [*FILES["read_only"], "/root"]},
    }
    code = """
import os
open("mine", "w")
for attempt in (lambda: open("/tmp/x", "w"), lambda: os.listdir("/"), lambda: open("/root/.bashrc")):
    try: attempt(); print("allowed")
    except OSError: print("denied", end=" ")"""
    assert (
        internet.outputs(policy, code, {"code": code, "session": None}, where=where)
        == ["denied denied denied"] * 2
    )


@pytest.mark.docker
def test_without_landlock_it_refuses_or_reports(internet):
    policy = {"version": 1, "filesystem_policy": FILES}
    [relaxed] = internet.run(policy, "print(1)", where=("docker", "docker-gvisor"))
    assert (relaxed["stdout"], "no Landlock" in relaxed["warnings"][0]) == ("1\n", True)
    policy["landlock"] = {"compatibility": "hard_requirement"}
    [strict] = internet.run(policy, "print(1)", where=("docker", "docker-gvisor"))
    assert (strict["stdout"], "hard_requirement" in strict["error"]["message"]) == ("", True)


@pytest.mark.parametrize(
    ("where", "policy", "named"),
    [
        pytest.param(
            ("internet", "local"),
            allowing({"protocol": "graphql", "access": "full"}),
            "protocol: graphql",
            marks=network,
        ),
        pytest.param(
            ("internet", "local"),
            allowing({"credential_signing": "sigv4", "signing_service": "s3"}),
            "credential_signing",
            marks=network,
        ),
        pytest.param(
            ("internet", "local"),
            {"version": 1, "process": {"run_as_user": 4242}},
            "run_as_user",
            marks=network,
        ),
        pytest.param(("gke", "gke-job"), allowing({}), "no proxy", marks=pytest.mark.gke),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(internet, where, policy, named):
    [result] = internet.run(policy, {"code": "print(1)", "session": None}, where=where)
    assert (result["stdout"], named in result["error"]["message"]) == ("", True), result


@network
def test_a_program_is_recognised_though_its_parent_exits_as_it_connects(internet):
    code = """
import os, socket, subprocess, time
proxy = ("127.0.0.1", int(os.environ["http_proxy"].split(":")[2]))
# These processes make the search for the client take longer.
idle = [subprocess.Popen(["sleep", "100"]) for _ in range(50)]
statuses = []
for turn in range(200):
    status, status_writer = os.pipe()
    if (parent := os.fork()) == 0:
        connected, connected_writer = os.pipe()
        if os.fork() == 0:
            connection = socket.create_connection(proxy)
            os.write(connected_writer, b".")
            connection.sendall(b"CONNECT api.example.test:443 HTTP/1.1\\r\\n\\r\\n")
            os.write(status_writer, connection.recv(12)[9:])
        else:
            os.read(connected, 1)
            time.sleep(turn % 20 / 4000)
        os._exit(0)
    os.waitpid(parent, 0)
    statuses.append(os.read(status, 3).decode())
    os.close(status), os.close(status_writer)
print(*statuses)
"""
    [statuses] = internet.outputs(allowing(rest(access="full")), code)
    assert Counter(statuses.split()) == {"200": 200}
