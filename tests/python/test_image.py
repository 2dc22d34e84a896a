"""Tests of `sandhost image`.

The rigs build their own image with it, which covers Debian, pip, npm and --oci.
"""

import io
import json
import random
import re
import shutil
import subprocess
import tarfile

import pytest
import sandhost
from conftest import ROOT, cli
from image.layers import MergedTree
from rigs import CACHE, archive_of, config_for, up, write_saved_image


def merged(*layers):
    tree = MergedTree()
    for layer in layers:
        tree.add_layer(tarfile.open(fileobj=io.BytesIO(archive_of(layer))))  # noqa: SIM115
    return {name: node.open().read() for name, node in tree.walk() if node.header.isfile()}


def test_later_layers_replace_and_hide_and_no_path_leaves_the_top():
    below = {
        "a/1": b"old",
        "a/2": b"old",
        "b/1": b"old",
        "c": b"old",
        "usr/bin/x": b"x",
        "bin": "usr/bin",
    }
    above = {"a/3": b"new", "a/.wh..wh..opq": b"", ".wh.b": b"", "c/d": b"new", "bin/y": b"y"}
    above |= {"../../e": b"e", "up": "../..", "up/f": b"f"}
    assert merged(below, above) == {
        "a/3": b"new",
        "c/d": b"new",
        "usr/bin/x": b"x",
        "usr/bin/y": b"y",
        "e": b"e",
        "f": b"f",
    }


@pytest.mark.parametrize("seed", range(50))
def test_layers_merge_as_a_plain_model_says(seed):
    chance, model, layers = random.Random(seed), {}, []

    def drop(path):
        for name in [name for name in model if f"{name}/".startswith(f"{path}/")]:
            del model[name]

    for number in range(8):
        *folders, name = chance.choices("ab", k=chance.randint(1, 3))
        path = "/".join([*folders, name])
        for depth in range(len(folders)):
            model.pop("/".join(folders[: depth + 1]), None)
        drop(path)
        if chance.random() < 0.3:
            layers.append({"/".join([*folders, ".wh." + name]): b""})
        else:
            layers.append({path: b"%d" % number})
            model |= layers[-1]
    assert merged(*layers) == model


def test_a_cache_in_a_folder_of_the_users_loses_none_of_the_users_files(tmp_path):
    def image(verb, *words):
        return cli("image", verb, "--cache", tmp_path, *words)

    def files():
        paths = (path for path in tmp_path.rglob("*") if path.is_file())
        return {str(path.relative_to(tmp_path)): path.read_text() for path in paths}

    def write(*names, text="mine"):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    write("lock", "work/thesis", "work-2/files/thesis", "images/holiday/1.jpg", "images/2.jpg")
    write("images/0123456789abcdef/kernel", "kernels/mine/kernel", "names/list")
    (tmp_path / "names/link").symlink_to("list")
    exported = ROOT / "tests/formats/image-1.tar"
    users = files()
    write("work-killed/made-by-sandhost-image", "work-killed/files/image/kernel")

    image_id = image("import", exported, "--name", "it").stdout.split()[1]
    notes = [f"images/{image_id}/notes", f"snapshots/{image_id}-notes"]
    write(*notes)
    write(f"snapshots/{image_id}-{0:032x}", text="sandhost-vm 1\n")
    assert image("import", exported, "--name", "it").returncode == 0
    assert "not the name of an image" in image("import", exported, "--name", "list").stderr
    assert "no image 'link'" in image("rm", "link").stderr
    assert image("rm", "it").returncode == 0
    assert files() == users | dict.fromkeys(notes, "mine")


@pytest.fixture
def image(tmp_path):
    """Gives a function that runs `sandhost image` on a cache that holds only the kernel."""
    up("microvm")
    shutil.copytree(CACHE / "microvm/kernels", tmp_path / "cache/kernels")
    return lambda verb, *words, cache="cache": cli(
        "image", verb, "--cache", tmp_path / cache, *words
    )


@pytest.mark.microvm
def test_a_container_image_is_built_carried_run_and_removed(image, tmp_path):
    root = (CACHE / "microvm/names/test/root.squashfs").resolve()
    with (
        subprocess.Popen(["sqfs2tar", "--no-hard-links", root], stdout=subprocess.PIPE) as reading,
        tarfile.open(fileobj=reading.stdout, mode="r|") as whole,
        tarfile.open(tmp_path / "l", "w") as part,
    ):
        for member in whole:
            if re.search(
                r"^usr/.*/(bash|cat|id|ld-linux[^/]*|lib(c|tinfo|selinux|pcre2-8)\.so[^/]*)$",
                member.name,
            ):
                part.addfile(member, whole.extractfile(member) if member.isfile() else None)
    links = archive_of({"lib": "usr/lib", "lib64": "usr/lib64", "motto": b"carried"})
    saved = write_saved_image(
        tmp_path / "saved", [(tmp_path / "l").read_bytes(), links], environment=["FROM=image"]
    )
    built = image("build", "--name", "mine", "--from", saved, "--oci", tmp_path / "oci.tar")
    assert built.returncode == 0, built.stderr
    again = image("build", "--name", "same", "--from", saved)
    assert "has this image already" in again.stderr
    assert again.stdout.split()[1] == built.stdout.split()[1]

    with (
        tarfile.open(tmp_path / "oci.tar") as both,
        tarfile.open(tmp_path / "pure.tar", "w") as pure,
    ):
        for member in both:
            if member.name != "manifest.json":
                pure.addfile(member, both.extractfile(member))
    assert image("build", "--name", "pure", "--from", tmp_path / "pure.tar").returncode == 0

    assert image("export", "pure", tmp_path / "carried").returncode == 0
    assert image("import", tmp_path / "carried", cache="far").stdout.startswith("pure ")
    options = {"accel": "tcg", "image": "pure", "cache": str(tmp_path / "far")}
    with sandhost.Host(config=config_for("microvm", options)) as host:
        assert (
            host.run("echo $FROM $(cat /motto) $(id -un)", language="bash").stdout
            == "image carried sandbox\n"
        )
    assert image("rm", "pure", cache="far").returncode == 0
    assert [path.name for path in (tmp_path / "far").rglob("*") if path.is_file()] == ["lock"]
    assert [line.split()[0] for line in image("list").stdout.splitlines()] == [
        "mine",
        "pure",
        "same",
    ]

    with (tmp_path / "carried").open("r+b") as file:
        file.seek(1 << 20)
        file.write(b"damage")
    assert "is damaged" in image("import", tmp_path / "carried", cache="far").stderr


@pytest.mark.microvm
def test_bad_input_is_named_and_leaves_nothing(image, tmp_path):
    layer = archive_of({"f": b"content"})
    (tmp_path / "junk").write_text("junk")
    damaged = write_saved_image(tmp_path / "damaged", [layer])
    damaged.write_bytes(damaged.read_bytes().replace(b"content", b"changed"))
    (tmp_path / "newer").write_bytes(archive_of({"image.json": json.dumps({"format": 2}).encode()}))
    for words, cause in [
        (["build", "--from", tmp_path / "junk"], "not a whole `docker save` or OCI archive"),
        (["build", "--from", tmp_path / "absent"], "No such file"),
        (["build", "--from", damaged], "does not match its digest"),
        (
            ["build", "--from", write_saved_image(tmp_path / "arm", [layer], "arm64")],
            "architecture arm64",
        ),
        (["build", "--from", damaged, "--pip", "numpy"], "takes the image as it is"),
        (["build", "--name", "../x"], "a name is"),
        (["build", "--pip=--index-url=x"], "is not a package"),
        (["import", tmp_path / "junk"], "not from `sandhost image export`"),
        (["import", tmp_path / "newer"], "from a newer sandhost"),
        (["rm", "absent"], "no image 'absent'"),
    ]:
        done = image(*words)
        assert done.returncode != 0
        assert cause in done.stderr
        assert "Traceback" not in done.stderr
    assert list(tmp_path.glob("cache/images/*")) == list(tmp_path.glob("cache/work*")) == []
