"""How the docker and gke backends call their engines, against stand-ins on loopback."""

import contextlib
import json
import os
import platform
import select
import socket
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sandhost
from conftest import ROOT
from rigs import config_for, outcome, output

MACHINE = {"Architecture": platform.machine()}
DOCKER_ANSWERS = {
    "info": (200, {"OSType": "linux", "DefaultRuntime": "runc", **MACHINE}),
    "json": (200, MACHINE),
    "create": (201, {"Id": "made"}),
    "attach": (400, {"message": "far enough"}),
    # The container has the guest, and no /mnt.
    "archive": lambda handler: handler.reply(404 if handler.command == "GET" else 200, {}),
}


class Handler(BaseHTTPRequestHandler):
    """Answers by the last segment of the path, from the server's `answers`. An answer is a status
    and a body, or a function that is given the handler."""

    protocol_version = "HTTP/1.1"

    def dispatch(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, self.client_address))
        answer = self.server.answers.get(self.path.split("?")[0].split("/")[-1], (200, {}))
        if callable(answer):
            answer(self)
        else:
            self.reply(*answer)

    do_GET = do_HEAD = do_POST = do_DELETE = do_CONNECT = dispatch

    def reply(self, status, body, **headers):
        text = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Api-Version": "1.41", "Content-Length": len(text), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(text)

    def send_and_close(self, *pieces):
        self.close_connection = True
        with contextlib.suppress(OSError):
            for piece in pieces:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def stand_in(answers, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answers, server.requests = dict(answers), []
        server.authority = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


def paths(server, part=""):
    return [path for path, _, _ in server.requests if part in path]


def host_for(plugin, options, **backend):
    config = config_for(plugin, options, **backend)
    config.update(retry={"attempts": 1}, queue={"concurrency": 8})
    return sandhost.Host(config=config, warm=False)


def failure(plugin, options, **backend):
    with host_for(plugin, options, **backend) as host:
        return outcome(host).error.message


def docker_failure(engine, **backend):
    return failure("docker", {"host": engine.authority}, **backend)


@pytest.fixture
def engine():
    with stand_in(DOCKER_ANSWERS) as server:
        yield server


@pytest.mark.parametrize("request_name", ["json", "create"])
def test_after_a_failure_containers_are_still_created_side_by_side(engine, request_name):
    all_have_asked = threading.Barrier(3)

    def answer_when_all_have_asked(handler):
        all_have_asked.wait(timeout=20)
        handler.reply(400, {"message": "all at once"})

    with host_for("docker", {"host": engine.authority}) as host:
        assert "far enough" in outcome(host).error.message
        engine.answers[request_name] = answer_when_all_have_asked
        runs = [host.start("pass") for _ in range(3)]
        for run in runs:
            with contextlib.suppress(sandhost.SandhostError):
                run.wait()
    assert len(paths(engine, "/" + request_name)) == 4
    assert not all_have_asked.broken


def test_a_connection_is_reused(engine):
    assert "far enough" in docker_failure(engine)
    assert len({peer for path, _, peer in engine.requests if "/attach" not in path}) == 1


def test_a_create_whose_answer_is_lost_is_not_sent_again(engine):
    engine.answers["create"] = Handler.send_and_close
    assert "closed the connection" in docker_failure(engine)
    assert len(paths(engine, "/containers/create")) == 1


def test_proxy_variables_netrc_and_redirects_have_no_effect(engine, monkeypatch, tmp_path):
    (tmp_path / ".netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    with stand_in({}) as other:
        for name in "http_proxy", "https_proxy", "all_proxy":
            monkeypatch.setenv(name, f"http://{other.authority}")
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        engine.answers["create"] = lambda handler: handler.reply(
            307, {"message": "moved"}, Location=f"http://{other.authority}/"
        )
        assert "cannot make a container: moved" in docker_failure(engine)
    assert other.requests == []
    assert not any("Authorization" in headers for _, headers, _ in engine.requests)


OK = b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize("request_name", ["info", "attach"])
@pytest.mark.parametrize(
    ("pieces", "complaint"),
    [
        ([], "closed the connection"),
        ([OK, b"Date: "], "closed the connection"),
        ([b"SSH-2.0-server\r\n\r\n"], "gave a bad answer"),
    ],
)
def test_a_broken_head_is_named(engine, request_name, pieces, complaint):
    engine.answers[request_name] = lambda handler: handler.send_and_close(*pieces)
    assert complaint in docker_failure(engine)


@pytest.mark.parametrize(
    ("pieces", "complaint"),
    [
        ([OK, b"Content-Length: 9\r\n\r\n{}"], "closed the connection"),
        ([OK, b"Content-Length: 99999999\r\n\r\n"], "too long"),
        ([OK, b"\r\n", *[b" " * (1 << 20)] * 65], "too long"),
        ([OK, *[b"X: " + b"x" * 1000 + b"\r\n"] * 100, b"\r\n"], "too long"),
    ],
)
def test_an_answer_that_is_cut_or_too_long_is_named(engine, pieces, complaint):
    engine.answers["info"] = lambda handler: handler.send_and_close(*pieces)
    assert complaint in docker_failure(engine)


@pytest.mark.parametrize("request_name", ["info", "attach"])
def test_a_silent_engine_is_given_up_at_the_deadline(engine, request_name):
    engine.answers[request_name] = lambda handler: handler.rfile.read()
    assert "did not answer: start_timeout ran out" in docker_failure(engine, start_timeout=2)


def test_an_address_that_cannot_work_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        for address, complaint in [
            (refused, "Connection refused; start Docker"),
            (f"unix://{tmp_path}/no such", "No such file or directory; start Docker"),
            (f"unix://{tmp_path}/{'x' * 120}", "File name too long"),
            ("tcp://127.0.0.1:port", "is not an address"),
        ]:
            assert complaint in failure("docker", {"host": address})
    message = failure("docker", {"host": "tcp://me:se cret@127.0.0.1:1"})
    assert ("a user or a password" in message, "cret" in message) == (True, False)


@pytest.mark.slow
def test_an_address_that_drops_packets_is_given_up_before_the_deadline():
    # The kernel ignores further connections to a listener whose backlog is full.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        address = f"127.0.0.1:{full.getsockname()[1]}"
        assert "Connection timed out" in failure("docker", {"host": address}, start_timeout=40)


def test_a_credential_helper_inherits_no_stray_fd(engine, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-fds"
    helper.write_text("#!/bin/sh\nls -l /proc/self/fd/; exit 1")
    helper.chmod(0o755)
    (tmp_path / "config.json").write_text(json.dumps({"credsStore": "fds"}))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with (tmp_path / "held-open").open("w") as held:
        os.set_inheritable(held.fileno(), True)
        listing = failure("docker", {"host": engine.authority, "pull": "always"})
    assert ("0 -> " in listing, "held-open" in listing) == (True, False)


CANCEL_A_LOOK_UP = """
import fcntl, json, socket, struct, sys, sandhost
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
silent = socket.socket(type=socket.SOCK_DGRAM)
fcntl.ioctl(silent, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
silent.bind(("127.0.0.1", 53))
with sandhost.Host(config=json.loads(sys.argv[1]), warm=False) as host:
    running = host.start("pass")
    silent.recv(512)
    running.cancel()
print("closed")
"""


def test_a_name_look_up_that_hangs_can_be_cancelled(tmp_path):
    # The resolver would wait for longer than `output` does.
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
    (tmp_path / "nsswitch.conf").write_text("hosts: dns\n")
    setup = f'for f in resolv nsswitch; do mount --bind {tmp_path}/$f.conf /etc/$f.conf; done; "$@"'
    config = json.dumps(config_for("docker", {"host": "tcp://engine.invalid"}))
    isolated = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", setup, "sh"]
    assert output(*isolated, sys.executable, "-c", CANCEL_A_LOOK_UP, config) == "closed\n"


def make_certificate(folder, name, issuer=None):
    """Returns the paths of a certificate for `name`, self-signed by default, and of its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    signer = ["-CA", issuer[0], "-CAkey", issuer[1]] if issuer else []
    output("openssl", "req", "-x509", *subject, *new_key, *signer, "-out", certificate)
    return str(certificate), str(key)


@pytest.fixture
def api_server(tmp_path):
    """Proves the name api.test, demands a client certificate, and gets as far as the exec."""
    pod = {"status": {"containerStatuses": [{"state": {"running": {}}}]}}

    def pods(handler):
        if handler.command == "POST":
            pod["metadata"] = {**json.loads(handler.body)["metadata"], "uid": "1"}
        handler.reply(200, pod if handler.command == "POST" else {"items": [pod]})

    def options(login=None, **cluster):
        usual = {"server": f"https://{server.authority}", "certificate-authority": authority[0]}
        login = {
            "client-certificate": user[0],
            "client-key": user[1],
            **(login or {"token": "sesame"}),
        }
        kubeconfig = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {**usual, **cluster}}],
            "users": [{"name": "it", "user": login}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        return {"kubeconfig": str(tmp_path / "kubeconfig"), "network": "unenforced"}

    authority = make_certificate(tmp_path, "intermediate", make_certificate(tmp_path, "root"))
    own = make_certificate(tmp_path, "api.test", authority)
    user = make_certificate(tmp_path, "user.test")
    names_asked = set()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=user[0])
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.sni_callback = lambda _socket, name, _context: names_asked.add(name)
    tls.load_cert_chain(*own)
    with stand_in({"pods": pods, "exec": (400, {"message": "far enough"})}, tls) as server:
        server.options, server.names_asked, server.user_certificate = options, names_asked, user[0]
        server.tls, server.intermediate = tls, authority[0]
        yield server


NAMED = {"tls-server-name": "api.test"}


def test_the_server_must_prove_the_name_that_the_kubeconfig_gives(api_server):
    assert "far enough" in failure("gke", api_server.options(**NAMED))
    assert api_server.names_asked == {"api.test"}
    assert {headers["Host"] for _, headers, _ in api_server.requests} == {api_server.authority}

    api_server.requests.clear()
    other_authority = {**NAMED, "certificate-authority": api_server.user_certificate}
    for cluster in {}, {"tls-server-name": "other.test"}, other_authority:
        assert "is not trusted" in failure("gke", api_server.options(**cluster))
    assert api_server.requests == []
    assert "far enough" in failure("gke", api_server.options(**{"insecure-skip-tls-verify": True}))


def test_an_intermediate_authority_among_the_systems_is_enough(api_server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", api_server.intermediate)
    options = api_server.options(**NAMED, **{"certificate-authority": ""})
    assert "far enough" in failure("gke", options)


@pytest.mark.slow
def test_a_slow_handshake_is_limited_only_by_the_deadline(api_server):
    delays = iter([12])
    api_server.tls.sni_callback = lambda *_: time.sleep(next(delays, 0))
    assert "far enough" in failure("gke", api_server.options(**NAMED))


def test_a_proxy_url_carries_every_connection_and_sees_no_token(api_server, monkeypatch):
    tunnels = set()

    def tunnel(handler):
        handler.send_and_close(OK, b"\r\n")
        client = handler.connection
        with socket.create_connection(api_server.server_address) as far:
            tunnels.add(far.getsockname())
            with contextlib.suppress(OSError):
                while piece := (source := select.select([client, far], [], [])[0][0]).recv(65536):
                    (far if source is client else client).sendall(piece)

    monkeypatch.setenv("no_proxy", "*")
    with stand_in({api_server.authority: tunnel}) as proxy:
        options = api_server.options(**NAMED, **{"proxy-url": f"http://{proxy.authority}"})
        assert "far enough" in failure("gke", options)
        assert {peer for _, _, peer in api_server.requests} == tunnels
        assert not any("Authorization" in headers for _, headers, _ in proxy.requests)
        proxy.answers[api_server.authority] = 403, {}
        assert f"the proxy http://{proxy.authority} answered 403" in failure("gke", options)


def test_a_token_file_is_read_again_when_its_token_is_refused(api_server, tmp_path):
    token = tmp_path / "token"
    token.write_text("old\n")

    def rotate(handler):
        token.write_text("new\n")
        handler.reply(200 if handler.headers["Authorization"] == "Bearer new" else 401, {})

    def lose_the_file(handler):
        had_file = token.exists()
        token.unlink(missing_ok=True)
        handler.reply(*((401, {}) if had_file else (400, {"message": "far enough"})))

    api_server.answers.update(version=rotate, exec=lose_the_file)
    assert "far enough" in failure("gke", api_server.options({"tokenFile": str(token)}, **NAMED))
    sent = [headers["Authorization"] for _, headers, _ in api_server.requests]
    assert (sent[0], set(sent[1:])) == ("Bearer old", {"Bearer new"})


FIRST_HOPS = """
import json, os, sys, sandhost
from rigs import config_for, outcome
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]
for server, variables in json.loads(sys.argv[1]):
    with open("kubeconfig", "w") as file:
        json.dump({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": server}}],
        }, file)
    os.environ.update(variables)
    config = config_for("gke", {"kubeconfig": os.path.abspath("kubeconfig")})
    with sandhost.Host(config=config, warm=False) as host:
        print(outcome(host).error.message)
    for name in variables:
        del os.environ[name]
"""


def first_hops(folder, cases):
    """Returns the error for each server and environment, in a namespace that has no network."""
    (folder / "nsswitch.conf").write_text("hosts: files\n")
    setup = f'mount --bind {folder}/nsswitch.conf /etc/nsswitch.conf; "$@"'
    isolated = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", setup, "sh"]
    command = [*isolated, sys.executable, "-c", FIRST_HOPS, json.dumps(cases)]
    return output(*command, cwd=folder).splitlines()


def test_no_proxy_follows_gos_rules(tmp_path):
    cases = [
        ("api.corp.test", "", True),
        ("api.corp.test", "*", False),
        ("api.corp.test", "other.test, CORP.test ", False),
        ("API.corp.test", "api.corp.test", False),
        ("api.corp.test", "orp.test", True),
        ("api.corp.test", ".corp.test", False),
        ("api.corp.test", "*.corp.test", False),
        ("corp.test", ".corp.test,*.corp.test", True),
        ("corp.test", "corp.test:443", False),
        ("corp.test:6443", "corp.test:443,:6443", True),
        ("192.0.2.130", "192.0.2.130", False),
        ("192.0.2.130", "192.0.2.130:443", False),
        ("192.0.2.130", "192.0.2.130:80,192.0.2.13,2.130", True),
        ("192.0.2.130", "192.0.2.129/25", False),
        ("192.0.2.130", "192.0.2.0/25,192.0.2.130/33,192.0.2.0/,::/0", True),
        ("192.0.2.130", "0.0.0.0/0", False),
        ("[2001:db8::1]", "2001:DB8:0::1", False),
        ("[2001:db8::1]", "[2001:db8::1]:443", False),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("[2001:db8::1]", "2001:db9::/32,[2001:db8::1]:80,0.0.0.0/0", True),
        ("localhost", "", False),
        ("127.0.0.2", "", False),
        ("[::1]", "", False),
    ]
    asked = [
        (f"https://{host}", {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": exempt})
        for host, exempt, _ in cases
    ]
    errors = first_hops(tmp_path, asked)
    found = [(*case[:2], "proxy.test" in error) for case, error in zip(cases, errors, strict=True)]
    assert found == cases


def test_the_proxy_variables_are_read_in_gos_order(tmp_path):
    secure, plain = "https://api.test", "http://api.test"
    cases = [
        (secure, {"https_proxy": "http://lower.test"}, "find http://lower.test"),
        (secure, {"https_proxy": "lower.test", "HTTPS_PROXY": "upper.test"}, "http://upper.test"),
        (secure, {"https_proxy": "lower.test", "no_proxy": "api.test"}, f"find {secure}"),
        (secure, {"https_proxy": "lower.test", "no_proxy": "*", "NO_PROXY": "x"}, "lower.test"),
        (secure, {"HTTP_PROXY": "upper.test", "ALL_PROXY": "upper.test"}, f"find {secure}"),
        (plain, {"HTTP_PROXY": "upper.test", "HTTPS_PROXY": "other.test"}, "http://upper.test"),
        (plain, {"HTTP_PROXY": "upper.test", "REQUEST_METHOD": "GET"}, "in a CGI program"),
        (
            secure,
            {"HTTPS_PROXY": "https://me:secret@upper.test"},
            "$HTTPS_PROXY must have the form",
        ),
        (secure, {"HTTPS_PROXY": "me:secret@upper.test:port"}, "$HTTPS_PROXY must have the form"),
    ]
    errors = first_hops(tmp_path, [case[:2] for case in cases])
    for (_, _, wanted), error in zip(cases, errors, strict=True):
        assert wanted in error
        assert "secret" not in error


def test_only_the_plugins_that_call_an_engine_load_libcurl():
    built = [ROOT / "build/bin/sandhost", *ROOT.glob("build/lib/sandhost/plugins/*.so")]
    users = {path.stem for path in built if "libcurl" in output("ldd", path)}
    assert users == {"libsandhost_docker", "libsandhost_gke", "libsandhost_openshell"}
