"""The cluster of the gke rig, and the fixtures that reach it."""

import contextlib
import json

import pytest
import sandhost
from api_server_proxy import ApiServerProxy
from conftest import eventually
from rigs import CACHE, config_for, outcome, output, up

SLEEP = "import time; print('up'); time.sleep(600)"
both_modes = pytest.mark.parametrize("mode", ["pool", "job"])


class Cluster:
    def __init__(self, state):
        self.state, self.port = state, int((state / "port").read_text())
        self.program = [CACHE / "kubernetes/bin/kubectl", f"--kubeconfig={state}/admin.kubeconfig"]
        self.program.append(f"--cache-dir={state}/kubectl")

    def in_network(self, *command):
        """Wraps a command so that it runs in the rig's network, which has no route out."""
        return ["nsenter", "--net", "--target", (self.state / "pid").read_text().strip(), *command]

    def kubectl(self, *words, **options):
        return output(*self.program, *words, **options)

    def made(self, kinds="pods,jobs,configmaps"):
        listing = self.kubectl("get", kinds, "-l", "sandhost/kind=sandbox", "-o", "json")
        return json.loads(listing)["items"]

    @contextlib.contextmanager
    def having(self, *objects):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("create", "-f-", input=text)
        try:
            yield
        finally:
            self.kubectl("delete", "--ignore-not-found", "--wait=false", "-f-", input=text)

    def token(self, mode="pool"):
        return self.kubeconfig(mode)["users"][0]["user"]["token"]

    def kubeconfig(self, mode="pool"):
        return json.loads((self.state / f"{mode}.kubeconfig").read_text())

    def write_kubeconfig(self, path, user, **cluster):
        config = self.kubeconfig()
        config["users"][0]["user"] = user
        config["clusters"][0]["cluster"].update(cluster)
        path.write_text(json.dumps(config))
        return str(path)

    def config(self, mode="pool", backend=None, **options):
        usual = {"mode": mode, "kubeconfig": f"{self.state}/{mode}.kubeconfig"}
        return config_for("gke", {**usual, "runtime_class": "none", **options}, **backend or {})

    def host(self, *arguments, **options):
        return sandhost.Host(config=self.config(*arguments, **options))

    def outcome(self, *arguments, code="print(6*7)", **options):
        with self.host(*arguments, **options) as host:
            return outcome(host, code)


@pytest.fixture(scope="module")
def started_cluster():
    cluster = Cluster(up("gke"))
    yield cluster
    # A pod that is deleted by force leaves the API before it leaves the node.
    node = [CACHE / "engines/usr/bin/ctr", "-a", cluster.state / "containerd.sock", "-n", "k8s.io"]
    eventually(lambda: output(*node, "tasks", "list", "-q") == "")


@pytest.fixture
def cluster(started_cluster):
    yield started_cluster
    eventually(lambda: started_cluster.made() == [])


@pytest.fixture
def proxied(cluster, tmp_path):
    """Starts a proxy that calls `intercept`. Returns its kubeconfig and its list of requests."""
    with contextlib.ExitStack() as stack:

        def start(mode, intercept):
            server = ApiServerProxy(
                cluster.port, cluster.state / "ca.pem", cluster.token(mode), intercept
            )
            address = f"http://127.0.0.1:{stack.enter_context(server).server_address[1]}"
            return cluster.write_kubeconfig(tmp_path / "proxied", {}, server=address), server.seen

        yield start


def described(kind, name, version="v1", **more):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **more}


def begin(host, **options):
    running = host.start(SLEEP, timeout=600, **options)
    next(iter(running))
    return running
