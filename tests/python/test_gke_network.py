"""How the gke backend proves that a sandbox has no network. Every address is the rig's own."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import pytest
from api_server_proxy import answer
from conftest import ROOT, SANDHOST
from gke_cluster import both_modes
from rigs import output

pytestmark = pytest.mark.gke


CLUSTER_IP, ENDPOINT = "10.96.0.1", "10.95.0.1"


@contextlib.contextmanager
def firewall(*arguments):
    enforce = ROOT / "tests/rigs/gke/enforce"
    try:
        output(enforce, *arguments)
        yield
    finally:
        output(enforce, "reject")


@contextlib.contextmanager
def relay(*command):
    """Runs a socat command from when it listens until the block ends."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as socat:
        try:
            assert any("listening on" in line for line in socat.stderr)
            yield
        finally:
            socat.terminate()


def reach(address):
    return f"import socket; socket.create_connection(('{address}', 443), 0.2)"


def canary_note(config, folder, *wrapper):
    (folder / "doctor.json").write_text(json.dumps(config))
    command = [SANDHOST, "doctor", "--json", "--config", folder / "doctor.json", "--backend", "it"]
    return json.loads(output(*wrapper, *command))["notes"][-1]


@both_modes
def test_code_runs_where_packets_are_dropped(cluster, mode):
    with firewall("drop"):
        assert cluster.outcome(mode, code=reach(ENDPOINT)).error.name == "TimeoutError"


@both_modes
def test_an_open_network_is_refused_though_the_cluster_ip_is_dead(cluster, mode):
    with firewall("accept", CLUSTER_IP):
        code = f"{reach(ENDPOINT)}; print('open'); {reach(CLUSTER_IP)}"
        unchecked = cluster.outcome(mode, code=code, network="unenforced")
        refused = cluster.outcome(mode, runtime_class="gvisor")
    assert (unchecked.stdout, unchecked.error.name) == ("open\n", "TimeoutError")
    assert (refused.status, refused.stdout) == ("rejected", "")
    assert f"can reach the canary {ENDPOINT}:443" in refused.error.message
    assert "`network: unenforced`" in refused.error.message


def test_an_open_network_is_refused_if_only_the_cluster_ip_answers(cluster):
    with firewall("accept", ENDPOINT):
        assert f"can reach the canary {CLUSTER_IP}:443" in cluster.outcome().error.message


def test_a_canary_must_be_an_address(cluster):
    assert "not an IP address" in cluster.outcome(canary="nonsense").error.message


def test_doctor_says_what_was_shown(cluster, tmp_path):
    assert canary_note(cluster.config(), tmp_path) == (
        f"code runs only if its sandbox cannot reach {ENDPOINT}:443, where the cluster lists its "
        "API server as ready; nor the API server's ClusterIP"
    )
    own = canary_note(cluster.config(canary=f"{ENDPOINT}:443"), tmp_path)
    assert own.endswith("from the option `canary`; nothing has shown that it answers")


def test_a_user_without_the_canarys_role_has_other_evidence(cluster, tmp_path):
    user = {"client-certificate": "user.pem", "client-key": "user.key"}
    user = {key: str(cluster.state / name) for key, name in user.items()}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "k", user, server=f"https://{ENDPOINT}")
    note = canary_note(cluster.config(kubeconfig=kubeconfig), tmp_path, *cluster.in_network())
    assert f"{ENDPOINT}:443, which the API server gives as its own address" in note
    assert f"{ENDPOINT}:443, where the API server has just answered this host" in note


@both_modes
def test_no_pod_is_made_unless_an_address_is_shown_to_answer(cluster, proxied, mode):
    def nothing_is_ready(line, fetch):
        if "/endpointslices/" in line:
            return answer(200, re.sub(r'"ready": ?true', '"ready":false', fetch()))
        return None

    kubeconfig, seen = proxied(mode, nothing_is_ready)
    result = cluster.outcome(mode, kubeconfig=kubeconfig)
    assert result.status == "rejected"
    assert "no address is shown to answer" in result.error.message
    assert [line for line in seen if line.startswith("POST")] == []


@pytest.mark.parametrize("may_list", [True, False], ids=["slice", "api"])
def test_the_hosts_own_route_is_enough_only_in_a_pod(cluster, proxied, tmp_path, may_list):
    def nothing_is_usable(line, fetch):
        if "/endpointslices/" in line:
            return answer(200, "{}") if may_list else answer(403)
        return answer(200, fetch().replace(ENDPOINT, "api.test")) if " /api " in line else None

    # Loopback is never a canary, so the host reaches the proxy at an address in the rig's network.
    kubeconfig, seen = proxied("pool", nothing_is_usable)
    server = json.loads(Path(kubeconfig).read_text())["clusters"][0]["cluster"]["server"]
    socat, bridge = ["socat", "-d", "-d"], tmp_path / "s"
    listen = f"TCP-LISTEN:8080,bind={ENDPOINT},fork,reuseaddr"
    kubeconfig = cluster.write_kubeconfig(tmp_path / "k", {}, server=f"http://{ENDPOINT}:8080")
    config = cluster.config(kubeconfig=kubeconfig)
    (tmp_path / "c.json").write_text(json.dumps(config))
    run = cluster.in_network("env", "-i", SANDHOST, "run", "--config", tmp_path / "c.json")
    in_pod = cluster.in_network("env", "-i", f"KUBERNETES_SERVICE_HOST={CLUSTER_IP}")
    with (
        relay(*socat, f"UNIX-LISTEN:{bridge},fork", server.replace("http://", "TCP:")),
        relay(*cluster.in_network(*socat, listen, f"UNIX-CONNECT:{bridge}")),
    ):
        refused = subprocess.run([*run, "-c", "1"], input="", capture_output=True, text=True)
        assert "no address is shown to answer" in refused.stderr
        assert [line for line in seen if line.startswith("POST")] == []
        note = canary_note(config, tmp_path, *in_pod)
    assert f"cannot reach {ENDPOINT}:8080, where the API server has just answered" in note
