"""Moves files and archives between the SDK's streams and a sandbox."""

import io
import tarfile
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO, cast

from agents.sandbox.session.workspace_payloads import coerce_write_payload

from ..operation import AsyncOperation
from ..results import Result

_PIECE_BYTES = 1 << 20


def _scratch() -> io.IOBase:
    return cast(io.IOBase, tempfile.TemporaryFile())


async def download(operation: AsyncOperation, enough: int | None = None) -> io.IOBase:
    """Returns an operation's output as a file, which is in memory if it is small.

    If `enough` is given, the download stops once it has that many bytes.
    """
    kept: io.IOBase = io.BytesIO()
    async with operation:
        async for chunk in operation:
            if isinstance(kept, io.BytesIO) and kept.tell() > 16 * _PIECE_BYTES:
                so_far, kept = kept.getvalue(), _scratch()
                kept.write(so_far)
            if chunk.stream == "stdout":
                kept.write(chunk.data)
            if enough is not None and kept.tell() >= enough:
                break
        else:
            if not (result := await operation.wait()).ok:
                raise OSError(result.failure_text)
    kept.seek(0)
    return kept


async def upload(operation: AsyncOperation, data: io.IOBase, path: Path) -> Result:
    """Sends `data` as an operation's input, and returns its result. `path` is only for errors."""
    async with operation:
        stream = cast(IO[bytes], coerce_write_payload(path=path, data=data).stream)
        while (piece := stream.read(_PIECE_BYTES)) and await operation.write(piece):
            pass
        operation.close_input()
        return await operation.wait()


def with_a_member(archive: io.IOBase) -> io.IOBase:
    """Adds the root folder to a tar that has only a global header, which `tarfile` cannot open."""
    read = cast(IO[bytes], archive).read
    header, following = read(2 * tarfile.BLOCKSIZE), read(tarfile.BLOCKSIZE)
    archive.seek(0)
    if header[156:157] != tarfile.XGLTYPE or any(following):
        return archive
    archive.close()
    root = tarfile.TarInfo(".")
    root.type, root.mode, root.mtime = tarfile.DIRTYPE, 0o755, int(time.time())
    return io.BytesIO(header + root.tobuf() + bytes(2 * tarfile.BLOCKSIZE))


def without(archive: io.IOBase, skipped: Collection[Path]) -> io.IOBase:
    """Returns a copy of a tar without the `skipped` paths and all that is under them."""

    def is_skipped(name: str) -> bool:
        return any(Path(name).is_relative_to(path) for path in skipped)

    filtered = _scratch()
    with (
        archive,
        tarfile.open(fileobj=cast(IO[bytes], archive), mode="r:") as source,
        tarfile.open(
            fileobj=cast(IO[bytes], filtered), mode="w", pax_headers=source.pax_headers
        ) as target,
    ):
        for member in source:
            if is_skipped(member.name):
                continue
            if member.islnk() and is_skipped(member.linkname):
                # The content was stored under the name that is being left out.
                original = source.getmember(member.linkname)
                copy = tarfile.TarInfo(member.name)
                copy.size, copy.mode, copy.mtime = original.size, original.mode, original.mtime
                target.addfile(copy, source.extractfile(original))
            else:
                target.addfile(member, source.extractfile(member) if member.isfile() else None)
    filtered.seek(0)
    return with_a_member(filtered)
