"""SandhostSandbox, the backend on which a deep agent's file tools and `execute` work."""

from __future__ import annotations

import asyncio
import copy
import errno
from collections.abc import Mapping
from typing import TYPE_CHECKING

from deepagents.backends import protocol
from deepagents.backends.protocol import (
    ExecuteOffloadResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    WriteResult,
)
from deepagents.backends.sandbox import BaseSandbox

from .._actions import bad_request
from .._adapter import LazySandbox, exit_code_of
from .._base import Config
from .._generated import ErrorCode
from .._schema import PathLike
from ..errors import RequestError, error_code_of
from ..host import Host
from ..rendering import MAX_CHARS, render
from ..rendering.report import check_max_chars
from .commands import Outcome, ShellCommand
from .paths import relocate, relocating
from .threads import ThreadSandboxes, current_thread

if TYPE_CHECKING:
    from typing_extensions import Self

_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: protocol.FILE_NOT_FOUND,
    errno.EACCES: protocol.PERMISSION_DENIED,
    errno.EISDIR: protocol.IS_DIRECTORY,
    errno.ENOTDIR: protocol.INVALID_PATH,
}


def _file_error(error: OSError | RequestError) -> str:
    """Returns Deep Agents' name for the failure of a call on a file, or else its message."""
    if isinstance(error, OSError):
        return _FILE_ERRORS.get(error.errno) or str(error.strerror)
    return protocol.INVALID_PATH if error.name == ErrorCode.OUTSIDE_WORKSPACE else str(error)


def _unchanged_response(outcome: Outcome) -> ExecuteResponse:
    result = outcome.result
    output = result.stdout
    if error_code_of(result) not in (None, ErrorCode.SIGNAL):
        output += ("\n" if output and not output.endswith("\n") else "") + result.failure_text
    return ExecuteResponse(output, exit_code_of(result), outcome.is_cut)


class SandhostSandbox(BaseSandbox):
    """A backend that gives each of the agent's threads a sandbox, which opens at its first use."""

    def __init__(
        self,
        config: Config = None,
        *,
        backend: str | None = None,
        options: Mapping[str, object] | None = None,
        policy: PathLike | None = None,
        image: str | None = None,
        limits: Mapping[str, float | str] | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        durable: str | None = None,
        max_output_chars: int = MAX_CHARS,
    ) -> None:
        """The first four arguments are those of Host, and the next four are those of a session.

        With `durable`, the name of your application, the sandboxes outlive the process.
        """
        if durable is not None and not (durable and isinstance(durable, str)):
            raise bad_request(
                "`durable` must be a name for your application, which keeps its threads apart from "
                "those of others that have the same ids"
            )
        self.max_output_chars = check_max_chars(max_output_chars)
        host = Host(config, backend=backend, options=options, policy=policy)
        settings = {"image": image, "limits": limits, "env": env, "labels": labels}
        self._threads = ThreadSandboxes(host, settings, durable)
        self._fixed_thread: str | None = None

    def for_thread(self, thread_id: object) -> Self:
        """Returns a backend whose every call goes to this thread's sandbox, whoever makes it."""
        if thread_id is None:
            raise bad_request("`for_thread` needs a thread's id, and got None")
        fixed = copy.copy(self)
        fixed._fixed_thread = str(thread_id)
        return fixed

    @property
    def _thread(self) -> str | None:
        return current_thread() if self._fixed_thread is None else self._fixed_thread

    @property
    def _sandbox(self) -> LazySandbox:
        return self._threads.get(self._thread)

    @property
    def id(self) -> str:
        return self._threads.name(self._thread)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Runs a command in Bash. The file tools parse this output, so it is not rendered."""
        return _unchanged_response(self._sandbox.call(ShellCommand(command, timeout).run))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        outcome = await self._sandbox.call_async(ShellCommand(command, timeout).run_async)
        return _unchanged_response(outcome)

    def execute_with_offload(
        self,
        command: str,
        capture_path: str,
        *,
        max_inline_bytes: int,
        max_capture_bytes: int | None = None,
        timeout: int | None = None,
    ) -> ExecuteOffloadResult:
        """Runs a command of the model's, which Deep Agents sends here and not to `execute`."""
        outcome = self._sandbox.call(ShellCommand(command, timeout, lists_changes=True).run)
        return self._for_model(outcome, capture_path)

    async def aexecute_with_offload(
        self,
        command: str,
        capture_path: str,
        *,
        max_inline_bytes: int,
        max_capture_bytes: int | None = None,
        timeout: int | None = None,
    ) -> ExecuteOffloadResult:
        run = ShellCommand(command, timeout, lists_changes=True).run_async
        outcome = await self._sandbox.call_async(run)
        return await asyncio.to_thread(self._for_model, outcome, capture_path)

    def _for_model(self, outcome: Outcome, capture_path: str) -> ExecuteOffloadResult:
        """Renders a command's result. Output that is too long to show is also put in a file."""
        result, notes = outcome.result, self._sandbox.take_notes()
        if len(result.stdout) > self.max_output_chars and result.status != "lost":
            if error := self._upload(capture_path, result.stdout_bytes):
                notes.append(f"the whole output could not be saved: {error}")
            else:
                part = "more of the" if outcome.is_cut else "the whole"
                notes.append(f"{part} output is in {relocate(capture_path)}")
        text = render(result, notes=notes, max_chars=self.max_output_chars, exit_line="").text
        response = ExecuteResponse(text, exit_code_of(result), outcome.is_cut)
        return ExecuteOffloadResult(offloaded=False, response=response)

    def _upload(self, path: str, content: bytes) -> str | None:
        """Writes a file, and returns the error if that fails."""
        if not path.startswith("/"):
            return protocol.INVALID_PATH
        try:
            self._sandbox.call(lambda session: session.write_file(relocate(path), content))
        except (OSError, RequestError) as error:
            return _file_error(error)
        return None

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error=protocol.INVALID_PATH)
        try:
            content = self._sandbox.call(lambda session: session.read_file(relocate(path)))
        except (OSError, RequestError) as error:
            return FileDownloadResponse(path, error=_file_error(error))
        return FileDownloadResponse(path, content)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [FileUploadResponse(path, self._upload(path, content)) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    @property
    def workspace(self) -> str:
        """The working folder, as an absolute path in the sandbox."""
        return self._sandbox.call(lambda session: session.workspace)

    def write(self, file_path: str, content: str) -> WriteResult:
        error = self._upload(file_path, content.encode())
        if not error:
            return WriteResult(path=relocate(file_path))
        # Deep Agents puts a bare name in the root, and tells the model of no working folder.
        if error == protocol.PERMISSION_DENIED and not file_path.startswith(self.workspace + "/"):
            error += f"; put files under the working folder, {self.workspace}"
        return WriteResult(error=f"Cannot write {file_path!r}: {error}")

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await asyncio.to_thread(self.write, file_path, content)

    ls = relocating(BaseSandbox.ls, "path")
    als = relocating(BaseSandbox.als, "path")
    read = relocating(BaseSandbox.read, "file_path")
    aread = relocating(BaseSandbox.aread, "file_path")
    edit = relocating(BaseSandbox.edit, "file_path")
    aedit = relocating(BaseSandbox.aedit, "file_path")
    delete = relocating(BaseSandbox.delete, "file_path")

    def _search_root(self, path: str | None) -> str:
        # Deep Agents' own default for `glob` is the root, where the system's files bury the agent's.
        return relocate(path) if path else self.workspace

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return super().glob(pattern, self._search_root(path))

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await super().aglob(pattern, await asyncio.to_thread(self._search_root, path))

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        return super().grep(pattern, self._search_root(path), glob, max_count=max_count)

    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        root = await asyncio.to_thread(self._search_root, path)
        return await super().agrep(pattern, root, glob, max_count=max_count)

    def delete_thread(self, thread_id: object) -> None:
        """Ends a thread's sandbox, and removes it from the store if it is durable."""
        self._threads.delete(None if thread_id is None else str(thread_id))

    def close(self) -> None:
        """Ends the sandboxes, or saves them if they are durable.

        A backend from `for_thread` closes only its own, and its next call opens that again.
        """
        if self._fixed_thread is None:
            self._threads.close_all()
        else:
            self._threads.close(self._fixed_thread)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
