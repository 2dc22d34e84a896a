"""Tests that nothing runs unrecorded, and that each audit line names its run or command."""

import json

import pytest
import sandhost
from conftest import python

POLICY = {
    "version": 1,
    "network_policies": {
        "it": {"endpoints": [{"host": "a.example.test", "port": 80}], "binaries": [{"path": "/**"}]}
    },
}
UNDER_A_SIZE_LIMIT = """
import json, os, resource, sys, sandhost
log = sys.argv[1]
def limit(size): resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
with sandhost.Host(config={"audit_log": log}, warm=False) as host, host.session() as session:
    session.run("1")
    under_way = session.spawn(["sh", "-c", "echo; read line"])
    under_way.read()
    limit(os.path.getsize(log) + 10)
    under_way.write("\\n")
    cut = under_way.wait()
    try: refused = session.run("open('ran', 'w')")
    except sandhost.UnavailableError as error: refused = error.result
    whole = open(log).read().endswith("\\n")
    limit(resource.RLIM_INFINITY)
    after = session.run("import os; print(os.path.exists('ran'))")
    print(json.dumps([cut.status, cut.warnings, refused.status, whole, after.stdout]))
"""


def lines_of(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_the_first_run_is_refused_if_it_cannot_be_recorded():
    refusal = pytest.raises(
        sandhost.UnavailableError, match="audit log cannot be written: No space"
    )
    with sandhost.Host(config={"audit_log": "/dev/full"}) as host, refusal:
        host.run("print('ran')")


def test_a_line_that_is_cut_short_is_written_whole_once_there_is_room(tmp_path):
    log = tmp_path / "audit"
    status, warnings, refused, whole, after = json.loads(python(UNDER_A_SIZE_LIMIT, log).stdout)
    assert (status, refused, whole, after) == ("ok", "unavailable", True, "False\n")
    assert "has the start of this command" in warnings[0]
    events = [each["event"] for each in lines_of(log)]
    assert events == ["start", "run", "start", "command", "start", "run"]


def test_a_line_that_a_crash_tore_spoils_no_other(tmp_path):
    log = tmp_path / "audit"
    log.write_text('{"time":')
    with sandhost.Host(config={"audit_log": str(log)}) as host:
        host.run("1", id="mine")
    assert [json.loads(line)["id"] for line in log.read_text().splitlines()[1:]] == ["mine"] * 2


def test_a_request_has_the_id_of_the_result_that_made_it(tmp_path):
    log, policy = tmp_path / "audit", tmp_path / "policy.json"
    policy.write_text(json.dumps(POLICY))
    ask = "curl -s http://denied.example.test/"
    with (
        sandhost.Host(policy=policy, config={"audit_log": str(log)}) as host,
        host.session() as session,
    ):
        command = session.spawn(["sh", "-c", f"read line; {ask}command"])
        cell = session.run(f"!{ask}cell")
        command.write("\n")
        ids = {"/cell": cell.id, "/command": command.wait().id}
    lines = lines_of(log)
    assert len({"", *ids.values()}) == 3
    assert {each["path"]: each["id"] for each in lines if each["event"] == "request"} == ids
    ends = {"/cell": "run", "/command": "command"}
    for path, id in ids.items():
        events = [each["event"] for each in lines if each["id"] == id]
        assert events == ["start", "request", ends[path]]
