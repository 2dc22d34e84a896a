"""`sandhost image build`, which makes an image from Debian's packages or a container image."""

import argparse
import contextlib
import platform
import shutil
import tarfile
from pathlib import Path

from . import debian, kernel, oci
from .cache import FORMAT, INITRAMFS, KERNEL, ROOT, Image, ImageCache, key_of
from .files import sha256_of
from .layers import MergedTree
from .messages import ImageError, print_message
from .programs import require, run

# The environment of an image that is made from packages. A container image brings its own.
ENVIRONMENT = ["PATH=/usr/local/bin:/usr/bin:/bin:/node_modules/.bin"]


def pack(layers: list[Path], work: Path, into: Path) -> None:
    """Merges the layers, and writes them to `into` as a squashfs file system."""
    print_message("packing the root")
    with contextlib.ExitStack() as held:
        tree = MergedTree()
        for layer in layers:
            tree.add_layer(held.enter_context(tarfile.open(layer)))
        tree.prepare_for_sandboxes()
        tree.write(work / "merged.tar")
    with (work / "merged.tar").open("rb") as merged:
        # The blocks are small because programs are paged in a little at a time.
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


def build(cache: ImageCache, arguments: argparse.Namespace) -> Image:
    """Builds and names an image, or reuses one in the cache that has the same recipe."""
    if platform.machine() != "x86_64":
        raise ImageError(f"microVMs are for x86-64 alone, and this machine is {platform.machine()}")
    packages = {kind: sorted(set(getattr(arguments, kind))) for kind in ("apt", "pip", "npm")}
    extras = [each for kind in packages.values() for each in kind]
    if arguments.archive and extras:
        raise ImageError("--from takes the image as it is; put the packages in that image")
    sources = debian.AptSources.find(arguments.suite, arguments.mirror)
    kernel_key = key_of([sources.suite, sources.lines, kernel.MODULES])
    contents = (
        sha256_of(arguments.archive) if arguments.archive else [debian.BASE_PACKAGES, packages]
    )
    recipe = key_of([FORMAT, kernel_key, contents])

    with cache.lock_for_change() as work:
        image = None if arguments.refresh else cache.find_by_recipe(recipe)
        if image:
            print_message("the cache has this image already; --refresh builds it again")
        else:
            boot = cache.folder / "kernels" / kernel_key
            needs_kernel = arguments.refresh or not boot.exists()
            require("tar2sqfs", *(["mmdebstrap"] if needs_kernel or not arguments.archive else []))
            if arguments.archive:
                layers, environment = oci.read(arguments.archive, work)
                summary = f"from {arguments.archive.name}"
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
        cache.set_name(image, arguments.name)
        return image
