"""Files that users stored with an earlier release still open.

tests/formats holds a sample of each version, which must never be edited.
"""

import json

import pytest
from conftest import ROOT, cli
from sandhost import SandhostError

FORMATS = ROOT / "tests/formats"


def test_a_workspace_of_format_1(host):
    with host.session() as session:
        session.restore_workspace((FORMATS / "workspace-1.tar").read_bytes())
        listing = session.command("find . -mindepth 1 -printf '%y %m %T@ %n %p %l\\n' | sort -k 5")
        assert session.read_file("data/bytes") == bytes(range(256))
        assert session.command(["./run"]).stdout == "ran\n"
    assert [line.split() for line in listing.stdout.splitlines()] == [
        [kind, mode, "1700000000.0000000000", links, *names]
        for kind, mode, links, *names in map(
            str.split,
            [
                "d 755 2 ./data",
                "f 644 2 ./data/bytes",
                f"f 600 1 ./data/{'é' * 80}",
                "d 555 2 ./empty",
                "p 644 1 ./fifo",
                "f 644 2 ./hard",
                "l 777 1 ./link data/bytes",
                "f 755 1 ./run",
            ],
        )
    ]


def test_a_workspace_is_saved_as_format_1_and_a_newer_one_is_refused(host):
    with host.session() as session:
        saved = session.save_workspace()
        assert b"sandhost-workspace 1\n" in saved
        with pytest.raises((SandhostError, OSError), match="newer sandhost"):
            session.restore_workspace(saved.replace(b"workspace 1", b"workspace 2"))


def test_an_image_of_format_1(tmp_path):
    done = cli("image", "import", FORMATS / "image-1.tar", "--cache", tmp_path)
    name, image_id = done.stdout.split()
    assert (name, image_id) == ("kept", "5ee91fcdf704bb02")
    assert "stand-ins for its three files" in cli("image", "list", "--cache", tmp_path).stdout
    options = {"image": name, "cache": str(tmp_path), "qemu": "/bin/true", "accel": "tcg"}
    (tmp_path / "c.json").write_text(json.dumps({"backends": {"microvm": {"options": options}}}))
    listed = cli("plugin", "list", "--json", "--config", tmp_path / "c.json").stdout
    (microvm,) = (
        each for each in map(json.loads, listed.splitlines()) if each["name"] == "microvm"
    )
    assert microvm["problem"] is None
