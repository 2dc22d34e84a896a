"""The exec extension, through the example plugin and a service that only runs commands."""

import hashlib
import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sandhost
from conftest import eventually
from hosted_service import FAULTS, hosted_service
from rigs import outcome

SLOW = pytest.mark.slow
KINDS = {
    "usual": {},
    "one_at_a_time": {"one_at_a_time": True},
    "kills_background": {"kills_background": True},
}


def host_on(service, options=None, **settings):
    backend = {**service.backend(**options or {}), "pool": 0}
    config = {"default_backend": "it", "backends": {"it": backend}, "timeout": "5m"}
    return sandhost.Host(config={**config, **settings})


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, seed, marks=[SLOW] if seed or kind == "one_at_a_time" else [])
        for kind in KINDS
        for seed in range(6)
    ],
)
def test_each_cell_runs_once_whatever_befalls_the_commands(kind, seed):
    behaviour = {"seed": seed, "fault_rate": 0.06, "delay": 0.005, "keeps_tail": seed % 2}
    seeded = random.Random(seed)
    with hosted_service(**behaviour, **KINDS[kind]) as service:
        with host_on(service) as host, host.session(language="bash") as session:
            cells = 0
            while cells < 10 or min(service.counts[fault] for fault in FAULTS) < 2:
                word = seeded.randbytes(seeded.choice([1, 300, 9000])).hex()
                result = session.run(f"echo {cells} >>log; echo {word}")
                assert (result.status, result.stdout) == ("ok", word + "\n")
                cells += 1
            assert session.read_file("log").split() == [b"%d" % each for each in range(cells)]
        assert service.sandboxes == {}


@pytest.mark.parametrize("size", [3 << 20, pytest.param(100 << 20, marks=SLOW)])
def test_a_large_file_gets_through_both_ways(size):
    content = random.Random(size).randbytes(size)
    with (
        hosted_service(fault_rate=0.02) as service,
        host_on(service) as host,
        host.session(language="bash") as session,
    ):
        session.write_file("data", content)
        assert (
            session.run("sha256sum data").stdout.split()[0] == hashlib.sha256(content).hexdigest()
        )
        assert session.read_file("data") == content
        assert service.counts["POST"] < 60 + size / 40_000


@pytest.mark.parametrize("keeps_tail", [False, True])
def test_limits_that_the_plugin_has_not_declared_are_found(keeps_tail):
    text = random.Random(0).randbytes(4000).hex()
    with (
        hosted_service(max_output=3000, max_command=4000, keeps_tail=keeps_tail) as service,
        host_on(service) as host,
    ):
        assert host.run(f"echo {text}", language="bash").stdout == text + "\n"


@pytest.mark.parametrize("kind", ["usual", pytest.param("one_at_a_time", marks=SLOW)])
def test_an_idle_session_lives_on_few_commands(kind):
    with (
        hosted_service(**KINDS[kind]) as service,
        host_on(service, lease="4s") as host,
        host.session(language="bash") as session,
    ):
        session.run("x=42")
        before, began = service.counts["POST"], time.monotonic()
        time.sleep(5)
        commands, seconds = service.counts["POST"] - before, time.monotonic() - began
        # This lease has a heartbeat each second.
        assert commands <= (3 if kind == "usual" else 5) * seconds
        assert session.run("echo $x").stdout == "42\n"


def test_a_cell_outlives_an_outage(caplog):
    caplog.set_level(logging.INFO, "sandhost")
    with (
        hosted_service() as service,
        host_on(service) as host,
        host.session(language="bash") as session,
    ):
        cell = session.start("echo ran >>log; touch begun; seq 40000; sleep 1; cat log")
        eventually(lambda: list(service.folder.glob("*/var/tmp/*/workspace/begun")))
        service.is_down = True
        eventually(lambda: service.counts["down"] > 4)
        service.is_down = False
        assert cell.wait().stdout.split() == [*map(str, range(1, 40001)), "ran"]
        assert "was resumed" in caplog.text


def test_an_outage_past_the_lease_loses_the_cell_and_says_why():
    with (
        hosted_service() as service,
        host_on(service, lease="3s") as host,
        host.session(language="bash") as session,
    ):
        service.is_down = True
        result = outcome(session, "true")
        service.is_down = False
        assert result.status == "lost"
        assert "down for maintenance" in result.error.message


@pytest.mark.parametrize(
    ("ending", "reason"), [("guest", "its guest has exited"), ("sandbox", "no such sandbox")]
)
def test_code_is_not_run_again_when_its_sandbox_ends(ending, reason):
    with hosted_service() as service, host_on(service) as host:
        code = "touch begun; " + ("kill -9 $PPID" if ending == "guest" else "sleep 600")
        run = host.start(code, language="bash")
        if ending == "sandbox":
            eventually(lambda: list(service.folder.glob("*/var/tmp/*/workspace/begun")))
            service.remove(*service.sandboxes)
        result = run.wait()
        assert (result.status, result.attempts) == ("lost", 1)
        assert reason in result.error.message


def test_requests_that_arrive_again_after_the_guest_has_ended_run_no_code():
    with hosted_service(keeps_sandboxes=True) as service:
        with host_on(service) as host:
            assert host.run("echo ran >>/tmp/log; kill -9 $PPID", language="bash").status == "lost"
        (sandbox,) = service.sandboxes.values()
        assert any(each[0] == "write" and b"/tmp/log" in each[2] for each in service.history)
        for request in service.history:
            sandbox.ask(*request)
        assert (sandbox.folder / "tmp/log").read_text() == "ran\n"


def test_a_sandbox_in_which_the_guest_cannot_live_names_the_cure():
    with (
        hosted_service(kills_background=True) as service,
        host_on(service, {"kills_background": False}, retry={"attempts": 1}) as host,
    ):
        result = outcome(host, "sleep 1", language="bash")
        assert result.status in ("lost", "unavailable")
        assert "SANDHOST_EXEC_KILLS_BACKGROUND" in result.error.message


def test_terms_that_cannot_work_are_refused_and_leave_no_sandbox():
    with hosted_service(one_at_a_time=True, kills_background=True) as service:
        with host_on(service) as host:
            assert "cannot go together" in outcome(host).error.message
        assert service.sandboxes == {}


def test_many_sandboxes_wait_at_once_and_delay_no_other():
    with hosted_service() as service, host_on(service) as host, ThreadPoolExecutor(8) as threads:
        sessions = list(threads.map(lambda _: host.session(language="bash"), range(8)))
        results = threads.map(lambda each: sessions[each].run(f"echo {each}"), range(8))
        assert [int(each.stdout) for each in results] == list(range(8))


def test_an_engine_that_runs_one_command_at_a_time_streams_both_ways():
    with hosted_service(one_at_a_time=True) as service, host_on(service) as host:
        run = host.start(
            "sleep 1; echo ready; read word; echo $word", language="bash", stream_input=True
        )
        assert run.read().data == b"ready\n"
        run.write(b"42\n")
        run.close_input()
        assert run.wait().stdout.endswith("42\n")
