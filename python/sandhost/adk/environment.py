"""The ADK environment, which gives ADK's tools a shell and files in a sandbox."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

from google.adk.environment import BaseEnvironment, EnvironmentScope, ExecutionResult

from .._base import Config
from .._durable import NOT_DURABLE, RESTARTED, open_durable_async
from .._schema import PathLike
from ..aio import AsyncHost, AsyncSession
from ..errors import SessionError
from ..rendering import MAX_CHARS, MIN_CHARS, render, render_changes, render_text
from ..results import Result
from .attachments import latest
from .delivery import ADD_TO_LIST, READ_LIST, UNDELIVERABLE, note_on_missing
from .names import (
    REMEMBERED_CONVERSATIONS,
    Owner,
    Tokens,
    owner_of,
    session_name,
    slot_of,
    tokens_in,
)
from .turns import turn_of

if TYPE_CHECKING:
    from google.adk.agents.context import Context

T = TypeVar("T")
# This is the key of the tokens in ADK's state.
_TOKENS = "_sandhost_environments"
# This stands for the name of the shared sandbox, which is not durable.
_SHARED = ""


@dataclass(eq=False)
class _Sandbox:
    session: AsyncSession
    # The model has yet to be told these.
    notes: list[str]
    has_ended: bool = False


def _as_text(notes: list[str]) -> str:
    return "".join(f"Note: {note}.\n" for note in dict.fromkeys(notes))


def _agent_of(ctx: Context) -> object:
    return getattr(getattr(ctx, "_invocation_context", None), "agent", None)


def _is_models_command(ctx: Context | None) -> bool:
    """Returns whether one of ADK's own tools will hand the output to the model.

    A program's own call gets the exact output.
    """
    call_id = getattr(ctx, "function_call_id", None)
    for event in reversed(ctx.session.events if ctx and call_id else []):
        for call in event.get_function_calls():
            if call.id == call_id:
                return (call.name or "").endswith(("Execute", "run_skill_script"))
    return False


def _streams_for_model(result: Result, note: str, max_chars: int) -> tuple[str, str]:
    """Returns standard output, and standard error with the failure and the notes."""
    rest = dataclasses.replace(result, stdout_bytes=b"", warnings=[], entries=[], deleted=[])
    errors = render_text(note + render(rest, max_chars=max_chars, exit_line="").text, max_chars)
    return render_text(
        result.stdout_bytes, max(max_chars - len(errors), max_chars // 2, MIN_CHARS)
    ), errors


class SandhostEnvironment(BaseEnvironment):
    """A shell and files for ADK's tools, in one sandbox for each session unless `scope` says more.

    A session's or a user's sandbox is a durable session, so it outlives this process.

    `config`, `backend`, `options` and `policy` are as for `sandhost.Host`.
    """

    def __init__(
        self,
        *,
        config: Config = None,
        backend: str | None = None,
        options: Mapping[str, Any] | None = None,
        policy: PathLike | None = None,
        env_vars: Mapping[str, str] | None = None,
        scope: EnvironmentScope = EnvironmentScope.SESSION,
    ) -> None:
        self._settings: dict[str, Any] = {
            "config": config,
            "backend": backend,
            "options": options,
            "policy": policy,
        }
        self._env = env_vars
        self._scope = scope
        self._open()

    def _open(self) -> None:
        self._host = AsyncHost(**self._settings)
        self._tokens = Tokens()
        # The key is a session's name, and the dict is kept in order of last use.
        self._sandboxes: OrderedDict[str, _Sandbox] = OrderedDict()
        self._working_dir: Path | None = None
        self._is_initialized = False

    # Deploying an agent copies and pickles it. The copy has its own host.
    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_host": None, "_tokens": None, "_sandboxes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    @property
    def scope(self) -> EnvironmentScope:
        return self._scope

    @property
    def working_dir(self) -> Path | None:
        return self._working_dir

    @property
    def takes_attachments(self) -> bool:
        """Whether users' files go in. In a shared sandbox, every user could read them."""
        return self._scope is not EnvironmentScope.SHARED

    def _max_output_chars(self, ctx: Context | None) -> int:
        """Returns the limit of the toolset that has this environment, which cuts off the rest."""
        for tool in getattr(_agent_of(ctx) if ctx else None, "tools", ()):
            if getattr(tool, "_environment", None) is self:
                return max(getattr(tool, "_max_output_chars", None) or MAX_CHARS, MIN_CHARS)
        return MAX_CHARS

    def _owner(self, ctx: Context) -> Owner:
        owner = owner_of(ctx.session)
        return owner[:2] if self._scope is EnvironmentScope.USER else owner

    @property
    def _state_key(self) -> str:
        return f"user:{_TOKENS}" if self._scope is EnvironmentScope.USER else _TOKENS

    def _identify(self, ctx: Context) -> tuple[str, str, dict[str, str]]:
        """Returns this environment's slot and token, and all of the tokens in ADK's state."""
        stored = tokens_in(getattr(ctx, "state", {}).get(self._state_key))
        slot = f"{slot_of(self, _agent_of(ctx))} environment"
        is_per_user = self._scope is EnvironmentScope.USER
        token = self._tokens.choose(self._owner(ctx), slot, ctx.session, stored, is_per_user)
        return slot, token, stored

    async def _sandbox(self, ctx: Context | None) -> _Sandbox:
        """Returns the context's sandbox, whose session is open."""
        if ctx is None or self._scope is EnvironmentScope.SHARED:
            sandbox = await self._open_sandbox(_SHARED, was_used=False)
        else:
            slot, token, stored = self._identify(ctx)
            name = session_name(self._owner(ctx), token)
            sandbox = await self._open_sandbox(name, was_used=token in stored.values())
            if stored.get(slot) != token and hasattr(ctx, "state"):
                ctx.state[self._state_key] = {**stored, slot: token}
        self._working_dir = self._working_dir or Path(sandbox.session.workspace)
        self._is_initialized = True
        return sandbox

    async def _open_sandbox(self, name: str, was_used: bool) -> _Sandbox:
        earlier = self._sandboxes.get(name)
        if not earlier or earlier.has_ended:
            is_shared = name == _SHARED
            session = await (
                self._host.session() if is_shared else open_durable_async(self._host, name, {})
            )
            notes = [RESTARTED.format("files")] if session._is_new and (was_used or earlier) else []
            if not is_shared and not session.durable:
                notes.append(NOT_DURABLE)
            # Another task may have opened one meanwhile.
            if self._sandboxes.get(name) in (earlier, None):
                self._sandboxes[name] = _Sandbox(session, notes)
        sandbox = self._sandboxes[name]
        self._sandboxes.move_to_end(name)
        if len(self._sandboxes) > REMEMBERED_CONVERSATIONS:
            self._sandboxes.popitem(last=False)  # Dropping a durable session saves it.
        return sandbox

    async def _use(self, ctx: Context | None, work: Callable[[_Sandbox], Awaitable[T]]) -> T:
        """Calls `work` with the context's sandbox. If it has ended, the next call gets another."""
        sandbox = await self._sandbox(ctx)
        try:
            return await work(sandbox)
        except SessionError:
            sandbox.has_ended = True
            raise
        except FileNotFoundError as error:
            if sandbox.notes:
                message = f"{error.strerror}. {_as_text(sandbox.notes)}"
                raise FileNotFoundError(error.errno, message) from None
            raise

    def _relative(self, path: PathLike) -> PurePosixPath:
        # Not every backend gives each sandbox the same path.
        asked = PurePosixPath(path)
        root = self._working_dir
        return asked.relative_to(root) if root and asked.is_relative_to(root) else asked

    async def initialize(self, *, ctx: Context | None = None) -> None:
        """Wakes the context's sandbox, or replaces one that has ended, and adds the user's files."""
        context = getattr(ctx, "_invocation_context", None) if self.takes_attachments else None
        attachments = latest(await turn_of(context).attachments(context))

        async def wake(sandbox: _Sandbox) -> None:
            session = sandbox.session
            listed = await session.command(READ_LIST if attachments else ["true"])
            sandbox.notes += listed.warnings
            sent = set(listed.stdout.split())
            for each in attachments:
                try:
                    if each.mark not in sent:
                        await session.write_file(each.name, await each.load(context))
                        await session.command(ADD_TO_LIST, stdin=f"{each.mark}\n")
                except UNDELIVERABLE as error:
                    sandbox.notes.append(note_on_missing(each.name, error))

        try:
            await self._use(ctx, wake)
        except SessionError:
            await self._use(ctx, wake)

    async def release(self, ctx: Context) -> None:
        """Removes the sandbox of the context's user or session from the store."""
        if self._scope is EnvironmentScope.SHARED:
            return
        _, token, stored = self._identify(ctx)
        # A context that has no agent cannot say which of the stored tokens is this environment's.
        released = {token} if _agent_of(ctx) else {token, *stored.values()}
        for each in released:
            name = session_name(self._owner(ctx), each)
            if sandbox := self._sandboxes.pop(name, None):
                await sandbox.session.delete()
            elif each in stored.values():
                with contextlib.suppress(SessionError):
                    await self._host.delete_session(name)
        if stored:
            ctx.state[self._state_key] = {s: t for s, t in stored.items() if t not in released}

    async def close(self) -> None:
        """Closes the shared sandbox. A user's or a session's stays for its next run."""
        if sandbox := self._sandboxes.pop(_SHARED, None):
            await sandbox.session.close()
        self._is_initialized = False

    async def execute(
        self, command: str, *, timeout: float | None = None, ctx: Context | None = None
    ) -> ExecutionResult:
        async def run(sandbox: _Sandbox) -> ExecutionResult:
            is_models = _is_models_command(ctx)
            process = sandbox.session.spawn(
                command,
                stream_output=False,
                keeps_session=True,
                env=self._env,
                timeout=timeout,
                lists_changes=is_models,
            )
            process.close_input()
            result = await process.wait()
            note, sandbox.notes = _as_text(sandbox.notes + result.warnings), []
            stdout = result.stdout
            stderr = note + result.stderr + (result.failure_text if result.error else "")
            if is_models:
                if changes := render_changes(result):
                    turn_of(getattr(ctx, "_invocation_context", None)).changes.append(changes)
                stdout, stderr = _streams_for_model(result, note, self._max_output_chars(ctx))
            return ExecutionResult(
                exit_code=-1 if result.exit_code is None else result.exit_code,
                stdout=stdout,
                stderr=stderr,
                timed_out=result.status == "timeout",
            )

        return await self._use(ctx, run)

    async def read_file(self, path: PathLike, *, ctx: Context | None = None) -> bytes:
        return await self._use(ctx, lambda each: each.session.read_file(self._relative(path)))

    async def read_file_stream(
        self, path: PathLike, *, ctx: Context | None = None
    ) -> AsyncGenerator[bytes, None]:
        sandbox = await self._sandbox(ctx)
        async with sandbox.session.start_read(self._relative(path)) as reading:
            async for chunk in reading:
                yield chunk.data

    async def write_file(
        self, path: PathLike, content: str | bytes, *, ctx: Context | None = None
    ) -> None:
        await self._use(ctx, lambda each: each.session.write_file(self._relative(path), content))
