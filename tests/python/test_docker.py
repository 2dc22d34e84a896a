"""The docker backend, on a real engine and a real registry."""

import base64
import hashlib
import io
import json
import os
import platform
import re
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest
import sandhost
from conftest import SANDHOST, cli, eventually
from engine_proxy import EngineProxy, changed_answer
from rigs import (
    CACHE,
    archive_of,
    assert_var_tmp_is_fresh_and_runs_programs,
    claimed_limits,
    config_for,
    outcome,
    output,
    stopped,
    up,
    write_saved_image,
)

pytestmark = pytest.mark.docker

PRIVATE = "localhost:5000/tiny"
LOGIN = {"auths": {"localhost:5000": {"auth": base64.b64encode(b"user:password").decode()}}}
BUSYBOX = {"sh": {"command": ["/bin/busybox", "sh"]}}


@pytest.fixture(scope="module")
def state():
    return up("docker")


@pytest.fixture(scope="module")
def docker(state):
    program = CACHE / "engines/usr/bin/docker"
    return lambda *words, **options: output(
        program, "--host", f"unix://{state}/docker.sock", *words, **options
    )


def containers(docker):
    """Lists names, because after a crash Docker 20.10 may list a nameless, removed container."""
    return docker("ps", "-a", "--format", "{{.Names}}").split()


@pytest.fixture(autouse=True)
def own_settings(state, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{state}/docker.sock")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Returns the archive of a root that holds one static program and nothing else."""
    archive = tmp_path_factory.mktemp("image") / "tiny.tar"
    output("tar", "-C", CACHE / "engines", "-cf", archive, "bin/busybox")
    return archive


@pytest.fixture
def proxy(state, tmp_path):
    return lambda intercept: EngineProxy(tmp_path / "proxy", state / "docker.sock", intercept)


def host_with(limits=None, **options):
    config = config_for("docker", options, limits=limits or {})
    return sandhost.Host(config={**config, "languages": BUSYBOX})


def problem_with(limits=None, **options):
    with host_with(limits, **options) as host:
        result = outcome(host)
    assert result.attempts == 1, "a person must mend it, so trying again is no use"
    return result.error.message


def run_from_cli(*prefix):
    return output(*prefix, SANDHOST, "run", "--backend", "docker", "-c", "print(6*7)")


def test_a_container_is_hardened_and_limited(docker):
    limits = {"memory": "256MiB", "cpus": 0.5, "processes": 50, "disk": "8MiB"}
    with host_with(limits) as host, host.session():
        [made] = json.loads(docker("inspect", docker("ps", "-q").strip()))
    wanted = {
        "NetworkMode": "none",
        "ReadonlyRootfs": True,
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "Memory": 256 << 20,
        "NanoCpus": 500_000_000,
        "PidsLimit": 51,
    }
    assert {key: made["HostConfig"][key] for key in wanted} == wanted
    assert made["Config"]["User"] == "65534:65534"
    assert [mount["RW"] for mount in made["Mounts"]] == [False]
    assert not containers(docker)


@pytest.mark.parametrize("runtime", ["runc", "runsc"])
def test_the_least_limits_still_run(runtime):
    with host_with({"processes": 1, "disk": "64KiB"}, runtime=runtime) as host:
        result = host.run("import os; print(1); os.fork()")
    assert (result.stdout, result.error.name) == ("1\n", "BlockingIOError")


def test_the_engine_is_found_as_the_cli_finds_it(state, docker, monkeypatch, tmp_path):
    assert run_from_cli() == "42\n"

    address, keys = f"tcp://127.0.0.1:{(state / 'port').read_text().strip()}", state / "client"
    tls = [f"DOCKER_HOST={address}", "DOCKER_TLS_VERIFY=1", f"DOCKER_CERT_PATH={keys}"]
    assert run_from_cli("env", *tls) == "42\n"

    monkeypatch.delenv("DOCKER_HOST")
    endpoint = f"host={address},ca={keys}/ca.pem,cert={keys}/cert.pem,key={keys}/key.pem"
    docker("context", "create", "far", "--docker", endpoint)
    docker("context", "use", "far")
    assert run_from_cli() == "42\n"
    assert "no Docker context 'near'" in problem_with(context="near")


def test_an_engine_that_cannot_prove_its_name_is_refused(state):
    address = f"tcp://localhost:{(state / 'port').read_text().strip()}"
    assert "is not trusted" in problem_with(host=address, tls=str(state / "client"))


def test_any_image_is_pulled_with_the_users_credentials(docker, tiny, tmp_path, monkeypatch):
    settings = tmp_path / "config.json"
    settings.write_text(json.dumps(LOGIN))
    docker("import", tiny, PRIVATE)
    docker("push", PRIVATE)

    helper = tmp_path / "docker-credential-rig"
    helper.write_text(
        '#!/bin/sh\n[ "$(cat)" = localhost:5000 ] && echo \'{"Username": "user", "Secret": "password"}\''
    )
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    config = tmp_path / "sandhost.json"
    config.write_text(
        json.dumps({**config_for("docker", {"image": PRIVATE}), "languages": BUSYBOX})
    )
    for login in LOGIN, {"credHelpers": {"localhost:5000": "rig"}}:
        docker("rmi", PRIVATE)
        settings.write_text("{}")
        assert "no basic auth credentials" in problem_with(image=PRIVATE)
        settings.write_text(json.dumps(login))
        assert "`pull` is never" in problem_with(image=PRIVATE, pull="never")
        done = cli("run", "--config", config, "-l", "sh", "-c", "echo hi")
        assert done.stdout == "hi\n"
        assert f"pulling {PRIVATE}" in done.stderr
    assert "cannot start 'python3'" in problem_with(image=PRIVATE)
    assert "cannot pull the image localhost:5000/none" in problem_with(image="localhost:5000/none")


def test_a_request_or_a_session_chooses_one_of_the_listed_images(docker, tiny, tmp_path):
    for name in ("own", "red", "blue"):
        layers = [tiny.read_bytes(), archive_of({"which": name.encode()})]
        docker("load", "-i", write_saved_image(tmp_path / name, layers, tag=f"{name}:latest"))
    config = {
        **config_for("docker", {"image": "own"}, images=["red", "blue"]),
        "languages": BUSYBOX,
    }
    config["backends"]["down"] = {
        "plugin": "docker",
        "options": {"host": "unix:///nonexistent"},
        "images": ["red", "green"],
        "fallback": ["it"],
    }

    def which(runner, **options):
        return runner.run("/bin/busybox cat /which", language="sh", **options).stdout

    with sandhost.Host(config) as host:
        assert [which(host, image=each) for each in ("", "red", "own")] == ["own", "red", "own"]
        assert which(host, backend="down", image="red") == "red"
        with pytest.raises(sandhost.UnavailableError):
            which(host, backend="down", image="green")
        with pytest.raises(sandhost.RequestError, match="does not list the image 'green'"):
            which(host, image="green")
        assert which(host, session="s", opens_session=True, image="blue") == "blue"
        session = host.session("kept", durable=True, language="sh", image="red")
        with pytest.raises(sandhost.RequestError, match="fixed when it opened"):
            which(session, image="blue")
        assert which(session.fork(1)[0]) == "red"
    with sandhost.Host(config) as host:
        assert which(host.session("kept", durable=True)) == "red"
        changed = host.session("kept", durable=True, image="blue")
        assert which(changed) == "blue"
        changed.delete()


def test_what_cannot_work_is_named(docker, tiny, tmp_path):
    docker(
        "load",
        "-i",
        write_saved_image(tmp_path / "saved", [tiny.read_bytes()], "s390x", "foreign:latest"),
    )
    assert "CPU architecture s390x" in problem_with(image="foreign")
    assert "no runtime 'kata'" in problem_with(runtime="kata")
    assert "ssh:// is not supported" in problem_with(host="ssh://nowhere")
    assert "cannot mount at '/tmp/x'" in problem_with(mounts=[{"volume": "v", "target": "/tmp/x"}])
    assert "does not exist" in problem_with(mounts=[{"source": "/no/such", "target": "/data"}])
    # The engine understood the request, and has no GPU.
    assert "capabilities: [[gpu]]" in problem_with({"gpus": 1})
    assert not containers(docker)


def test_the_guest_is_the_one_for_the_engines_architecture(docker, proxy, tiny, tmp_path):
    kernels, other, elf_machine = {
        "x86_64": ("aarch64", "arm64", 183),
        "aarch64": ("x86_64", "amd64", 62),
    }[platform.machine()]
    guests = []

    def as_another_machine(line, body, send):
        if "/info " in line:
            return changed_answer(line, send, lambda info: info.update(Architecture=kernels))
        if line.startswith("PUT "):
            with tarfile.open(fileobj=io.BytesIO(body)) as archive:
                guests.append(archive.extractfile(archive.next()).read())
        return None

    saved = write_saved_image(tmp_path / "saved", [tiny.read_bytes()], other, "other:latest")
    docker("load", "-i", saved)
    with proxy(as_another_machine) as engine:
        assert f"`--platform linux/{other}`" in problem_with(host=engine.url)
        # The real engine takes the guest, and then cannot run it.
        with host_with(host=engine.url, image="other") as host:
            outcome(host)
    assert [int.from_bytes(guest[18:20], "little") for guest in guests] == [elf_machine]
    docker("volume", "rm", "sandhost-guest-" + hashlib.sha256(guests[0]).hexdigest()[:16])


@pytest.mark.parametrize(
    ("trouble", "attempts"),
    [("503 Service Unavailable", 2), ("429 Too Many Requests", 2), ("manifest unknown", 1)],
)
def test_a_pull_is_tried_again_only_if_its_trouble_may_pass(proxy, trouble, attempts):
    def fail_pulls(line, body, send):
        if "/images/create" not in line:
            return None
        return b"HTTP/1.1 500 Error\r\n\r\n" + json.dumps({"message": trouble}).encode()

    with proxy(fail_pulls) as engine, host_with(host=engine.url, pull="always") as host:
        result = outcome(host)
    assert trouble in result.error.message
    assert result.attempts == attempts


def test_a_built_image_has_bytecode_that_python_accepts():
    with host_with() as host:
        result = host.run("python3 -v -c 'import requests'", language="bash")
    assert "requests/__pycache__/api." in result.stderr
    assert "stale" not in result.stderr


THRASH = """
import mmap, os
file = open("/data/cold")
os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
used = int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) << 10
held = b"x" * ((MIB << 20) - used)
for _ in range(ROUNDS): pages[::4096]
"""


def test_code_that_thrashes_at_its_limit_is_out_of_memory(state):
    (state / "data").mkdir(exist_ok=True)
    with (state / "data/cold").open("wb") as file:
        file.write(b"x" * (64 << 20))
        os.fsync(file)
    with host_with(mounts=[{"source": str(state / "data"), "target": "/data"}]) as host:
        for held, rounds, status in [(118, 10**9, "out_of_memory"), (90, 3, "ok")]:
            code = f"MIB, ROUNDS = {held}, {rounds}{THRASH}"
            assert host.run(code, limits={"memory": "128MiB"}).status == status


def test_mounts_are_read_only(state):
    (state / "data").mkdir(exist_ok=True)
    (state / "data/f").write_text("text")
    (state / "data/f").chmod(0o666)
    with host_with(mounts=[{"source": str(state / "data"), "target": "/data"}]) as host:
        result = host.run("print(open('/data/f').read()); open('/data/f', 'w')")
    assert result.stdout == "text\n"
    assert "Read-only file system" in result.error.message


def test_a_mounts_source_that_is_replaced_reaches_the_next_run(state, caplog):
    caplog.set_level("DEBUG", "sandhost")
    folder = state / f"releases-{os.getpid()}"
    for name in ("old", "new"):
        (folder / name).mkdir(parents=True)
        (folder / name / "f").write_text(name)
    mounts = [{"source": str(folder / "old"), "target": "/data"}]
    config = {**config_for("docker", {"mounts": mounts}, pool=1), "log_level": "debug"}
    with sandhost.Host(config=config) as host:
        eventually(lambda: "1 of 1 ready" in caplog.text)
        (folder / "old").rename(folder / "retired")
        (folder / "new").rename(folder / "old")
        assert host.run("print(open('/data/f').read())").stdout == "new\n"


def test_a_backstop_that_ends_the_whole_container_is_out_of_memory(docker):
    with host_with(runtime="runsc") as host, host.session() as session:
        container = docker("ps", "-q", "--no-trunc").strip()
        for pattern in f"*/{container}/memory.max", f"memory/*/{container}/memory.limit_in_bytes":
            for limit in Path("/sys/fs/cgroup").glob(pattern):
                limit.write_text(str(128 << 20))
        result = session.run("b'x' * (1 << 30)")
    assert result.status == "out_of_memory"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_engine_loses_its_runs_and_falls_back_until_it_returns(state, docker, number):
    def is_up():
        ping = ["curl", "-sf", "--unix-socket", state / "docker.sock", "http://engine/_ping"]
        return subprocess.run(ping, capture_output=True).returncode == 0

    config = config_for("docker", {}, pool=2, fallback=["local"])
    with sandhost.Host(config={**config, "pause": {"duration": "1s"}}) as host:
        running = host.start("import time; print('up'); time.sleep(600)", timeout=600)
        next(iter(running))
        with stopped(state, "docker.pid", number, is_up):
            assert running.wait().status == "lost"
            result = host.run("print(6*7)")
            assert (result.stdout, result.backend, result.attempts) == ("42\n", "local", 3)
        eventually(lambda: host.run("1").backend == "it")
    eventually(lambda: not containers(docker))


def test_gc_takes_only_what_no_live_host_owns(docker):
    def make(name, owner, needed_for, *verb):
        labels = {"kind": "sandbox", "owner": owner, "needed-for": needed_for}
        flags = [f"--label=sandhost/{key}={value}" for key, value in labels.items()]
        docker(*verb, "--name", name, *flags, "--network=none", "python:3.11-slim", "sleep", "600")

    with host_with() as host:
        with host.session() as session:
            [mine] = json.loads(docker("inspect", docker("ps", "-q").strip()))
            machine, pid, _ = mine["Config"]["Labels"]["sandhost/owner"].split(".")
            make("dead", f"{machine}.{pid}.1", 600, "create")
            make("far-and-old", "far.1.1", -600, "create")
            make("far-and-starting", "far.1.1", 600, "create")
            make("far-and-running", "far.1.1", -600, "run", "-d")
            said = cli("gc", "--backend", "docker", "--dry-run").stdout.splitlines()
            assert sorted(line for line in said if "container" in line) == [
                "docker: would remove container dead",
                "docker: would remove container far-and-old",
            ]
            assert cli("gc", "--backend", "docker").stdout.count("removed container") == 2
            assert session.run("print(1)").stdout == "1\n"
        assert len(docker("rm", "-f", *containers(docker)).split()) == 2
        assert "removed volume sandhost-guest-" in cli("gc", "--backend", "docker").stdout
        result = host.run("print(1)")
        assert (result.stdout, result.attempts) == ("1\n", 1)


def test_gc_spares_the_users_things_on_an_engine_that_ignores_filters(docker, proxy, monkeypatch):
    def ignore_filters(line, body, send):
        return send(re.sub(r"filters=[^& ]*", "", line), body) if "filters=" in line else None

    def make(name, *flags, image="python:3.11-slim"):
        docker("create", "--name", name, "--network=none", *flags, image, "true")

    dead = ["--label=sandhost/owner=far.1.1", "--label=sandhost/needed-for=-600"]
    volumes = ["precious", "sandhost-guest-0123456789abcdef", "labelled", "sandhost-guest-used"]
    docker("volume", "create", volumes[0])
    docker("volume", "create", volumes[1])
    docker("volume", "create", volumes[2], "--label=sandhost/kind=other")
    docker("volume", "create", volumes[3], "--label=sandhost/kind=guest")
    docker("volume", "create", "sandhost-guest-old", "--label=sandhost/kind=guest")
    make("sandhost-left", "--label=sandhost/kind=sandbox", "--label=sandhost/id=left", *dead)
    docker("commit", "sandhost-left", "committed")
    make("from-a-commit", image="committed")
    make("sandhost-of-the-user", "--volume=sandhost-guest-used:/data")
    make("of-another-kind", "--label=sandhost/kind=other", *dead)
    try:
        with proxy(ignore_filters) as engine:
            monkeypatch.setenv("DOCKER_HOST", engine.url)
            planned = cli("gc", "--backend", "docker", "--dry-run").stdout
            done = cli("gc", "--backend", "docker").stdout
        assert sorted(containers(docker)) == [
            "from-a-commit",
            "of-another-kind",
            "sandhost-of-the-user",
        ]
        assert sorted(docker("volume", "ls", "-q").split()) == sorted(volumes)
        assert "removed container sandhost-left" in done
        assert sorted(planned.replace("would remove", "removed").splitlines()) == sorted(
            done.splitlines()
        )
    finally:
        docker("rm", "-f", *containers(docker))
        docker("volume", "rm", "-f", *volumes)
        docker("rmi", "committed")


@pytest.mark.parametrize("is_ours", [True, False])
def test_after_a_lost_answer_only_our_own_container_is_removed(docker, proxy, is_ours):
    names = []

    def lose_the_answer(line, body, send):
        if not (found := re.search(r"/containers/create\?name=(\S+)", line)):
            return None
        names.append(found[1])
        if not is_ours:
            docker("create", "--name", found[1], "python:3.11-slim", "true")
        send(line, body)
        return b""

    with proxy(lose_the_answer) as engine, host_with(host=engine.url) as host:
        assert outcome(host).status != "ok"
    left = containers(docker)
    if left:
        docker("rm", *left)
    assert names
    assert sorted(left) == ([] if is_ours else sorted(names))


def changing_containers(change):
    """Returns a proxy's hook that lets `change` edit the HostConfig of each new container."""

    def intercept(line, body, send):
        if "/containers/create" not in line:
            return None
        asked = json.loads(body)
        change(asked["HostConfig"])
        return send(line, json.dumps(asked).encode())

    return intercept


def test_limits_that_the_engine_drops_are_measured_or_refused_and_not_claimed(proxy, tmp_path):
    def drop_limits(asked):
        for key in "Memory", "MemorySwap", "NanoCpus", "PidsLimit":
            asked.pop(key, None)

    assert {"memory", "cpus", "processes"} < {*claimed_limits(config_for("docker", {}), tmp_path)}
    with proxy(changing_containers(drop_limits)) as engine:
        claimed = claimed_limits(config_for("docker", {"host": engine.url}), tmp_path)
        assert {"cpus", "processes"}.isdisjoint(claimed)
        assert "measured" in claimed["memory"]
        for name, value in ("cpus", 0.5), ("processes", 50):
            assert f"the limit `{name}`" in problem_with({name: value}, host=engine.url)
        limits = {"memory": "100MiB", "processes": 50}
        config = config_for(
            "docker", {"host": engine.url}, limits=limits, allow_unenforced=["processes"]
        )
        with sandhost.Host(config=config) as host:
            result = host.run("import time; held = b'x' * (300 << 20); time.sleep(20)")
        assert result.status == "out_of_memory"


def test_a_writable_mount_below_a_read_only_one_is_refused(state, proxy):
    (state / "outer/in ner").mkdir(parents=True, exist_ok=True)

    def leave_a_hole(asked):
        asked["Tmpfs"] = {**asked.get("Tmpfs", {}), "/data/in ner": "rw,mode=1777"}

    mounts = [{"source": str(state / "outer"), "target": "/data"}]
    with proxy(changing_containers(leave_a_hole)) as engine:
        assert "left /data/in ner writable" in problem_with(host=engine.url, mounts=mounts)


@pytest.mark.parametrize(
    ("setup", "listing"),
    [
        ("mkdir /mnt/data", "data -> /workspace"),
        ("touch /mnt/own", " own"),
        ("head -c 9000000 /dev/zero >/mnt/own", " own"),
    ],
)
def test_mnt_data_hides_none_of_an_images_files(docker, setup, listing):
    docker(
        "run", "--name=base", "--network=none", "--entrypoint=sh", "python:3.11-slim", "-c", setup
    )
    docker("commit", "base", "with-mnt")
    docker("rm", "base")
    with host_with(image="with-mnt") as host:
        for _ in range(2):
            assert host.run("ls -l /mnt", language="bash").stdout.endswith(listing + "\n")


def test_an_images_volume_counts_against_the_disk_limit(docker):
    flags = ["--name=base", "--network=none", "--entrypoint=mkdir"]
    docker("run", *flags, "python:3.11-slim", "-m777", "/store")
    docker("commit", "--change=VOLUME /store", "base", "with-volume")
    docker("rm", "base")
    with host_with({"disk": "8MiB"}, image="with-volume") as host:
        result = host.run("open('/store/big', 'wb').write(bytes(32 << 20))")
    assert (result.status, result.error.name) == ("error", "DiskFull")


def test_var_tmp_is_writable():
    with host_with() as host:
        assert_var_tmp_is_fresh_and_runs_programs(host)
