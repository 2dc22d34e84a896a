"""Metrics, logs, reloading, draining and replicas."""

import contextlib
import json
import os
import signal
import sys

import grpc
import pytest
import sandhost
from conftest import eventually, is_running, python
from serving import generated, refused, replica_config, serving, token_of

pb = generated().pb
SAY = "import os; print(os.environ['V'])"


def test_metrics_and_logs(tmp_path):
    endpoint = {"host": "allowed.test", "port": 443}
    rule = {"name": "a", "endpoints": [endpoint], "binaries": [{"path": "/usr/bin/curl"}]}
    (tmp_path / "p.json").write_text(json.dumps({"version": 1, "network_policies": {"a": rule}}))
    config = {"policy": f"{tmp_path}/p.json", "audit_log": f"{tmp_path}/audit"}
    with serving(config) as served, served.connect() as host:
        host.run("print('private')", id='an "id"\n')
        host.run("raise KeyError('private')")
        denied = host.run("import urllib.request as u; u.urlopen('https://other.test')")
        assert [denial.host for denial in denied.denials] == ["other.test"]
        with pytest.raises(sandhost.SessionError):
            host.run("1", session="none")
        assert served.metric("runs_total", backend="local", status="ok") == 1
        assert served.metric("runs_total", backend="local", status="error") == 2
        assert (
            served.metric("run_seconds_count")
            == served.metric("queue_seconds_bucket", le="+Inf")
            == 3
        )
        assert served.metric("denials_total", backend="local") == 1
        assert served.metric("refusals_total", code="NOT_FOUND") == 1
        eventually(lambda: served.metric("pool_ready") == served.metric("pool_size") == 4)
        assert [served.get(path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 200, 404]
        eventually(lambda: len(served.logged("finished")) == 4)
        ids = [line["id"] for line in served.logged("finished")]
        assert (ids[0], len(set(ids))) == ('an "id"\n', 4)
        assert "private" not in served.log_file.read_text()
        audit = map(json.loads, (tmp_path / "audit").read_text().splitlines())
        assert [(e["id"], e["client"]) for e in audit if e["event"] == "run"] == [
            (i, "owner") for i in ids
        ]


def test_a_reload_keeps_sessions_and_then_lets_the_old_config_go():
    with serving({"env": {"V": "old"}}) as served, served.connect() as host:
        eventually(lambda: served.metric("pool_ready") == 4)
        # The count may include a copy of the template, which soon ends.
        at_rest = len(served.descendants())
        session = host.session()
        session.run("n = 41")
        running = host.start(f"input(); {SAY}", stream_input=True)
        eventually(lambda: served.metric("running") == 1)
        for _ in range(3):
            served.reload(
                {"env": {"V": "new"}, "server": {"clients": {"owner": {"max_sessions": 1}}}}
            )
        assert host.run(SAY).stdout == "new\n"
        assert session.run(f"print(n + 1); {SAY}").stdout == "42\nold\n"
        with pytest.raises(sandhost.CapacityError):
            host.session()
        running.write("\n")
        assert running.wait().stdout == "old\n"
        session.close()
        eventually(
            lambda: served.metric("pool_ready") == 4 and len(served.descendants()) <= at_rest
        )


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"timout": 1}, "did you mean"),
        ({"audit_log": "/no/such/file"}, "audit_log"),
        ({"backends": {"local": {"options": {"frok": True}}}}, "did you mean"),
        ({"server": {"clients": {"a": {"token_file": "none"}}}}, "No such file"),
        ({"server": {"listen": "unix:other"}}, "only a restart"),
    ],
)
def test_a_bad_reload_changes_nothing(bad, cause):
    with serving({"env": {"V": "old"}}) as served, served.connect() as host:
        served.reload({"env": {"V": "new"}, **bad})
        assert cause in served.logged("kept the old config")[0]["reason"]
        assert host.run(SAY).stdout == "old\n"
        assert served.metric("reloads_total", outcome="failed") == 1


def test_a_reload_revokes_tokens_and_backends():
    def config(**clients):
        backends = {"local": {"pool": 0}, "other": {"plugin": "local"}}
        return {"backends": backends, "server": {"listen": "127.0.0.1:0", "clients": clients}}

    with serving(config(ann={"token": True}, bob={"token": True})) as served:
        hers, his = served.connect("ann").session(), served.connect("bob").session()
        served.reload(config(ann={"token": True, "backends": ["other"]}))
        for session in (hers, his):
            with pytest.raises(sandhost.AccessError):
                session.run("1")
        assert served.metric("sessions") == 1
        hers.close()
        assert served.metric("sessions") == 0


@pytest.mark.parametrize("revoked", ["client", "token", "backend"])
def test_a_reload_ends_the_shell_of_a_client_that_lost_its_right(revoked, tmp_path):
    def config(**ann):
        clients = {"bob": {"token": True}, **({"ann": ann} if ann else {})}
        backends = {"local": {"pool": 0}, "other": {"plugin": "local"}}
        return {"backends": backends, "server": {"listen": "127.0.0.1:0", "clients": clients}}

    (tmp_path / "new").write_text(token_of("another"))
    changed = {
        "client": {},
        "token": {"token_file": str(tmp_path / "new")},
        "backend": {"token": True, "backends": ["other"]},
    }
    with serving(config(token=True)) as served:
        sessions = [served.connect(name).session() for name in ("ann", "bob")]
        hers, his = (each.spawn("cat") for each in sessions)
        for shell in (hers, his):
            shell.write("before")
            assert shell.read(60).data == b"before"
        served.reload(config(**changed[revoked]))
        assert hers.wait(60).status == "cancelled"
        his.write("after")
        assert his.read(60).data == b"after"
        assert served.metric("sessions") == (1 if revoked == "client" else 2)


def test_a_name_that_is_given_out_again_inherits_no_results():
    def config(*names):
        return {"server": {"clients": {name: {"token": True} for name in names}}}

    code = "import os; print(os.urandom(8).hex())"
    with serving(config("ann")) as served, served.connect("ann") as ann:
        first = ann.run(code, id="same").stdout
        served.reload(config())
        served.reload(config("ann"))
        assert ann.run(code, id="same").stdout != first


def test_repeats_that_are_not_read_are_refused_past_a_limit():
    request = pb.RunRequest(id="same", code="open('large', 'wb').write(bytes(50 << 20))")
    options = [("grpc.max_receive_message_length", -1), ("grpc.http2.bdp_probe", 0)]
    with serving() as served, grpc.insecure_channel(served.address, options) as channel:
        stub = generated().Stub(channel)
        assert len(stub.Run(request).files[0].content) == 50 << 20
        unread = [stub.RunStream(request) for _ in range(5)]
        eventually(lambda: served.metric("repeats_total") == 5)
        with refused("RESOURCE_EXHAUSTED", "TooManyCalls", "yet to read"):
            stub.Run(request)
        assert len(next(unread[0]).result.files[0].content) == 50 << 20


def test_many_large_results_stay_within_the_buffer_budget():
    size, count = 24 << 20, 24
    request = pb.RunRequest(code=f"open('large', 'wb').write(bytes({size}))")
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with (
        serving({"buffer_budget": "32MiB"}) as served,
        grpc.insecure_channel(served.address, options) as channel,
    ):
        before = served.mebibytes()
        calls = [generated().Stub(channel).Run.future(request) for _ in range(count)]
        assert [len(call.result().files[0].content) for call in calls] == [size] * count
        if not os.environ.get("SANDHOST_BUILD"):  # A sanitizer keeps freed memory.
            assert served.mebibytes("VmHWM") - before < 300


def test_draining_finishes_what_it_has():
    with serving({"server": {"drain_timeout": "5m"}}) as served, served.connect() as host:
        session = host.session()
        running = host.start("print(input())", stream_input=True)
        eventually(lambda: served.metric("running") == 1)
        watch = served.channel().unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(watch)[1] == 1
        served.process.send_signal(signal.SIGTERM)
        assert next(watch)[1] == 2
        assert (served.health(), served.get("/readyz")[0], served.get("/healthz")[0]) == (
            2,
            503,
            200,
        )
        with refused("UNAVAILABLE", "Draining"):
            served.stub().Run(pb.RunRequest(code="1"))
        running.write("done\n")
        assert running.wait().stdout == "done\n"
        assert session.run("print(1)").stdout == "1\n"
        session.close()
        assert served.process.wait(60) == 0
        assert not (served.folder / "socket").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_what_a_stopping_server_cuts_short_is_lost(number):
    with serving({"server": {"drain_timeout": 0.1}}) as served, served.connect() as host:
        running = host.start("echo up; sleep 704", language="bash")
        running.read()
        served.process.send_signal(number)
        assert running.wait().status == "lost"
        served.process.wait(60)
        eventually(lambda: not is_running("sleep 704"))
        with pytest.raises(sandhost.UnavailableError, match="cannot reach"):
            host.run("1")


def test_sessions_and_ids_find_their_replica_and_a_lost_one_says_so():
    with contextlib.ExitStack() as stack:
        first, second = (stack.enter_context(serving(replica_config())) for _ in range(2))
        both = sandhost.Server([first.address, second.address], token=token_of("ann"))
        host, another = (stack.enter_context(sandhost.Host(both)) for _ in range(2))
        sessions = [host.session() for _ in range(16)]
        for number, session in enumerate(sessions):
            session.run(f"n = {number}")
            assert another.run("print(n)", session=session.id).stdout == f"{number}\n"
            random = {"code": "import os; print(os.urandom(8))", "id": str(number)}
            assert host.run(**random).stdout == another.run(**random).stdout
        doomed = [session for session in sessions if first.address in session.id]
        assert 0 < len(doomed) < 16
        headers = [("authorization", f"Bearer {token_of('ann')}")]
        with refused("FAILED_PRECONDITION", "WrongReplica", first.address):
            second.stub().Run(pb.RunRequest(code="n", session=doomed[0].id), metadata=headers)
        with pytest.raises(sandhost.RequestError, match="use OpenSession"):
            host.run("1", session="new", opens_session=True)

        def check_loss():
            for session in sessions:
                if session not in doomed:
                    assert session.run("n").ok
                    continue
                with pytest.raises(sandhost.SessionError) as caught:
                    session.run("n")
                assert caught.value.result.status == "lost"
            assert all(host.run("1").ok for _ in range(4))

        running = doomed[0].start("import time; print(1); time.sleep(25)")
        running.read()
        first.process.kill()
        assert (running.wait().status, running.wait().state_lost) == ("lost", True)
        first.process.wait()
        check_loss()
        with serving(replica_config(first.address.rpartition(":")[2])):
            check_loss()


def test_a_draining_replica_is_passed_over():
    with serving(replica_config()) as first, serving(replica_config()) as second:
        session = first.connect("ann").session()
        first.process.send_signal(signal.SIGTERM)
        eventually(lambda: first.logged("draining"))
        for _ in range(4):
            with sandhost.connect([first.address, second.address], token=token_of("ann")) as host:
                running = host.start("print(input())", stream_input=True, id=f"run-{_}")
                running.write("1\n")
                assert running.wait().stdout == "1\n"
        session.close()


def test_a_sessions_name_cannot_lead_the_token_elsewhere():
    with pytest.raises(sandhost.ConfigError, match="tls="):
        sandhost.connect("127.0.0.1:1").run("1", session="s@127.0.0.1:2/" + "0" * 16)


def test_closing_a_client_closes_its_sessions_unless_they_are_detached():
    with serving() as served:
        code = """
import sandhost, sys
host = sandhost.connect(sys.argv[1])
kept, dropped = host.session("kept"), host.session()
kept.run("n = 42"); kept.detach()
dropped.spawn("echo up; sleep 705").read()
"""
        assert python(code, served.address).stderr == ""
        assert served.metric("sessions") == 1
        with served.connect() as host:
            assert host.run("print(n)", session="kept").stdout == "42\n"
            host.session()
            eventually(lambda: served.metric("sessions") == 1)


def test_a_cancel_gets_past_unread_input_and_output():
    with serving() as served, served.connect() as host, host.session() as session:
        with session.spawn("yes") as running:
            running.read()
            running.write(bytes(32 << 20))
            eventually(lambda: running._work._unsent < 30 << 20)
        assert running.wait().status == "cancelled"


def test_the_client_needs_no_native_library():
    code = """
import os
del os.fork, os.register_at_fork
import sandhost
print(sandhost.connect().run("print(6*7)").stdout, end="")
assert "libsandhost" not in open("/proc/self/maps").read()
"""
    with serving({}) as served:
        (served.folder / "sandhost.sock").symlink_to("socket")
        variables = {"SANDHOST_PREFIX": "/none", "XDG_RUNTIME_DIR": str(served.folder)}
        variables["PYTHONPATH"] = ":".join(sys.path)
        assert python(code, env=variables).stdout == "42\n"
