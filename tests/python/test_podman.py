"""The docker backend on real Podman, rootful and rootless. These are the ways in which it differs."""

import io
import json
import signal
import subprocess
import tarfile

import pytest
import sandhost
from conftest import ROOT, SANDHOST, cli, eventually
from engine_proxy import EngineProxy, changed_answer
from rigs import CACHE, claimed_limits, config_for, in_own_mounts, outcome, output, stopped, up

pytestmark = pytest.mark.podman

ROOTLESS_USER = 61000
CGROUP_LIMITS = {"memory", "cpus", "processes"}


class Podman:
    """One of the rig's two services."""

    def __init__(self, state, mode):
        self.state, self.mode = state, mode
        self.socket = state / mode / "podman.sock"
        self.url = f"unix://{self.socket}"
        self.inside = ["nsenter", "--all", "--target", (state / "pid").read_text().strip()]

    def __call__(self, *words):
        return output(
            *self.inside, "env", "-i", "PATH=/usr/bin", "podman", "--url", self.url, *words
        )

    def containers(self):
        return sorted(self("ps", "-a", "--format", "{{.Names}}").split())

    def volumes(self):
        return sorted(self("volume", "ls", "-q").split())

    def config(self, limits=None, **options):
        return config_for("docker", {"host": self.url, **options}, limits=limits or {})

    def host(self, limits=None, **options):
        return sandhost.Host(config=self.config(limits, **options))

    def problem_with(self, limits=None, **options):
        with self.host(limits, **options) as host:
            result = outcome(host)
        assert result.attempts == 1, "a person must mend it, so trying again is no use"
        return result.error.message

    def run_beside(self, code, **options):
        """Runs `sandhost run` on the engine's own machine, and returns the completed process."""
        config = self.state / "beside.json"
        config.write_text(json.dumps(self.config(**options)))
        command = [*self.inside, SANDHOST, "run", "--config", config, "-c", code]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def state():
    return up("podman")


@pytest.fixture
def rootful(state):
    return Podman(state, "rootful")


@pytest.fixture
def rootless(state):
    return Podman(state, "rootless")


@pytest.fixture(params=["rootful", "rootless"])
def podman(state, request, monkeypatch):
    engine = Podman(state, request.param)
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    return engine


def test_each_user_finds_their_own_socket(rootful):
    def engine_found(user, *settings):
        as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "env", "-i"]
        doctor = [*settings, "/mnt/bin/sandhost", "doctor", "--backend", "docker"]
        # The user may not be able to reach the checkout.
        command = in_own_mounts(f"mount --bind '{ROOT}/build' /mnt", *as_user, *doctor)
        return output(*rootful.inside, *command).partition("the engine is at unix://")[2]

    own = f"/run/user/{ROOTLESS_USER}/podman/podman.sock"
    assert engine_found(0).startswith("/run/podman/podman.sock")
    assert engine_found(ROOTLESS_USER).startswith(own)
    assert engine_found(0, f"XDG_RUNTIME_DIR=/run/user/{ROOTLESS_USER}").startswith(own)
    assert engine_found(0, f"CONTAINER_HOST=unix://{own}").startswith(own)


def test_a_container_is_hardened_whatever_containers_conf_shares(podman):
    kinds = ["net", "pid", "uts"]
    links = [f"/proc/self/ns/{kind}" for kind in kinds]
    shared = output(*podman.inside, "readlink", *links).split()
    # Ctrl-P and Ctrl-Q are Podman's keys for detaching.
    binary = b"\x10\x11" * 50_000
    with podman.host() as host, host.session() as session:
        own = session.command(["readlink", *links]).stdout.split()
        status = session.command(["cat", "/proc/self/status"]).stdout.splitlines()
        session.write_file("keys", binary)
        assert session.read_file("keys") == binary
        assert "Read-only file system" in session.run("open('/made', 'w')").error.message
    assert len(own) == len(kinds)
    assert set(own).isdisjoint(shared)
    wanted = {"Uid:" + "\t65534" * 4, "CapBnd:\t" + "0" * 16, "NoNewPrivs:\t1", "Seccomp:\t2"}
    assert wanted < set(status)
    assert not podman.containers()


def test_what_the_socket_would_ignore_or_misread_is_refused(rootful):
    assert "cannot choose the runtime 'runsc'" in rootful.problem_with(runtime="runsc")
    assert "no GPUs to give" in rootful.problem_with({"gpus": 1})
    for mount in (
        {"source": "/usr,source=/etc", "target": "/data"},
        {"source": "/srv", "target": '/"'},
    ):
        assert "has a comma, a double quote" in rootful.problem_with(mounts=[mount])
    assert not rootful.containers()


def test_rootless_limits_are_measured_or_refused_where_podman_drops_them(rootless, tmp_path):
    claimed = claimed_limits(rootless.config(), tmp_path)
    assert CGROUP_LIMITS & set(claimed) == {"memory"}
    assert "measured" in claimed["memory"]
    for name, value in ("cpus", 0.5), ("processes", 50):
        assert f"the limit `{name}`" in rootless.problem_with({name: value})
    with rootless.host() as host:
        assert "rootless Podman sets no limits" in str(host.diagnose("it")[0].notes)


def test_doctor_names_a_storage_driver_that_copies_the_image(rootless, tmp_path):
    def as_with_vfs(line, body, send):
        if "/info " in line:
            return changed_answer(line, send, lambda info: info.update(Driver="vfs"))
        return None

    with (
        EngineProxy(tmp_path / "proxy", rootless.socket, as_with_vfs) as proxy,
        rootless.host(host=proxy.url) as host,
    ):
        assert "storage driver is vfs" in str(host.diagnose("it")[0].notes)


def test_running_out_of_keys_names_the_cure(rootless, tmp_path):
    """The proxy answers as rootless Podman does at about its 200th container."""
    said = {"message": "crun: create keyring `7db5`: Disk quota exceeded: OCI runtime error"}

    def fail_to_attach(line, body, send):
        if "/attach" not in line:
            return None
        return b"HTTP/1.1 409 Conflict\r\n\r\n" + json.dumps(said).encode()

    with (
        EngineProxy(tmp_path / "proxy", rootless.socket, fail_to_attach) as proxy,
        rootless.host(host=proxy.url) as host,
    ):
        assert "set `keyring = false`" in outcome(host).error.message
    assert not rootless.containers()


READ_CPU_QUOTA = "cd /sys/fs/cgroup; cat cpu.max || cat cpu/cpu.cfs_quota_us"


@pytest.mark.parametrize(
    ("is_rootless", "manager", "controllers", "enforced"),
    [
        (False, "systemd", "cpuset cpu io memory hugetlb pids rdma misc", CGROUP_LIMITS),
        (True, "systemd", "cpu memory pids", CGROUP_LIMITS),
        # Before version 252, systemd gave users no more than this.
        (True, "systemd", "memory pids", {"memory", "processes"}),
        (True, "cgroupfs", "cpu memory pids", set()),
    ],
)
def test_on_cgroup_v2_each_limit_that_has_a_controller_is_set(
    rootful, tmp_path, is_rootless, manager, controllers, enforced
):
    """The proxy describes the engine as Podman 4.3 describes itself on cgroup v2."""
    info = {"CgroupVersion": "2", "CgroupDriver": manager, "Rootless": is_rootless}
    info |= {"MemoryLimit": True, "PidsLimit": True, "SwapLimit": False, "CpuCfsQuota": False}
    asked = {}

    def as_on_cgroup_v2(line, body, send):
        if "/libpod/info " in line:
            return changed_answer(
                line, send, lambda own: own["host"].update(cgroupControllers=controllers.split())
            )
        if "/info " in line:
            return changed_answer(line, send, lambda own: own.update(info))
        if "/containers/create" in line:
            asked.update(json.loads(body)["HostConfig"])
        return None

    with EngineProxy(tmp_path / "proxy", rootful.socket, as_on_cgroup_v2) as proxy:
        limits = {"cpus": 0.5} if "cpus" in enforced else {}
        with rootful.host(limits, host=proxy.url) as host:
            quota = host.run(READ_CPU_QUOTA, language="bash").stdout
        if "cpus" in enforced:
            assert quota.split()[0] == "50000"
        else:
            assert "the limit `cpus`" in rootful.problem_with({"cpus": 0.5}, host=proxy.url)
    keys = {"memory": "Memory", "cpus": "NanoCpus", "processes": "PidsLimit"}
    assert {name for name, key in keys.items() if key in asked} == enforced
    assert asked.get("MemorySwap") == asked.get("Memory")


def test_mounts_are_read_only_and_so_is_all_below_them(podman):
    source = podman.state / f"data-{podman.mode}"
    below = source / "be low"
    below.mkdir(parents=True, exist_ok=True)
    source.chmod(0o777)
    code = """
for folder in "/data", "/data/be low":
    try: open(folder + "/made", "w")
    except OSError as error: print(error.strerror)"""
    output(*podman.inside, "mount", "-t", "tmpfs", "tmpfs", below)
    try:
        mounts = [{"source": str(source), "target": "/data/"}]
        done = podman.run_beside(code, mounts=mounts)
        assert done.stdout == "Read-only file system\n" * 2, done.stderr
        # From outside the rig the inner mount cannot be seen, as if the engine were remote.
        assert "left /data/be low writable" in podman.problem_with(mounts=mounts)
    finally:
        output(*podman.inside, "umount", below)


def test_podman_is_not_left_to_make_a_missing_source(rootful):
    missing = rootful.state / "missing"
    done = rootful.run_beside("1", mounts=[{"source": str(missing), "target": "/data"}])
    assert f"{missing} in `mounts` does not exist" in done.stderr
    assert not missing.exists()


@pytest.mark.parametrize("folder", ["XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"])
def test_an_image_is_pulled_with_the_nearest_podman_login(rootless, tmp_path, monkeypatch, folder):
    image, logins = "localhost:5000/b/tiny", tmp_path / "containers/auth.json"
    monkeypatch.setenv(folder, str(tmp_path))
    output("tar", "-C", CACHE / "engines", "-cf", tmp_path / "tiny.tar", "bin/busybox")
    rootless("import", tmp_path / "tiny.tar", image)
    rootless("push", "--creds=user:password", "--tls-verify=false", image)
    rootless("rmi", image)
    assert "authentication required" in rootless.problem_with(image=image)

    login = ["login", "--authfile", logins, "--tls-verify=false", "-uuser", "-ppassword"]
    rootless(*login, "localhost:5000/b")
    saved = json.loads(logins.read_text())
    for other in "localhost:5000", "localhost:5000/a", "localhost:5000/b/t":
        saved["auths"][other] = {"username": "user", "password": "wrong"}
    logins.write_text(json.dumps(saved))
    languages = {"sh": {"command": ["/bin/busybox", "sh"]}}
    with sandhost.Host(config={**rootless.config(image=image), "languages": languages}) as host:
        assert host.run("echo hi", language="sh").stdout == "hi\n"
    rootless("rmi", image)


def test_gc_takes_our_own_volume_and_containers_and_nothing_else(podman):
    def make(name, *flags):
        podman("create", "--name", name, "--network=none", *flags, "python:3.11-slim", "true")

    users = ["labelled", "precious", "sandhost-guest-0123456789abcdef"]
    podman("volume", "create", users[0], "--label=sandhost/kind=other")
    podman("volume", "create", users[1])
    podman("volume", "create", users[2])
    dead = ["--label=sandhost/owner=far.1.1", "--label=sandhost/needed-for=-600"]
    make("left", "--label=sandhost/kind=sandbox", *dead)
    make("sandhost-of-the-user", *dead)
    try:
        with podman.host() as host:
            with host.session() as session:
                done = cli("gc", "--backend", "docker").stdout
                assert "removed container left" in done
                assert session.run("print(1)").stdout == "1\n"
                [guest] = set(podman.volumes()) - set(users)
            planned = cli("gc", "--backend", "docker", "--dry-run").stdout
            done = cli("gc", "--backend", "docker").stdout
            assert f"removed volume {guest}" in done
            assert planned.replace("would remove", "removed") == done
            assert (podman.volumes(), podman.containers()) == (users, ["sandhost-of-the-user"])
            # The host makes the volume again, with its label.
            assert host.run("print(1)").attempts == 1
        assert f"removed volume {guest}" in cli("gc", "--backend", "docker").stdout
    finally:
        podman("rm", "-af")
        podman("volume", "rm", *users)


def test_a_hosts_own_gc_spares_the_volume_that_it_is_about_to_mount(rootful, tmp_path):
    def collect_first(line, body, send):
        if "/containers/create" in line:
            collected.extend(host.collect_garbage("it"))

    collected = []
    with (
        EngineProxy(tmp_path / "proxy", rootful.socket, collect_first) as proxy,
        rootful.host(host=proxy.url) as host,
    ):
        assert host.run("print(1)").attempts == 1
    assert {(each.problem, *each.removed) for each in collected} == {(None,)}
    assert (
        rootful("volume", "ls", "-q", "--filter=label=sandhost/kind=guest").split()
        == rootful.volumes()
    )


def test_an_archive_has_no_padding_for_podman_to_leave_unread(rootful, tmp_path):
    def note_padding(line, body, send):
        if line.startswith("PUT ") and "/archive" in line:
            with tarfile.open(fileobj=io.BytesIO(body)) as archive:
                archive.getmembers()
                # Two empty blocks mark the end.
                paddings.append(len(body) - archive.offset - 2 * tarfile.BLOCKSIZE)

    paddings = []
    with (
        EngineProxy(tmp_path / "proxy", rootful.socket, note_padding) as proxy,
        rootful.host(host=proxy.url, storage="disk") as host,
    ):
        assert host.run("print(1)").stdout == "1\n"
    assert set(paddings) == {0}


def test_a_volume_that_has_lost_its_folder_is_replaced(podman):
    """Podman leaves one like this if a host makes it while another host's `gc` removes it."""
    with podman.host() as host:
        host.run("1")
    folder = podman("volume", "inspect", "--format={{.Mountpoint}}", *podman.volumes()).strip()
    output(*podman.inside, "rm", "-r", folder.removesuffix("/_data"))
    with podman.host() as host:
        runs = [host.start("print(6*7)") for _ in range(3)]
        assert [run.wait().stdout for run in runs] == ["42\n"] * 3
    assert not podman.containers()


def test_a_killed_service_loses_its_runs_and_leaves_nothing(rootful):
    def is_up():
        ping = ["curl", "-sf", "--unix-socket", rootful.socket, "http://engine/_ping"]
        return subprocess.run(ping, capture_output=True).returncode == 0

    with rootful.host() as host:
        running = host.start("import time; print('up'); time.sleep(600)", timeout=600)
        next(iter(running))
        with stopped(rootful.state, "rootful.pid", signal.SIGKILL, is_up):
            assert running.wait().status == "lost"
        assert host.run("print(6*7)").stdout == "42\n"
    eventually(lambda: not rootful.containers())
