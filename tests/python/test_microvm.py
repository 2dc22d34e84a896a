"""Tests the microvm backend, in real VMs under software emulation."""

import contextlib
import hashlib
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import sandhost
from conftest import SANDHOST, cli, eventually
from rigs import (
    CACHE,
    assert_var_tmp_is_fresh_and_runs_programs,
    config_for,
    in_own_mounts,
    outcome,
    output,
    up,
)

pytestmark = pytest.mark.microvm

SHARED = CACHE / "microvm"
BOOTING = "booting a VM"
VALUES = """
import numpy, os, random, ssl, subprocess, tempfile, time, uuid
print(os.urandom(8).hex(), uuid.uuid4(), random.random(), numpy.random.rand(), ssl.RAND_bytes(8).hex(),
      tempfile.mktemp(), open('/proc/sys/kernel/random/boot_id').read(),
      subprocess.check_output(['node', '-p', 'Math.random() + " " + crypto.randomBytes(8).toString("hex")'], text=True))
"""


@pytest.fixture(scope="module", autouse=True)
def image():
    up("microvm")
    return (SHARED / "names/test").resolve()


@pytest.fixture
def cache(image, tmp_path):
    """Returns a cache folder that has the image and no snapshots."""
    (tmp_path / "cache/names").mkdir(parents=True)
    (tmp_path / "cache/names/test").symlink_to(image)
    return tmp_path / "cache"


def config(backend=None, **options):
    usual = {"accel": "tcg", "image": "test", "cache": str(SHARED)}
    return config_for("microvm", {**usual, **options}, **backend or {})


def run_with(tmp_path, settings, *prefix):
    """Runs the command line with these settings, and returns its output and log together."""
    (tmp_path / "c.json").write_text(json.dumps(settings))
    command = [*prefix, SANDHOST, "run", "--config", tmp_path / "c.json", "-c", "print(6*7)"]
    return output("sh", "-c", '"$@" </dev/null 2>&1; true', "sh", *command)


def qemus():
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name().startswith("qemu"):
                found.append(child.pid)
    return found


@pytest.mark.slow
def test_clones_share_no_randomness_and_know_the_time(tmp_path):
    preload = ["random", "numpy.random", "ssl", "uuid", "tempfile"]
    with sandhost.Host(config=config(preload=preload)) as host:
        host.run("1")
        time.sleep(0.5)  # The wait makes the snapshot's own clock wrong.
        rows = []
        for _ in range(6):
            with host.session() as clone:
                clone.run("import time")
                before = time.time()
                theirs = float(clone.run("print(time.time())").stdout)
                assert before - 0.1 < theirs < time.time() + 0.1
                rows.append(clone.run(VALUES).stdout.split())
    assert [len(set(column)) for column in zip(*rows, strict=True)] == [6] * 9


@pytest.mark.slow
def test_an_image_that_is_built_again_reaches_the_next_run(cache, image, caplog):
    caplog.set_level("DEBUG", "sandhost")
    rebuilt = cache / "images/rebuilt"
    rebuilt.mkdir(parents=True)
    for name in ("kernel", "initramfs", "root.squashfs"):
        (rebuilt / name).symlink_to(image / name)
    manifest = json.loads((image / "image.json").read_text())
    (rebuilt / "image.json").write_text(json.dumps({**manifest, "environment": ["BUILD=2"]}))
    settings = {**config({"pool": 1}, cache=str(cache), snapshots=False), "log_level": "debug"}
    with sandhost.Host(config=settings) as host:
        eventually(lambda: "1 of 1 ready" in caplog.text)
        (cache / "names/test").unlink()
        (cache / "names/test").symlink_to(rebuilt)
        assert host.run("echo $BUILD", language="bash").stdout == "2\n"


def test_qemu_is_confined_and_cannot_change_its_template():
    with sandhost.Host(config=config()) as host, host.session() as session:
        assert session.isolation == "microvm-tcg"
        assert session.run("import os; print(os.listdir('/sys/class/net'))").stdout == "['lo']\n"
        [pid] = qemus()
        process = Path(f"/proc/{pid}")
        status = dict(
            line.split(":\t")
            for line in (process / "status").read_text().splitlines()
            if ":\t" in line
        )
        assert "0" not in status["Uid"].split()
        assert (int(status["CapEff"], 16), status["NoNewPrivs"]) == (0, "1")
        assert int(status["Seccomp_filters"]) >= 3, "two of ours, and its own"
        assert (process / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
        assert not (process / "root" / SHARED.relative_to("/")).exists()
        template = next(fd for fd in (process / "fd").iterdir() if "template" in str(fd.readlink()))
        with template.open("r+b", buffering=0) as ram, pytest.raises(PermissionError):
            ram.write(b"x")


@pytest.mark.slow
def test_a_snapshot_is_kept_and_one_that_is_damaged_is_made_again(cache, tmp_path):
    settings = config(cache=str(cache))
    assert BOOTING in run_with(tmp_path, settings)
    assert run_with(tmp_path, settings) == "42\n"
    [snapshot] = cache.glob("snapshots/*")
    with snapshot.open("r+b") as file:
        file.seek(50 << 20)
        file.write(b"damage")
    said = run_with(tmp_path, settings)
    assert BOOTING in said
    assert said.endswith("\n42\n")
    assert list(cache.glob("snapshots/*")) == [snapshot]
    assert BOOTING in run_with(tmp_path, {**settings, "env": {"CHANGED": "1"}})


@pytest.mark.slow
def test_a_stored_snapshot_that_does_not_restore_is_made_again(cache, tmp_path):
    settings = config(cache=str(cache))
    run_with(tmp_path, settings)
    [snapshot] = cache.glob("snapshots/*")
    stale = snapshot.read_bytes()[:-64].replace(b"QEVM\0\0\0\3", b"QEVM\0\0\0\7")
    snapshot.write_bytes(stale + hashlib.sha256(stale).hexdigest().encode())
    said = run_with(tmp_path, settings)
    assert "does not restore" in said
    assert said.endswith("\n42\n")


@pytest.mark.slow
def test_only_snapshots_make_room_for_a_new_one(cache, tmp_path):
    (cache / "snapshots").mkdir()
    magic = b"sandhost-vm 1\n\0\0"
    users = {"notes.txt": b"mine", f"{0:016x}-{99:032x}": b"mine", "saved.bak": magic}
    ours = {f"{0:016x}-{number:032x}": magic for number in range(12)}
    for moment, (name, content) in enumerate({**users, **ours}.items()):
        (cache / "snapshots" / name).write_bytes(content)
        os.utime(cache / "snapshots" / name, (moment, moment))
    assert BOOTING in run_with(tmp_path, config(cache=str(cache)))
    assert {*users, *ours} - {*os.listdir(cache / "snapshots")} == {min(ours)}


@pytest.mark.slow
def test_a_full_disk_costs_only_the_stored_snapshot(cache, tmp_path):
    (cache / "snapshots").mkdir()
    setup = f"mount -t tmpfs -o size=1m tmpfs {cache}/snapshots"
    then_list = ["sh", "-c", f'"$@"; ls -A {cache}/snapshots', "sh"]
    said = run_with(tmp_path, config(cache=str(cache)), *in_own_mounts(setup, *then_list))
    assert "No space left on device" in said
    assert said.endswith("\n42\n")


@pytest.mark.slow
def test_a_burst_queues_within_the_memory_budget():
    backend = {"limits": {"memory": "128MiB"}, "memory_budget": "600MiB"}
    code = "import time; print(time.time()); time.sleep(0.5); print(time.time())"
    with sandhost.Host(config=config(backend)) as host, ThreadPoolExecutor(6) as threads:
        spans = [
            list(map(float, each.stdout.split())) for each in threads.map(host.run, [code] * 6)
        ]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) <= 2
    with sandhost.Host(config=config({"memory_budget": "600MiB"})) as host:
        assert "more than its whole memory_budget" in outcome(host).error.message


def test_a_panic_and_a_killed_qemu_are_lost_and_leave_nothing(cache, caplog):
    backend = {"limits": {"memory": "128MiB"}}
    settings = config(backend, cache=str(cache), kernel_arguments="sysctl.vm.panic_on_oom=2")
    with sandhost.Host(config=settings) as host:
        assert host.run("b'x' * (1 << 30)").status == "lost"
        assert "Kernel panic" in caplog.text
        running = host.start("import time; print('up'); time.sleep(600)")
        next(iter(running))
        for pid in qemus():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert running.wait().status == "lost"
        assert host.run("print(1)").stdout == "1\n"
        eventually(lambda: len(qemus()) == 1)  # That one is the spare.
    assert qemus() == []


def test_the_next_clone_takes_a_spare_qemu_and_survives_its_death():
    def start_and_find_spare():
        running = host.start("import time; print('up'); time.sleep(600)")
        next(iter(running))
        eventually(lambda: len(qemus()) == 2)
        return running, min(qemus(), key=lambda pid: psutil.Process(pid).memory_info().rss)

    with sandhost.Host(config=config()) as host:
        host.run("1")
        eventually(lambda: qemus() == [])
        running, spare = start_and_find_spare()
        running.cancel()
        eventually(lambda: qemus() == [spare])
        running, next_spare = start_and_find_spare()
        os.kill(spare, signal.SIGKILL)
        assert running.wait().status == "lost"
        os.kill(next_spare, signal.SIGKILL)
        eventually(lambda: qemus() == [])
        result = host.run("print(1)")
        assert (result.stdout, result.attempts) == ("1\n", 1)


def test_each_clone_of_one_snapshot_has_its_own_limits():
    code = """
import os
print(*(int(open(f"/sys/fs/cgroup/sandbox/{name}.max").read()) for name in ("memory", "pids")))
print(os.statvfs("/tmp").f_blocks * 4096)
"""
    with sandhost.Host(config=config()) as host:
        for memory, processes, disk in (2000, 20, 8), (2048, 256, 1024), (2048, 100, 500):
            limits = {"memory": f"{memory}MiB", "processes": processes, "disk": f"{disk}MiB"}
            seen = host.run(code, limits=limits).stdout
            # The guest takes one more process.
            assert seen == f"{memory << 20} {processes + 1}\n{disk << 20}\n"


def test_a_guest_that_is_itself_killed_for_memory_says_so():
    with sandhost.Host(config=config({"limits": {"memory": "12MiB"}})) as host:
        # The guest holds a script whole before it starts the interpreter.
        result = host.run("#" * (15 << 20))
        assert result.status == "out_of_memory"
        assert "memory limit" in result.error.message
        assert host.run("print(1)").stdout == "1\n"


def test_a_cold_boot_gives_the_same_and_keeps_no_snapshot(cache, tmp_path):
    assert run_with(tmp_path, config(cache=str(cache), snapshots=False)) == "42\n"
    assert not (cache / "snapshots").exists()


@pytest.mark.slow
def test_several_cpus_and_npm_packages():
    code = "console.log(require('os').cpus().length, require('is-number')(5))"
    with sandhost.Host(config=config({"limits": {"cpus": 2, "memory": "256MiB"}})) as host:
        assert (
            host.run(code, language="js").stdout == f"{min(len(os.sched_getaffinity(0)), 2)} true\n"
        )


def test_what_is_missing_is_named_with_its_cure(cache, image, tmp_path):
    assert "apt-get install qemu-system-x86" in run_with(tmp_path, config(qemu="no-qemu"))
    assert "`sandhost image build --name other" in run_with(tmp_path, config(image="other"))
    assert "--from FILE" in run_with(tmp_path, config(image="python:3.11-slim"))
    assert (
        "make it with `sandhost image build`"
        in cli(
            "run", "--backend", "microvm", "-c", "1", env={"HOME": tmp_path, "PATH": "/usr/bin"}
        ).stderr
    )

    broken = cache / "names/broken"
    broken.mkdir()
    for name in "image.json", "initramfs", "root.squashfs":
        (broken / name).symlink_to(image / name)
    settings = config(cache=str(cache), image="broken")
    assert "the kernel of the image 'broken' is missing" in run_with(tmp_path, settings)
    (broken / "kernel").symlink_to(image / "kernel")
    (broken / "root.squashfs").unlink()
    with (broken / "root.squashfs").open("wb") as zeros:
        zeros.truncate((image / "root.squashfs").stat().st_size)
    assert "cannot mount the image's root" in run_with(tmp_path, settings)


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ("true", "there is no /dev/kvm"),
        ("mknod -m 600 /dev/kvm c 1 3", "only root can open /dev/kvm"),
        ("mknod -m 660 /dev/kvm c 1 3; chgrp 12345 /dev/kvm", "/dev/kvm opens, but does not work"),
    ],
)
def test_kvm_must_prove_itself_and_emulation_is_never_implied(cache, tmp_path, device, cause):
    """The device is a stand-in for /dev/kvm, made in a mount namespace."""
    settings = config(cache=str(cache))
    del settings["backends"]["it"]["options"]["accel"]
    setup = f"mount -t tmpfs -o mode=755 tmpfs /dev; mknod -m 666 /dev/null c 1 3; mknod -m 666 /dev/urandom c 1 9; {device}"
    said = run_with(tmp_path, settings, *in_own_mounts(setup))
    assert cause in said
    assert "Permission denied" not in said
    assert "`accel: tcg`" in said


def test_var_tmp_is_writable():
    with sandhost.Host(config=config()) as host:
        assert_var_tmp_is_fresh_and_runs_programs(host)
