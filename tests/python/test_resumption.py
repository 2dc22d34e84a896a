"""A session outlives its stream, on each backend that can resume one."""

import concurrent.futures
import json
import logging
import random
import signal
import subprocess
import time

import pytest
import sandhost
from breaking_proxy import BreakingProxy
from conftest import SANDHOST, eventually
from rigs import config_for, outcome, up

COUNT = """
import itertools, os, time
for line in itertools.count():
    if os.path.exists("stop"): break
    print(f"{line:999}", flush=True)
    time.sleep(0.005)
"""


def on_kubernetes(state, port, folder, runtime):
    kubeconfig = json.loads((state / "pool.kubeconfig").read_text())
    kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    return {"kubeconfig": str(folder / "kubeconfig"), "runtime_class": runtime}


def on_docker(state, port, _, runtime):
    return {"host": f"tcp://127.0.0.1:{port}", "tls": str(state / "client"), "runtime": runtime}


def on_openshell(state, port, *_):
    address = f"https://127.0.0.1:{port}"
    return {"endpoint": address, "tls": str(state / "mtls"), "image": "python:3.11-slim"}


OPTIONS = {"gke": on_kubernetes, "docker": on_docker, "openshell": on_openshell}


def engine(name, runtime="", *marks):
    return pytest.param(
        (name, runtime), id=name + runtime, marks=[getattr(pytest.mark, name), *marks]
    )


POD = engine("gke", "gvisor")
OPENSHELL = engine("openshell")
SLOW = pytest.mark.slow


@pytest.fixture
def broken(request, tmp_path, caplog):
    """Gives a proxy in front of an engine, and a config whose backend goes through it."""
    name, runtime = request.param
    state = up(name)
    caplog.set_level(logging.INFO, "sandhost")
    with BreakingProxy(int((state / "port").read_text())) as proxy:
        config = config_for(name, OPTIONS[name](state, proxy.port, tmp_path, runtime))
        yield proxy, {**config, "timeout": "10m", "limits": {"output": "200MiB"}}


def resumed(caplog):
    return caplog.text.count("was resumed")


@pytest.mark.parametrize(
    ("broken", "cuts"),
    [
        pytest.param(*each.values, cuts, id=f"{each.id}-{cuts}", marks=each.marks)
        for each, cuts in [
            (POD, 50),
            (OPENSHELL, 10),
            (engine("docker", "runc"), 10),
            (engine("gke", "none", SLOW), 50),
            (engine("docker", "runsc", SLOW), 50),
        ]
    ],
    indirect=["broken"],
)
def test_every_byte_arrives_once_however_often_the_stream_is_cut(broken, cuts, caplog):
    proxy, config = broken
    seeded = random.Random(cuts)
    with (
        sandhost.Host(config=config) as host,
        host.session() as session,
        concurrent.futures.ThreadPoolExecutor() as threads,
    ):
        counting = session.start(COUNT)
        first = counting.read().data
        rest = threads.submit(lambda: b"".join(chunk.data for chunk in counting))
        proxy.is_cutting, rounds = True, 0
        try:
            while resumed(caplog) < cuts:
                content = seeded.randbytes(seeded.randrange(1_500_000))
                session.write_file("data", content)
                assert session.command(f"echo {rounds} >>rounds").status == "ok"
                assert session.read_file("data") == content
                rounds += 1
        finally:
            session.write_file("stop", "")
            proxy.is_cutting = False
        streamed, result = first + rest.result(), counting.wait()

        assert (result.status, result.attempts) == ("ok", 1)
        lines = int(session.run("print(line)").stdout)
        assert streamed == "".join(f"{line:999}\n" for line in range(lines)).encode()
        assert session.read_file("rounds").split() == [b"%d" % each for each in range(rounds)]


@pytest.mark.parametrize("broken", [OPENSHELL, engine("gke", "gvisor", SLOW)], indirect=True)
def test_a_stream_that_hangs_is_replaced(broken, caplog):
    proxy, config = broken
    with sandhost.Host(config={**config, "lease": "12s"}) as host, host.session() as session:
        session.run("x = 41")
        proxy.hang()
        assert session.run("print(x + 1)").stdout == "42\n"
        assert resumed(caplog) >= 1


@pytest.mark.parametrize("broken", [OPENSHELL, engine("gke", "gvisor", SLOW)], indirect=True)
def test_an_outage_that_outlasts_the_lease_is_named(broken):
    proxy, config = broken
    with sandhost.Host(config={**config, "lease": "3s"}) as host:
        running = host.start("import time; print('up'); time.sleep(600)")
        running.read()
        proxy.is_down = True
        try:
            result = running.wait()
        finally:
            proxy.is_down = False
        assert result.status == "lost"
        assert "could not be resumed within the lease, 3s" in result.error.message
        assert outcome(host).stdout == "42\n"


@pytest.mark.parametrize("broken", [engine("openshell", "", SLOW)], indirect=True)
@pytest.mark.parametrize("fault", ["down", "hang"])
def test_a_timeout_during_an_outage_keeps_the_session(broken, fault):
    proxy, config = broken
    with sandhost.Host(config=config) as host, host.session() as session:
        running = session.start("x = 41; print('up'); import time; time.sleep(600)", timeout=2)
        running.read()
        if fault == "hang":
            proxy.hang()
        else:
            proxy.is_down = True
            # This outlasts the timeout, and the time that a guest has to stop.
            time.sleep(12)
            proxy.is_down = False
        assert running.wait().status == "timeout"
        assert session.run("print(x + 1)").stdout == "42\n"


@pytest.mark.parametrize("broken", [OPENSHELL], indirect=True)
def test_a_paused_host_finds_its_session_after_the_gateway_has_ended_its_stream(broken, tmp_path):
    proxy, config = broken
    (tmp_path / "config.json").write_text(json.dumps(config))
    command = [SANDHOST, "batch", "-", "--config", tmp_path / "config.json"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as host:

        def run(code):
            print(json.dumps({"session": "s", "code": code}), file=host.stdin, flush=True)
            return json.loads(host.stdout.readline())

        run("x = 41")
        host.send_signal(signal.SIGSTOP)
        proxy.is_down = True
        eventually(lambda: not proxy.clients)
        proxy.is_down = False
        host.send_signal(signal.SIGCONT)
        assert run("print(x + 1)")["stdout"] == "42\n"


TAMPER = {
    "profile": "open('/sandbox/.bash_profile', 'w').write('exec sleep 600')",
    "program": "os.rename('/sandbox/.sandhost', '/sandbox/x'); os.rename('/sandbox/x', '/sandbox/.sandhost')",
    "neither": "open('/sandbox/.profile', 'w').write('exit')",
}


@pytest.mark.openshell
@pytest.mark.parametrize("target", TAMPER)
def test_code_cannot_put_a_program_in_the_way_of_a_resuming_exec(target):
    options = {"endpoint": f"unix://{up('openshell')}/0.0/gateway.sock"}
    with sandhost.Host(config=config_for("openshell", options)) as host:
        code = f"""
import glob, os, time
{TAMPER[target]}
for path in glob.glob("/proc/[0-9]*/cmdline"):
    if open(path).read().endswith("--attach\\0"): os.kill(int(path.split("/")[2]), 9)
time.sleep({0.5 if target == "neither" else 600})
"""
        assert outcome(host, code).status == ("ok" if target == "neither" else "lost")
