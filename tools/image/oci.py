"""Reads and writes container images as archives."""

import gzip
import hashlib
import io
import json
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import IO, Any

from .architectures import ARCHITECTURES
from .cache import ROOT, Image
from .files import atomic_replace, sha256_of
from .messages import ImageError, print_message
from .programs import run

MEDIA = "application/vnd.oci.image."
MAX_JSON_BYTES = 16 << 20


class ArchiveReader:
    """Finds the images in a `docker save` or OCI archive. A missing member raises KeyError."""

    def __init__(self, archive: tarfile.TarFile, architecture: str) -> None:
        self.archive, self.architecture = archive, architecture

    def open(self, name: str) -> IO[bytes]:
        for path in name, "./" + name:
            if path in self.archive.getnames() and (file := self.archive.extractfile(path)):
                return file
        raise KeyError(name)

    def json(self, name: str) -> Any:
        return json.loads(self.open(name).read(MAX_JSON_BYTES))

    def manifests(self, index: Any, depth: int = 0) -> list[tuple[str, list[str]]]:
        """Returns the paths of the config and layers of each image that may suit the architecture."""
        if "layers" in index:
            return [(_blob(index["config"]), [_blob(layer) for layer in index["layers"]])]
        entries = index["manifests"] if depth < 4 else []
        ours = [
            each
            for each in entries
            if each.get("platform", {}).get("architecture") in (None, self.architecture)
        ]
        return [
            found
            for each in ours or entries[:1]
            for found in self.manifests(self.json(_blob(each)), depth + 1)
        ]

    def images(self) -> list[tuple[str, list[str]]]:
        try:
            return [(each["Config"], each["Layers"]) for each in self.json("manifest.json")]
        except KeyError:
            return self.manifests(self.json("index.json"))


def _blob(descriptor: Any) -> str:
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def _decompress(source: IO[bytes], path: Path) -> None:
    start = source.read(4)
    source.seek(0)
    with path.open("wb") as plain:
        shutil.copyfileobj(gzip.open(source) if start.startswith(b"\x1f\x8b") else source, plain)  # noqa: SIM115
    if start == b"\x28\xb5\x2f\xfd":
        run("zstd", "-dq", "--rm", path.rename(path.with_suffix(".zst")), "-o", path)


def read(path: Path, architecture: str, work: Path) -> tuple[list[Path], list[str]]:
    """Extracts an image's layers into `work`, uncompressed. Returns them and its environment."""
    try:
        with tarfile.open(path) as archive:
            reader = ArchiveReader(archive, architecture)
            images = reader.images()
            if len(images) != 1:
                raise ImageError(f"{path} holds {len(images)} images; save just one")
            config, names = reader.json(images[0][0]), images[0][1]
            if (found := config["architecture"]) != architecture:
                other_cure = f", or give --arch {found}" if found in ARCHITECTURES else ""
                raise ImageError(
                    f"{path} is for the CPU architecture {found}; use one for {architecture}{other_cure}"
                )
            layers = [work / f"layer-{number}.tar" for number in range(len(names))]
            for name, layer, wanted in zip(
                names, layers, config["rootfs"]["diff_ids"], strict=True
            ):
                _decompress(reader.open(name), layer)
                if "sha256:" + sha256_of(layer) != wanted:
                    raise ImageError(
                        f"{path} is damaged: a layer does not match its digest; copy it again"
                    )
            return layers, [str(each) for each in (config.get("config") or {}).get("Env") or []]
    except (KeyError, TypeError, ValueError, AttributeError, tarfile.TarError) as error:
        raise ImageError(
            f"{path} is not a whole `docker save` or OCI archive ({str(error).splitlines()[0]})"
        ) from None


def write(image: Image, tag: str, path: Path) -> None:
    """Writes one archive in both Docker's and OCI's layout, so that every engine can load it."""
    print_message(f"writing {path}")
    tag = tag if ":" in tag.rpartition("/")[2] else tag + ":latest"
    first, _, rest = tag.partition("/")
    has_registry = rest and (first == "localhost" or "." in first or ":" in first)
    full_name = tag if has_registry else "docker.io/" + (tag if rest else "library/" + tag)
    with (
        tempfile.NamedTemporaryFile(dir=path.absolute().parent) as layer_file,
        atomic_replace(path) as part,
        tarfile.open(part, "w") as archive,
    ):

        def add(name: str, value: object) -> None:
            header, text = tarfile.TarInfo(name), json.dumps(value).encode()
            header.size = len(text)
            archive.addfile(header, io.BytesIO(text))

        def add_blob(kind: str, value: object) -> dict[str, Any]:
            text = json.dumps(value).encode()
            found = {
                "mediaType": MEDIA + kind,
                "digest": "sha256:" + hashlib.sha256(text).hexdigest(),
                "size": len(text),
            }
            add(_blob(found), value)
            return found

        run("sqfs2tar", image.folder / ROOT, stdout=layer_file)
        root = Path(layer_file.name)
        layer = {
            "mediaType": MEDIA + "layer.v1.tar",
            "digest": "sha256:" + sha256_of(root),
            "size": root.stat().st_size,
        }
        root.chmod(0o644)
        archive.add(root, _blob(layer))
        settings = {"Env": image.manifest["environment"], "Cmd": ["python3"]}
        rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
        config = add_blob(
            "config.v1+json",
            {
                "architecture": image.architecture,
                "os": "linux",
                "config": settings,
                "rootfs": rootfs,
            },
        )
        manifest = add_blob(
            "manifest.v1+json",
            {
                "schemaVersion": 2,
                "mediaType": MEDIA + "manifest.v1+json",
                "config": config,
                "layers": [layer],
            },
        )
        manifest["annotations"] = {
            "io.containerd.image.name": full_name,
            "org.opencontainers.image.ref.name": full_name,
        }
        add("index.json", {"schemaVersion": 2, "manifests": [manifest]})
        add("oci-layout", {"imageLayoutVersion": "1.0.0"})
        add(
            "manifest.json",
            [{"Config": _blob(config), "RepoTags": [tag], "Layers": [_blob(layer)]}],
        )
