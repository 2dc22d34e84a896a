"""`sandhost image build`."""

import argparse
import contextlib
import platform
import shutil
import tarfile
from pathlib import Path

from . import debian, kernel, oci
from .cache import FORMAT, INITRAMFS, KERNEL, ROOT, Cache, Image, key_of
from .layers import Tree
from .shell import Failure, digest_of, require, run, say

ENVIRONMENT = ["PATH=/usr/local/bin:/usr/bin:/bin:/node_modules/.bin"]


def pack(layers: list[Path], work: Path, into: Path) -> None:
    say("packing the root")
    with contextlib.ExitStack() as held:
        tree = Tree()
        for layer in layers:
            tree.add_layer(held.enter_context(tarfile.open(layer)))
        tree.prepare_for_sandboxes()
        tree.write(work / "merged.tar")
    with (work / "merged.tar").open("rb") as merged:
        # Small blocks, because programs are paged in a little at a time.
        run(
            "tar2sqfs",
            "--quiet",
            "--no-skip",
            "--compressor",
            "lz4",
            "--block-size",
            "32768",
            into,
            stdin=merged,
        )


def build(cache: Cache, asked: argparse.Namespace) -> Image:
    if platform.machine() != "x86_64":
        raise Failure(f"microVMs are for x86-64 alone, and this machine is {platform.machine()}")
    packages = {kind: sorted(set(getattr(asked, kind))) for kind in ("apt", "pip", "npm")}
    extras = [each for kind in packages.values() for each in kind]
    if asked.archive and extras:
        raise Failure("--from takes the image as it is; put the packages in that image")
    sources = debian.Sources.find(asked.suite, asked.mirror)
    kernel_key = key_of([sources.suite, sources.lines, kernel.NEEDED])
    contents = digest_of(asked.archive) if asked.archive else [debian.USUAL_PACKAGES, packages]
    recipe = key_of([FORMAT, kernel_key, contents])

    with cache.changing() as work:
        image = None if asked.refresh else cache.made_from(recipe)
        if image:
            say("the cache has this image already; --refresh builds it again")
        else:
            boot = cache.folder / "kernels" / kernel_key
            needs_kernel = asked.refresh or not boot.exists()
            require("tar2sqfs", *(["mmdebstrap"] if needs_kernel or not asked.archive else []))
            if asked.archive:
                layers, environment = oci.read(asked.archive, work)
                summary = f"from {asked.archive.name}"
            else:
                layers, environment = [debian.make_root(sources, packages, work)], ENVIRONMENT
                summary = " ".join(["Debian", sources.suite, *extras])
            if needs_kernel:
                kernel.fetch(sources, work, boot)
            for name in KERNEL, INITRAMFS:
                shutil.copy(boot / name, work / "image")
            pack(layers, work, work / "image" / ROOT)
            image = cache.add(
                work / "image", {"recipe": recipe, "environment": environment, "summary": summary}
            )
        cache.give_name(image, asked.name)
        return image
