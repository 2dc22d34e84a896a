"""The ADK code executor, which runs a model's code blocks in a sandbox."""

from __future__ import annotations

import base64
import hashlib
import re
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import (
    CodeExecutionInput,
    CodeExecutionResult,
    File,
)
from pydantic import ConfigDict, InstanceOf, PrivateAttr

from ..errors import CapacityError, RequestError, SessionError
from ..host import Host, Session
from ..remote import Server
from ..results import Result, picture_in

if TYPE_CHECKING:
    from google.adk.agents.invocation_context import InvocationContext

# This is far more than can be open, so only conversations that ended long ago are forgotten.
_REMEMBERED_CONVERSATIONS = 100_000
_RESTARTED = (
    "the earlier sandbox has ended, so this ran in a new one, without its variables and files"
)
# ADK's wrapper for a skill's script prints a shell's result, and then any files, as lines of JSON.
_SKILL_SHELL_MARK = "__shell_result__"
_SKILL_FILES_MARK = "__ADK_SKILL_GENERATED_FILES__:"


@dataclass
class _Conversation:
    """The sandbox of one ADK session."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    session: Session | None = None
    # Whether the sandbox was replaced, and the model has yet to be told.
    was_restarted: bool = False
    # The name and digest of each input file that was sent. ADK resends its inputs with every call,
    # which must not undo what the code has done to them.
    sent: set[tuple[str, bytes]] = field(default_factory=set)


class _Sandboxes:
    """An executor's host and sessions. A copy has a host of its own, and none of the sessions."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self.host = Host(**settings)
        self._lock = threading.Lock()
        self._conversations: OrderedDict[tuple[str, ...], _Conversation] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sandboxes, (self._settings,)

    def run_cell(
        self, key: tuple[str, ...], code: str, files: dict[str, bytes], timeout: int | None
    ) -> Result:
        with self._lock:
            conversation = self._conversations.setdefault(key, _Conversation())
            self._conversations.move_to_end(key)
            if len(self._conversations) > _REMEMBERED_CONVERSATIONS:
                self._conversations.popitem(last=False)
        marks = {name: (name, hashlib.sha256(content).digest()) for name, content in files.items()}

        def run_in(session: Session) -> Result:
            unsent = {name: files[name] for name in files if marks[name] not in conversation.sent}
            result = session.run(code, files=unsent, timeout=timeout)
            conversation.sent.update(marks.values())
            if conversation.was_restarted:
                result.warnings.insert(0, _RESTARTED)
            conversation.was_restarted = False
            return result

        with conversation.lock:
            if conversation.session:
                try:
                    return run_in(conversation.session)
                except SessionError:
                    conversation.sent.clear()
                    conversation.was_restarted = True
            conversation.session = self.host.session()
            return run_in(conversation.session)


class SandhostCodeExecutor(BaseCodeExecutor):
    """Runs a model's code in a fresh sandbox or, if `stateful`, in one for each ADK session.

    `config`, `backend`, `options` and `policy` are as for `sandhost.Host`.
    """

    model_config = ConfigDict(extra="forbid")

    config: InstanceOf[Server] | str | Path | dict[str, Any] | None = None
    backend: str | None = None
    options: dict[str, Any] | None = None
    policy: str | Path | None = None

    _sandboxes: _Sandboxes = PrivateAttr()

    def __init__(self, **fields: Any) -> None:
        # The host is not opened in a pydantic hook, which would wrap a ConfigError in its own.
        super().__init__(**fields)
        names = ("config", "backend", "options", "policy")
        self._sandboxes = _Sandboxes({name: getattr(self, name) for name in names})

    def execute_code(
        self, invocation_context: InvocationContext, code_execution_input: CodeExecutionInput
    ) -> CodeExecutionResult:
        given = code_execution_input
        files = {
            file.name: base64.b64decode(file.content)
            if isinstance(file.content, str)
            else file.content
            for file in given.input_files
        }
        try:
            if self.stateful:
                key = _conversation_key(invocation_context, given.execution_id)
                result = self._sandboxes.run_cell(key, given.code, files, self.timeout_seconds)
            else:
                result = self._sandboxes.host.run(
                    given.code, files=files, timeout=self.timeout_seconds
                )
        except (CapacityError, RequestError, SessionError) as error:
            return CodeExecutionResult(stderr=f"The code was not run: {error}")
        if _has_lost_a_skills_result(given.code, result):
            return CodeExecutionResult(
                stderr="The skill's script ran, but its result was lost: its output and files are "
                f"{result.stdout_dropped} bytes over the limit. Raise `limits.output` in "
                "sandhost's config",
                exit_code=1,
            )
        return _report(result, getattr(invocation_context, "artifact_service", True) is not None)

    def close(self) -> None:
        """Ends every sandbox now. The process's exit does that too."""
        self._sandboxes.host.close()


def _conversation_key(context: InvocationContext, execution_id: str | None) -> tuple[str, ...]:
    session = getattr(context, "session", None)
    owner = [getattr(session, name, getattr(context, name, "")) for name in ("app_name", "user_id")]
    return (*map(str, owner), str(execution_id or getattr(session, "id", "")))


def _has_lost_a_skills_result(code: str, result: Result) -> bool:
    """Returns whether the output limit has cut the line of JSON that a skill's script printed.

    ADK ignores such a line, and would then report success.
    """
    if not result.stdout_dropped:
        return False
    tail = result.stdout.rpartition(f"[... {result.stdout_dropped} bytes dropped ...]\n")[2]
    last_line_is_cut = "\n" not in tail.rstrip("\n")
    return _SKILL_SHELL_MARK in code or (_SKILL_FILES_MARK in code and last_line_is_cut)


def _artifact_name(path: str) -> str:
    """Puts "_" before a name that ADK's file store, which `adk web` uses, would fail the run for.

    A leading "user:" gets one too, since it would share the artifact among the user's sessions.
    """
    reserved = r"(^|/)(?=\s*(versions|metadata\.json|\.\.)[\s.]*(/|$))|^(?=user:|\s*([a-z]:|/))"
    return re.sub(reserved, r"\1_", path.replace("\\", "_"), flags=re.IGNORECASE)


def _artifacts(result: Result) -> list[File]:
    artifacts = [
        File(_artifact_name(file.path), file.content, file.mime_type) for file in result.files
    ]
    for image in result.images:
        # A plot is named by its content, so that one turn's plot does not replace another's.
        name = f"plot-{hashlib.sha256(image.content).hexdigest()[:8]}{Path(image.path).suffix}"
        artifacts.append(File(name, image.content, image.mime_type))
    return artifacts


def _paragraphs(*texts: str) -> str:
    return "".join(text if text.endswith("\n") else text + "\n" for text in texts if text)


def _report(result: Result, can_store_artifacts: bool) -> CodeExecutionResult:
    """Converts a result for ADK.

    ADK takes any stderr for a failure, and then shows the model nothing else. All of the text
    therefore goes in stdout after a success, and in stderr after a failure.
    """
    artifacts = _artifacts(result)
    notes = [*result.warnings, *map(str, result.denials)]
    if artifacts and not can_store_artifacts:
        notes.append("files and plots were not kept, because the runner has no artifact service")
        artifacts = []
    values = [str(each.get("text/plain", "")) for each in result.displays if not picture_in(each)]
    remarks = [*values, result.stderr, *(f"Note: {note}" for note in notes)]
    everything = _paragraphs(result.stdout, *remarks) if any(remarks) else result.stdout
    return CodeExecutionResult(
        stdout=everything if result.ok else result.stdout,
        stderr="" if result.ok else _paragraphs(everything, result.failure_text),
        output_files=artifacts,
        # Without an exit code, a skill's script that printed and failed would count as a warning.
        exit_code=result.exit_code if result.ok else result.exit_code or 1,
    )
