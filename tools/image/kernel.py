"""Fetches Debian's cloud kernel, and makes an initramfs of the modules that a microVM needs."""

import lzma
import re
import tarfile
from pathlib import Path

from . import debian
from .cache import INITRAMFS, KERNEL, move_files
from .messages import ImageError, print_message

MODULES = ("virtio_mmio", "virtio_blk", "virtio_console", "squashfs")


def _cpio(files: dict[str, bytes]) -> bytes:
    """Returns a cpio archive in the `newc` format, which the kernel can unpack."""
    archive = b""
    for number, (name, content) in enumerate([*files.items(), ("TRAILER!!!", b"")], 1):
        fields = number, 0o100644, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0
        for part in b"070701" + b"%08x" * 13 % fields + name.encode() + b"\0", content:
            archive += part + bytes(-len(part) % 4)
    return archive


def fetch(sources: debian.AptSources, architecture: str, work: Path, into: Path) -> None:
    """Writes the kernel and the initramfs to `into`. Modules are numbered in their load order."""
    print_message("fetching the kernel")
    package = f"linux-image-cloud-{architecture}"
    options = ["--variant=extract", f"--architectures={architecture}", f"--include={package}"]
    debian.bootstrap(sources, options, work / "kernel.tar", {})
    with tarfile.open(work / "kernel.tar") as archive:

        def content(member: tarfile.TarInfo) -> bytes:
            file = archive.extractfile(member)
            assert file
            return lzma.decompress(file.read()) if member.name.endswith(".xz") else file.read()

        files = [member for member in archive if member.isfile()]
        modules = {
            match[1].replace("-", "_"): each
            for each in files
            if (match := re.search(r"([^/]+)\.ko(\.xz)?$", each.name))
        }
        in_order: dict[str, bytes] = {}

        def add(name: str) -> None:
            # A module that has no file is built into the kernel.
            if name in modules and name not in in_order:
                module = content(modules[name])
                for needed in re.findall(rb"\0depends=([^\0]*)", module)[0].decode().split(","):
                    add(needed.replace("-", "_"))
                in_order[name] = module

        for name in MODULES:
            add(name)
        kernels = [each for each in files if re.search(r"/vmlinuz[^/]*$", each.name)]
        if not kernels:
            raise ImageError(
                f"Debian {sources.suite}'s {package} holds no kernel; try another --suite"
            )
        staged = work / "kernel"
        staged.mkdir()
        (staged / KERNEL).write_bytes(content(kernels[0]))
    numbered = {
        f"{number:02}-{name}.ko": module for number, (name, module) in enumerate(in_order.items())
    }
    (staged / INITRAMFS).write_bytes(_cpio(numbered))
    move_files(staged, into, KERNEL, INITRAMFS)
