"""The server's authentication, TLS and quotas."""

import json
import signal
import stat
import subprocess

import pytest
import sandhost
from conftest import cli, eventually
from serving import bearer, generated, refused, serving, token_of

pb = generated().pb
BLOCK = pb.RunRequest(code="sleep 600", language="bash", timeout="10m")


def on_loopback(**clients):
    clients = {name: {"token": True, **each} for name, each in clients.items()}
    return {"server": {"listen": "127.0.0.1:0", "clients": clients}}


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for name, signer, alternative in [
        ("ca", None, None),
        ("rogue", None, None),
        ("server", "ca", "DNS:localhost"),
        ("ann", "ca", None),
        ("bob", "ca", "URI:spiffe://test/bob"),
        ("stranger", "ca", None),
        ("forged", "rogue", "URI:spiffe://test/bob"),
    ]:
        command = f"{make} -subj /CN={name} -keyout {name}.key -out {name}.pem"
        if signer:
            command += f" -CA {signer}.pem -CAkey {signer}.key -addext basicConstraints=CA:FALSE"
        if alternative:
            command += f" -addext subjectAltName={alternative}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def test_the_socket_is_its_owners_alone_and_is_not_taken_over():
    with serving() as served:
        path = served.folder / "socket"
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        second = cli("serve", "--listen", path)
        assert (second.returncode, "already listening" in second.stderr) == (125, True)
        with served.connect() as host:
            assert host.run("import os; print(oct(os.umask(0)))").stdout == "0o22\n"
        served.process.send_signal(signal.SIGKILL)
        served.process.wait()
        with serving({}, "--listen", str(path)) as successor:
            assert successor.health() == 1


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"listen": "127.0.0.1:0"}, "anyone who reaches"),
        ({"listen": ":0", "clients": {"a": {"token_file": "good"}}}, "allow_plaintext"),
        ({"listen": "7070"}, "not an address"),
        ({"listen": "http://localhost:7070"}, "not an address"),
        ({"listen": "localhost:70700"}, "not an address"),
        ({"listen": "unix:/no/such/socket"}, "No such file"),
        ({"listen": "unix:/" + "x" * 200}, "107 bytes"),
        ({"clients": {"a": {}}}, "give it a token_file"),
        ({"clients": {"a": {"token_file": "short"}}}, "openssl rand"),
        ({"clients": {"a": {"token_file": "none"}}}, "No such file"),
        ({"clients": {"a": {"token_env": "NOT_SET_ANYWHERE"}}}, "is not set"),
        ({"clients": {"a": {"subject": "a"}}}, "client_ca"),
        ({"clients": {"a": {"token_file": "good"}, "b": {"token_file": "good"}}}, "also a's"),
        ({"clients": {"owner": {"backends": ["locl"]}}}, "did you mean 'local'"),
        ({"clients": {"owner": {"backends": []}}}, "is empty"),
        ({"tls": {"certificate": "good", "key": "good"}}, "PEM certificate"),
        ({"advertise": ":7070"}, "name the host"),
    ],
)
def test_an_unsafe_or_wrong_config_does_not_start(tmp_path, server, cause):
    (tmp_path / "good").write_text(token_of("a"))
    (tmp_path / "short").write_text("secret")
    (tmp_path / "c.json").write_text(json.dumps({"server": server}))
    done = cli("serve", "--config", tmp_path / "c.json")
    assert done.returncode == 125
    assert cause in json.loads(done.stderr)["message"]
    assert "secret" not in done.stderr


def test_tokens_and_separate_sessions_and_ids():
    with serving(on_loopback(ann={}, bob={})) as served:
        stub = served.stub()
        for headers in ([], bearer("eve"), [("authorization", token_of("ann"))]):
            with refused("UNAUTHENTICATED", "Unauthenticated"):
                stub.Run(pb.RunRequest(code="1"), metadata=headers)
            with refused("UNAUTHENTICATED", "Unauthenticated"):
                next(stub.Operate(iter([]), metadata=headers))
        assert served.health() == 1
        with served.connect("ann") as ann, served.connect("bob") as bob, ann.session("s") as hers:
            hers.run("n = 1", id="same")
            with refused("NOT_FOUND", "UnknownSession"):
                stub.Run(pb.RunRequest(code="n", session="s"), metadata=bearer("bob"))
            with bob.session("s") as his:
                assert his.run("n", id="same").error.name == "NameError"
            running = hers.start("print(input())", id="hers", stream_input=True)
            eventually(lambda: served.metric("running") == 1)
            assert not stub.Cancel(pb.CancelRequest(id="hers"), metadata=bearer("bob")).cancelled
            running.write("1\n")
            running.close_input()
            assert running.wait().stdout == "1\n"
        assert token_of("ann") not in served.log_file.read_text()


def test_tls_with_certificates_and_tokens(pki):
    tls = {
        "certificate": f"{pki}/server.pem",
        "key": f"{pki}/server.key",
        "client_ca": f"{pki}/ca.pem",
    }
    clients = {
        "ann": {"subject": "ann"},
        "bob": {"subject": "spiffe://test/bob"},
        "cy": {"token": True},
    }
    with serving({"server": {"listen": "127.0.0.1:0", "tls": tls, "clients": clients}}) as served:

        def run_as(name=None, client=None, **options):
            files = {"certificate": pki / f"{name}.pem", "key": pki / f"{name}.key"} if name else {}
            options = {"ca": pki / "ca.pem", "server_name": "localhost", **files, **options}
            with served.connect(client, **options) as host:
                return host.run("1").status

        assert [run_as("ann"), run_as("bob"), run_as(client="cy")] == ["ok"] * 3
        eventually(lambda: [e["client"] for e in served.logged("finished")] == ["ann", "bob", "cy"])
        for name in (None, "stranger"):
            with pytest.raises(sandhost.AccessError):
                run_as(name)
        for wrong in ({"ca": pki / "rogue.pem"}, {"server_name": "other"}, {"ca": None}):
            with pytest.raises(sandhost.UnavailableError, match="cannot reach"):
                run_as(client="cy", **wrong)
        # Under TLS 1.3 a client may not hear of its refusal until it has sent.
        try:
            assert run_as("forged") == "lost"
        except (sandhost.UnavailableError, sandhost.AccessError):
            assert len(served.logged("finished")) == 3


def test_a_client_keeps_to_its_backends_through_routes_and_fallbacks():
    config = {
        "default_backend": "local",
        "retry": {"attempts": 1},
        "backends": {
            "local": {"pool": 0},
            "strict": {"plugin": "local", "pool": 0},
            "broken": {"plugin": "docker", "fallback": ["local"]},
        },
        "routes": [{"when": {"labels": {"to": "local"}}, "backend": "local"}],
        **on_loopback(ann={"backends": ["strict", "broken"]}, bob={}),
    }
    with serving(config) as served, served.connect("ann") as ann, served.connect("bob") as bob:
        assert ann.run("1").backend == "strict"
        assert bob.run("1", backend="broken").backend == "local"
        for options in ({"backend": "local"}, {"labels": {"to": "local"}}):
            with pytest.raises(sandhost.AccessError, match="may not use the backend 'local'"):
                ann.run("1", **options)
        with pytest.raises(sandhost.SandhostError, match="backend 'broken'"):
            ann.run("1", backend="broken")
        assert {each.name: each.usable for each in ann.diagnose()} == {
            "strict": True,
            "broken": False,
        }


def test_quotas():
    config = on_loopback(ann={"max_sessions": 1, "concurrency": 1, "max_calls": 3}, bob={})
    with serving(config) as served, served.connect("ann") as ann, served.connect("bob") as bob:
        with (
            ann.session(),
            bob.session(),
            pytest.raises(sandhost.CapacityError, match="may have 1"),
        ):
            ann.session()
        ann.session().close()
        stub = served.stub()
        calls = [stub.Run.future(BLOCK, metadata=bearer("ann")) for _ in range(3)]
        eventually(lambda: (served.metric("running"), served.metric("queued")) == (1, 2))
        with refused("RESOURCE_EXHAUSTED", "TooManyCalls", "may have 3"):
            stub.Run(BLOCK, metadata=bearer("ann"))
        assert bob.run("1").ok
        assert not any(call.done() for call in calls)


def test_a_greedy_client_neither_starves_nor_shuts_out_another():
    config = {"queue": {"concurrency": 1, "size": 6}, **on_loopback(ann={}, bob={})}
    with serving(config) as served:
        stub = served.stub()

        def enqueue(client, count):
            request = pb.RunRequest(code="1")
            return [stub.Run.future(request, metadata=bearer(client)) for _ in range(count)]

        blocker = stub.Run.future(BLOCK, metadata=bearer("ann"))
        eventually(lambda: served.metric("running") == 1)
        hers = enqueue("ann", 6)
        eventually(lambda: served.metric("queued") == 6)
        with refused("RESOURCE_EXHAUSTED", "QueueFull", "the queue is full"):
            stub.Run(BLOCK, metadata=bearer("ann"))
        assert served.health() == 1
        his = enqueue("bob", 3)
        eventually(lambda: sum(call.done() for call in hers) == 3)
        blocker.cancel()
        assert [call.code().name for call in his] == ["OK"] * 3
        assert sorted(call.code().name for call in hers) == ["OK"] * 3 + ["RESOURCE_EXHAUSTED"] * 3
        order = lambda: [e["client"] for e in served.logged("finished") if e["status"] == "ok"]  # noqa: E731
        eventually(lambda: len(order()) == 6)
        assert order() == ["ann", "bob"] * 3
