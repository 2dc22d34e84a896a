"""SandhostSandboxEnvironment, which gives each of Inspect's samples a session."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import posixpath
from collections.abc import Iterator
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from .._adapter import OutputBuffer, exit_code_of
from .._generated import ErrorCode
from ..aio import AsyncSession
from ..errors import PathError, SandhostError, error_code_of
from ..results import Result
from .config import SandhostConfig, as_config
from .hosts import host_for, release_host

_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def as_unavailable() -> Iterator[None]:
    """Raises sandhost's errors as the one that fails a tool's call, and not its whole sample."""
    try:
        yield
    except SandhostError as error:
        raise SandboxUnavailableError(str(error)) from error


@contextlib.contextmanager
def _as_error_of(file: str) -> Iterator[None]:
    """Raises a file's errors as `open` would, since Inspect words them from their fields."""
    with as_unavailable():
        try:
            yield
        except PathError as error:
            raise PermissionError(errno.EACCES, str(error), file) from None
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EACCES, errno.EISDIR):
                raise
            raise OSError(error.errno, os.strerror(error.errno), file) from None


def _refuse_nul(*texts: str) -> None:
    # Inspect knows Python's own words for this, and tells the model.
    if any("\0" in text for text in texts):
        raise ValueError("embedded null byte")


def _log_remarks(result: Result) -> None:
    """Puts a command's warnings and denials in the log, because its output may be parsed."""
    for warning in result.warnings:
        _logger.warning("%s", warning)
    for denial in result.denials:
        _logger.warning("denied by policy: %s", denial.reason)


@sandboxenv(name="sandhost")
class SandhostSandboxEnvironment(SandboxEnvironment):
    """One sample's sandbox. `session` is there for what Inspect has no call for, such as a fork."""

    def __init__(self, session: AsyncSession) -> None:
        super().__init__()
        self.session = session
        self._own_user: list[str] | None = None

    @classmethod
    def config_files(cls) -> list[str]:
        return ["sandhost.yaml"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> SandhostConfig:
        return SandhostConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        host_for(as_config(config))

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        await release_host(as_config(config))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = as_config(config)
        session = await host_for(settings).session(
            image=settings.image, limits=settings.limits, labels=settings.labels
        )
        return {"default": cls(session)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).session.close()

    def default_polling_interval(self) -> float:
        return 0.2

    def _absolute(self, path: str) -> str:
        """Returns a path that may leave the working folder, as a relative one of sandhost's may not."""
        _refuse_nul(path)
        return posixpath.join(self.session.workspace, path)

    async def _check_user(self, user: str | None) -> None:
        if user is None:
            return
        if self._own_user is None:
            # An image may have no name for the user, and then only the number is printed.
            self._own_user = (await self.exec(["sh", "-c", "id -u; id -un"])).stdout.split()
        if user not in self._own_user:
            raise SandboxUserUnsupportedError(
                f"sandhost runs everything as one user, and that is not {user!r}; leave `user` out"
            )

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        await self._check_user(user)
        _refuse_nul(*cmd)
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        output = {"stdout": OutputBuffer(limit), "stderr": OutputBuffer(limit)}
        with as_unavailable():
            # Only a background command can have no timeout. Streaming frees it of `limits.output`.
            operation = self.session.start_action(
                {
                    "action": "command",
                    "arguments": cmd,
                    "folder": self._absolute(cwd) if cwd else None,
                    "env": env,
                    "stdin": input,
                    "timeout": timeout,
                    "background": True,
                    "keeps_session": True,
                },
                stream_output=True,
            )
            async for stream, data in operation:
                output[stream].add(data)
            result = await operation.wait()
        _log_remarks(result)
        stdout, stderr = (each.content().decode(errors="replace") for each in output.values())
        code = error_code_of(result)
        if result.status in ("lost", "cancelled"):
            raise SandboxUnavailableError(result.failure_text)
        if result.status == "timeout":
            raise SandboxTimeoutError(result.failure_text, stdout + stderr, reason="command")
        if code is ErrorCode.PERMISSION_DENIED:
            raise PermissionError(errno.EACCES, result.failure_text)
        if any(each.is_cut for each in output.values()):
            raise OutputLimitExceededError(
                SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stdout + stderr
            )
        if code not in (None, ErrorCode.SIGNAL):
            stderr += result.failure_text + "\n"
        return ExecResult(result.ok, exit_code_of(result), stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        await self._check_user(user)
        with _as_error_of(file):
            await self.session.write_file(self._absolute(file), contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        await self._check_user(user)
        content = bytearray()
        with _as_error_of(file):
            async with self.session.start_read(self._absolute(file)) as reading:
                async for chunk in reading:
                    content += chunk.data
                    if len(content) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
                        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
                        raise OutputLimitExceededError(limit, None)
                _log_remarks(await reading.wait())
        return content.decode() if text else bytes(content)
