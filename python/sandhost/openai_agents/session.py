"""The SDK's sandbox session, and the state in which it is saved."""

import asyncio
import contextlib
import io
import logging
from pathlib import Path
from typing import IO, Literal, cast

from agents.run_config import SandboxArchiveLimits
from agents.sandbox import errors
from agents.sandbox.session import SandboxSessionState
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User
from pydantic import field_validator

from .._actions import bad_request
from .._adapter import exit_code_of
from .._durable import RESTARTED
from .._generated import ErrorCode, RunOptions
from ..aio import AsyncSession
from ..errors import PathError, SandhostError, SessionError, make_error
from ..operation import AsyncOperation
from ..rendering import MAX_CHARS, Rendering, render
from . import archives
from .processes import Processes
from .sandboxes import Sandbox, Sandboxes

_FORMAT_VERSION = 1
_MAX_EXEC_OUTPUT_BYTES = 64 << 20
_TERMINAL_SIZE = (80, 24)
_log = logging.getLogger("sandhost")


def refuse_newer_format(version: object) -> None:
    """Raises RequestError for a saved state that only a newer sandhost can read."""
    if isinstance(version, int) and version > _FORMAT_VERSION:
        raise bad_request(
            f"a newer sandhost saved this session state, in format {version}, and this one reads "
            f"up to {_FORMAT_VERSION}; upgrade this one"
        )


class SandhostSandboxSessionState(SandboxSessionState):
    """What the SDK saves in order to resume a session."""

    type: Literal["sandhost"] = "sandhost"
    format_version: Literal[1] = 1
    backend: str | None = None
    limits: dict[str, float | int | str] | None = None
    labels: dict[str, str] | None = None
    # This counts the sandboxes that were made for the session, which shows when a save is stale.
    generation: int = 0

    @field_validator("format_version", mode="before")
    @classmethod
    def _check_format(cls, version: object) -> object:
        refuse_newer_format(version)
        return version


def _refuse_user(user: str | User | None) -> None:
    if user:
        raise bad_request("sandhost runs everything as one user; leave `user` out")


class SandhostSandboxSession(BaseSandboxSession):
    """Implements the SDK's session on a sandhost session. SandhostSandboxClient makes these."""

    state: SandhostSandboxSessionState

    def __init__(
        self,
        state: SandhostSandboxSessionState,
        sandboxes: Sandboxes,
        max_output_chars: int = MAX_CHARS,
    ) -> None:
        self.state = state
        self._sandboxes = sandboxes
        self._max_output_chars = max_output_chars
        self._processes = Processes(max_output_chars)
        self._is_started = self._made_sandbox = self._belongs_to_runner = False
        self._was_shut_down = self._has_no_store = False

    @property
    def _live(self) -> Sandbox:
        if sandbox := self._sandboxes.live.get(self.state.session_id):
            return sandbox
        raise make_error(ErrorCode.SESSION_CLOSED, "the sandbox is not running; start the session")

    @property
    def _sandbox(self) -> AsyncSession:
        """The sandhost session, for a call that may change its files."""
        self._live.is_in_snapshot = False
        return self._live.session

    async def _answers(self) -> bool:
        try:
            self._live.note((await self._live.session.command(["true"])).warnings)
        except SessionError:
            return False
        self._follow_workspace()
        return True

    def _follow_workspace(self) -> None:
        # Not every backend gives each sandbox the same path.
        if (root := self._live.session.workspace) != self.state.manifest.root:
            self.state.manifest = self.state.manifest.model_copy(update={"root": root})

    async def _has_snapshot(self) -> bool:
        return await self.state.snapshot.restorable(dependencies=self.dependencies)

    async def _open_sandbox(self) -> Sandbox:
        state = self.state
        options = {"backend": state.backend, "limits": state.limits, "labels": state.labels}
        sandbox = await self._sandboxes.open(state.session_id, options, state.generation + 1)
        # A host with another store has gone on from the snapshot since this save was made.
        is_stale = not sandbox.session._is_new and sandbox.generation < state.generation
        if is_stale and await self._has_snapshot():
            await self._sandboxes.delete(state.session_id)
            sandbox = await self._sandboxes.open(state.session_id, options, state.generation + 1)
        elif is_stale:
            sandbox.note(["these files are older than the session's last run on another host"])
        return sandbox

    async def _ensure_backend_started(self) -> None:
        state = self.state
        self._made_sandbox = self._was_shut_down = False
        if not await self._answers():
            self._made_sandbox = (await self._open_sandbox()).session._is_new
        self._set_start_state_preserved(not self._made_sandbox)
        self._follow_workspace()
        state.generation = max(state.generation + self._made_sandbox, self._live.generation)
        if self._made_sandbox:
            if state.workspace_root_ready and not await self._has_snapshot():
                self._live.note([RESTARTED.format("files")])
            state.workspace_root_ready = False

    async def _after_start(self) -> None:
        self._is_started = True

    async def _after_start_failed(self) -> None:
        if self._made_sandbox:
            await self._sandboxes.delete(self.state.session_id)

    async def _shutdown_backend(self) -> None:
        """Keeps the session in the store, unless the SDK's snapshot has all of its files."""
        self._is_started = False
        session_id = self.state.session_id
        sandbox = self._sandboxes.live.get(session_id)
        if sandbox:
            self._has_no_store = not sandbox.session.durable
        if sandbox and (sandbox.is_in_snapshot or self._has_no_store):
            await self._sandboxes.delete(session_id)
        elif sandbox:
            # These files are often secrets, and a resume makes them again.
            for path in self._persist_workspace_skip_relpaths():
                with contextlib.suppress(OSError, PathError, SessionError):
                    await sandbox.session.remove(path, recursive=True)
            await self._sandboxes.close(session_id)
        self._was_shut_down = True

    def _set_archive_limits(self, limits: SandboxArchiveLimits | None) -> None:
        # Only the runner calls this, and it has yet to start a session that it owns.
        super()._set_archive_limits(limits)
        self._belongs_to_runner = not self._is_started

    async def _aclose_dependencies(self) -> None:
        # This is the last step both of the runner's cleanup and of `aclose`.
        self._belongs_to_runner = False
        await super()._aclose_dependencies()

    async def delete(self) -> None:
        """Removes the session from the store, unless the call is part of the runner's cleanup.

        The runner shuts down and deletes its sessions after every run, even one that is waiting for
        an approval. What the shutdown has kept is then the only copy of the files.
        """
        if self._was_shut_down and (self._belongs_to_runner or self._has_no_store):
            return
        self._is_started = False
        await self.pty_terminate_all()
        await self._sandboxes.delete(self.state.session_id)

    async def running(self) -> bool:
        return self._is_started and await self._answers()

    # A workspace that was kept is never older than its snapshot, so there is nothing to compare.
    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        return await self._answers()

    async def _persist_snapshot(self) -> None:
        # Closing twice must keep the snapshot that the first close made.
        if sandbox := self._sandboxes.live.get(self.state.session_id):
            await super()._persist_snapshot()
            sandbox.is_in_snapshot = await self._has_snapshot()

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        _refuse_user(user)
        # A login shell would replace the PATH that leads to the chosen interpreter.
        return super()._prepare_exec_command(
            *command, shell=["sh", "-c"] if shell is True else shell, user=None
        )

    async def _spawn(
        self, command: list[str], timeout: float | None, tty: bool, is_polled: bool
    ) -> AsyncOperation:
        env = await self.state.manifest.environment.resolve()
        terminal = _TERMINAL_SIZE if tty else None
        process = self._sandbox.spawn(
            command,
            env=env,
            timeout=timeout,
            terminal=terminal,
            keeps_session=not is_polled,
            lists_changes=is_polled,
        )
        if not tty:
            process.close_input()
        return process

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None
    ) -> ExecResult:
        output = {"stdout": bytearray(), "stderr": bytearray()}
        dropped = 0
        try:
            process = await self._spawn(
                list(map(str, command)), timeout, tty=False, is_polled=False
            )
            async for stream, data in process:
                if len(output[stream]) < _MAX_EXEC_OUTPUT_BYTES:
                    output[stream] += data
                else:
                    dropped += len(data)
            result = await process.wait()
        except SandhostError as error:
            raise errors.ExecTransportError(
                command=command, cause=error, message=str(error)
            ) from error
        # The SDK reads the output of its own commands, so warnings wait for one of the model's.
        if sandbox := self._sandboxes.live.get(self.state.session_id):
            sandbox.note(result.warnings)
        if result.status == "timeout":
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        if result.status in ("lost", "cancelled"):
            raise errors.ExecTransportError(command=command, message=result.failure_text)
        if dropped:
            output["stderr"] += f"[... {dropped} bytes of output dropped ...]\n".encode()
        if result.error and result.error.code is not ErrorCode.SIGNAL:
            output["stderr"] += result.failure_text.encode()
        return ExecResult(
            stdout=bytes(output["stdout"]),
            stderr=bytes(output["stderr"]),
            exit_code=exit_code_of(result),
        )

    async def run_cell(self, code: str, options: RunOptions, max_images: int) -> Rendering:
        """Runs the session's next cell, and returns what the model is to see of it."""
        options = {**options, "env": await self.state.manifest.environment.resolve()}
        result = await self._sandbox.run(code, **options)
        notes, self._live.notes = self._live.notes, []
        return await asyncio.to_thread(
            render, result, notes=notes, max_chars=self._max_output_chars, max_images=max_images
        )

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        process = await self._spawn(
            self._prepare_exec_command(*command, shell=shell, user=user), None, tty, is_polled=True
        )
        notes, self._live.notes = self._live.notes, []
        return await self._processes.add(process, notes, yield_time_s, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        return await self._processes.write(session_id, chars, yield_time_s, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        await self._processes.end_all()

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        try:
            return ExposedPortEndpoint("127.0.0.1", await self._sandbox.forward_port(port))
        except SandhostError as error:
            raise errors.ExposedPortUnavailableError(
                port=port,
                exposed_ports=self.state.exposed_ports,
                reason="backend_unavailable",
                cause=error,
            ) from error

    def _is_in_workspace(self, path: Path) -> bool:
        """Returns False for a path that the manifest grants, which a command has to check."""
        return path.is_relative_to(self._workspace_root_path())

    def _relative(self, path: Path) -> Path:
        """Returns the form of a path in the workspace that no symlink can lead out of it."""
        return path.relative_to(self._workspace_root_path())

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse_user(user)
        return await self._download(path)

    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        with await self._download(path, max_bytes) as start:
            return cast(IO[bytes], start).read(max_bytes)

    async def _download(self, path: Path, enough: int | None = None) -> io.IOBase:
        place = self.normalize_path(path)
        try:
            if self._is_in_workspace(place):
                reading = self._sandbox.start_read(self._relative(place))
            else:
                granted = await self._check_read_with_exec(path)
                reading = self._sandbox.spawn(["cat", "--", granted], keeps_session=True)
            return await archives.download(reading, enough)
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except PathError as error:
            raise errors.InvalidManifestPathError(
                rel=path, reason="escape_root", cause=error
            ) from error
        except (OSError, SandhostError) as error:
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse_user(user)
        place = self.normalize_path(path, for_write=True)
        try:
            if self._is_in_workspace(place):
                writing = self._sandbox.start_write(self._relative(place))
            else:
                script = 'mkdir -p -- "${1%/*}/" && cat > "$1"'
                granted = await self._validate_path_access(path, for_write=True)
                writing = self._sandbox.spawn(
                    ["sh", "-c", script, "sh", granted], stream_output=False, keeps_session=True
                )
            if not (result := await archives.upload(writing, data, path)).ok:
                raise OSError(result.stderr + result.failure_text)
        except PathError as error:
            raise errors.InvalidManifestPathError(
                rel=path, reason="escape_root", cause=error
            ) from error
        except (OSError, SandhostError) as error:
            raise errors.WorkspaceArchiveWriteError(path=path, cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        try:
            saving = self._sandbox.start_save()
            archive = await archives.download(saving)
            for warning in (await saving.wait()).warnings:
                _log.warning("%s", warning)
        except (OSError, SandhostError) as error:
            raise errors.WorkspaceArchiveReadError(
                path=self._workspace_root_path(), cause=error
            ) from error
        skipped = self._persist_workspace_skip_relpaths()
        return await asyncio.to_thread(archives.without, archive, skipped) if skipped else archive

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self._workspace_root_path()
        try:
            for warning in (
                await archives.upload(self._sandbox.start_restore(), data, root)
            ).warnings:
                _log.warning("%s", warning)
        except (OSError, SandhostError) as error:
            raise errors.WorkspaceArchiveWriteError(
                path=root, cause=error, message=f"cannot restore the workspace: {error}"
            ) from error
