"""Checks the source against the rules in "The source" in docs/architecture.md."""

import json
import os
import re
import shlex
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import ROOT
from rigs import output

BACKENDS = sorted(path.parent.name for path in ROOT.glob("plugins/*/options.schema.json"))
# An include's name is looked up beside the including file, and in each of these.
INCLUDE_FOLDERS = [
    "plugin-api/include",
    "plugin-api/conformance",
    "libs",
    "host/include",
    "host/src",
    "guest",
    "guest/src",
    "plugins",
    "plugins/common",
    "server",
    "tools/cli",
    "tests",
]
MAY_USE = {
    "plugin-api/include": [],
    "plugin-api/example": ["plugin-api/include"],
    "plugin-api/conformance": ["plugin-api/include", "libs", "host/include"],
    "libs": ["plugin-api/include/sandhost/fd.hpp"],
    "guest": ["plugin-api/include", "libs", "host/include/sandhost/error_code.hpp"],
    "host": ["plugin-api/include", "libs", "guest/protocol"],
    **{
        f"plugins/{name}": ["plugin-api/include", "libs", "plugins/common"]
        for name in [*BACKENDS, "common"]
    },
    "server": ["libs", "host/include"],
    "server/core": ["libs", "host/include"],
    "tools": ["libs", "host/include", "server/client/server_client.hpp"],
    "examples": ["host/include"],
}
PRODUCT = ["guest", "host", "libs", "plugin-api/include", "plugins", "server", "tools"]


def sources(folder, *suffixes):
    found = [path for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]
    assert found
    return found


def native_sources(folder):
    return sources(folder, ".c", ".h", ".cpp", ".hpp")


def includes(path):
    """Yields each name that a file includes, with the project's files that the name could mean."""
    for name in re.findall(r'^#include [<"](.+)[>"]', path.read_text(), re.M):
        places = [path.parent, *(ROOT / each for each in INCLUDE_FOLDERS)]
        # A name with no folder is a neighbour's, a generated file's or the system's.
        places = places if "/" in name else places[:1]
        if meant := [(place / name).resolve() for place in places if (place / name).is_file()]:
            yield name, meant


def forbidden_includes(folder, allowed):
    return [
        f"{path.relative_to(ROOT)} includes {name}"
        for path in native_sources(folder)
        for name, meant in includes(path)
        if not any(each.is_relative_to(ROOT / place) for each in meant for place in allowed)
    ]


@pytest.mark.parametrize("folder", MAY_USE)
def test_a_folder_includes_only_what_it_may(folder):
    assert forbidden_includes(folder, [folder, *MAY_USE[folder]]) == []


def layers_of(part):
    text = (ROOT / part / "CMakeLists.txt").read_text()
    return re.search(r"^set\(layers ([^)]+)\)", text, re.M)[1].split()


@pytest.mark.parametrize("part", ["host", "guest"])
def test_a_layer_includes_only_itself_and_those_below(part):
    layers = [f"{part}/src/{name}" for name in layers_of(part)]
    folders = {path.relative_to(ROOT).parts[:3] for path in native_sources(f"{part}/src")}
    assert set(layers) == {"/".join(each) for each in folders}
    outside = [*MAY_USE[part], f"{part}/include", f"{part}/protocol"]
    for count, layer in enumerate(layers, 1):
        assert forbidden_includes(layer, [*layers[:count], *outside]) == []


def test_no_layer_of_the_host_calls_one_above_it_through_a_public_header():
    defined_above, upward = set(), []
    for layer in reversed(layers_of("host")):
        symbols = output("nm", "--demangle", ROOT / f"build/host/libsandhost_host_{layer}.a")
        used = set(re.findall(r" U (.+)", symbols))
        upward += [f"{layer} uses {name}" for name in used & defined_above]
        defined_above |= set(re.findall(r" [TDBR] (.+)", symbols))
    assert upward == []


def test_each_header_opens_with_what_it_is_for():
    headers = [path for folder in PRODUCT for path in sources(folder, ".h", ".hpp")]
    assert [path for path in headers if not path.read_text().startswith(("//", "/*"))] == []


def test_no_name_means_three_classes():
    files = defaultdict(list)
    for folder in PRODUCT:
        for path in native_sources(folder):
            definition = r"^(?:class|struct) (?:SANDHOST_API )?(\w+)(?: final)? [:{]"
            for name in re.findall(definition, path.read_text(), re.M):
                files[name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in files.items() if len(paths) > 2} == {}


@pytest.mark.parametrize("folder", ["host", "plugin-api/conformance"])
def test_shared_code_names_no_backend(folder):
    # `local` and `command` are also words, and OpenShell's is the policy's format.
    others = "|".join({*BACKENDS, "qemu", "gvisor"} - {"local", "command"})
    named = re.compile(rf"""({others})(?!'s format)|["'`]local["'`]""", re.I)
    assert [path for path in native_sources(folder) if named.search(path.read_text())] == []


# These are the C headers that macOS has too, and those of libraries. Any other fails the test.
PORTABLE_HEADER = re.compile(
    r"""arpa/inet|dirent|dlfcn|fcntl|fnmatch|grp|netdb|netinet/(in|tcp)|poll|pthread|pwd|signal
    |spawn|stddef|stdint|strings|termios|unistd
    |sys/(file|ioctl|mman|random|resource|socket|stat|statvfs|time|types|uio|un|utsname|wait)
    |archive\w*|xxhash|(curl|fmt|nghttp2|openssl|sandhost|spdlog|yaml-cpp)/.*""",
    re.X,
)
# Linux adds these names to portable headers.
ONLY_LINUX = re.compile(
    r"""\b(accept4|close_range|copy_file_range|dup3|execvpe|fallocate|fdatasync|get_nprocs
    |getdents64|getrandom|gettid|memfd_create|memrchr|mremap|pipe2|posix_fadvise|ppoll|prlimit
    |renameat2|sched_[gs]etaffinity|secure_getenv|sigtimedwait|sigwaitinfo|statx|syscall|unshare
    |\w+_np|st_[acm]tim|AT_EMPTY_PATH
    |CLOCK_BOOTTIME|CLOCK_\w+_COARSE|F_OFD_\w+|F_[GS]ETPIPE_SZ|MSG_(CMSG_CLOEXEC|MORE|NOSIGNAL)
    |O_(DIRECT|NOATIME|PATH|TMPFILE)|P_PIDFD|POLLRDHUP|SO_PEERCRED|SOCK_(CLOEXEC|NONBLOCK|SEQPACKET)
    |TCP_(CORK|KEEPIDLE|QUICKACK|SYNCNT|USER_TIMEOUT)|TEMP_FAILURE_RETRY|__linux__)\b
    |"/proc/|posix/linux/""",
    re.X,
)


def linux_only_names(text):
    code = re.sub(r"^\s*//.*", "", text, flags=re.M)
    headers = re.findall(r"^#include <(.+)\.h>", code, re.M)
    names = [match[0] for match in ONLY_LINUX.finditer(code)]
    return names + [name for name in headers if not PORTABLE_HEADER.fullmatch(name)]


def test_one_file_has_the_calls_that_only_linux_has():
    folders = [
        "host",
        "tools/cli",
        "plugins/common",
        "libs/posix",
        "libs/text",
        "libs/tls",
        "libs/tree",
        "libs/url",
    ]
    # Confinement is made of Linux's namespaces, and another system would need its own launcher.
    for_linux = [ROOT / "plugins/common/confinement", ROOT / "libs/posix/linux"]
    found = {
        str(path.relative_to(ROOT)): names
        for folder in folders
        for path in native_sources(folder)
        if not any(map(path.is_relative_to, for_linux))
        and (names := linux_only_names(path.read_text()))
    }
    assert {"pipe2", "sys/inotify", '"/proc/'} <= set(found.pop("libs/posix/portability.cpp"))
    assert found == {}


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


@pytest.mark.slow
def test_each_file_compiles_alone():
    """A unity build hides a missing include, which then breaks every other kind of build."""
    commands = [
        (
            f"{unit['command'].split(' -o ')[0]} -fsyntax-only {shlex.quote(source)}",
            unit["directory"],
        )
        for unit in json.loads((ROOT / "build/compile_commands.json").read_text())
        if "/Unity/" in unit["file"] and "/fuzz/" not in unit["file"]
        for source in re.findall(r'^#include "(.+)"', Path(unit["file"]).read_text(), re.M)
    ]
    if not commands:
        pytest.skip("this build has compiled each file alone already")

    def errors_of(command, folder):
        done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
        return done.stderr if done.returncode else ""

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        assert "".join(threads.map(errors_of, *zip(*commands, strict=True))) == ""
