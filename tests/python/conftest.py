"""The fixtures and helpers that most of the Python tests use."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import sandhost

ROOT = Path(__file__).resolve().parents[2]
SANDHOST = str(ROOT / "build/bin/sandhost")

pytest_plugins = ["both_hosts", "gke_cluster"]


@pytest.fixture(autouse=True, scope="session")
def isolated_environment(tmp_path_factory):
    """Keeps the tests away from the user's own config, engines and clusters."""
    os.environ.pop("SANDHOST_CONFIG", None)
    os.environ.pop("SANDHOST_TOKEN", None)
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["PATH"] = (
        f"{Path(sys.executable).parent}:{Path(SANDHOST).parent}:{os.environ['PATH']}"
    )
    os.environ["PYTHONPATH"] = f"{ROOT / 'python'}:{ROOT / 'tests/python'}"
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    os.environ["DOCKER_HOST"] = "unix:///nonexistent/docker.sock"
    os.environ["DOCKER_CONFIG"] = str(tmp_path_factory.mktemp("docker"))
    os.environ["KUBECONFIG"] = "/nonexistent/kubeconfig"
    for name in ("GATEWAY", "GATEWAY_ENDPOINT", "WORKSPACE"):
        os.environ.pop(f"OPENSHELL_{name}", None)
    os.environ["OPENSHELL_SYSTEM_GATEWAY_DIR"] = "/nonexistent"


@pytest.fixture(autouse=True, scope="module")
def own_session_store(isolated_environment, tmp_path_factory):
    """Keeps one module's durable sessions out of the next one's listings."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def host():
    with sandhost.Host() as opened:
        yield opened


@pytest.fixture(scope="module", params=["embedded", "remote"])
def config(request):
    """Runs a test twice: with a host in this process, and through a server."""
    from serving import serving

    if request.param == "embedded":
        yield None
        return
    with serving() as served:
        yield sandhost.Server(served.address)


def cli(*arguments, input="", **options):
    """Runs `sandhost`, and returns the completed process whether or not it succeeded."""
    command = [SANDHOST, *map(str, arguments)]
    return subprocess.run(
        command, input=input, capture_output=True, text=True, timeout=120, **options
    )


def python(code, *arguments, **options):
    """Runs code in a new interpreter, outside any sandbox, and asserts that it succeeds."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done


def is_running(command):
    """Returns whether any process has exactly this command line."""
    wanted = command.replace(" ", "\0").encode() + b"\0"
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if path.read_bytes() == wanted:
                return True
        except OSError:
            continue
    return False


def eventually(condition, seconds=90):
    """Waits until `condition()` is true, and fails the test if it never is."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
