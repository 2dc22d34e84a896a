"""Runs a shell command, and returns its output in the order in which it was written."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from .._adapter import OutputBuffer
from ..aio import AsyncSession
from ..host import Session
from ..results import Result

if TYPE_CHECKING:
    from .._generated import CommandAction

# The output is streamed, because one page of `read_file`, as JSON, can exceed `limits.output`.
_MAX_OUTPUT_BYTES = 16 << 20
# The command comes on standard input, because one that holds a file can be too long for an argument.
_SHELL = ["bash", "-c", 'exec 2>&1; eval "$(cat)"']


@dataclasses.dataclass
class Outcome:
    """How a command ended. All of its output is the result's standard output."""

    result: Result
    is_cut: bool


class ShellCommand:
    """A command that is to run once. A `timeout` of 0 means none, and None means the config's."""

    def __init__(self, command: str, timeout: float | None, lists_changes: bool = False) -> None:
        self._output = OutputBuffer(_MAX_OUTPUT_BYTES)
        self._action: CommandAction = {
            "action": "command",
            "arguments": _SHELL,
            "stdin": command,
            "timeout": timeout or None,
            "background": timeout == 0,
            "keeps_session": timeout == 0,
            "lists_changes": lists_changes,
        }

    def run(self, session: Session) -> Outcome:
        operation = session.start_action(self._action, stream_output=True)
        for chunk in operation:
            self._output.add(chunk.data)
        return self._outcome(operation.wait())

    async def run_async(self, session: AsyncSession) -> Outcome:
        operation = session.start_action(self._action, stream_output=True)
        async for chunk in operation:
            self._output.add(chunk.data)
        return self._outcome(await operation.wait())

    def _outcome(self, result: Result) -> Outcome:
        result = dataclasses.replace(result, stdout_bytes=self._output.content(), stderr_bytes=b"")
        return Outcome(result, self._output.is_cut)
