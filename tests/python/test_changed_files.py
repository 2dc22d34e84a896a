"""The run after a change to the machine's files sees what a new host would."""

import logging
import os
import shutil
import subprocess
import sys

import pytest
import sandhost
from conftest import eventually
from rigs import claimed_limits, config_for, in_own_mounts, output
from venvs import Venv, open_folder, write  # noqa: F401

KINDS = {
    "forked": {"isolation": "namespaces"},
    "unforked": {"isolation": "namespaces", "fork": False},
    "landlock": {"isolation": "landlock"},
}


@pytest.fixture
def folder(open_folder):  # noqa: F811
    return open_folder


@pytest.fixture(params=KINDS)
def expect_change(request, caplog):
    """Checks the output of code on a host with a full pool, before and after a change.

    The function that this gives returns how many times the host logged that files had changed.
    """
    caplog.set_level(logging.DEBUG, "sandhost")

    def expect(options, code, change, before="old\n", after="new\n"):
        config = {"log_level": "debug", "backends": {"local": {"pool": 2}}}
        with sandhost.Host(config, options={**KINDS[request.param], **options}) as host:
            eventually(lambda: "2 of 2 ready" in caplog.text)
            assert host.run(code).stdout == before
            change()
            assert [host.run(code).stdout for _ in range(3)] == [after] * 3
        return caplog.text.count("its files have changed")

    return expect


def swap(old, new):
    old.rename(old.with_name("retired"))
    new.rename(old)


def relink(link, target):
    link.with_name("next").symlink_to(target)
    link.with_name("next").rename(link)


@pytest.mark.parametrize("replaced", ["folder", "file", "parent", "symlink"])
def test_a_mount_that_is_replaced(expect_change, folder, replaced):
    write(folder, {"v1/data/file": "old", "v2/data/file": "new"})
    (folder / "current").symlink_to("v1")
    source, change = {
        "folder": ("v1/data", lambda: swap(folder / "v1/data", folder / "v2/data")),
        "file": ("v1/data/file", lambda: (folder / "v2/data/file").rename(folder / "v1/data/file")),
        "parent": ("v1/data", lambda: swap(folder / "v1", folder / "v2")),
        "symlink": ("current/data", lambda: relink(folder / "current", "v2")),
    }[replaced]
    path = folder / source.removesuffix("/file") / "file"
    mounts = [{"source": folder / source}]
    expect_change({"mounts": mounts}, f"print(open('{path}').read())", change)


@pytest.mark.parametrize("how", ["rename", "symlink"])
def test_a_venv_that_is_replaced(expect_change, folder, how):
    for name in ("old", "new"):
        Venv(folder / name).install("which", {"which.py": f"print('{name}')"})
    (folder / "current").symlink_to("old")
    python, change = {
        "rename": ("old", lambda: swap(folder / "old", folder / "new")),
        "symlink": ("current", lambda: relink(folder / "current", "new")),
    }[how]
    expect_change({"python": folder / python / "bin/python"}, "import which", change)


def test_an_interpreter_that_is_replaced(expect_change, folder):
    env = Venv(folder / "venv")
    shutil.copy(env.python, folder / "copy")
    change = lambda: (folder / "copy").rename(env.python)  # noqa: E731
    # The copy behaves as the original does, so only the log shows that the host noticed it.
    assert expect_change({"python": env.python}, "print('old')", change, after="old\n") == 1


def test_a_python_path_that_is_replaced(expect_change, folder):
    write(folder, {"old/which.py": "name = 'old'", "new/which.py": "name = 'new'"})
    options = {"python_path": [folder / "old"], "preload": ["which"]}
    code = "import which; print(which.name)"
    expect_change(options, code, lambda: swap(folder / "old", folder / "new"))


@pytest.mark.parametrize("how", ["upgraded", "edited", "saved by a rename"])
def test_a_preloaded_package_that_changes(expect_change, folder, how):
    def release(name):
        return {
            "package/__init__.py": "from dependency.deep import early",
            "package/late.py": f"name = '{name}'",
            "dependency/deep/early.py": f"name = '{name}'",
        }

    env = Venv(folder / "venv")
    env.install("package", release("old"))

    def change():
        if how == "upgraded":
            for name in ("package", "dependency", "package-1.0.dist-info"):
                shutil.rmtree(env.site / name)
            env.install("package", release("newer"), version="2.0")
        elif how == "edited":
            write(env.site, release("newer"))
        else:
            write(folder / "staged", release("newer"))
            for name in release("newer"):
                (folder / "staged" / name).rename(env.site / name)

    code = "import package.late; print(package.early.name, package.late.name)"
    options = {"python": env.python, "preload": ["package"]}
    expect_change(options, code, change, "old old\n", "newer newer\n")


@pytest.mark.parametrize("how", ["plainly", "by a path file"])
def test_a_package_that_is_installed_later(expect_change, folder, how):
    env = Venv(folder / "venv")
    optional = "try:\n    from extra import name\nexcept ImportError:\n    name = 'old'"
    env.install("package", {"package.py": optional})
    files = {"extra.py": "name = 'new'"}
    if how == "by a path file":
        files = {"extra.pth": "elsewhere", "elsewhere/extra.py": "name = 'new'"}
    options = {"python": env.python, "preload": ["package"]}
    code = "import package; print(package.name)"
    expect_change(options, code, lambda: env.install("extra", files))


def test_other_files_leave_the_pool_alone(expect_change, folder):
    write(folder, {"code/module.py": "", "data/table": "old"})

    def change():
        write(folder, {"code/run.log": "", "code/__pycache__/a.pyc": "", "data/table": "new"})

    options = {"python_path": [folder / "code"], "preload": ["module"]}
    options["mounts"] = [{"source": folder / "data"}]
    assert expect_change(options, f"print(open('{folder}/data/table').read())", change) == 0


def test_an_open_session_outlives_a_change_and_a_host_with_no_pool_notices(folder):
    write(folder, {"old/file": "old", "new/file": "new"})
    options = {"mounts": [{"source": folder / "old", "target": "/data"}]}
    code = "print(open('/data/file').read())"
    with sandhost.Host(options=options, warm=False) as host, host.session() as session:
        swap(folder / "old", folder / "new")
        assert host.run(code).stdout == "new\n"
        assert session.run(code).stdout == "old\n"


def test_a_change_is_noticed_with_no_inotify(folder):
    write(folder, {"which.py": "name = 'old'"})
    code = f"""
import pathlib, sandhost
open('/proc/sys/user/max_inotify_instances', 'w').write('0')
with sandhost.Host(options=dict(python_path=['{folder}'], preload=['which'])) as host:
    for _ in range(2):
        print(host.run('import which; print(which.name)').stdout, end='')
        pathlib.Path('{folder}/which.py').write_text('name = "newer"')
"""
    # The code lowers the inotify limit of its own user namespace, and not the machine's.
    command = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", sys.executable]
    done = subprocess.run([*command, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout == "old\nnewer\n", done.stderr


LOSES_ITS_CGROUPS = """
import os, subprocess, sys, sandhost
from rigs import config_for, outcome
os.chdir(sys.argv[1])
mounts = [{"source": f"{sys.argv[1]}/data", "target": "/data"}]
with sandhost.Host(config=config_for("local", {"mounts": mounts})) as host:
    print(outcome(host).status)
    subprocess.run(["mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"], check=True)
    os.rename("data", "old")
    os.mkdir("data")
    print(outcome(host).error.message)
    subprocess.run(["umount", "/sys/fs/cgroup"], check=True)
    print(outcome(host).status)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can hide the cgroups")
def test_a_new_helper_is_refused_while_it_lacks_the_last_ones_cgroups(folder):
    if not claimed_limits(config_for("local", {}), folder)["memory"].startswith("cgroup"):
        pytest.skip("this machine gives the host no cgroups")
    write(folder, {"data/file": ""})
    command = in_own_mounts(":", sys.executable, "-c", LOSES_ITS_CGROUPS, folder)
    before, during, after = output(*command).splitlines()
    assert (before, after) == ("ok", "ok")
    assert "a new helper lacks the cgroups that the last one had" in during
