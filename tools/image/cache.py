"""The cache of images on disk. docs/images.md gives its layout, which the plugin reads too.

The cache can be any folder of the user's, so nothing is deleted because of its location alone. Each
object is first checked to be one that sandhost made.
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

from .architectures import UNSTATED
from .files import atomic_replace, sha256_of
from .messages import ImageError, print_message

FORMAT = 1
MANIFEST = "image.json"
KERNEL, INITRAMFS, ROOT = FILES = ("kernel", "initramfs", "root.squashfs")
# The pattern of an image's or a kernel's id, as key_of() makes them.
KEY = "[0-9a-f]{16}"
# A file of this name shows that `sandhost image` made the working folder that it is in.
WORK_MARKER = "made-by-sandhost-image"
SNAPSHOT_MAGIC = b"sandhost-vm "


def key_of(value: object) -> str:
    """Returns a short digest of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def describe_files(folder: Path) -> dict[str, Any]:
    """Returns the size and digest of each of an image's files, as its manifest records them."""
    return {
        name: {"size": (folder / name).stat().st_size, "sha256": sha256_of(folder / name)}
        for name in FILES
    }


class Image:
    """A folder with a manifest, a kernel, an initramfs and a root file system."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if self.manifest["format"] != FORMAT:
            raise ImageError(
                f"the image has format {self.manifest['format']}, from a newer sandhost; upgrade this one"
            )
        self.id: str = self.manifest["id"]
        self.architecture: str = self.manifest.get("architecture", UNSTATED)
        self.size: int = sum(self.manifest["files"][name]["size"] for name in FILES)

    def is_intact(self) -> bool:
        """Returns whether every file is present and matches the manifest."""
        return (
            all((self.folder / name).is_file() for name in FILES)
            and describe_files(self.folder) == self.manifest["files"]
        )


def _open(folder: Path) -> Image | None:
    try:
        return Image(folder)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_built_image(folder: Path) -> bool:
    """Returns whether the folder has a manifest of this format whose id is the folder's name."""
    with contextlib.suppress(ImageError):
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
    """Returns whether `link` is a symlink to an image, or to where the cache once had one."""
    return link.is_symlink() and (
        re.fullmatch(rf"\.\./images/{KEY}", os.readlink(link)) is not None
        or _is_built_image(link.resolve())
    )


def _remove_files(folder: Path, *names: str) -> None:
    """Removes the named files, and then the folder unless it holds something else."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _remove_work(folder: Path) -> None:
    """Removes a working folder. The marker goes last, so an interrupted removal can be resumed."""
    if _is_real_folder(folder) and (folder / WORK_MARKER).is_file():
        shutil.rmtree(folder / "files", ignore_errors=True)
        if not (folder / "files").exists():
            _remove_files(folder, WORK_MARKER)


def move_files(staged: Path, place: Path, *names: str) -> None:
    """Moves the named files from `staged` to `place`, and leaves any other files that are there."""
    if not place.exists():
        staged.rename(place)
        return
    for name in names:
        (staged / name).replace(place / name)


class ImageCache:
    """The images in one cache folder. Each name is a symlink, and an image lasts while it has one."""

    def __init__(self, folder: Path | None) -> None:
        xdg_cache = os.environ.get("XDG_CACHE_HOME", "")
        base = Path(xdg_cache) if xdg_cache.startswith("/") else Path.home() / ".cache"
        self.folder = (folder or base / "sandhost").absolute()

    @contextlib.contextmanager
    def lock_for_change(self) -> Iterator[Path]:
        """Locks the cache against other processes, and yields a temporary folder to work in."""
        for part in "images", "names", "kernels":
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print_message("waiting for another `sandhost image`")
                fcntl.flock(lock, fcntl.LOCK_EX)
            for left in self.folder.glob("work-*"):
                _remove_work(left)
            work = self.folder / f"work-{secrets.token_hex(8)}"
            work.mkdir()
            (work / WORK_MARKER).touch()
            try:
                (work / "files/image").mkdir(parents=True)
                yield work / "files"
            finally:
                _remove_work(work)

    def named(self) -> dict[str, Image]:
        """Returns the images by their names, and skips any whose manifest cannot be read."""
        links = sorted(self.folder.glob("names/[!.]*"))
        return {link.name: image for link in links if (image := _open(link))}

    def get(self, name: str) -> Image:
        if image := self.named().get(name):
            return image
        raise self._no_image(name)

    def _no_image(self, name: str) -> ImageError:
        return ImageError(f"there is no image '{name}' in {self.folder}; see `sandhost image list`")

    def find_by_recipe(self, recipe: str) -> Image | None:
        images = self.named().values()
        return next(
            (each for each in images if each.manifest["recipe"] == recipe and each.is_intact()),
            None,
        )

    def add(self, staged: Path, details: dict[str, Any]) -> Image:
        """Moves the files in `staged` into the cache, with `details` in their manifest."""
        files = describe_files(staged)
        image_id = key_of([files, details["environment"]])
        manifest = {**details, "format": FORMAT, "id": image_id, "files": files}
        (staged / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        place = self.folder / "images" / image_id
        move_files(staged, place, *FILES, MANIFEST)
        return Image(place)

    def set_name(self, image: Image, name: str) -> None:
        """Points `name` at `image`, and removes any image that is left without a name."""
        place = self.folder / "names" / name
        if os.path.lexists(place) and not _is_image_name(place):
            raise ImageError(
                f"{place} is not the name of an image; move it, or give another --name"
            )
        with atomic_replace(place) as link:
            link.symlink_to(f"../images/{image.id}")
        self._drop_unnamed()

    def remove(self, names: list[str]) -> None:
        with self.lock_for_change():
            for name in names:
                if not _is_image_name(self.folder / "names" / name):
                    raise self._no_image(name)
            for name in set(names):
                (self.folder / "names" / name).unlink()
            self._drop_unnamed()

    def _drop_unnamed(self) -> None:
        """Removes the images with no name. A running host keeps its files open, so is unaffected."""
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
        with atomic_replace(path) as part, tarfile.open(part, "w") as archive:
            header = tarfile.TarInfo(MANIFEST)
            header.size = len(manifest)
            archive.addfile(header, io.BytesIO(manifest))
            for file in FILES:
                archive.add(image.folder / file, file)

    def import_archive(self, path: Path, name: str | None) -> tuple[str, str]:
        """Adds an image that export() wrote, and returns its name and its id."""
        with self.lock_for_change() as work:
            staged = work / "image"
            with contextlib.suppress(tarfile.TarError, EOFError), tarfile.open(path) as archive:
                for member in archive:
                    if member.name in (MANIFEST, *FILES) and member.isfile():
                        with (staged / member.name).open("wb") as copy:
                            shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), copy)
            found = _open(staged)
            if not found:
                raise ImageError(
                    f"{path} is not from `sandhost image export`; for a container image, use `sandhost image build --from`"
                )
            if not found.is_intact():
                raise ImageError(f"{path} is damaged; copy it again")
            name = name or str(found.manifest.pop("name", "default"))
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise ImageError(f"the name in {path} is not usable; give one with --name")
            image = self.add(staged, found.manifest)
            self.set_name(image, name)
            return name, image.id
