"""The server's logs have each call's id, and the trace that its `traceparent` names."""

import json
import threading

import grpc
import pytest
from conftest import eventually
from request_ids import DENIED_CODE, TRACE, audit_lines, audited, logging_config, with_policy
from serving import bearer, generated, refused, serving

pb = generated().pb
PARENT = "00f067aa0ba902b7"
OTHER_TRACE = TRACE[::-1]


def in_trace(trace):
    return [("traceparent", f"00-{trace}-{PARENT}-01")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def served(folder):
    with serving(logging_config(folder)) as server:
        yield server


def line_of(served, message, id):
    """Waits for the only line with this message and id, and returns it."""
    found = lambda: [each for each in served.logged(message) if each["id"] == id]  # noqa: E731
    eventually(found)
    (line,) = found()
    return line


def test_every_log_has_the_results_id_and_the_trace(served, folder):
    result = served.stub().Run(pb.RunRequest(backend="flaky"), metadata=in_trace(TRACE))
    assert (result.trace_id, line_of(served, "finished", result.id)["trace_id"]) == (TRACE, TRACE)
    name = f"request '{result.id}' of client 'owner' in trace {TRACE}: backend flaky"
    assert served.log_file.read_text().count(name) == 2
    assert audited(folder, result.id) == [("start", TRACE), ("run", TRACE)]


def test_network_requests_have_them_too(tmp_path):
    with serving(with_policy(tmp_path)) as served:
        stub, headers = served.stub(), in_trace(TRACE)
        opened = stub.OpenSession(pb.OpenSessionRequest(), metadata=headers)
        command = pb.CommandRequest(
            session=opened.session, arguments=["python3", "-c", DENIED_CODE]
        )
        result = stub.Command(command, metadata=headers)
        listed = stub.ListFiles(pb.ListFilesRequest(session=opened.session), metadata=headers)
        for each in opened, result, listed:
            assert line_of(served, "finished", each.id)["trace_id"] == TRACE
    assert audited(tmp_path, result.id) == [(e, TRACE) for e in ("start", "request", "command")]


@pytest.mark.parametrize(
    ("values", "trace"),
    [
        ([f"00-{TRACE}-{PARENT}-00"], TRACE),
        ([f"cc-{TRACE}-{PARENT}-ff-what-comes-later"], TRACE),
        ([], None),
        ([""], None),
        ([f"00-{TRACE}-{PARENT}-01-more"], None),
        ([f"cc-{TRACE}-{PARENT}-01.more"], None),
        ([f"ff-{TRACE}-{PARENT}-01"], None),
        ([f"00-{TRACE.upper()}-{PARENT}-01"], None),
        ([f"00-{'0' * 32}-{PARENT}-01"], None),
        ([f"00-{TRACE}-{'0' * 16}-01"], None),
        ([f"00-{TRACE}-{PARENT}"], None),
        (['","level":"error' * 200], None),
    ],
    ids=lambda value: str(value)[:70],
)
def test_only_a_valid_traceparent_counts(served, folder, values, trace):
    headers = [("traceparent", value) for value in values]
    result = served.stub().Run(pb.RunRequest(language="bash"), metadata=headers)
    assert result.status == pb.STATUS_OK
    assert line_of(served, "finished", result.id).get("trace_id") == trace
    assert audited(folder, result.id) == [("start", trace), ("run", trace)]


def test_a_repeated_header_is_ignored(served):
    """gRPC's own clients send only one `traceparent`, so this repeats the other header."""
    headers = [("sandhost-id", "first"), ("sandhost-id", "second")]
    assert len(served.stub().Run(pb.RunRequest(language="bash"), metadata=headers).id) == 16


def test_a_retry_in_another_trace_is_still_a_repeat(served, folder):
    stub, request = served.stub(), pb.RunRequest(id="once", code="print(1)", trace_id=TRACE)
    first = stub.Run(request, metadata=in_trace(OTHER_TRACE))
    request.trace_id = ""
    assert stub.Run(request, metadata=in_trace(OTHER_TRACE)) == first
    assert line_of(served, "finished", "once")["trace_id"] == first.trace_id == TRACE
    assert line_of(served, "repeated", "once")["trace_id"] == OTHER_TRACE
    assert len(audited(folder, "once")) == 2


def test_only_a_runs_own_id_is_remembered(served):
    stub, code = served.stub(), "import os; print(os.urandom(8))"
    picked = stub.Run(pb.RunRequest(code=code))
    results = [picked, stub.Run(pb.RunRequest(code=code, id=picked.id))]
    results += [stub.Run(pb.RunRequest(code=code), metadata=[("sandhost-id", picked.id)])]
    assert {each.id for each in results} == {picked.id}
    assert len({each.stdout for each in results}) == 3


@pytest.mark.parametrize(
    ("method", "request_", "message"),
    [
        ("Run", pb.RunRequest(backend="down"), "finished"),
        ("Run", pb.RunRequest(timeout="soon"), "refused"),
        ("Run", pb.RunRequest(id="x" * 1025), "refused"),
        ("Stat", pb.StatRequest(session="none", path="a"), "finished"),
    ],
    ids=["unavailable", "unreadable", "long id", "no id field"],
)
def test_an_error_has_the_id_that_was_logged(served, method, request_, message):
    with pytest.raises(grpc.RpcError) as raised:
        getattr(served.stub(), method)(request_, metadata=in_trace(TRACE))
    id = dict(raised.value.trailing_metadata())["sandhost-id"]
    assert line_of(served, message, id)["trace_id"] == TRACE


def test_an_id_stays_text_in_the_servers_log(served):
    id = '"}\n\x1b[2J\x85\u2028é' * 50
    with refused("UNAVAILABLE", "Unavailable"):
        served.stub().Run(pb.RunRequest(id=id, backend="down"))
    assert line_of(served, "finished", id)["status"] == "unavailable"
    log = served.log_file.read_text()
    assert log.isascii() and all(map(json.loads, log.splitlines()))


def test_a_refusal_has_the_callers_id_only_if_the_caller_is_known():
    clients = {"ann": {"token": True, "max_calls": 1}}
    with serving({"server": {"clients": clients}}) as served:
        stub, ann = served.stub(), bearer("ann")
        with refused("UNAUTHENTICATED", "Unauthenticated"):
            stub.Run(pb.RunRequest(id="stranger"), metadata=bearer("nobody"))
        waiting = stub.RunStream(
            pb.RunRequest(code="echo; sleep 60", language="bash"), metadata=ann
        )
        next(waiting)
        with refused("RESOURCE_EXHAUSTED", "TooManyCalls"):
            stub.Run(pb.RunRequest(id="one too many"), metadata=ann)
        waiting.cancel()
        assert line_of(served, "refused", "one too many")["client"] == "ann"
        assert "stranger" not in served.log_file.read_text()


def test_a_command_can_be_cancelled_by_its_id(served):
    with served.connect() as host, host.session() as session:
        process = session.spawn("echo; sleep 60", id="sleeper")
        process.read()
        assert served.stub().Cancel(pb.CancelRequest(id="sleeper")).cancelled
        assert (process.wait().status, process.wait().id) == ("cancelled", "sleeper")


def test_a_run_that_lost_its_server_can_be_found_in_the_audit_log(tmp_path):
    with serving(logging_config(tmp_path)) as served, served.connect() as host:

        def kill_once_started():
            eventually(lambda: (tmp_path / "audit").read_text())
            served.process.kill()

        killer = threading.Thread(target=kill_once_started)
        killer.start()
        result = host.run("import time; time.sleep(60)")
        killer.join()
    assert result.status == "lost"
    assert [each["id"] for each in audit_lines(tmp_path)] == [result.id]
