"""What code finds in an OpenShell sandbox: its image, its processes and the policy in force."""

import json
import signal

import pytest
import test_openshell
from conftest import cli, eventually
from rigs import config_for

pytestmark = pytest.mark.openshell

SLEEP = "import time; print('up', flush=True); time.sleep(600)"
gateway, newest = test_openshell.gateway, test_openshell.newest

STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"


def run_cli(gateway, folder, *words, **options):
    config = config_for("openshell", {"endpoint": gateway.endpoint, **options})
    (folder / "c.json").write_text(json.dumps(config))
    return cli("run", "--config", folder / "c.json", *words)


@newest
def test_the_broker_can_identify_the_code_although_the_code_cannot_open_the_guest(gateway):
    with gateway.host() as host:
        result = host.run("""
import os, socket
broker = socket.socket(socket.AF_UNIX)
broker.connect("\\0identify")
print(*map(os.path.basename, broker.recv(4096).decode().split()))
for name in "mem", "fd/0", "fd/1":
    try: os.open(f"/proc/{os.getppid()}/{name}", os.O_RDONLY); print("opened", name)
    except OSError: pass
os.mkdir("a"); os.mkdir("b"); os.rename("a", "b/a")""")
    assert (result.stdout, result.status) == ("python3.11 sandhost-guest\n", "ok")


@newest
def test_signals_and_timeouts_reach_children_where_groups_cannot_be_signalled(gateway):
    with gateway.host() as host, host.session() as session:
        assert session.run("import os; os.kill(0, 0)").error.name == "PermissionError"
        # The shell waits for its child before it runs the trap.
        waiting = "trap 'echo $?' TERM; sh -c 'echo up; exec sleep 600'"
        running = session.start(waiting, language="sh")
        next(iter(running))
        running.signal(signal.SIGTERM)
        assert running.wait().stdout == "up\n143\n"
        late = "sleep 600 & echo $! >pid; wait"
        assert session.run(late, language="sh", timeout=2).status == "timeout"
        eventually(lambda: session.run("kill -0 $(cat pid)", language="sh").status == "error")


def test_code_has_the_images_environment(gateway):
    with gateway.host(image="venv") as host:
        found = json.loads(host.run(PRINT_ENVIRONMENT).stdout)
        assert host.run("in-venv", language="sh").status == "ok"
    wanted = {
        "PATH": f"/tmp/.local/bin:/opt/venv/bin:{STANDARD_PATH}",
        "VIRTUAL_ENV": "/opt/venv",
        "GREETING": "two\nlines, 'quoted' $HOME *",
        "dotted.name": "",
        "FROM_PROFILE": "yes",
        "HOME": "/tmp",
    }
    assert {name: found.get(name) for name in wanted} == wanted
    assert {"SHLVL", "PWD", "OLDPWD", "_", "OPENSHELL_ENDPOINT"}.isdisjoint(found)
    with gateway.host(image="profile-path") as host:
        path = host.run("echo $PATH", language="sh").stdout
    assert path == f"/tmp/.local/bin:/opt/tools:{STANDARD_PATH}\n"


@pytest.mark.parametrize("gateway", ["0.0"], indirect=True)
def test_the_fd_that_the_supervisor_leaks_does_not_reach_the_code(gateway):
    with gateway.host() as host:
        listing = host.run("ls -l /proc/self/fd/", language="sh").stdout
    assert " 0 -> " in listing
    assert "net:" not in listing


@newest
def test_openshells_minimal_image_is_replaced_once(gateway):
    with gateway.host(image=None) as host:
        assert host.run("print(1)").stdout == "1\n"
        gateway.set("image", "missing")
        assert host.run("print(2)").stdout == "2\n"
    assert gateway.created()["spec"]["template"]["image"] == "docker.io/library/python:3.11-slim"


@newest
def test_an_image_that_somebody_chose_is_kept(gateway, tmp_path):
    gateway.set("image", "no-python")
    assert run_cli(gateway, tmp_path, "-l", "sh", "-c", "echo hi").stdout == "hi\n"
    advice = run_cli(gateway, tmp_path, "-c", "print(1)").stderr
    assert "no-python, has no python3; to run Python, set the option `image` to" in advice
    minimal = "nvcr.io/nvidia/base/ubuntu:24.04"
    assert "cannot start 'python3'" in gateway.failure(image=minimal)


@newest
def test_the_guest_is_chosen_by_the_sandboxs_architecture(gateway):
    assert "'s390x'" in gateway.failure(image="s390x")
    assert "machine 62;" in gateway.failure(image="x86_64")
    assert "machine 183;" in gateway.failure(image="aarch64")


def test_a_global_policy_is_refused_unless_it_is_accepted(gateway):
    gateway.set("global", "yes")
    assert "has a global policy" in gateway.failure()
    with gateway.host(accept_gateway_policy=True) as host:
        assert host.run("print(1)").stdout == "1\n"


@newest
def test_a_gateway_that_does_not_say_which_policy_is_in_force_is_refused(gateway):
    gateway.set("faults", [{"method": "GetSandboxConfig", "code": "PERMISSION_DENIED"}])
    assert "`config:read`" in gateway.failure()


@newest
def test_a_global_policy_that_comes_later_ends_the_running_sandboxes(gateway):
    with gateway.host() as host:
        runs = [host.start(SLEEP, timeout=120) for _ in range(2)]
        for running in runs:
            next(iter(running))
        gateway.set("global", "yes")
        for running in runs:
            assert "has a global policy" in running.wait().error.message


@pytest.mark.slow
@newest
def test_sandboxes_end_if_the_gateway_stops_saying_which_policy_is_in_force(gateway, caplog):
    with gateway.host() as host:
        running = host.start(SLEEP, timeout=120)
        next(iter(running))
        gateway.set("faults", [{"method": "GetSandboxConfig", "code": "PERMISSION_DENIED"}] * 6)
        result = running.wait()
    assert (result.status, "`config:read`" in result.error.message) == ("lost", True)
    assert "it is not known whether a global policy is in force" in caplog.text


def test_a_policy_that_the_supervisor_rejects_is_an_error(gateway, tmp_path):
    (tmp_path / "policy.yaml").write_text("version: 1")
    gateway.set("rejected", "rule 3 is ambiguous")
    assert "rule 3 is ambiguous" in gateway.failure(policy=tmp_path / "policy.yaml")
