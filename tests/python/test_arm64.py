"""Tests the guest that is cross-built for arm64, and arm64 VMs under software emulation."""

import errno
import json
import os
import platform
import shutil
import struct
import subprocess
import tarfile

import pytest
import sandhost
from conftest import ROOT, cli
from image import foreign
from image.layers import MergedTree
from rigs import CACHE, archive_of, config_for, outcome, output, up, write_saved_image

PRIVATE = ROOT / "build/lib/sandhost"
GUEST = PRIVATE / "sandhost-guest-arm64"
INIT = PRIVATE / "plugins/sandhost-vm-init-arm64"
SHARED = CACHE / "microvm-arm64"
EM_AARCH64, PT_LOAD, PT_INTERP = 183, 1, 3

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="arm64 is this machine's own"),
    pytest.mark.skipif(
        not GUEST.exists() and not os.environ.get("CI"), reason="there is no cross compiler"
    ),
]


def in_a_vm(test):
    return pytest.mark.slow(pytest.mark.microvm(test))


def config(cache, **options):
    return config_for("microvm", {"accel": "tcg", "image": "test", "cache": str(cache), **options})


@pytest.mark.parametrize("program", [GUEST, INIT], ids=["guest", "init"])
def test_a_program_is_static_and_loads_with_any_size_of_page(program):
    content = program.read_bytes()
    machine, start, size, count = struct.unpack_from("<18xH12xQ14xHH", content)
    segments = [struct.unpack_from("<I44xQ", content, start + size * n) for n in range(count)]
    assert machine == EM_AARCH64
    assert PT_INTERP not in dict(segments)
    assert {alignment for kind, alignment in segments if kind == PT_LOAD} == {64 << 10}


def test_the_guest_is_as_small_as_the_hosts_must_be_and_links_no_stdio():
    assert GUEST.stat().st_size <= (900 - 40) << 10
    linked = (ROOT / "build/arm64/guest/guest.map").read_text()
    assert "(malloc.o)" in linked
    for name in "genops.o", "vfprintf-internal.o", "wcsmbsload.o":
        assert f"({name})" not in linked


def test_an_installed_tree_has_both_programs(tmp_path):
    output("cmake", "--install", ROOT / "build", "--prefix", tmp_path, "--strip")
    for program in GUEST, INIT:
        installed = tmp_path / program.relative_to(ROOT / "build")
        assert installed.read_bytes() == program.read_bytes()
        assert os.access(installed, os.X_OK)


@pytest.mark.slow
def test_a_build_with_no_cross_compiler_goes_on_and_keeps_no_old_guest(tmp_path):
    old = tmp_path / GUEST.relative_to(ROOT / "build")
    old.parent.mkdir(parents=True)
    old.touch()
    said = output("cmake", "-GNinja", "-S", ROOT, "-B", tmp_path, "-DSANDHOST_CROSS_CXX=OFF")
    assert "this build has no arm64 guest" in said
    assert GUEST.name not in output("ninja", "-C", tmp_path, "-t", "targets", "all")
    assert not old.exists()


def cache_with_image(folder, architecture):
    """Returns a cache with an image whose files are only stand-ins."""
    cli("image", "import", ROOT / "tests/formats/image-1.tar", "--name", "test", "--cache", folder)
    manifest = folder / "names/test/image.json"
    manifest.write_text(
        json.dumps({**json.loads(manifest.read_text()), "architecture": architecture})
    )
    return folder


@pytest.mark.parametrize(
    ("architecture", "options", "cause"),
    [
        ("arm64", {"accel": "kvm", "qemu": "/bin/true"}, "KVM runs only this machine's amd64"),
        ("arm64", {"qemu": "no-qemu"}, "apt-get install qemu-system-arm"),
        ("riscv64", {}, "is for the CPU architecture 'riscv64'"),
    ],
)
def test_an_image_that_cannot_run_here_is_refused(tmp_path, architecture, options, cause):
    with sandhost.Host(config=config(cache_with_image(tmp_path, architecture), **options)) as host:
        assert cause in outcome(host).error.message


def test_a_build_without_the_other_guest_says_what_to_install(tmp_path):
    unwanted = shutil.ignore_patterns("*-arm64", "test-plugins")
    shutil.copytree(ROOT / "build/lib", tmp_path / "lib", symlinks=True, ignore=unwanted)
    (tmp_path / "bin").mkdir()
    program = shutil.copy(ROOT / "build/bin/sandhost", tmp_path / "bin")
    settings = config(cache_with_image(tmp_path / "cache", "arm64"), qemu="/bin/true")
    (tmp_path / "c.json").write_text(json.dumps(settings))
    command = [program, "run", "--config", tmp_path / "c.json", "-c", "1"]
    said = subprocess.run(command, input="", capture_output=True, text=True).stderr
    assert "the image 'test' is for the CPU architecture 'arm64'" in said
    assert "g++-aarch64-linux-gnu" in said


@pytest.mark.parametrize("kind", ["--apt", "--pip", "--npm"])
def test_packages_are_not_added_to_a_foreign_image(tmp_path, kind):
    done = cli("image", "build", "--cache", tmp_path, "--arch", "aarch64", kind, "anything")
    assert "needs an arm64 machine" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_foreign_image_keeps_none_of_this_machines_settings(tmp_path):
    files = {"etc/apt/sources.list": b"deb http://me:secret@mirror", "etc/resolv.conf": b"mine"}
    files["etc/hostname"] = b"builder"
    (tmp_path / "extracted").write_bytes(archive_of({**files, "etc/issue": b"Debian"}))
    foreign.write_finishing_layer(tmp_path / "extracted", tmp_path / "finishing")
    tree = MergedTree()
    with tarfile.open(tmp_path / "extracted") as below, tarfile.open(tmp_path / "finishing") as top:
        tree.add_layer(below)
        tree.add_layer(top)
    assert set(tree.folder("etc").children) == {"issue", "ssl"}


@pytest.fixture
def cache(tmp_path):
    """Returns a cache folder that has the rig's image and kernel, and no snapshots."""
    up("microvm-arm64")
    shutil.copytree(SHARED / "kernels", tmp_path / "cache/kernels")
    (tmp_path / "cache/names").mkdir()
    (tmp_path / "cache/names/test").symlink_to((SHARED / "names/test").resolve())
    return tmp_path / "cache"


@in_a_vm
def test_a_vm_boots_and_another_host_restores_its_snapshot(cache, caplog):
    caplog.set_level("INFO", "sandhost")
    code = "import os; print(os.uname().machine, os.urandom(8).hex())"
    said = []
    for _ in range(2):
        with sandhost.Host(config={**config(cache), "log_level": "info"}) as host:
            said.append(host.run(code, timeout=180).stdout.split())
    assert [machine for machine, _ in said] == ["aarch64"] * 2
    assert said[0] != said[1]
    assert caplog.text.count("booting a VM") == 1


@in_a_vm
def test_the_seal_filter_has_arm64s_numbers(cache):
    # The numbers are those of the kernel's asm-generic/unistd.h. Without a filter, each call would
    # succeed or fail with another error. 101 is ptrace on x86-64.
    calls = {
        "ptrace": ([117, 16, -1], errno.ENOSYS),
        "keyctl": ([219, -1], errno.ENOSYS),
        "io_uring_setup": ([425, 0, 0], errno.ENOSYS),
        "unshare": ([97, 0], errno.EPERM),
        "setns": ([268, -1, 0], errno.EPERM),
        "socket": ([198, 40, 1, 0], errno.EPERM),
        "prlimit64": ([261, 1, 0, 0, 0], errno.EPERM),
        "nanosleep": ([101, 0, 0], errno.EFAULT),
    }
    code = f"""
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
for name, (words, _) in {calls}.items():
    print(name, libc.syscall(*map(ctypes.c_long, words)) and ctypes.get_errno())"""
    with sandhost.Host(config=config(cache, snapshots=False)) as host:
        said = host.run(code, timeout=180).stdout.splitlines()
    assert said == [f"{name} {error}" for name, (_, error) in calls.items()]


@in_a_vm
def test_an_extracted_root_has_what_install_scripts_would_have_made(cache):
    code = """
        id -un; id -un 0; which bash; echo a b | awk '{print $2}'; node -p process.arch
        python3 -c 'import ssl; print(len(ssl.create_default_context().get_ca_certs()) > 50)'
        python3 -vc 'import json' 2>&1 | grep -c "code object from '.*/json/__pycache__/__init__"
    """
    with sandhost.Host(config=config(cache)) as host:
        said = host.run(code, language="bash", timeout=180).stdout.split()
    assert said == ["sandbox", "root", "/usr/bin/bash", "b", "arm64", "True", "1"]


@in_a_vm
def test_a_container_images_architecture_survives_export_and_oci(cache, tmp_path):
    saved = write_saved_image(tmp_path / "saved", [archive_of({"f": b"content"})], "arm64")
    build = ["image", "build", "--cache", cache, "--name", "mine", "--from", saved]
    assert "give --arch arm64" in cli(*build).stderr
    assert cli(*build, "--arch", "arm64", "--oci", tmp_path / "oci").returncode == 0
    with tarfile.open(tmp_path / "oci") as oci:
        [manifest] = json.load(oci.extractfile("manifest.json"))
        assert json.load(oci.extractfile(manifest["Config"]))["architecture"] == "arm64"
    cli("image", "export", "--cache", cache, "mine", tmp_path / "carried")
    cli("image", "import", "--cache", tmp_path / "far", tmp_path / "carried")
    assert cli("image", "list", "--cache", tmp_path / "far").stdout.endswith("(arm64)\n")
