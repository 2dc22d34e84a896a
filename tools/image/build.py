"""`sandhost image build`, which makes an image from Debian's packages or a container image."""

import argparse
import contextlib
import shutil
import tarfile
from pathlib import Path

from . import architectures, debian, foreign, kernel, oci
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
    architecture = arguments.arch
    is_foreign = architecture != architectures.native()
    packages = {kind: sorted(set(getattr(arguments, kind))) for kind in ("apt", "pip", "npm")}
    toolchains = {each for name in arguments.language for each in debian.LANGUAGE_PACKAGES[name]}
    packages["apt"] = sorted({*packages["apt"], *toolchains})
    extras = [each for kind in packages.values() for each in kind]
    if arguments.archive and extras:
        raise ImageError("--from takes the image as it is; put the packages in that image")
    if is_foreign and extras:
        raise ImageError(
            f"adding packages to an {architecture} image needs an {architecture} machine; build it there and use `sandhost image export`, or give --from a container image that has them"
        )
    sources = debian.AptSources.find(arguments.suite, arguments.mirror)
    stated = [] if architecture == architectures.UNSTATED else [architecture]
    kernel_key = key_of([sources.suite, sources.lines, kernel.MODULES, *stated])
    base = [debian.BASE_PACKAGES, "extracted" if is_foreign else packages]
    contents = sha256_of(arguments.archive) if arguments.archive else base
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
                layers, environment = oci.read(arguments.archive, architecture, work)
                summary = f"from {arguments.archive.name}"
            elif is_foreign:
                layers, environment = foreign.make_root(sources, architecture, work), ENVIRONMENT
                summary = f"Debian {sources.suite}, extracted"
            else:
                layers, environment = [debian.make_root(sources, packages, work)], ENVIRONMENT
                summary = " ".join(["Debian", sources.suite, *extras])
            if needs_kernel:
                kernel.fetch(sources, architecture, work, boot)
            for name in KERNEL, INITRAMFS:
                shutil.copy(boot / name, work / "image")
            pack(layers, work, work / "image" / ROOT)
            details = {"recipe": recipe, "environment": environment, "summary": summary}
            image = cache.add(work / "image", {**details, "architecture": architecture})
        cache.set_name(image, arguments.name)
        return image
