"""The guest accepts the flags of <sandhost/guest.h>, as they are today and in every release."""

import re
import subprocess

import pytest
from conftest import ROOT

GUEST = ROOT / "build/lib/sandhost/sandhost-guest"
CURRENT = ROOT / "plugin-api/include/sandhost/guest.h"
FROZEN = sorted(ROOT.glob("tests/abi/*/sandhost/guest.h"))


def each_of(headers):
    return pytest.mark.parametrize("header", headers, ids=lambda path: path.parents[1].name)


def constants_in(header):
    return dict(re.findall(r'^#define (SANDHOST_GUEST_\w+) "?([^"\n]+)', header.read_text(), re.M))


def flags_in(header):
    """Maps each flag to the name of its value, which is empty if the flag takes none."""
    flags = dict(re.findall(r"^/\* (--[a-z][a-z-]*) ?(.*)", header.read_text(), re.M))
    assert set(flags) == {value for value in constants_in(header).values() if value[0] == "-"}
    assert len(flags) >= 26
    return flags


def guest(*arguments):
    return subprocess.run(
        [GUEST, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30
    )


@each_of(FROZEN)
def test_no_constant_has_changed(header):
    assert constants_in(header).items() <= constants_in(CURRENT).items()


@each_of([*FROZEN, CURRENT])
def test_the_guest_accepts_each_flag_and_its_value(header):
    flags = flags_in(header)
    del flags["--template"]
    for flag, value in flags.items():
        # The guest parses from left to right, so it reaches --help only if it has read the flag.
        done = guest(flag, *(["1"] if value else []), "--help")
        assert (done.returncode, done.stdout[:6]) == (0, "usage:"), flag
        if value:
            assert f"{flag} needs a value" in guest(flag).stderr


def test_template_takes_all_the_remaining_arguments():
    assert guest("--template", "/bin/echo", "--help").stdout.endswith(" --help\n")


def test_the_header_documents_every_flag_that_the_guest_has():
    listed = re.findall(r"^  (--[a-z-]+)", guest("--help").stdout, re.M)
    assert listed == list(flags_in(CURRENT))


def test_an_unknown_flag_is_an_error():
    done = guest("--watch-nothing", "1")
    assert done.returncode == 1
    assert "unknown option --watch-nothing" in done.stderr


@pytest.mark.slow
def test_a_survey_that_nobody_answers_ends(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([GUEST, "--survey"], cwd=tmp_path, **pipes) as surveying:
        assert surveying.stdout.readline().startswith(b"sandhost-survey ")
        assert surveying.wait(120) == 0
