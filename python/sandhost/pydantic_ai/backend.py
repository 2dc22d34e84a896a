"""Pydantic AI's workspace backend: commands and files in one sandbox."""

import contextlib
import errno
import posixpath
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceCommand,
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
)
from pydantic_ai.workspaces.protocol import validate_timeout

from .._adapter import exit_code_of
from .._generated import ErrorCode
from ..aio import AsyncSession
from ..errors import PathError, error_code_of, require_ok
from ..results import Entry, Result
from .sandbox import WorkspaceSandbox

_MAX_OUTPUT_BYTES = 64 << 20
# Linux follows this many symlinks in one path.
_MAX_LINKS = 40


def _arguments_of(command: WorkspaceCommand, shell: bool) -> list[str]:
    if isinstance(command, str) != shell:
        raise TypeError("give a string with shell=True, or a list of arguments without it")
    arguments = ["sh", "-c", command] if isinstance(command, str) else list(command)
    if not all(isinstance(each, str) for each in arguments):
        raise TypeError("each argument of a command must be a string")
    return arguments


def _file_entry(path: str, entry: Entry, is_dir: bool) -> FileEntry:
    size = entry.size if entry.kind == "file" else None
    return FileEntry(name=posixpath.basename(path), path=path, is_dir=is_dir, size=size)


class SandhostWorkspaceBackend:
    """A WorkspaceBackend with commands, files, `realpath`, `move` and `copy`.

    `SandhostWorkspace.backend` makes these. Every path is absolute, as `Workspace` passes it.
    """

    def __init__(self, sandbox: WorkspaceSandbox) -> None:
        self._sandbox = sandbox

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._sandbox.ref

    async def working_dir(self) -> str:
        # The answer is not kept, because a wake can give the working folder another path.
        return (await self._output_of("sh", "-c", "pwd -P")).removesuffix("\n")

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        validate_timeout(timeout)
        arguments = _arguments_of(command, shell)
        output = {"stdout": bytearray(), "stderr": bytearray()}

        async def collect(session: AsyncSession) -> Result | None:
            # Unlike `command`, `spawn` has no default timeout and drops no output.
            async with session.spawn(
                arguments, env=env, timeout=timeout, keeps_session=True
            ) as process:
                process.close_input()
                async for stream, data in process:
                    output[stream] += data
                    if sum(map(len, output.values())) > _MAX_OUTPUT_BYTES:
                        return None
                return await process.wait()

        result = await self._sandbox.call(collect)
        stdout, stderr = (data.decode(errors="replace") for data in output.values())
        if result is None:
            message = "the command printed more than 64 MiB; send its output to a file"
            raise WorkspaceOutputLimitError(
                message, limit=_MAX_OUTPUT_BYTES, stdout=stdout, stderr=stderr
            )
        self._sandbox.note(result.warnings)
        if result.status == "timeout":
            raise WorkspaceTimeoutError(result.failure_text, stdout=stdout, stderr=stderr)
        if result.status in ("lost", "cancelled"):
            # This raises if the session has ended. Otherwise the next call wakes it from its save.
            await self._lstat(".")
            raise WorkspaceError(f"the command's sandbox was stopped ({result.failure_text})")
        if error_code_of(result) not in (None, ErrorCode.SIGNAL):
            stderr += result.failure_text + "\n"
        return CommandResult(exit_code=exit_code_of(result), stdout=stdout, stderr=stderr)

    async def _output_of(self, *arguments: str) -> str:
        result = await self.run(arguments)
        if result.exit_code:
            raise OSError(result.stderr.strip() or f"{arguments[0]} failed")
        return result.stdout

    async def _act(self, action: str, path: str, **others: Any) -> Result:
        """Does a call on files. A session's own methods would issue its warnings to the caller."""
        fields: Any = {"action": action, "path": path, **others}

        async def act(session: AsyncSession) -> Result:
            return require_ok(await session.start_action(fields).wait())

        try:
            result = await self._sandbox.call(act)
        except PathError as error:
            raise PermissionError(errno.EACCES, str(error)) from error
        self._sandbox.note(result.warnings)
        return result

    async def _lstat(self, path: str) -> Entry:
        return (await self._act("stat", path)).entries[0]

    async def _is_symlink(self, path: str) -> bool:
        try:
            return (await self._lstat(path)).kind == "symlink"
        except (FileNotFoundError, NotADirectoryError):
            return False

    async def _leads_to_folder(self, path: str) -> bool:
        try:
            # Only a folder has a parent entry, and a path follows each symlink before its last part.
            await self._lstat(f"{path}/..")
        except OSError:
            return False
        return True

    async def read_bytes(self, path: str) -> bytes:
        return (await self._act("read_file", path)).stdout_bytes

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._act("write_file", path, content=data)

    async def stat(self, path: str) -> FileEntry:
        entry = await self._lstat(path)
        if entry.kind == "symlink":
            entry = await self._lstat(await self.realpath(path))
        return _file_entry(path, entry, entry.kind == "directory")

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except OSError:
            return False
        return True

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        listed = []
        for entry in (await self._act("list_files", path)).entries:
            child = posixpath.join(path, entry.path)
            is_dir = entry.kind == "directory"
            if entry.kind == "symlink":
                is_dir = await self._leads_to_folder(child)
            listed.append(_file_entry(child, entry, is_dir))
        return sorted(listed, key=lambda entry: entry.name)

    async def make_dir(self, path: str) -> None:
        await self._act("make_dir", path)

    async def remove(self, path: str) -> None:
        parent, name = posixpath.split(posixpath.normpath(path))
        target = posixpath.join(await self.realpath(parent), name)
        if posixpath.commonpath([target, await self.working_dir()]) == target:
            raise ValueError(f"{path!r} is the working folder or holds it, so it cannot be removed")
        await self._act("remove", target, recursive=True)

    async def realpath(self, path: str) -> str:
        resolved, links = "/", 0
        rest = path.split("/")[::-1]
        while rest:
            name = rest.pop()
            step = posixpath.normpath(posixpath.join(resolved, name))
            if name in ("", ".", "..") or not await self._is_symlink(step):
                resolved = step
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, "too many symbolic links", path)
            target = await self._output_of("readlink", "-n", step)
            rest += target.split("/")[::-1]
            if target.startswith("/"):
                resolved = "/"
        return resolved

    async def move(self, src: str, dst: str) -> None:
        await self.make_dir(posixpath.dirname(dst))
        await self._act("move", src, destination=dst)

    async def copy(self, src: str, dst: str) -> None:
        folder = posixpath.dirname(dst)
        await self.make_dir(folder)
        # The copy is renamed into place, so that `dst` changes all at once or not at all.
        draft = posixpath.join(folder, f".sandhost-copy-{secrets.token_hex(8)}")
        try:
            await self._output_of("cp", "-RPp", "--", src, draft)
            await self._act("move", draft, destination=dst)
        except OSError:
            with contextlib.suppress(OSError):
                await self._act("remove", draft, recursive=True)
            raise
