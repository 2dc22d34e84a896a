"""Images on disk. docs/microvm-backend.md gives the layout, which the plugin reads too.

The cache can be any folder of the user's, so nothing is deleted merely for where it lies.
"""

import contextlib
import fcntl
import hashlib
import io
import json
import os
import re
import secrets
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .shell import Failure, digest_of, say, whole_or_not_at_all

FORMAT = 1
MANIFEST = "image.json"
KERNEL, INITRAMFS, ROOT = FILES = ("kernel", "initramfs", "root.squashfs")
KEY = "[0-9a-f]{16}"
# A file of this name marks a working folder as ours.
WORK_MARK = "made-by-sandhost-image"
SNAPSHOT_MAGIC = b"sandhost-vm "


def key_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def measure(folder: Path) -> dict[str, Any]:
    return {
        name: {"size": (folder / name).stat().st_size, "sha256": digest_of(folder / name)}
        for name in FILES
    }


class Image:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if self.manifest["format"] != FORMAT:
            raise Failure(
                f"the image has format {self.manifest['format']}, from a newer sandhost; upgrade this one"
            )
        self.id: str = self.manifest["id"]
        self.size: int = sum(self.manifest["files"][name]["size"] for name in FILES)

    def is_whole(self) -> bool:
        return (
            all((self.folder / name).is_file() for name in FILES)
            and measure(self.folder) == self.manifest["files"]
        )


def _open(folder: Path) -> Image | None:
    try:
        return Image(folder)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_built_image(folder: Path) -> bool:
    """Whether the folder has a manifest of our format that gives the folder's name as its id."""
    with contextlib.suppress(Failure):
        image = _open(folder) if _is_real_folder(folder) else None
        return image is not None and image.id == folder.name
    return False


def _is_fetched_kernel(folder: Path) -> bool:
    return (
        _is_real_folder(folder)
        and re.fullmatch(KEY, folder.name) is not None
        and {path.name for path in folder.iterdir()} == {KERNEL, INITRAMFS}
    )


def _is_snapshot_of(image_id: str, path: Path) -> bool:
    if not re.fullmatch(re.escape(image_id) + "-[0-9a-f]{32}", path.name) or path.is_symlink():
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(SNAPSHOT_MAGIC)) == SNAPSHOT_MAGIC
    return False


def _is_image_name(link: Path) -> bool:
    """Whether it is a symlink to an image, or to where the cache once had one."""
    return link.is_symlink() and (
        re.fullmatch(rf"\.\./images/{KEY}", os.readlink(link)) is not None
        or _is_built_image(link.resolve())
    )


def _remove_files(folder: Path, *names: str) -> None:
    """The folder goes too, unless it holds something else."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _remove_work(folder: Path) -> None:
    """The mark goes last, so that the next command can finish an interrupted removal."""
    if _is_real_folder(folder) and (folder / WORK_MARK).is_file():
        shutil.rmtree(folder / "files", ignore_errors=True)
        if not (folder / "files").exists():
            _remove_files(folder, WORK_MARK)


def move_files(staged: Path, place: Path, *names: str) -> None:
    """Replaces these files in `place`, and leaves the rest of what is there."""
    if not place.exists():
        staged.rename(place)
        return
    for name in names:
        (staged / name).replace(place / name)


class Cache:
    def __init__(self, folder: Path | None) -> None:
        usual = os.environ.get("XDG_CACHE_HOME", "")
        base = Path(usual) if usual.startswith("/") else Path.home() / ".cache"
        self.folder = (folder or base / "sandhost").absolute()

    @contextlib.contextmanager
    def changing(self) -> Iterator[Path]:
        """One process at a time, with an empty folder to work in."""
        for part in "images", "names", "kernels":
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("waiting for another `sandhost image`")
                fcntl.flock(lock, fcntl.LOCK_EX)
            for left in self.folder.glob("work-*"):
                _remove_work(left)
            work = self.folder / f"work-{secrets.token_hex(8)}"
            work.mkdir()
            (work / WORK_MARK).touch()
            try:
                (work / "files/image").mkdir(parents=True)
                yield work / "files"
            finally:
                _remove_work(work)

    def named(self) -> dict[str, Image]:
        links = sorted(self.folder.glob("names/[!.]*"))
        return {link.name: image for link in links if (image := _open(link))}

    def get(self, name: str) -> Image:
        if image := self.named().get(name):
            return image
        raise self._no_image(name)

    def _no_image(self, name: str) -> Failure:
        return Failure(f"there is no image '{name}' in {self.folder}; see `sandhost image list`")

    def made_from(self, recipe: str) -> Image | None:
        images = self.named().values()
        return next(
            (each for each in images if each.manifest["recipe"] == recipe and each.is_whole()), None
        )

    def add(self, staged: Path, details: dict[str, Any]) -> Image:
        files = measure(staged)
        image_id = key_of([files, details["environment"]])
        manifest = {**details, "format": FORMAT, "id": image_id, "files": files}
        (staged / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        place = self.folder / "images" / image_id
        move_files(staged, place, *FILES, MANIFEST)
        return Image(place)

    def give_name(self, image: Image, name: str) -> None:
        place = self.folder / "names" / name
        if os.path.lexists(place) and not _is_image_name(place):
            raise Failure(f"{place} is not the name of an image; move it, or give another --name")
        with whole_or_not_at_all(place) as link:
            link.symlink_to(f"../images/{image.id}")
        self._drop_unnamed()

    def remove(self, names: list[str]) -> None:
        with self.changing():
            for name in names:
                if not _is_image_name(self.folder / "names" / name):
                    raise self._no_image(name)
            for name in set(names):
                (self.folder / "names" / name).unlink()
            self._drop_unnamed()

    def _drop_unnamed(self) -> None:
        """A running host keeps its image's files open, and so goes on."""
        named = {link.resolve().name for link in self.folder.glob("names/*")}
        for folder in self.folder.glob("images/*"):
            if folder.name in named or not _is_built_image(folder):
                continue
            for snapshot in self.folder.glob("snapshots/*"):
                if _is_snapshot_of(folder.name, snapshot):
                    snapshot.unlink(missing_ok=True)
            _remove_files(folder, *FILES, MANIFEST)
        if not named:
            for folder in filter(_is_fetched_kernel, self.folder.glob("kernels/*")):
                _remove_files(folder, KERNEL, INITRAMFS)

    def export(self, name: str, path: Path) -> None:
        image = self.get(name)
        manifest = json.dumps({**image.manifest, "name": name}).encode()
        with whole_or_not_at_all(path) as part, tarfile.open(part, "w") as archive:
            header = tarfile.TarInfo(MANIFEST)
            header.size = len(manifest)
            archive.addfile(header, io.BytesIO(manifest))
            for file in FILES:
                archive.add(image.folder / file, file)

    def take_in(self, path: Path, name: str | None) -> tuple[str, str]:
        with self.changing() as work:
            staged = work / "image"
            with contextlib.suppress(tarfile.TarError, EOFError), tarfile.open(path) as archive:
                for member in archive:
                    if member.name in (MANIFEST, *FILES) and member.isfile():
                        with (staged / member.name).open("wb") as copy:
                            shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), copy)
            found = _open(staged)
            if not found:
                raise Failure(
                    f"{path} is not from `sandhost image export`; for a container image, use `sandhost image build --from`"
                )
            if not found.is_whole():
                raise Failure(f"{path} is damaged; copy it again")
            name = name or str(found.manifest.pop("name", "default"))
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise Failure(f"the name in {path} is not usable; give one with --name")
            image = self.add(staged, found.manifest)
            self.give_name(image, name)
            return name, image.id
