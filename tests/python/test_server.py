"""The server's methods, through a stock client and grpcurl."""

import itertools
import json
import os
import queue
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from conftest import ROOT, eventually, is_running
from rigs import CACHE
from serving import generated, refused, serving

pb = generated().pb
RANDOM = "import os; print(os.urandom(8).hex())"


@pytest.fixture(scope="module")
def server():
    with serving({"server": {"max_message": "2MiB"}, "timeout": "2m"}) as served:
        yield served


@pytest.fixture
def stub(server):
    return server.stub()


@pytest.fixture
def session(stub):
    name = stub.OpenSession(pb.OpenSessionRequest()).session
    yield name
    stub.CloseSession(pb.CloseSessionRequest(session=name))


def sleeper(seconds, **fields):
    return pb.RunRequest(code=f"echo up; sleep {seconds}", language="bash", **fields)


def operate(stub, **start):
    controls = queue.Queue()
    controls.put(pb.Control(start=start))
    events = stub.Operate(iter(controls.get, None))
    assert next(events).accepted
    return controls, events


def test_the_packages_copy_of_the_proto_is_current(tmp_path):
    command = ["protoc", "-I", ROOT / "server/proto", "sandhost/v1/sandhost.proto", "-o"]
    subprocess.run([*command, tmp_path / "made"], check=True)
    kept = ROOT / "python/sandhost/remote/sandhost.binpb"
    assert kept.read_bytes() == (tmp_path / "made").read_bytes(), f"run: {[*command, kept]}"


@pytest.mark.skipif(
    not shutil.which("micromamba") and not os.environ.get("CI"),
    reason="grpcurl comes from conda-forge",
)
def test_grpcurl_needs_no_proto(server):
    if not (CACHE / "grpcurl/bin/grpcurl").exists():
        install = "micromamba create -q -y --override-channels -c conda-forge grpcurl -p"
        subprocess.run([*install.split(), CACHE / "grpcurl"], check=True)

    def grpcurl(*words, data=None):
        flags = ["-plaintext", *(["-d", json.dumps(data)] if data else [])]
        address = server.address.replace("unix:", "unix://")
        command = [CACHE / "grpcurl/bin/grpcurl", *flags, address, *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "sandhost.v1.Sandhost" in grpcurl("list").split()
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    request = {"code": "print(6*7)", "timeout": "20s", "limits": {"memory": "256MiB"}}
    result = json.loads(grpcurl("sandhost.v1.Sandhost/Run", data=request))
    assert (result["status"], result["stdout"]) == ("STATUS_OK", "NDIK")


def test_a_result_has_exact_bytes_and_valid_text(stub):
    code = "import os; os.write(1, b'\\xff'); open(b'\\xfe', 'wb').write(b'\\0'); 1/0"
    result = stub.Run(pb.RunRequest(code=code))
    assert (result.status, result.exit_code, result.stdout) == (pb.STATUS_ERROR, 1, b"\xff")
    assert [(file.path, file.content) for file in result.files] == [("\ufffd", b"\0")]
    assert result.error.name == "ZeroDivisionError"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_large_result_arrives_whole_and_is_remembered(stub, is_streamed):
    code = "import os; open('big', 'wb').write(os.urandom(1000) * 3000); print('done')"
    request = pb.RunRequest(code=code, id=f"large-{is_streamed}")
    first = list(stub.RunStream(request))[-1].result if is_streamed else stub.Run(request)
    (file,) = first.files
    assert (first.stdout, file.content) == (b"done\n", file.content[:1000] * 3000)
    assert stub.Run(request) == first


def test_bulk_data_arrives_whole_beside_another_sessions_calls(server):
    data = os.urandom(8 << 20)
    with (
        server.connect() as host,
        host.session() as quiet,
        host.session() as noisy,
        ThreadPoolExecutor(1) as thread,
    ):

        def copy():
            noisy.write_file("big", data)
            (returned,) = noisy.run("import shutil; shutil.copy('big', 'copy')").files
            return noisy.read_file("big"), returned.content

        quiet.run("pass")
        copying = thread.submit(copy)
        while not copying.done():
            assert quiet.run("print(1)").stdout == "1\n"
        assert copying.result() == (data, data)


def test_output_is_live_and_cancel_keeps_it(stub):
    events = stub.RunStream(sleeper(701, id="live"))
    assert next(events).stdout == b"up\n"
    assert stub.Cancel(pb.CancelRequest(id="live")).cancelled
    (last,) = events
    assert (last.result.status, last.result.stdout) == (pb.STATUS_CANCELLED, b"up\n")
    assert not stub.Cancel(pb.CancelRequest(id="live")).cancelled


def test_a_deadline_cancels_the_run(stub):
    call = stub.Run.future(sleeper(702), timeout=3)
    eventually(lambda: is_running("sleep 702"))
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    eventually(lambda: not is_running("sleep 702"))


def test_a_disconnect_cancels_the_run(server):
    call = server.stub().Run.future(sleeper(703))
    eventually(lambda: is_running("sleep 703"))
    server.channels[-1].close()
    eventually(lambda: not is_running("sleep 703"))
    assert call.done()


def test_a_repeated_id_gets_the_first_result(stub):
    env = {str(n): "" for n in range(20)}
    first = stub.Run(pb.RunRequest(code=RANDOM, id="once", env=env))
    assert stub.Run(pb.RunRequest(code=RANDOM, id="once", env=dict(reversed(env.items())))) == first
    assert [e.result for e in stub.RunStream(pb.RunRequest(code=RANDOM, id="once", env=env))] == [
        first
    ]
    with refused("ALREADY_EXISTS", "IdInUse", "give each its own"):
        stub.Run(pb.RunRequest(code="print(2)", id="once"))


def test_a_repeat_joins_a_run_and_keeps_it_going(server, stub, session):
    code = "echo x >> log; echo up; until [ -e go ]; do sleep 0.05; done; cat log"
    request = pb.RunRequest(code=code, language="bash", session=session, id="joined")
    repeats = server.metric("repeats_total")
    first = stub.RunStream(request)
    next(first)
    second = stub.Run.future(request)
    eventually(lambda: server.metric("repeats_total") > repeats)
    first.cancel()
    stub.WriteFile(pb.WriteFileRequest(session=session, path="go"))
    assert second.result().stdout == b"up\nx\n"


def test_an_id_that_never_ran_can_be_used_again(stub):
    with refused("NOT_FOUND", "UnknownSession"):
        stub.Run(pb.RunRequest(code="1", id="again", session="none"))
    assert stub.Run(pb.RunRequest(code="1", id="again")).status == pb.STATUS_OK


def test_an_id_outlasts_its_result():
    with serving({"server": {"remember": {"max_size": "64KiB", "max_ids": 3}}}) as served:
        stub = served.stub()
        small, large = (
            pb.RunRequest(code=f"{RANDOM}; print('x' * {n})", id=str(n)) for n in (1, 99999)
        )
        first = stub.Run(small)
        stub.Run(large)
        with refused("FAILED_PRECONDITION", "ResultForgotten", "has already run"):
            stub.Run(large)
        assert stub.Run(small) == first
        for name in "ab":
            stub.Run(pb.RunRequest(code="1", id=name))
        assert stub.Run(small).stdout != first.stdout


def test_files_and_commands(stub, session):
    stub.WriteFile(pb.WriteFileRequest(session=session, path="a/b", content=b"\xff", mode=0o600))
    listed = stub.ListFiles(pb.ListFilesRequest(session=session, recursive=True)).entries
    assert [(e.path, e.kind) for e in listed] == [
        ("a", pb.Entry.KIND_DIRECTORY),
        ("a/b", pb.Entry.KIND_FILE),
    ]
    command = pb.CommandRequest(session=session, arguments=["stat", "-c%a", "b"], folder="a")
    assert stub.Command(command).stdout == b"600\n"
    content, last = stub.ReadFile(pb.ReadFileRequest(session=session, path="a/b"))
    assert (content.stdout, last.result.status) == (b"\xff", pb.STATUS_OK)
    (last,) = stub.ReadFile(pb.ReadFileRequest(session=session, path="../x"))
    assert last.result.error.name == "OutsideWorkspace"


@pytest.mark.parametrize("is_whole", [True, False])
def test_an_upload_counts_only_with_its_end(stub, session, is_whole):
    controls, events = operate(
        stub, write_file={"session": session, "path": "f"}, stream_input=True
    )
    for _ in range(8):
        controls.put(pb.Control(input=bytes(1 << 20)))
    if is_whole:
        controls.put(pb.Control(end_of_input=True))
    controls.put(None)
    assert next(events).result.status == (pb.STATUS_OK if is_whole else pb.STATUS_CANCELLED)
    sizes = [entry.size for entry in stub.ListFiles(pb.ListFilesRequest(session=session)).entries]
    assert sizes == ([8 << 20] if is_whole else [])


def test_a_terminal(stub, session):
    command = {"session": session, "arguments": ["sh", "-c", "read x; stty size; exec sleep 99"]}
    command["terminal"] = {"columns": 80, "rows": 24}
    controls, events = operate(stub, command=command, stream_input=True, stream_output=True)
    controls.put(pb.Control(resize={"columns": 100, "rows": 30}))
    controls.put(pb.Control(input=b"\n"))
    assert any(b"30 100" in shown for shown in itertools.accumulate(e.stdout for e in events))
    controls.put(pb.Control(signal=9))
    assert [*events][-1].result.exit_code == 137
    controls.put(None)


def test_backends_are_only_those_that_the_config_mentions(stub):
    (backend,) = stub.ListBackends(pb.ListBackendsRequest()).backends
    assert (backend.name, backend.is_default, backend.usable) == ("local", True, True)
    with refused("PERMISSION_DENIED", "Forbidden", "it may use local"):
        stub.Run(pb.RunRequest(code="1", backend="docker"))


@pytest.mark.parametrize(
    ("fields", "code", "name", "cause"),
    [
        ({"stdin": bytes(3 << 20)}, "RESOURCE_EXHAUSTED", None, "larger than max"),
        ({"session": "none"}, "NOT_FOUND", "UnknownSession", "open one first"),
        ({"timeout": "soon"}, "INVALID_ARGUMENT", "BadRequest", "'timeout'"),
        ({"limits": {"memory": "1TiB"}}, "INVALID_ARGUMENT", "BadRequest", "only lower"),
        ({"limits": {"cpus": float("nan")}}, "INVALID_ARGUMENT", "BadRequest", "at least"),
        ({"files": [{"path": "/etc/x"}]}, "INVALID_ARGUMENT", "OutsideWorkspace", "/etc/x"),
        ({"id": "x" * 2000}, "INVALID_ARGUMENT", "BadRequest", "1024"),
        ({"backend": "é" * 99999}, "INVALID_ARGUMENT", "BadRequest", "no backend"),
        ({"backend": "/tmp/libsandhost_a.so"}, "INVALID_ARGUMENT", "BadRequest", "no backend"),
    ],
    ids=range(9),
)
def test_a_bad_request_gets_its_status(stub, fields, code, name, cause):
    with refused(code, name, cause):
        stub.Run(pb.RunRequest(code="1", **fields))


@pytest.mark.parametrize("controls", [[], [pb.Control(input=b"x")], [pb.Control(start={})]])
def test_a_stream_must_begin_with_an_action(stub, controls):
    with refused("INVALID_ARGUMENT", "BadRequest", "`start`"):
        next(stub.Operate(iter(controls)))


def test_a_message_that_does_not_parse_harms_nothing(server, stub):
    for method, junk in itertools.product(
        ["Run", "RunStream", "Operate"], [b"\xff", b"\n\x01\xff"]
    ):
        with pytest.raises(grpc.RpcError):
            next(server.channel().unary_stream(f"/sandhost.v1.Sandhost/{method}")(junk, timeout=20))
    assert stub.Run(pb.RunRequest(code="1")).status == pb.STATUS_OK


def test_a_client_that_stops_reading_holds_little_and_delays_nobody(server, session):
    stub = generated().Stub(grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]))
    count = (
        "import os\nwhile os.write(1, bytes(65536)): os.write(2, b''); open('n', 'a').write('x')"
    )
    command = {"session": session, "arguments": ["python3", "-c", count]}
    controls, events = operate(stub, command=command, stream_output=True)
    next(events)
    settle = 'until [ "$(cat n)" = "$old" ]; do old=$(cat n); sleep 1; done; wc -c < n'
    written = stub.Run(pb.RunRequest(code=f"sleep 0.2; {settle}", language="bash", session=session))
    assert 0 < int(written.stdout) * 65536 < 8 << 20
    events.cancel()
    controls.put(None)
