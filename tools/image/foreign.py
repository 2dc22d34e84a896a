"""Makes a Debian root for an architecture whose programs this machine cannot run.

The packages are only extracted. A second layer holds what their install scripts would have made,
as far as a sandbox needs it. That is known only for the base packages, so no others can be added.
"""

import importlib.util
import io
import marshal
import sys
import tarfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from . import debian
from .layers import WHITEOUT, MergedTree
from .messages import print_message

# mmdebstrap runs this hook before it extracts anything, so /bin/bash and /usr/bin/bash both exist.
MERGE_USR = (
    'for each in bin lib lib64 sbin; do mkdir -p "$1/usr/$each"; ln -s "usr/$each" "$1/$each"; done'
)
COPIES = {
    "etc/group": "usr/share/base-passwd/group.master",
    "etc/nsswitch.conf": "usr/share/libc-bin/nsswitch.conf",
    "etc/passwd": "usr/share/base-passwd/passwd.master",
    "etc/profile": "usr/share/base-files/profile",
}
SYMLINKS = {"usr/bin/awk": "mawk", "usr/bin/which": "which.debianutils"}
# These came from this machine, and apt's settings may hold the password of a mirror or a proxy.
REMOVED_FROM_ETC = ("apt", "hostname", "resolv.conf")


def _bytecode(path: str, source: bytes) -> bytes:
    """Returns a .pyc file that Python trusts without checking its source, as PEP 552 defines."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code = compile(source, "/" + path, "exec", dont_inherit=True, optimize=0)
    header = importlib.util.MAGIC_NUMBER + b"\1\0\0\0" + importlib.util.source_hash(source)
    return header + marshal.dumps(code)


def _made_files(tree: MergedTree) -> Iterator[tuple[str, bytes]]:
    files = {path: node for path, node in tree.walk() if node.header.isfile()}
    for path, original in COPIES.items():
        if original in files:
            yield path, files[original].open().read()
    authorities = sorted(path for path in files if path.startswith("usr/share/ca-certificates/"))
    bundle = b"\n".join(files[path].open().read() for path in authorities)
    yield "etc/ssl/certs/ca-certificates.crt", bundle
    for name in REMOVED_FROM_ETC:
        yield f"etc/{WHITEOUT}{name}", b""

    # The root is read-only, so Python would compile each module at every import. Bytecode depends
    # on Python's version and not on the CPU.
    library = f"usr/lib/python3.{sys.version_info.minor}/"
    if library + "os.py" not in files or sys.implementation.name != "cpython":
        print_message("the image's Python is not this machine's version, so it gets no bytecode")
        return
    for path, node in files.items():
        if path.startswith(library) and path.endswith(".py"):
            folder, name = path.removesuffix(".py").rsplit("/", 1)
            cached = f"{folder}/__pycache__/{name}.{sys.implementation.cache_tag}.pyc"
            yield cached, _bytecode(path, node.open().read())


def write_finishing_layer(extracted: Path, into: Path) -> None:
    """Writes the layer that makes the root in the archive `extracted` usable."""
    with tarfile.open(extracted) as below, tarfile.open(into, "w") as layer:
        tree = MergedTree()
        tree.add_layer(below)
        for path, content in _made_files(tree):
            header = tarfile.TarInfo(path)
            header.size = len(content)
            layer.addfile(header, io.BytesIO(content))
        for path, target in SYMLINKS.items():
            if target in tree.locate(path)[0]:
                header = tarfile.TarInfo(path)
                header.type, header.mode, header.linkname = tarfile.SYMTYPE, 0o777, target
                layer.addfile(header)


def make_root(sources: debian.AptSources, architecture: str, work: Path) -> list[Path]:
    """Returns the layers of a root that has the base packages."""
    print_message(f"extracting Debian {sources.suite} for {architecture}")
    options = [
        "--variant=extract",
        f"--architectures={architecture}",
        "--include=?essential",
        "--include=" + ",".join(debian.BASE_PACKAGES),
        f"--setup-hook={MERGE_USR}",
        *debian.PATH_FILTERS,
    ]
    layers = [work / "debian.tar", work / "finishing.tar"]
    debian.bootstrap(sources, options, layers[0], {})
    write_finishing_layer(*layers)
    return layers
