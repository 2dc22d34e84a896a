"""Images on disk. docs/microvm-backend.md gives the layout, which the plugin reads too."""

import contextlib
import fcntl
import hashlib
import io
import json
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .shell import Failure, digest_of, say, whole_or_not_at_all

FORMAT = 1
MANIFEST = "image.json"
KERNEL, INITRAMFS, ROOT = FILES = ("kernel", "initramfs", "root.squashfs")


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
        with (self.folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("waiting for another `sandhost image`")
                fcntl.flock(lock, fcntl.LOCK_EX)
            work = self.folder / "work"
            shutil.rmtree(work, ignore_errors=True)
            (work / "image").mkdir(parents=True)
            try:
                yield work
            finally:
                shutil.rmtree(work, ignore_errors=True)

    def named(self) -> dict[str, Image]:
        links = sorted(self.folder.glob("names/[!.]*"))
        return {link.name: image for link in links if (image := _open(link))}

    def get(self, name: str) -> Image:
        if image := self.named().get(name):
            return image
        raise Failure(f"there is no image '{name}' in {self.folder}; see `sandhost image list`")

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
        shutil.rmtree(place, ignore_errors=True)
        staged.rename(place)
        return Image(place)

    def give_name(self, image: Image, name: str) -> None:
        with whole_or_not_at_all(self.folder / "names" / name) as link:
            link.symlink_to(f"../images/{image.id}")
        self._drop_unnamed()

    def remove(self, names: list[str]) -> None:
        with self.changing():
            for name in names:
                if not (self.folder / "names" / name).is_symlink():
                    self.get(name)
            for name in set(names):
                (self.folder / "names" / name).unlink()
            self._drop_unnamed()

    def _drop_unnamed(self) -> None:
        """A running host keeps its image's files open, and so goes on."""
        named = {link.resolve().name for link in self.folder.glob("names/*")}
        for folder in self.folder.glob("images/*"):
            if folder.name not in named:
                shutil.rmtree(folder)
                for snapshot in self.folder.glob(f"snapshots/{folder.name}-*"):
                    snapshot.unlink(missing_ok=True)
        if not named:
            shutil.rmtree(self.folder / "kernels")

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
