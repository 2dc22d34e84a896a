"""`storage: disk` keeps files out of memory on every backend, and leaves nothing behind."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sandhost
from conftest import SANDHOST, cli, eventually
from rigs import CACHE, config_for, in_own_mounts, outcome, output, up
from test_local_leftovers import descendants, kill_together
from venvs import open_folder, write  # noqa: F401

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")

FILLS_AND_READS = """
import os
block = os.urandom(1 << 20)
for path in "data", os.environ["HOME"] + "/data":
    with open(path, "wb") as file:
        for _ in range({mebibytes}): file.write(block)
    with open(path, "rb") as file:
        print(sum(piece == block for piece in iter(lambda: file.read(1 << 20), b"")))
"""
USES_ITS_FOLDERS = """
echo "$(find . "$HOME" -mindepth 1 | wc -l) $(stat -c %u . | grep -cx "$(id -u)")"
printf '#!/bin/sh\\necho ran' | tee run >"$HOME/run"; chmod +x run "$HOME/run"; ./run; "$HOME/run"
"""
HOLDS_A_SESSION = """
import json, sys, sandhost
session = sandhost.Host(config=json.loads(sys.argv[1])).session()
assert session.run("import os; os.makedirs('a/b'); open('a/b/mine', 'w').write('x'); os.chmod('a', 0)").ok
print(flush=True)
sys.stdin.read()
"""


def on_disk(plugin, limits=None, **options):
    return config_for(plugin, {"storage": "disk", **options}, limits=limits or {})


def local(limits=None, **options):
    return on_disk("local", limits, python="/usr/bin/python3", **options)


def socket_of(engine):
    return (
        up("docker") / "docker.sock"
        if engine == "docker"
        else up("podman") / engine / "podman.sock"
    )


def microvm(limits=None, **options):
    up("microvm")
    usual = {"accel": "tcg", "image": "test", "cache": str(CACHE / "microvm")}
    return on_disk("microvm", limits, **usual, **options)


def config_of(name, limits):
    if name in ("namespaces", "landlock"):
        return local(limits, isolation=name)
    if name == "no-cgroup":
        return local(limits, cgroup="none")
    if name == "microvm":
        return microvm(limits)
    if name == "gke":
        kubeconfig = str(up("gke") / "pool.kubeconfig")
        return on_disk("gke", limits, kubeconfig=kubeconfig, runtime_class="none")
    if name == "gvisor":
        return on_disk("docker", limits, host=f"unix://{socket_of('docker')}", runtime="runsc")
    return on_disk("docker", limits, host=f"unix://{socket_of(name)}")


ENGINES = [
    pytest.param("docker", marks=pytest.mark.docker),
    pytest.param("rootful", marks=pytest.mark.podman),
    pytest.param("rootless", marks=pytest.mark.podman),
]
BACKENDS = [
    "namespaces",
    "landlock",
    "no-cgroup",
    *ENGINES,
    pytest.param("gvisor", marks=[pytest.mark.docker, pytest.mark.slow]),
    pytest.param("gke", marks=[pytest.mark.gke, pytest.mark.slow]),
    pytest.param("microvm", marks=[pytest.mark.microvm, pytest.mark.slow]),
]


@pytest.mark.parametrize("name", BACKENDS)
def test_files_outgrow_the_memory_limit(name):
    config = config_of(name, {"memory": "64MiB"})
    with sandhost.Host(config=config) as host, host.session() as session:
        used = session.run(USES_ITS_FOLDERS, language="bash")
        assert used.stdout == "0 1\nran\nran\n", used
        result = session.run(FILLS_AND_READS.format(mebibytes=80), timeout=180)
        assert (result.stdout, result.status) == ("80\n80\n", "ok"), result.error
        if name != "landlock":
            linked = session.run("os.link('data', '/tmp/link')")
            assert "cross-device" in linked.error.message


def test_a_cell_is_not_stopped_for_what_the_last_one_wrote():
    config = local({"disk": "1MiB"}, isolation="landlock")
    with sandhost.Host(config=config) as host, host.session() as session:
        workspace = Path(session.run("import os; print(os.getcwd())").stdout.strip())
        for _ in range(10):
            assert not session.run("for name in 'abc': open(name, 'w').write('x' * 500_000)").ok
            # This stands for a write that ends after the guest's last check of that cell.
            (workspace / "late").write_bytes(bytes(8192))
            result = session.run("pass")
            assert result.ok, result.error
            assert session.run("for name in os.listdir(): os.remove(name)").ok


@pytest.mark.slow
def test_five_gibibytes_need_little_memory():
    with sandhost.Host(config=local({"memory": "256MiB", "disk": "6GiB"})) as host:
        result = host.run(FILLS_AND_READS.format(mebibytes=2560), timeout=600)
    assert (result.stdout, result.status) == ("2560\n2560\n", "ok"), result.error


@pytest.fixture
def folder(open_folder):  # noqa: F811
    """An empty folder on disk, in which any user can write."""
    open_folder.chmod(0o1777)
    return open_folder


@contextlib.contextmanager
def live_host(config):
    command = [sys.executable, "-c", HOLDS_A_SESSION, json.dumps(config)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert host.stdout.readline() == b"\n"
        yield host


def collect(config, tmp_path):
    (tmp_path / "gc.json").write_text(json.dumps(config))
    return cli("gc", "--config", tmp_path / "gc.json", "--backend", "it").stdout


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_a_killed_host_leaves_no_files(folder, isolation):
    with live_host(local(isolation=isolation, storage_folder=str(folder))) as host:
        assert list(folder.iterdir())
        host.kill()
        eventually(lambda: not list(folder.iterdir()))


def test_a_closed_session_leaves_no_files(folder):
    with sandhost.Host(config=local(storage_folder=str(folder))) as host:
        with host.session() as session:
            session.write_file("mine", b"x")
            assert list(folder.rglob("mine"))
        eventually(lambda: not list(folder.glob("*/*/work")))
    assert not list(folder.iterdir())


def test_gc_removes_what_a_host_and_its_helper_left_and_nothing_else(folder, tmp_path):
    config = local(storage_folder=str(folder))
    write(folder, {"sandhost-notes1/work/file": ""})
    with live_host(config):
        others = set(folder.iterdir())
        with live_host(config) as host:
            kill_together([host.pid, *descendants(host.pid)])
        [left] = set(folder.iterdir()) - others
        assert f"removed folder {left}\n" in collect(config, tmp_path)
        assert set(folder.iterdir()) == others


def test_a_sandbox_sees_no_other_sandboxs_files(folder):
    with sandhost.Host(config=local(storage_folder=str(folder))) as host, host.session() as other:
        other.write_file("theirs", b"x")
        search = f"touch mine; find /.sandhost /workspace /tmp {folder} -name theirs -o -name mine"
        assert host.run(search, language="bash").stdout == "/workspace/mine\n"
        forked = host.run("import os; print(os.listdir('/.sandhost/storage'))")
        assert forked.error.name == "PermissionError"


def test_a_folder_that_sandboxes_are_shown_is_refused(folder):
    config = local(storage_folder=str(folder), mounts=[{"source": str(folder), "target": "/data"}])
    with sandhost.Host(config=config) as host:
        assert "could read each other's files" in outcome(host).error.message


def test_a_mount_below_tmp_does_not_count_against_the_limit(folder):
    (folder / "data").write_bytes(bytes(4 << 20))
    config = local({"disk": "1MiB"}, mounts=[{"source": str(folder), "target": "/tmp/shown"}])
    with sandhost.Host(config=config) as host:
        assert host.run("print(len(open('/tmp/shown/data').read()) >> 20)").ok


def test_space_cannot_be_taken_faster_than_it_is_measured():
    with sandhost.Host(config=local({"disk": "8MiB"})) as host, host.session() as session:
        refused = session.run(
            "touch held; fallocate --keep-size --length 64M held", language="bash"
        )
        assert "unsupported" in refused.stderr
        assert session.run("import os; os.posix_fallocate(os.open('f', 0o102), 0, 1 << 20)").ok


def test_the_limit_holds_beside_many_files():
    with sandhost.Host(config=local({"disk": "16MiB"})) as host, host.session() as session:
        assert session.run("import os\nfor n in range(2000): open(f'/tmp/{n}', 'w').close()").ok
        assert session.run("pass").ok
        result = session.run("for n in 'abc': open('/tmp/' + n, 'wb').write(bytes(8 << 20))")
        assert (result.error.name, result.state_lost) == ("DiskFull", False)
        assert session.run("for n in 'abc': open('/tmp/' + n, 'wb').close()").ok
        session.write_file("fits", bytes(8 << 20))


def test_a_folder_too_deep_to_measure_is_no_way_around_the_limit():
    code = """
import os, resource, time
os.chdir("/tmp")
for _ in range(300): os.mkdir("a"); os.chdir("a")
for n in range(400):
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))
    try: open(str(n), "wb").write(bytes(1 << 20)); time.sleep(0.002)
    except OSError: pass
print("finished")
"""
    with sandhost.Host(config=local({"disk": "8MiB"})) as host:
        result = host.run(code)
    assert (result.error.name, result.stdout) == ("DiskFull", "")


def said_with_tmpfs(folder, config, *command):
    """Runs the command line where $TMPDIR is a tmpfs, and returns all that it prints."""
    (folder / "c.json").write_text(json.dumps(config))
    (folder / "memory").mkdir()
    setup = f"mount -t tmpfs tmpfs {folder}/memory; export TMPDIR={folder}/memory"
    command = in_own_mounts(setup, SANDHOST, *command, "--config", folder / "c.json")
    return output("sh", "-c", '"$@" </dev/null 2>&1; true', "sh", *command)


@needs_root
def test_a_temporary_folder_in_memory_is_passed_over(folder):
    assert "on disk, in /var/tmp" in said_with_tmpfs(folder, local(), "doctor", "--backend", "it")


@needs_root
def test_a_storage_folder_in_memory_is_refused(folder):
    config = local(storage_folder=f"{folder}/memory")
    said = said_with_tmpfs(folder, config, "run", "-c", "pass")
    assert "is in memory; name another in the option `storage_folder`" in said


@needs_root
def test_landlocks_files_on_a_tmpfs_leave_room_for_the_code(folder):
    options = {"isolation": "landlock", "python": "/usr/bin/python3"}
    config = config_for("local", options, limits={"memory": "128MiB"})
    code = "import time\nfor n in range(400): open(str(n), 'wb').write(bytes(1 << 20)); time.sleep(0.002)"
    said = said_with_tmpfs(folder, config, "run", "-c", code)
    assert "`limits.memory` (128MiB) has no room" in said


def call_engine(engine, path, *more):
    return output("curl", "-sSf", "--unix-socket", socket_of(engine), *more, f"http://engine{path}")


def disk_volumes(engine):
    volumes = json.loads(call_engine(engine, "/volumes"))["Volumes"]
    return {each["Name"] for each in volumes if not each["Name"].startswith("sandhost-guest")}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_killed_host_leaves_no_volumes(engine):
    before = disk_volumes(engine)
    with live_host(config_of(engine, {})) as host:
        assert len(disk_volumes(engine) - before) == 2
        host.kill()
        eventually(lambda: disk_volumes(engine) == before)


@pytest.mark.docker
def test_gc_removes_volumes_that_have_lost_their_container(tmp_path):
    def create(name, labels):
        body = json.dumps({"Name": name, "Labels": labels})
        call_engine("docker", "/volumes/create", "--json", body)

    config = config_of("docker", {})
    before = disk_volumes("docker")
    with live_host(config):
        name = min(disk_volumes("docker") - before)
        create("left", json.loads(call_engine("docker", f"/volumes/{name}"))["Labels"])
        create("users", {"sandhost/kind": "sandbox"})
        assert "volume left" not in collect(config, tmp_path)
    assert "removed volume left\n" in collect(config, tmp_path)
    assert disk_volumes("docker") - before == {"users"}
    call_engine("docker", "/volumes/users", "-X", "DELETE")


@pytest.mark.microvm
@pytest.mark.slow
def test_each_clone_has_an_empty_disk_of_its_own_size(folder):
    code = "import os; print(os.listdir(), os.statvfs('.').f_bavail >> 8); open('mine', 'w')"
    config = microvm({"memory": "64MiB"}, storage_folder=str(folder))
    with sandhost.Host(config=config) as host, host.session(limits={"disk": "300MiB"}) as first:
        assert first.run(code).stdout == "[] 300\n"
        with host.session(limits={"disk": "5MiB"}) as second:
            assert second.run(code).stdout == "[] 5\n"
            assert not list(folder.iterdir())


@pytest.mark.microvm
@pytest.mark.slow
def test_an_image_without_ext4_is_refused_with_the_cure():
    config = microvm(snapshots=False, kernel_arguments="initcall_blacklist=ext4_init_fs")
    with sandhost.Host(config=config) as host:
        result = outcome(host)
    assert "`storage: disk` needs ext4" in result.error.message
    assert ("sandhost image build" in result.error.message, result.attempts) == (True, 1)
