"""Builds what a user installs, and tries it outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import ROOT
from serving import serving


def run(*command, **variables):
    environment = {"PATH": "/usr/bin:/bin", **variables}
    kept = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PATH")}
    done = subprocess.run(
        command, env={**kept, **environment}, cwd="/", input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as made:
        yield Path(made)


def check_installed(folder, requirement):
    run("/usr/bin/python3", "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "-q", requirement, CMAKE_BUILD_PARALLEL_LEVEL="2")
    code = "import sys; print(sys.prefix)"
    assert run(folder / "venv/bin/sandhost", "run", "-c", code) == f"{folder}/venv\n"
    embedded = f"import sandhost; print(sandhost.Host().run({code!r}).stdout, end='')"
    assert run(folder / "venv/bin/python", "-c", embedded) == f"{folder}/venv\n"
    assert list(folder.glob("venv/lib/*/site-packages/sandhost/py.typed"))


@pytest.mark.slow
def test_a_wheel_carries_its_libraries(folder):
    run(ROOT / "tools/package", "wheel")
    check_installed(folder, next(ROOT.glob("dist/sandhost-*-py3-none-manylinux_*.whl")))
    (site,) = folder.glob("venv/lib/*/site-packages")
    linked = run("ldd", *site.glob("sandhost/native/lib/**/libsandhost*.so"))
    outside = set(re.findall(r"lib([\w+-]+)\.so\S* => /(?:usr/)?lib", linked))
    # Every manylinux system has these. libresolv is part of glibc, and libcurl's Kerberos needs it.
    assert outside <= {"c", "m", "resolv", "gcc_s", "stdc++", "z"}
    assert list(site.glob("sandhost.libs.licenses/libssl*"))


def test_a_wheel_that_is_only_a_client(folder):
    command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT]
    run(*command, SANDHOST_CLIENT_ONLY="1")
    (wheel,) = folder.glob("sandhost-*-py3-none-any.whl")
    shutil.unpack_archive(wheel, folder, "zip")
    code = "import sandhost, sys; print(sandhost.connect(sys.argv[1]).run('print(6*7)').stdout, sandhost.__version__)"
    with serving() as served:
        said = run(sys.executable, "-c", code, served.address, PYTHONPATH=folder)
    assert said.split() == ["42", wheel.name.split("-")[1]]


@pytest.mark.slow
def test_pip_installs_from_git(folder):
    check_installed(folder, f"git+file://{ROOT}")


@pytest.mark.slow
def test_a_missing_build_dependency_names_its_command(folder):
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_spdlog=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"]
    done = subprocess.run(
        ["cmake", "-GNinja", "-S", ROOT, "-B", folder, *hidden], capture_output=True, text=True
    )
    assert "sudo apt-get install libspdlog-dev libcli11-dev" in done.stderr


def test_programs_build_against_an_installed_tree_that_has_moved(folder):
    run("cmake", "--install", ROOT / "build", "--prefix", folder / "first")
    prefix = (folder / "first").rename(folder / "moved")
    examples = shutil.copytree(ROOT / "examples", folder / "examples")
    run("cmake", "-GNinja", "-S", examples, "-B", folder / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    # test_agent_server.py builds the other example.
    run("cmake", "--build", folder / "out", "--target", "hello-c", "hello-cpp", "coroutine", "tool")
    flags = run(
        "pkg-config", "--cflags", "--libs", "sandhost", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
    )
    run(
        "cc",
        "-std=c11",
        "-pedantic-errors",
        examples / "hello.c",
        "-o",
        folder / "out/by-pkg-config",
        *flags.split(),
    )
    for program in ("hello-c", "hello-cpp", "coroutine", "tool", "by-pkg-config"):
        assert run(folder / "out" / program) == "ok: 42\n"
    assert run(prefix / "bin/sandhost", "run", "-c", "print(1)") == "1\n"


def test_the_script_is_quiet_once_all_is_built():
    run(ROOT / "tools/sandhost", "--version")
    done = subprocess.run([ROOT / "tools/sandhost", "--version"], capture_output=True, text=True)
    assert (done.stdout.split()[0], done.stderr) == ("sandhost", "")
