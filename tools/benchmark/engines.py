"""The cases on Docker, Kubernetes and QEMU, which run in the tests' rigs."""

import http.client
import json
import os
import ssl
import time
import uuid
from pathlib import Path
from typing import Any

import sandhost

from .measure import ROOT, Comparison, execute, expect, mebibytes, process_tree, timed

RIGS = ROOT / "build/rigs"
IMAGE = "python:3.11-slim"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sandhost-rigs"
LARGEST_CLONE = "The largest of 8 ready microVM clones (PSS)"
MEMORY_LIMITS = {LARGEST_CLONE: 40}


def host_on(rig: str, backend: str, pool: int, **options: object) -> sandhost.Host:
    import yaml  # type: ignore[import-untyped]

    config = yaml.safe_load((RIGS / f"{rig}.yaml").read_text())
    config["backends"][backend]["pool"] = pool
    return sandhost.Host(config, backend=backend, options=options, warm=pool > 0)


def print_one(where: sandhost.Host | sandhost.Session) -> None:
    expect(where.run("print(1)").stdout, "1\n")


def docker(*words: str) -> bytes:
    program = CACHE / "engines/usr/bin/docker"
    return execute(
        str(program), "--host", f"unix://{(RIGS / 'docker').resolve()}/docker.sock", *words
    )


def docker_run() -> None:
    expect(docker("run", "--rm", "--network=none", IMAGE, "python3", "-c", "print(1)"), b"1\n")


def docker_pooled() -> Comparison:
    with host_on("docker", "docker", 1) as host:
        return Comparison("Docker, pool ready", "`docker run --rm`", 50).interleave(
            20, timed(lambda: print_one(host), pause=0.3), timed(docker_run, pause=0.7)
        )


def docker_unpooled() -> Comparison:
    with host_on("docker", "docker", 0) as host:
        return Comparison("Docker, no pool", "`docker run --rm`", 1 / 1.5).interleave(
            20, timed(lambda: print_one(host), pause=0.3), timed(docker_run, pause=0.3)
        )


def docker_session() -> Comparison:
    name = docker("run", "--rm", "-d", "--network=none", IMAGE, "sleep", "600").decode().strip()
    try:
        with host_on("docker", "docker", 0) as host, host.session() as session:
            return Comparison("Docker, one session call", "`docker exec`", 20).interleave(
                20,
                timed(lambda: print_one(session), 20),
                timed(lambda: expect(docker("exec", name, "python3", "-c", "print(1)"), b"1\n"), 2),
            )
    finally:
        docker("rm", "-f", name)


class KubernetesJobs:
    """The peer of a pod: a plain Job under gVisor, submitted through the Kubernetes API."""

    def __init__(self) -> None:
        state = RIGS / "gke"
        tls = ssl.create_default_context(cafile=state / "ca.pem")
        tls.load_cert_chain(state / "admin.pem", state / "admin.key")
        self.server = http.client.HTTPSConnection(
            "127.0.0.1", int((state / "port").read_text()), context=tls
        )

    def request(self, method: str, path: str, body: Any = None) -> bytes:
        group = "/apis/batch/v1" if path.startswith("jobs") else "/api/v1"
        self.server.request(
            method,
            f"{group}/namespaces/default/{path}",
            body and json.dumps(body),
            {"Content-Type": "application/json"},
        )
        return self.server.getresponse().read()

    def submit_to_logs(self) -> list[float]:
        time.sleep(3)  # Lets sandhost's pool refill first.
        name = f"peer-{uuid.uuid4().hex[:8]}"
        container = {"name": "main", "image": IMAGE, "command": ["python3", "-c", "print(1)"]}
        pod = {"runtimeClassName": "gvisor", "restartPolicy": "Never", "containers": [container]}
        start = time.perf_counter()
        self.request(
            "POST", "jobs", {"metadata": {"name": name}, "spec": {"template": {"spec": pod}}}
        )
        while not any(
            self.request("GET", f"pods/{each['metadata']['name']}/log") == b"1\n"
            for each in json.loads(self.request("GET", f"pods?labelSelector=job-name={name}"))[
                "items"
            ]
        ):
            expect(time.perf_counter() < start + 60, True)
            time.sleep(0.05)
        took = time.perf_counter() - start
        self.request("DELETE", f"jobs/{name}?propagationPolicy=Background")
        return [took]


def pod_pooled() -> Comparison:
    with host_on("gke", "gke", 1) as host:
        return Comparison("a pod under gVisor, pool ready", "a Job, submit to logs", 50).interleave(
            10, timed(lambda: print_one(host), pause=2), KubernetesJobs().submit_to_logs
        )


def _against_cold_boot(work: str, pool: int, must: int, aim: int) -> Comparison:
    with (
        host_on("microvm", "microvm", pool) as host,
        host_on("microvm", "microvm", 0, snapshots=False) as cold,
    ):
        return Comparison(work, "a cold boot", must, aim).interleave(
            7,
            timed(lambda: print_one(host), 3, pause=0.6),
            timed(lambda: print_one(cold), pause=0.6),
        )


def vm_restored() -> Comparison:
    return _against_cold_boot("a microVM, restored", 0, 20, 40)


def vm_pooled() -> Comparison:
    return _against_cold_boot("a microVM, pool ready", 1, 100, 500)


def memory() -> dict[str, float]:
    with host_on("microvm", "microvm", 8) as host:
        print_one(host)
        time.sleep(5)
        qemus = [
            pid
            for pid in process_tree(os.getpid())
            if Path(f"/proc/{pid}/comm").read_text().startswith("qemu")
        ]
        sizes = sorted(mebibytes(pid, "Pss") for pid in qemus)
        expect(len(sizes), 9)
        return {LARGEST_CLONE: sizes[-1], "Their spare QEMU (PSS)": sizes[0]}


COMPARISONS = [docker_pooled, docker_unpooled, docker_session, pod_pooled, vm_restored, vm_pooled]
