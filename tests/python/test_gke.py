"""The gke backend, on a real cluster, under the Roles in config/kubernetes/."""

import contextlib
import itertools
import json
import os
import queue
import re
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest
from api_server_proxy import answer
from conftest import ROOT, SANDHOST, cli, eventually
from gke_cluster import SLEEP, begin, both_modes, described
from rigs import assert_var_tmp_is_fresh_and_runs_programs, outcome, output, stopped

pytestmark = pytest.mark.gke


@both_modes
def test_a_pod_is_hardened_and_placed(cluster, mode):
    toleration = {"key": "team", "operator": "Exists"}
    options = {"runtime_class": "gvisor", "tolerations": [toleration], "pull_secrets": ["mine"]}
    limits = {"limits": {"memory": "256MiB", "cpus": 1}}
    with cluster.host(
        mode, limits, node_selector={"kubernetes.io/hostname": "rig"}, **options
    ) as host:
        running = begin(host)
        made = {each["kind"]: each for each in cluster.made()}
        running.cancel()
    pod = made["Pod"]["spec"]
    assert (pod["runtimeClassName"], pod["automountServiceAccountToken"]) == ("gvisor", False)
    assert pod["tolerations"][0] == toleration
    assert pod["tolerations"][1]["key"] == "sandbox.gke.io/runtime"
    assert pod["imagePullSecrets"] == [{"name": "mine"}]
    [container] = pod["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["resources"] == {
        "limits": {"cpu": "1", "memory": str(512 << 20)},
        "requests": {"cpu": "100m", "memory": str(256 << 20)},
    }
    if mode == "job":
        job = made["Job"]
        assert job["spec"]["backoffLimit"] == 0
        assert job["spec"]["activeDeadlineSeconds"] > 600
        assert job["spec"]["ttlSecondsAfterFinished"] > 0
        assert made["ConfigMap"]["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]


def test_each_role_serves_only_its_mode(cluster):
    for mode, other, verb in ("pool", "job", 'create resource "pods"'), ("job", "pool", "jobs"):
        result = cluster.outcome(mode, kubeconfig=f"{cluster.state}/{other}.kubeconfig")
        assert result.status == "unavailable"
        assert verb in result.error.message
        assert "rbac.yaml" in result.error.message


def test_a_claim_is_mounted_read_only(cluster):
    data = cluster.state / "data"
    data.mkdir(exist_ok=True)
    (data / "f").write_text("text")
    (data / "f").chmod(0o666)
    name, size = f"data-{time.time_ns()}", {"storage": "1Mi"}
    modes = {"accessModes": ["ReadOnlyMany"]}
    volume = {**modes, "capacity": size, "hostPath": {"path": str(data)}}
    claim = {**modes, "resources": {"requests": size}, "volumeName": name}
    with cluster.having(
        described("PersistentVolume", name, spec=volume),
        described("PersistentVolumeClaim", name, spec=claim),
    ):
        cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Bound", f"pvc/{name}")
        code = "print(open('/data/f').read()); open('/data/f', 'w')"
        result = cluster.outcome(code=code, mounts=[{"claim": name, "target": "/data"}])
    assert result.stdout == "text\n"
    assert "Read-only file system" in result.error.message


def test_it_waits_when_told_to_and_lists_again_when_a_watch_expires(cluster, proxied):
    expired = json.dumps({"type": "ERROR", "object": {"code": 410}})
    faults = {
        "POST /api/v1/namespaces/sandboxes/pods": [answer(429, headers="Retry-After: 2\r\n")],
        "watch=1": [answer(200), answer(410), answer(200, expired)],
        "/exec": [answer(429)],
    }
    times = []

    def intercept(line, _):
        if line.startswith("POST") and "/pods" in line:
            times.append(time.monotonic())
        return next((left.pop(0) for key, left in faults.items() if key in line and left), None)

    result = cluster.outcome(kubeconfig=proxied("pool", intercept)[0])
    assert (result.stdout, result.attempts) == ("42\n", 1)
    assert not any(faults.values())
    assert times[1] - times[0] >= 2


def test_a_read_is_repeated_after_a_cut_or_a_server_timeout(cluster, proxied):
    faults = [answer(504, headers="Retry-After: 1\r\n"), "cut"]

    def intercept(line, _):
        fault = faults.pop() if faults and "/pods?labelSelector" in line else None
        if fault == "cut":
            raise ConnectionAbortedError
        return fault

    result = cluster.outcome("job", kubeconfig=proxied("job", intercept)[0])
    assert (result.stdout, result.attempts, faults) == ("42\n", 1, [])


@pytest.mark.parametrize("fault", ["gap", "cut", "denied"])
def test_a_log_is_followed_again_if_cut_and_lost_at_a_gap(cluster, proxied, fault):
    turns = itertools.count()

    def intercept(line, fetch):
        if "/log" not in line or next(turns) > 0:
            return None
        lines = fetch().splitlines(keepends=True)
        if fault == "cut":
            return answer(200, "".join(lines[:3]) + lines[3][:51])
        return (
            answer(403, "no") if fault == "denied" else answer(200, "".join(lines[:2] + lines[3:]))
        )

    kubeconfig, seen = proxied("job", intercept)
    result = cluster.outcome("job", code="print('x' * 99999)", kubeconfig=kubeconfig)
    assert result.status == ("ok" if fault == "cut" else "lost")
    assert (result.stdout == "x" * 99999 + "\n") == result.ok
    assert sum(line.startswith("POST /apis/batch") for line in seen) == 1


@both_modes
def test_a_deleted_pod_is_lost(cluster, mode):
    with cluster.host(mode) as host:
        running = begin(host)
        cluster.kubectl("delete", "pods", "--all", "--wait=false")
        assert running.wait().status == "lost"
        assert host.run("print(1)").stdout == "1\n"


@pytest.mark.slow
def test_the_host_recovers_when_the_api_server_does(cluster):
    def is_up():
        ready = [*cluster.program, "get", "--raw", "/readyz"]
        return subprocess.run(ready, capture_output=True).returncode == 0

    with cluster.host() as pods, cluster.host("job") as jobs:
        code = "import time; print('up'); time.sleep(5); print('end')"
        runs = [host.start(code, timeout=600) for host in (pods, jobs)]
        for running in runs:
            next(iter(running))
        with stopped(cluster.state, "apiserver.pid", signal.SIGKILL, is_up):
            assert outcome(pods).status == "unavailable"
        assert [running.wait().stdout for running in runs] == ["up\nend\n"] * 2
        eventually(lambda: outcome(pods).ok)


def test_a_job_outlives_its_host_only_until_its_timeout_and_gc_pages(cluster, proxied, tmp_path):
    kubeconfig, seen = proxied("job", lambda line, _: line.replace("limit=250", "limit=1"))
    config = tmp_path / "config.json"
    config.write_text(json.dumps(cluster.config("job", kubeconfig=kubeconfig)))
    for code in SLEEP, "import time; print('up'); time.sleep(4); exit(7)":
        command = [SANDHOST, "run", "--config", config, "--timeout", "6s", "-c", code]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as killed:
            assert killed.stdout.readline() == b"up\n"
            killed.kill()

    def exit_codes():
        states = [pod["status"]["containerStatuses"][0]["state"] for pod in cluster.made("pods")]
        return sorted(state.get("terminated", {}).get("exitCode", -1) for state in states)

    eventually(lambda: exit_codes()[0] == 7)
    assert cli("gc", "--config", config).stdout.count("removed job") == 2
    assert any("continue=ey" in line for line in seen)


def without_selectors(line, _):
    return re.sub(r"(label|field)Selector=[^& ]*", "", line)


def users_pod(name, **labels):
    """Describes a pod that is never scheduled, and so costs the node nothing."""
    container = {
        "name": "main",
        "image": "none",
        "resources": {"limits": {"cpu": "1m", "memory": "8Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    security = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {"schedulerName": "none", "securityContext": security, "containers": [container]}
    return {**described("Pod", name, spec=spec), "metadata": {"name": name, "labels": labels}}


@both_modes
def test_a_server_that_ignores_selectors_costs_the_user_nothing(cluster, proxied, tmp_path, mode):
    kubeconfig, seen = proxied(mode, without_selectors)
    config = tmp_path / "config.json"
    config.write_text(
        json.dumps(cluster.config(mode, {"start_timeout": 60}, kubeconfig=kubeconfig))
    )
    labelled = described("ConfigMap", "sandhost-guest-mine")
    labelled["metadata"]["labels"] = {"team": "a"}
    mine = [users_pod("a-pod"), users_pod("sandhost-mine", team="a"), labelled]
    with cluster.having(*mine, described("ConfigMap", "settings")):
        ran = cli("run", "--config", config, "-c", "print(6*7)")
        collected = cli("gc", "--config", config)
    deleted = [line.split()[1].rpartition("/")[2] for line in seen if line.startswith("DELETE")]
    assert [name for name in deleted if not re.match("sandhost-(guest-)?[0-9a-f]{16}", name)] == []
    assert (ran.stdout, collected.returncode) == ("42\n", 0)
    assert "removed configmap sandhost-guest-" in collected.stdout


def test_gc_spares_an_object_that_has_taken_a_listed_name(cluster, proxied, tmp_path):
    ours = described("ConfigMap", "sandhost-guest-0123456789abcdef")
    ours["metadata"]["labels"] = {"sandhost/kind": "guest"}
    name = ours["metadata"]["name"]

    def replace_it_first(line, _):
        if line.startswith("DELETE") and name in line:
            cluster.kubectl("delete", "configmap", name)
            cluster.kubectl("create", "configmap", name, "--from-literal=whose=mine")

    config = tmp_path / "config.json"
    config.write_text(json.dumps(cluster.config(kubeconfig=proxied("pool", replace_it_first)[0])))
    with cluster.having(ours):
        collected = cli("gc", "--config", config)
        assert cluster.kubectl("get", "configmap", name, "-ojsonpath={.data.whose}") == "mine"
    assert (collected.returncode, name in collected.stdout) == (0, False)


def test_a_pod_that_has_taken_a_sandboxes_name_is_spared(cluster):
    with cluster.host() as host:
        session = host.session()
        [pod] = cluster.made("pods")
        name = pod["metadata"]["name"]
        cluster.kubectl("delete", "pod", name, "--force")
        with cluster.having(users_pod(name)):
            session.close()
            host.close()
            assert name in cluster.kubectl("get", "pods", "-oname")


def test_a_job_takes_piped_input_and_ignores_an_idle_pipe(cluster, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(cluster.config("job")))
    code = "import sys; print(len(sys.stdin.read()))"
    assert cli("run", "--config", config, "-c", code, input="x" * 300_000).stdout == "300000\n"
    command = [SANDHOST, "run", "--config", config, "-c", code]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as idle:
        assert idle.stdout.read() == b"0\n"
        assert b"the code saw it as empty" in idle.stderr.read()


def test_a_job_that_has_missed_its_input_is_not_ok(cluster, proxied):
    def write_as_the_job_is_made(line, _):
        if line.startswith("POST /apis/batch"):
            started.get().write("late")

    started = queue.Queue()
    with cluster.host("job", kubeconfig=proxied("job", write_as_the_job_is_made)[0]) as host:
        running = host.start("import sys; print(len(sys.stdin.read()))", stream_input=True)
        started.put(running)
        result = running.wait()
    assert (result.status, result.error.name, result.stdout) == ("error", "InputTooLate", "0\n")


@both_modes
def test_the_command_line_streams_all_output_or_says_that_it_was_cut(cluster, tmp_path, mode):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(cluster.config(mode)))
    done = cli("run", "--config", config, "-c", "print('x' * (3 << 20))")
    is_whole = done.stdout == "x" * (3 << 20) + "\n"
    assert (done.returncode, is_whole) == (0, mode == "pool")
    assert ("output was cut" in done.stderr) == (not is_whole)


@both_modes
def test_the_adk_executor_runs_under_gvisor(cluster, mode):
    from google.adk.code_executors.code_execution_utils import CodeExecutionInput
    from sandhost.adk import SandhostCodeExecutor

    config = cluster.config(mode, runtime_class="gvisor")
    with contextlib.closing(
        SandhostCodeExecutor(config=config, stateful=mode == "pool")
    ) as executor:
        code = "import subprocess; print(subprocess.getoutput('dmesg')); open('f', 'w').write('x')"
        done = executor.execute_code(SimpleNamespace(), CodeExecutionInput(code=code))
    assert "gVisor" in done.stdout
    assert [file.name for file in done.output_files] == ["f"]


SCRIPTED_MODEL = """
import os
from google.adk.models import BaseLlm, LLMRegistry, LlmResponse
from google.genai import types

class Scripted(BaseLlm):
    @classmethod
    def supported_models(cls):
        return ["MY_MODEL"]

    async def generate_content_async(self, request, stream=False):
        text = "```python\\nprint(6*7)\\n```"
        if len(request.contents) > 1:
            text = f"{os.environ['GOOGLE_API_KEY']} got {request.contents[-1].parts[0].text!r}"
        yield LlmResponse(content=types.Content(role="model", parts=[types.Part(text=text)]))

LLMRegistry.register(Scripted)
"""


@pytest.mark.slow
def test_the_guides_agent_runs(cluster, tmp_path):
    guide = (ROOT / "docs/gke-guide.md").read_text()
    (tmp_path / "analyst").mkdir()
    (tmp_path / "analyst/__init__.py").write_text(SCRIPTED_MODEL)
    starts = {
        "sandhost.yaml": "yaml\n(",
        "analyst/agent.py": "py\n(",
        "analyst/.env": "sh\n(GOOGLE",
    }
    for name, start in starts.items():
        (tmp_path / name).write_text(re.search(f"```{start}.*?)```", guide, re.S)[1])
    user = {"token": cluster.token()}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "k", user, server="https://127.0.0.1")
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": os.environ["PYTHONPATH"]}
    env |= {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "KUBECONFIG": kubeconfig}
    command = cluster.in_network("adk", "run", "analyst")
    said = output(*command, input="What is 6*7?\nexit\n", cwd=tmp_path, env=env)
    assert re.search("MY_KEY got .*42", said)


def test_var_tmp_is_writable(cluster):
    with cluster.host() as host:
        assert_var_tmp_is_fresh_and_runs_programs(host)
