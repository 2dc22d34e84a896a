"""The "May use" column of the table in docs/architecture.md."""

import re
from pathlib import Path

import pytest
from conftest import ROOT
from rigs import output

BACKENDS = sorted(path.parent.name for path in ROOT.glob("plugins/*/options.schema.json"))
INCLUDE_FOLDERS = [
    "plugin-api/include",
    "host/include",
    "host/src",
    "guest",
    "guest/src",
    "plugins",
]
INCLUDE_FOLDERS += ["plugins/local", "tools/cli", "tools/server", "tests"]
MAY_USE = {
    "plugin-api": [],
    "guest": [],
    "host": ["plugin-api/include", "guest/protocol"],
    **{
        f"plugins/{name}": ["plugin-api/include", "plugins/common"]
        for name in [*BACKENDS, "common"]
    },
    "tools": ["host/include", "plugin-api/include/sandhost/fd.hpp"],
    "examples": ["host/include"],
    "tests/conformance": ["host/include", "plugin-api/include", "tests/support"],
}
MAY_USE["plugins/microvm"] += ["plugins/local/client"]


def sources(folder, *suffixes):
    found = [path for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]
    assert found
    return found


def native_sources(folder):
    return sources(folder, ".c", ".h", ".cpp", ".hpp")


@pytest.mark.parametrize("folder", MAY_USE)
def test_a_folder_includes_only_what_it_may(folder):
    allowed = [ROOT / each for each in [folder, *MAY_USE[folder]]]
    for path in native_sources(folder):
        for name in re.findall(r'^#include [<"](.+)[>"]', path.read_text(), re.M):
            places = [path.parent, *(ROOT / each for each in INCLUDE_FOLDERS)]
            # A bare name is a neighbour's, or a generated file's.
            places = places if "/" in name else places[:1]
            meant = [(place / name).resolve() for place in places if (place / name).is_file()]
            is_allowed = any(each.is_relative_to(place) for each in meant for place in allowed)
            assert is_allowed or not meant, f"{path} includes {name}"


@pytest.mark.parametrize("folder", ["host", "tests/conformance", "tests/support"])
def test_shared_code_names_no_backend(folder):
    # `local` is also a word, and OpenShell's is the policy's format.
    others = "|".join({*BACKENDS, "qemu", "gvisor"} - {"local"})
    named = re.compile(rf"""({others})(?!'s format)|["'`]local["'`]""", re.I)
    assert [path for path in native_sources(folder) if named.search(path.read_text())] == []


def test_the_host_makes_no_call_that_only_linux_has_without_a_portable_branch():
    only_linux = re.compile(r'<linux/|<sys/(epoll|eventfd|prctl|signalfd|syscall|timerfd)|"/proc')
    guarded = re.compile(r"^#ifdef __linux__$.*?^#else$", re.M | re.S)
    texts = {path: guarded.sub("", path.read_text()) for path in native_sources("host")}
    assert [path for path, text in texts.items() if only_linux.search(text)] == []


def test_python_reaches_native_code_only_through_the_c_api():
    users = {path.name for path in sources("python", ".py") if "ctypes" in path.read_text()}
    assert users == {"_native.py", "_embedded.py"}


def test_only_the_server_links_grpc_and_no_plugin_links_the_host():
    def linked(path):
        return {
            Path(line.split()[0]).name.split(".")[0] for line in output("ldd", path).splitlines()
        }

    assert "libgrpc" in linked(ROOT / "build/bin/sandhost-server")
    assert "libgrpc" not in linked(ROOT / "build/bin/sandhost")
    for plugin in ROOT.glob("build/lib/sandhost/plugins/*.so"):
        assert not linked(plugin) & {"libgrpc", "libprotobuf", "libsandhost"}
