"""How the gke backend gets a pod running: what it waits out, and what it reports at once."""

import contextlib
import itertools
import json
import re
import subprocess

import pytest
from api_server_proxy import answer, exec_failure
from conftest import ROOT, SANDHOST, cli, eventually
from gke_cluster import both_modes, described
from rigs import output

pytestmark = pytest.mark.gke


ONCE = {"retry": {"attempts": 1}}
NO_AGENT = "error dialing backend: No agent available"


def creations(seen):
    return sum(bool(re.match(r"POST \S+/(pods|jobs) ", line)) for line in seen)


@contextlib.contextmanager
def broken(part):
    """Breaks a part of the node, and yields a function that mends it early."""
    script = ROOT / "tests/rigs/gke/break"
    try:
        output(script, part)
        yield lambda: output(script, "nothing")
    finally:
        output(script, "nothing")


@both_modes
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"image": "localhost:1/none"}, "cannot pull the image localhost:1/none"),
        ({"image": "absent", "pull": "never"}, "ErrImageNeverPull"),
        ({"node_selector": {"pool": "none"}}, "didn't match Pod's node affinity/selector"),
        ({"node_selector": {"kubernetes.io/arch": "s390x"}}, "CPU architecture 's390x'"),
        ({"runtime_class": "absent"}, 'RuntimeClass "absent" not found'),
        ({"namespace": "sandhost"}, 'cannot get resource "configmaps"'),
        ({"backend": {"limits": {"gpus": 1}}}, "Insufficient nvidia.com/gpu"),
        ({"backend": {"limits": {"cpus": 300}}}, "exceeded quota"),
        ({"context": "absent"}, "no context 'absent'"),
    ],
)
def test_a_pod_that_cannot_start_gives_its_cause(cluster, mode, options, cause):
    result = cluster.outcome(mode, **options)
    assert result.status == "unavailable"
    assert cause in result.error.message
    assert "start_timeout" not in result.error.message


def test_a_runtime_that_no_node_has_is_named(cluster):
    with cluster.having(described("RuntimeClass", "kata", "node.k8s.io/v1", handler="kata")):
        assert 'no runtime for "kata"' in cluster.outcome(runtime_class="kata").error.message


@both_modes
def test_with_autoscaling_it_waits_for_a_node(cluster, mode):
    options = {"node_selector": {"pool": "none"}, "autoscaling": True}
    result = cluster.outcome(mode, {"start_timeout": 1, "retry": {"attempts": 1}}, **options)
    assert result.status == "unavailable"
    assert "start_timeout ran out: no node can take the pod" in result.error.message


@pytest.mark.parametrize(
    ("reason", "message", "waits"),
    [
        ("NotTriggerScaleUp", "1 max node group size reached", True),
        ("NotTriggerScaleUp", "1 in backoff after failed scale-up", True),
        ("NotTriggerScaleUp", "1 node(s) had untolerated taint", False),
        ("FailedCreate", 'Operation cannot be fulfilled on resourcequotas "q"', True),
        ("FailedCreatePodSandBox", "unable to connect to Cilium daemon", True),
        ("FailedCreatePodSandBox", "failed to find runtime handler kata", False),
    ],
)
def test_it_waits_through_events_that_pass(cluster, proxied, reason, message, waits):
    events = answer(200, json.dumps({"items": [{"reason": reason, "message": message}]}))
    kubeconfig, _ = proxied("job", lambda line, _: events if "/events" in line else None)
    options = {"node_selector": {"pool": "none"}, "autoscaling": True, "kubeconfig": kubeconfig}
    result = cluster.outcome("job", {"start_timeout": 5, "retry": {"attempts": 1}}, **options)
    assert result.status == "unavailable"
    assert message in result.error.message
    assert ("start_timeout ran out" in result.error.message) == waits


def test_a_compute_class_is_the_only_selector(cluster):
    selector = {"cloud.google.com/compute-class": "mine"}
    with cluster.host(node_selector=selector, autoscaling=True) as host:
        running = host.start("pass")
        eventually(lambda: cluster.made("pods"))
        [pod] = cluster.made("pods")
        running.cancel()
    assert pod["spec"]["nodeSelector"] == selector


def test_an_exec_that_never_answers_leaves_no_pod(cluster, proxied):
    kubeconfig, seen = proxied("pool", lambda line, _: b"" if "/exec" in line else None)
    limits = {"start_timeout": 5, "retry": {"attempts": 1}}
    result = cluster.outcome("pool", limits, kubeconfig=kubeconfig)
    assert result.status == "unavailable"
    assert "start_timeout" in result.error.message
    assert any("/exec" in line for line in seen)


def test_a_pod_ends_itself_if_its_host_dies_before_attaching(cluster, proxied, tmp_path):
    kubeconfig, seen = proxied("pool", lambda line, _: b"" if "/exec" in line else None)
    config = tmp_path / "config.json"
    config.write_text(
        json.dumps(cluster.config("pool", {"start_timeout": "1h"}, kubeconfig=kubeconfig))
    )
    command = [SANDHOST, "run", "--config", config, "-c", "pass"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as killed:
        eventually(lambda: any("/exec" in line for line in seen))
        killed.kill()
    try:
        eventually(lambda: cluster.made("pods")[0]["status"]["phase"] == "Succeeded")
    finally:
        assert "removed pod" in cli("gc", "--config", config).stdout


def test_a_host_that_attaches_too_late_says_what_to_raise(cluster, proxied):
    def wait_until_it_has_ended(line, _):
        if "/exec" in line:
            eventually(lambda: cluster.made("pods")[0]["status"]["phase"] == "Succeeded")

    kubeconfig, _ = proxied("pool", wait_until_it_has_ended)
    once = {"retry": {"attempts": 1}}
    result = cluster.outcome("pool", once, kubeconfig=kubeconfig, attach_timeout=1)
    assert (result.status, result.error.name) == ("unavailable", "Unavailable")
    assert "raise the option `attach_timeout`" in result.error.message


@both_modes
def test_a_node_that_the_api_server_cannot_reach_is_waited_for(cluster, proxied, mode):
    tries = itertools.count(1)

    def mend_at_the_fourth_try(line, _):
        if re.search("/(exec|log)", line) and next(tries) == 4:
            mend()

    kubeconfig, seen = proxied(mode, mend_at_the_fourth_try)
    with broken("kubelet") as mend:
        result = cluster.outcome(mode, ONCE, kubeconfig=kubeconfig)
    assert (result.stdout, creations(seen), next(tries)) == ("42\n", 1, 5)


def test_no_agent_available_is_waited_out_in_each_of_its_forms(cluster, proxied):
    in_stream = 'Internal error occurred: error sending request: Post "URL": No agent available'
    faults = [answer(500, json.dumps({"message": NO_AGENT})), exec_failure(in_stream), answer(502)]
    kubeconfig, seen = proxied(
        "pool", lambda line, _: faults.pop() if faults and "/exec" in line else None
    )
    result = cluster.outcome("pool", ONCE, kubeconfig=kubeconfig)
    assert (result.stdout, creations(seen), faults) == ("42\n", 1, [])


def test_an_exec_that_can_never_work_is_not_repeated(cluster, proxied):
    fault = exec_failure("error dialing backend: x509: certificate signed by unknown authority")
    kubeconfig, seen = proxied("pool", lambda line, _: fault if "/exec" in line else None)
    assert "x509" in cluster.outcome("pool", ONCE, kubeconfig=kubeconfig).error.message
    assert sum("/exec" in line for line in seen) == 1


@pytest.mark.slow
def test_a_pod_that_ends_while_it_is_unreachable_costs_no_attempt(cluster, proxied):
    def intercept(line, _):
        if "/exec" in line and creations(seen) == 1:
            return answer(500, json.dumps({"message": NO_AGENT}))
        return None

    kubeconfig, seen = proxied("pool", intercept)
    result = cluster.outcome("pool", ONCE, kubeconfig=kubeconfig, attach_timeout=5)
    assert (result.stdout, result.attempts, creations(seen)) == ("42\n", 1, 2)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "status"), [("pool", "unavailable"), ("job", "lost")])
def test_a_node_that_stays_unreachable_is_named_at_the_deadline(cluster, proxied, mode, status):
    fault = answer(500, json.dumps({"message": NO_AGENT}))
    kubeconfig, _ = proxied(mode, lambda line, _: fault if re.search("/(exec|log)", line) else None)
    result = cluster.outcome(mode, {"start_timeout": 15, **ONCE}, kubeconfig=kubeconfig)
    assert (result.status, NO_AGENT in result.error.message) == (status, True)


@pytest.mark.slow
@both_modes
def test_a_network_plugin_that_is_not_ready_is_waited_for(cluster, proxied, mode):
    reports = itertools.count(1)

    def mend_once_the_host_has_been_told(line, fetch):
        if "/events" in line and "FailedCreatePodSandBox" in fetch() and next(reports) == 2:
            mend()

    kubeconfig, seen = proxied(mode, mend_once_the_host_has_been_told)
    with broken("network-plugin") as mend:
        result = cluster.outcome(mode, ONCE, kubeconfig=kubeconfig)
    assert (result.stdout, creations(seen)) == ("42\n", 1)
    assert next(reports) > 2
