"""Programs built against a release still work. tests/abi has a frozen folder for each release."""

import re
import subprocess

import pytest
from conftest import ROOT
from rigs import output

ABI = ROOT / "tests/abi"
RELEASES = sorted(path for path in ABI.iterdir() if path.is_dir())
TODAY = [f"-I{ROOT}/plugin-api/include", f"-I{ROOT}/host/include"]
LIBRARY = ROOT / "build/lib/libsandhost.so"
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def exports(library):
    return output("nm", "-DC", "--defined-only", "--format=just-symbols", library).splitlines()


def test_only_the_interfaces_are_exported():
    plugins = list(ROOT.glob("build/lib/sandhost/plugins/libsandhost_*.so"))
    assert {tuple(exports(plugin)) for plugin in plugins} == {("sandhost_plugin_entry",)}
    ours = re.compile(r"((typeinfo( name)?|vtable) for )?sandhost::(?!detail)")
    header = (ROOT / "host/include/sandhost/sandhost.h").read_text()
    declared = set(re.findall(r"SANDHOST_API[^(]* (sandhost_\w+)\(", header))
    assert {name for name in exports(LIBRARY) if not ours.match(name)} == declared


def abidiff(old):
    flags = ["--no-added-syms", "--no-architecture", "--fail-no-debug-info"]
    command = ["abidiff", *flags, "--suppressions", ABI / "only-c.suppr", old, LIBRARY]
    return subprocess.run(command, capture_output=True, text=True)


@each_release
def test_the_c_api_has_only_grown(release):
    done = abidiff(release / "libsandhost.abi")
    assert done.returncode == 0, done.stdout + done.stderr


def test_abidiff_would_see_a_changed_argument(tmp_path):
    recorded = (RELEASES[0] / "libsandhost.abi").read_text()
    changed = re.sub(r"(<function-decl name='sandhost_operation_signal'.*\n).*\n", r"\1", recorded)
    (tmp_path / "old.abi").write_text(changed)
    assert "sandhost_operation_signal" in abidiff(tmp_path / "old.abi").stdout


def facts_in(headers):
    """Yields C statements that print each constant, and the offset and size of each field."""
    text = re.sub(r"/\*.*?\*/", "", headers, flags=re.S)
    for name in re.findall(r"\b(SANDHOST_\w+) = ", text):
        yield f'printf("{name} %d\\n", {name});'
    for name in re.findall(r'#define (SANDHOST_\w+) "', text):
        yield f"puts({name});"
    for kind, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.S):
        for called, plain in re.findall(r"\(\*(\w+)\)[^;]*;|(\w+);", body):
            field = called or plain
            measures = f"offsetof({kind}, {field}), sizeof((({kind}*)0)->{field})"
            yield f'printf("{kind}.{field} %zu %zu\\n", {measures});'


@each_release
def test_no_field_or_constant_has_moved(release, tmp_path):
    headers = [release / "sandhost/plugin.h", release / "sandhost/sandhost.h"]
    facts = list(facts_in("".join(header.read_text() for header in headers)))
    assert len(facts) > 90
    includes = "".join(f"#include <sandhost/{header.name}>\n" for header in headers)
    source = tmp_path / "facts.c"
    source.write_text(f"{includes}#include <stdio.h>\nint main(void) {{ {''.join(facts)} }}\n")

    def printed(*flags):
        output("cc", "-std=c11", "-pedantic-errors", *flags, source, "-o", tmp_path / "facts")
        return output(tmp_path / "facts")

    assert printed(*TODAY) == printed(f"-I{release}")


@each_release
def test_an_old_plugins_source_still_compiles(release):
    assert output("cc", "-fsyntax-only", "-Wall", "-Werror", *TODAY, release / "plugin.c") == ""
