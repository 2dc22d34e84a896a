"""One id follows a request through its result, the host's log and the audit log."""

import json
import logging
import re

import pytest
import sandhost
from conftest import cli
from request_ids import DENIED_CODE, TRACE, audited, logging_config, with_policy


@pytest.fixture
def logged_host(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "sandhost")
    with sandhost.Host(logging_config(tmp_path), warm=False) as host:
        yield host


def lines_about(caplog, name):
    return [line.partition(": ")[2] for line in caplog.messages if f"request {name}: " in line]


def test_every_result_has_an_id_of_its_own(config):
    with sandhost.Host(config) as host, host.session() as session:
        results = [host.run(""), host.run(""), session.run(""), session.command("true")]
        results += [host.start("").wait(), session.start_action({"action": "list_files"}).wait()]
        for refused in {"timeout": "999h"}, {"session": "none"}:
            with pytest.raises(sandhost.SandhostError) as raised:
                host.run("", **refused)
            results.append(raised.value.result)
    assert len({each.id for each in results}) == len(results)
    assert all(re.fullmatch("[0-9a-f]{16}", each.id) for each in results)
    assert {each.trace_id for each in results} == {None}


def test_a_callers_ids_come_back(config):
    with sandhost.Host(config) as host, host.session() as session:
        opening = {"action": "open_session", "id": "o", "trace_id": TRACE}
        results = [
            host.run("", id="r", trace_id=TRACE),
            session.run("", id=7, trace_id=TRACE),
            session.command("true", id="c", trace_id=TRACE),
            host.start_action(opening).wait(),
        ]
        with pytest.raises(sandhost.SessionError) as raised:
            host.run("", id="é\n", session="none")
    assert [(each.id, each.trace_id) for each in results] == [(id, TRACE) for id in "r7co"]
    assert raised.value.result.id == "é\n"


@pytest.mark.parametrize("trace_id", ["0" * 32, TRACE.upper(), TRACE[1:], f"00-{TRACE}", "\n"])
def test_a_malformed_trace_id_is_refused(config, trace_id):
    with sandhost.Host(config) as host, pytest.raises(sandhost.RequestError, match="32 lower-case"):
        host.run("", trace_id=trace_id)


@pytest.mark.parametrize("action", ["run", "open_session"])
def test_retries_and_fallbacks_name_their_request(logged_host, caplog, action):
    fields = {"code": ""} if action == "run" else {}
    asked = {"action": action, "backend": "flaky", "trace_id": TRACE, **fields}
    result = logged_host.start_action(asked).wait()
    assert (result.backend, result.attempts) == ("local", 3)
    lines = lines_about(caplog, f"'{result.id}' in trace {TRACE}")
    assert [line.rpartition("; ")[2] for line in lines] == ["trying again", "falling back to local"]


def test_failures_name_their_request_and_their_cause(logged_host, caplog, tmp_path):
    with pytest.raises(sandhost.UnavailableError) as raised:
        logged_host.run("", backend="down")
    id = raised.value.result.id
    last = lines_about(caplog, f"'{id}'")[-1]
    assert re.fullmatch(r"run is unavailable after 2 attempt\(s\): .*the engine is down", last)
    assert audited(tmp_path, id) == [("start", None), ("run", None)]

    lost = logged_host.run("", backend="lossy")
    (line,) = lines_about(caplog, f"'{lost.id}'")
    assert line.startswith("run is lost after 1 attempt(s): the sandbox was lost")


def test_a_second_run_keeps_the_ids(logged_host, tmp_path):
    result = logged_host.run("", backend="lost_once", idempotent=True, trace_id=TRACE)
    assert (result.status, result.attempts, result.trace_id) == ("ok", 2, TRACE)
    assert audited(tmp_path, result.id) == [("start", TRACE), ("run", TRACE)]


def test_network_requests_have_the_ids_of_their_run_or_command(tmp_path):
    other = TRACE[::-1]
    with sandhost.Host(with_policy(tmp_path), warm=False) as host, host.session() as session:
        run = host.run(DENIED_CODE, trace_id=TRACE)
        session.command(["python3", "-c", DENIED_CODE], id="c", trace_id=other)
        cell = session.run(DENIED_CODE)
    for id, end, trace in (run.id, "run", TRACE), ("c", "command", other), (cell.id, "run", None):
        assert audited(tmp_path, id) == [("start", trace), ("request", trace), (end, trace)]


def test_an_id_stays_text_in_every_log(logged_host, caplog, tmp_path):
    id = "a' in trace 1: \n\x1b[2J\x85\u2028\u202e\\x27 {} %s" + "z" * 900
    assert logged_host.run("", id=id, backend="lossy").id == id
    (line,) = (each for each in caplog.messages if "zzz" in each)
    assert line.isascii() and line.isprintable()
    written = re.match("request '([^']*)': run is lost", line)[1]
    assert written.encode().decode("unicode_escape").encode("latin-1").decode() == id
    assert (tmp_path / "audit").read_text().isascii()
    assert len(audited(tmp_path, id)) == 2


def test_the_command_line_reports_a_failure_once(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(logging_config(tmp_path)))
    command = ["run", "--config", tmp_path / "c.json", "--backend", "down", "-c", ""]
    assert "run is unavailable" not in cli(*command).stderr
    verbose = cli(*command, "--verbose", "--json")
    assert f"request '{json.loads(verbose.stdout)['id']}': run is unavailable" in verbose.stderr
