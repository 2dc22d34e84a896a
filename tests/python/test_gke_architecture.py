"""How the gke backend chooses the guest by the node's CPU architecture.

The rig's node is amd64. An arm64 node is only an object in the API, so its pods never start.
"""

import base64
import contextlib
import json
import re

import pytest
from api_server_proxy import answer
from conftest import cli, eventually
from gke_cluster import both_modes, described

pytestmark = pytest.mark.gke


ARCHITECTURE = "kubernetes.io/arch"
ELF_MACHINES = {62: "amd64", 183: "arm64"}
NOT_READY = [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]


@contextlib.contextmanager
def arm_node(cluster, **labels):
    """Adds a node with the labels and the taint that GKE gives an Arm node."""
    real = json.loads(cluster.kubectl("get", "node/rig", "-ojson"))
    taint = {"key": ARCHITECTURE, "value": "arm64", "effect": "NoSchedule"}
    status = {
        "capacity": {"cpu": "4", "memory": "8Gi", "pods": "10"},
        "nodeInfo": {**real["status"]["nodeInfo"], "architecture": "arm64"},
    }
    node = described("Node", "arm", spec={"taints": [taint]}, status=status)
    node["metadata"]["labels"] = {ARCHITECTURE: "arm64", "kubernetes.io/os": "linux", **labels}
    with cluster.having(node):
        yield


def guest_of(cluster, pod):
    """Returns the architecture of the program that a pod mounts as its guest."""
    name = pod["spec"]["volumes"][0]["configMap"]["name"]
    stored = json.loads(cluster.kubectl("get", "configmap", name, "-ojson"))
    return ELF_MACHINES[base64.b64decode(stored["binaryData"]["sandhost-guest"])[18]]


def with_arm_control_plane(line, fetch):
    return answer(200, fetch().replace("amd64", "arm64")) if "/version" in line else None


@both_modes
def test_a_wrong_guess_costs_one_pod_once_and_gc_removes_its_guest(
    cluster, proxied, tmp_path, mode
):
    kubeconfig, seen = proxied(mode, with_arm_control_plane)
    with cluster.host(mode, kubeconfig=kubeconfig) as host:
        results = [host.run("print(6*7)") for _ in range(2)]
    assert [(result.stdout, result.attempts) for result in results] == [("42\n", 1)] * 2
    assert sum(bool(re.match(r"POST \S+/(pods|jobs) ", line)) for line in seen) == 3

    eventually(lambda: cluster.made() == [])
    (tmp_path / "c.json").write_text(json.dumps(cluster.config(mode)))
    collected = cli("gc", "--config", tmp_path / "c.json").stdout
    assert collected.count("removed configmap sandhost-guest-") >= 2


def test_with_an_image_the_first_guess_is_this_machines_architecture(cluster, proxied):
    kubeconfig, seen = proxied("pool", with_arm_control_plane)
    result = cluster.outcome(kubeconfig=kubeconfig, image="python:3.11-slim")
    assert (result.stdout, result.attempts) == ("42\n", 1)
    assert sum(bool(re.match(r"POST \S+/pods ", line)) for line in seen) == 1


def test_a_cordoned_node_causes_no_change_of_architecture(cluster, proxied):
    def is_tainted():
        return "unschedulable" in cluster.kubectl("get", "node/rig", "-ojsonpath={.spec.taints}")

    kubeconfig, seen = proxied("pool", lambda *_: None)
    cluster.kubectl("cordon", "rig")
    try:
        eventually(is_tainted)
        result = cluster.outcome(kubeconfig=kubeconfig)
    finally:
        cluster.kubectl("uncordon", "rig")
        eventually(lambda: not is_tainted())
    assert (result.status, result.attempts) == ("unavailable", 2)
    assert "were unschedulable" in result.error.message
    assert "arm64" not in result.error.message
    # Each attempt makes one pod, where a change of architecture would make two.
    assert sum(bool(re.match(r"POST \S+/pods ", line)) for line in seen) == 2


@pytest.mark.parametrize(
    ("mode", "labels"),
    [
        ("pool", {"pool": "arm"}),
        ("job", {"pool": "arm"}),
        ("job", {"cloud.google.com/compute-class": "arm"}),
    ],
)
def test_an_arm_node_gets_the_arm_guest(cluster, mode, labels):
    def placed():
        return [pod for pod in cluster.made("pods") if pod["spec"].get("nodeName") == "arm"]

    options = {"node_selector": labels, "tolerations": NOT_READY}
    with cluster.host(mode, **options) as host, arm_node(cluster, **labels):
        running = host.start("pass")
        eventually(placed)
        architecture = guest_of(cluster, placed()[0])
        running.cancel()
    assert architecture == "arm64"


@both_modes
def test_in_a_compute_class_the_node_is_asked(cluster, proxied, mode):
    def arm_at_first(line, fetch):
        if "/nodes/" in line and not any("/nodes/" in each for each in seen[:-1]):
            return answer(200, fetch().replace("amd64", "arm64"))
        return None

    label = "cloud.google.com/compute-class"
    kubeconfig, seen = proxied(mode, arm_at_first)
    cluster.kubectl("label", "node/rig", f"{label}=mixed")
    try:
        result = cluster.outcome(mode, kubeconfig=kubeconfig, node_selector={label: "mixed"})
    finally:
        cluster.kubectl("label", "node/rig", f"{label}-")
    # The second pod is for arm64, and the third is for the node as it really is.
    assert (result.stdout, result.attempts) == ("42\n", 1)
    assert sum("/nodes/" in line for line in seen) == 3


@pytest.mark.slow
def test_a_silent_autoscaler_is_asked_for_the_other_architecture_next(cluster, proxied):
    kubeconfig, _ = proxied("pool", with_arm_control_plane)
    result = cluster.outcome("pool", {"start_timeout": 10}, kubeconfig=kubeconfig, autoscaling=True)
    assert (result.stdout, result.attempts) == ("42\n", 2)


def test_a_selected_architecture_is_the_only_one_tried(cluster):
    result = cluster.outcome(node_selector={ARCHITECTURE: "arm64"})
    assert (result.status, "no node can take the pod" in result.error.message) == (
        "unavailable",
        True,
    )
