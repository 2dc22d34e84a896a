"""What a `local` sandbox sees of /etc, and of the toolchains on the caller's PATH.

The tests change /etc and the package databases only in a mount namespace of their own.
"""

import base64
import gzip
import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import SANDHOST
from rigs import in_own_mounts, output

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting over /etc needs root")

SHIPPED = {
    "acme/kept.conf": "kept\n",
    "acme/edited.conf": "edited, as shipped\n",
    "acme/upgraded.conf": "upgraded, as shipped\n",
    "acme/closed.conf": "closed\n",
    "acme/closed/inner.conf": "inner\n",
    "acme/key.pem": "-----BEGIN EC PRIVATE KEY-----\n",
}
CHANGES = """
cd /etc; echo secret >> acme/edited.conf
cp acme/upgraded.conf acme/upgraded.conf.rpmnew; echo secret >> acme/upgraded.conf
chmod 600 acme/closed.conf; chmod 700 acme/closed
echo secret > acme/local.conf; ln -s local.conf acme/to-local; ln -s kept.conf acme/to-kept
mkdir mine; echo secret > mine/token; echo secret > acme-token; cd /
"""
READ_ALL = """
import json
found = {}
for name in %r:
    try: found[name] = open("/etc/" + name).read()
    except OSError: pass
print(json.dumps(found))
"""
NAMES = [*SHIPPED, "acme/local.conf", "acme/to-local", "acme/to-kept", "mine/token", "acme-token"]


def run(tmp_path, code, setup=":", language="python", env=(), **options):
    """Runs code on a host that has its own cache, after the shell code `setup`."""
    config = {"backends": {"local": {"options": {"python": "/usr/bin/python3", **options}}}}
    (tmp_path / "c.json").write_text(json.dumps(config))
    command = ["env", f"XDG_CACHE_HOME={tmp_path}/cache", *env, SANDHOST, "run"]
    command += ["--config", tmp_path / "c.json", "--language", language, "-c", code]
    return output(*(command if setup == ":" else in_own_mounts(setup, *command)))


def overlay(tmp_path, *folders):
    """Returns shell code after which changes to `folders` go to `tmp_path`."""
    lines = []
    for folder in folders:
        top = tmp_path / folder.replace("/", "-")
        for name in ("upper", "work"):
            (top / name).mkdir(parents=True, exist_ok=True)
        layers = f"lowerdir={folder},upperdir={top}/upper,workdir={top}/work"
        lines.append(f"mount -t overlay -o {layers} overlay {folder}")
    return "; ".join(lines)


def write_package(tmp_path, files):
    for name, content in files.items():
        path = tmp_path / "package" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return tmp_path / "package"


def install_with_dpkg(tmp_path):
    control = "Package: acme\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: b\n"
    files = {f"etc/{name}": content for name, content in SHIPPED.items()}
    files |= {"DEBIAN/control": control, "DEBIAN/conffiles": "".join(f"/{n}\n" for n in files)}
    output("dpkg-deb", "--build", write_package(tmp_path, files), tmp_path / "acme.deb")
    return f"dpkg --log=/dev/null --install {tmp_path}/acme.deb >/dev/null"


def install_with_rpm(tmp_path):
    if not shutil.which("rpmbuild"):
        pytest.skip("rpm is not installed")
    (tmp_path / "acme.spec").write_text(
        "Name: acme\nVersion: 1\nRelease: 1\nSummary: a\nLicense: MIT\nBuildArch: noarch\n"
        f"%description\n%install\ncp -r {write_package(tmp_path, SHIPPED)} %{{buildroot}}/etc\n"
        "%files\n%config /etc/acme\n"
    )
    output("rpmbuild", "-bb", f"--define=_topdir {tmp_path}/rpm", tmp_path / "acme.spec")
    return (
        "mkdir -p /etc/rpm; echo '%_dbpath /var/lib/rpm' > /etc/rpm/macros.test;"
        f"rpm --install --force-debian {tmp_path}/rpm/RPMS/noarch/*.rpm"
    )


def install_as_pacman(tmp_path):
    record = tmp_path / "pacman/local/acme-1-1"
    record.mkdir(parents=True)
    (record / "files").write_text("%FILES%\netc/\n" + "".join(f"etc/{n}\n" for n in SHIPPED))
    mtree = "#mtree\n./etc/acme time=1.0 type=dir\n" + "".join(
        f"./etc/{name} time=1.0 sha256digest={hashlib.sha256(text.encode()).hexdigest()}\n"
        for name, text in SHIPPED.items()
    )
    (record / "mtree").write_bytes(gzip.compress(mtree.encode()))
    return f"cp -r {write_package(tmp_path, SHIPPED)}/* /etc; cp -r {tmp_path}/pacman /var/lib"


def install_as_apk(tmp_path):
    records = "P:acme\n"
    for name, text in SHIPPED.items():
        digest = base64.b64encode(hashlib.sha1(text.encode()).digest()).decode()
        records += f"F:etc/{os.path.dirname(name)}\nR:{os.path.basename(name)}\nZ:Q1{digest}\n"
    (tmp_path / "installed").write_text(records)
    return (
        f"{overlay(tmp_path, '/lib')}; mkdir -p /lib/apk/db; cp {tmp_path}/installed /lib/apk/db;"
        f"cp -r {write_package(tmp_path, SHIPPED)}/* /etc"
    )


@needs_root
@pytest.mark.parametrize(
    ("install", "isolation"),
    [
        (install_with_dpkg, "namespaces"),
        (install_with_dpkg, "landlock"),
        (install_with_rpm, "namespaces"),
        (install_as_pacman, "namespaces"),
        (install_as_apk, "namespaces"),
    ],
)
def test_a_packages_files_are_shown_and_the_administrators_are_not(tmp_path, install, isolation):
    code = READ_ALL % NAMES
    assert json.loads(run(tmp_path, code, isolation=isolation)) == {}
    setup = f"{overlay(tmp_path, '/etc', '/var/lib')}; {install(tmp_path)}; {CHANGES} :"
    expected = {"acme/kept.conf": "kept\n", "acme/to-kept": "kept\n"}
    if isolation == "namespaces":
        expected["acme/upgraded.conf"] = SHIPPED["acme/upgraded.conf"]
    assert json.loads(run(tmp_path, code, setup, isolation=isolation)) == expected


@needs_root
@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_an_edit_after_the_first_start_stays_out(tmp_path, isolation):
    first = f"{SANDHOST} run -c pass"
    setup = (
        f"{overlay(tmp_path, '/etc', '/var/lib')}; {install_with_dpkg(tmp_path)};"
        f"XDG_CACHE_HOME={tmp_path}/cache {first}; echo secret >> /etc/acme/kept.conf"
    )
    seen = json.loads(run(tmp_path, READ_ALL % ["acme/kept.conf"], setup, isolation=isolation))
    assert seen == ({"acme/kept.conf": "kept\n"} if isolation == "namespaces" else {})
    assert len(list((tmp_path / "cache/sandhost/etc").iterdir())) == 1


def test_a_mount_shows_a_setting_of_ones_own(tmp_path):
    (tmp_path / "own.conf").write_text("own")
    targets = ["acme/own.conf", "services"]
    mounts = [{"source": str(tmp_path / "own.conf"), "target": f"/etc/{name}"} for name in targets]
    seen = json.loads(run(tmp_path, READ_ALL % [*targets, "hostname"], mounts=mounts))
    assert seen == {"acme/own.conf": "own", "services": "own", "hostname": "sandbox\n"}


def test_the_cache_survives_a_race_and_damage(tmp_path):
    code = "import socket; print(socket.getservbyname('ssh'))"
    command = ["env", f"XDG_CACHE_HOME={tmp_path}/cache", SANDHOST, "run", "-c", code]
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: output(*command, umask=0o077), range(4))) == {"22\n"}
    (snapshot,) = (tmp_path / "cache/sandhost/etc").iterdir()
    shutil.rmtree(snapshot / "etc")
    old = snapshot.with_name("1")
    old.mkdir()
    os.utime(old, (0, 0))
    assert output(*command) == "22\n"
    assert list(snapshot.parent.iterdir()) == [snapshot]


@needs_root
def test_a_host_with_nowhere_to_write_shows_the_essentials(tmp_path):
    code = "import socket; print(socket.getservbyname('ssh'))"
    setup = "for each in /tmp /var/tmp; do mount --rbind $each $each; mount -o remount,bind,ro $each; done"
    assert run(tmp_path, code, setup) == "22\n"


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_rustups_toolchain_is_shown_and_its_credentials_are_not(tmp_path):
    write_program(tmp_path / ".cargo/bin/rustup", "echo proxy")
    (tmp_path / ".cargo/bin/rustc").symlink_to("rustup")
    (tmp_path / ".cargo/credentials.toml").write_text("secret")
    for name in ("stable", "nightly"):
        write_program(tmp_path / f".rustup/toolchains/{name}-any-linux/bin/rustc", f"echo {name}")
    (tmp_path / ".rustup/settings.toml").write_text('default_toolchain = "stable-any-linux"\n')
    env = [f"RUSTUP_HOME={tmp_path}/.rustup", f"PATH={tmp_path}/.cargo/bin:/usr/bin"]
    code = f"rustc; test ! -e {tmp_path}/.cargo"
    assert run(tmp_path, code, language="bash", env=[*env, "RUSTUP_TOOLCHAIN="]) == "stable\n"
    chosen = [*env, "RUSTUP_TOOLCHAIN=nightly"]
    assert run(tmp_path, code, language="bash", env=chosen) == "nightly\n"


def test_a_toolchain_brings_its_parts_and_replaces_no_interpreter(tmp_path):
    write_program(tmp_path / "sdk/bin/go", 'cat "${0%/bin/go}/VERSION"')
    write_program(tmp_path / "sdk/bin/python3", "echo another")
    (tmp_path / "sdk/pkg/tool").mkdir(parents=True)
    (tmp_path / "sdk/VERSION").write_text("go9\n")
    env = [f"PATH={tmp_path}/sdk/bin:/usr/bin"]
    code = f"{tmp_path}/sdk/bin/go; python3 -c 'print(1)'; command -v go >/dev/null"
    assert run(tmp_path, code, language="bash", env=env) == "go9\n1\n"


@needs_root
def test_a_toolchain_that_sandboxes_cannot_read_stops_nothing(tmp_path):
    for name in ("go", "node"):
        write_program(tmp_path / "sdk/bin" / name, "echo closed")
        (tmp_path / "sdk/bin" / name).chmod(0o700)
    assert run(tmp_path, "print(1)", env=[f"PATH={tmp_path}/sdk/bin:/usr/bin"]) == "1\n"
