"""Merges a container image's layers into one archive. Nothing is unpacked on this machine."""

import io
import posixpath
import tarfile
from collections.abc import Iterator
from pathlib import Path

from .messages import ImageError

USER = 1000
MOUNT_POINTS = ("workspace", "tmp", "proc", "sys", "dev", ".sandhost")
REPLACED = {
    "etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "etc/hostname": "sandbox\n",
}
APPENDED = {
    "etc/passwd": f"sandbox:x:{USER}:{USER}::/tmp:/bin/sh\n",
    "etc/group": f"sandbox:x:{USER}:\n",
}
WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
MAX_LINKS = 40


class TreeNode:
    """A file, folder or symlink, whose content is in `layer` or else is `text`."""

    def __init__(
        self, header: tarfile.TarInfo, layer: tarfile.TarFile | None = None, text: bytes = b""
    ) -> None:
        self.header, self.layer, self.text = header, layer, text
        self.children: dict[str, TreeNode] = {}

    def open(self) -> "io.BufferedIOBase":
        file = self.layer.extractfile(self.header) if self.layer else None
        return file or io.BytesIO(self.text)  # type: ignore[return-value]


def _new_node(kind: bytes, mode: int, text: bytes = b"") -> TreeNode:
    header = tarfile.TarInfo()
    header.type, header.mode, header.size = kind, mode, len(text)
    return TreeNode(header, text=text)


class MergedTree:
    """The file system that results from applying layers in order. The layers must stay open."""

    def __init__(self) -> None:
        self.top = _new_node(tarfile.DIRTYPE, 0o755)

    def folder(self, path: str) -> TreeNode:
        """Returns the folder at `path`, made if need be. No symlink can lead above the top."""
        trail, parts, links = [self.top], path.split("/")[::-1], 0
        while parts:
            part = parts.pop()
            if part in ("", ".", ".."):
                trail = trail[: max(len(trail) - (part == ".."), 1)]
                continue
            node = trail[-1].children.get(part)
            if node and node.header.issym():
                if (links := links + 1) > MAX_LINKS:
                    raise ImageError(f"the image's path {path!r} is a loop of symlinks")
                trail = trail[:1] if node.header.linkname.startswith("/") else trail
                parts += node.header.linkname.split("/")[::-1]
                continue
            if not node or not node.header.isdir():
                node = trail[-1].children[part] = _new_node(tarfile.DIRTYPE, 0o755)
            trail.append(node)
        return trail[-1]

    def locate(self, path: str) -> tuple[dict[str, TreeNode], str]:
        """Returns the entries of the folder that holds `path`, and the path's last name."""
        above, name = posixpath.split(posixpath.normpath("/" + path))
        return self.folder(above).children, name

    def add_layer(self, layer: tarfile.TarFile) -> None:
        # Whiteouts are applied first, because they remove only what the lower layers have.
        for header in sorted(
            layer, key=lambda each: not posixpath.basename(each.name).startswith(WHITEOUT)
        ):
            siblings, name = self.locate(header.name)
            old = siblings.get(name)
            if name == OPAQUE:
                siblings.clear()
            elif name.startswith(WHITEOUT):
                siblings.pop(name.removeprefix(WHITEOUT), None)
            elif header.islnk():
                others, target = self.locate(header.linkname)
                if target in others and not others[target].header.isdir():
                    siblings[name] = others[target]
            elif header.isdir() and old and old.header.isdir():
                old.header = header
            elif name and not header.isdev():
                siblings[name] = TreeNode(header, layer)

    def prepare_for_sandboxes(self) -> None:
        """Adds empty mount points, the sandbox's host name, and its user unless the id is taken."""
        for name in MOUNT_POINTS:
            self.top.children[name] = _new_node(tarfile.DIRTYPE, 0o1777 if name == "tmp" else 0o755)
        # A VM mounts /mnt to hold the link /mnt/data, unless the image has files there.
        self.top.children.setdefault("mnt", _new_node(tarfile.DIRTYPE, 0o755))
        for path, text in {**REPLACED, **APPENDED}.items():
            siblings, name = self.locate(path)
            old = siblings.get(name)
            kept = old.open().read() if path in APPENDED and old and old.header.isfile() else b""
            if f":{USER}:".encode() not in kept:
                siblings[name] = _new_node(tarfile.REGTYPE, 0o644, kept + text.encode())

    def walk(self) -> Iterator[tuple[str, TreeNode]]:
        waiting = [("", self.top)]
        while waiting:
            above, folder = waiting.pop()
            for name, node in sorted(folder.children.items()):
                yield above + name, node
                waiting.append((f"{above}{name}/", node))

    def write(self, path: Path) -> None:
        """Writes the tree as a tar archive. A hard link becomes a copy, which squashfs stores once."""
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
            for name, node in self.walk():
                header = tarfile.TarInfo(name)
                for field in "type", "mode", "uid", "gid", "linkname":
                    setattr(header, field, getattr(node.header, field))
                header.mtime = max(int(node.header.mtime), 0)
                if node.header.isfile():
                    header.type, header.size = tarfile.REGTYPE, node.header.size
                archive.addfile(header, node.open() if header.isfile() else None)
