"""Tracks commands that outlive one tool call, and are polled by later ones."""

import asyncio
import codecs
import contextlib
import dataclasses

from agents.sandbox.errors import PtySessionNotFoundError
from agents.sandbox.session import pty_types
from agents.sandbox.session.pty_types import PtyExecUpdate

from .._adapter import exit_code_of
from ..errors import SandhostError
from ..operation import AsyncOperation
from ..rendering import MIN_CHARS, render, render_changes
from ..rendering.cutting import cut
from ..results import Failure, Result

# At most this much output is kept between two polls. What is dropped follows the head.
_MAX_UNREAD_BYTES = 4 << 20
_KEPT_HEAD_BYTES = 1 << 20
# The SDK counts tokens in this way.
_BYTES_PER_TOKEN = 4


class _Process:
    """A running command, and a task that collects its output."""

    def __init__(self, operation: AsyncOperation, notes: list[str]) -> None:
        self.operation = operation
        self.result: Result | None = None
        self._notes = notes
        self._unread = bytearray()
        self._dropped = 0
        # This holds back a character that has not all arrived.
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.pump = asyncio.create_task(self._pump())

    async def _pump(self) -> None:
        try:
            async for chunk in self.operation:
                self._unread += chunk.data
                if (excess := len(self._unread) - _MAX_UNREAD_BYTES) > 0:
                    count = excess + _MAX_UNREAD_BYTES // 4
                    del self._unread[_KEPT_HEAD_BYTES : _KEPT_HEAD_BYTES + count]
                    self._dropped += count
            self.result = await self.operation.wait()
        except SandhostError as error:
            self.result = Result("error", exit_code=1, error=Failure(error.name, str(error)))

    def _take_output(self) -> str:
        if self._dropped:
            note = f"\n[... {self._dropped} bytes dropped ...]\n".encode()
            self._unread[_KEPT_HEAD_BYTES:_KEPT_HEAD_BYTES] = note
        output = self._decoder.decode(bytes(self._unread), final=self.result is not None)
        self._unread, self._dropped = bytearray(), 0
        return output

    async def take_text(self, max_chars: int) -> tuple[str, int]:
        """Returns what the model is to see of the new output, and how long that output was."""
        size, output = self._dropped + len(self._unread), self._take_output()
        notes, self._notes = "".join(f"Note: {note}.\n" for note in self._notes), []
        result = self.result or Result("ok")
        # The SDK's tools put all that they have to say before the command's own output.
        if changes := render_changes(result, max_chars // 4):
            notes = f"{changes}\n{notes}"
        result = dataclasses.replace(result, stdout_bytes=output.encode(), entries=[], deleted=[])
        room = max(max_chars - len(notes), MIN_CHARS)
        text = (await asyncio.to_thread(render, result, max_chars=room, exit_line="")).text
        # A terminal's own line ends stay if nothing else needed changing.
        is_unchanged = len(output) <= room and text == output.replace("\r\n", "\n")
        return cut(notes + (output if is_unchanged else text), max_chars), size


class Processes:
    """The commands of one session, by the number that the SDK knows each by."""

    def __init__(self, max_chars: int) -> None:
        self._max_chars = max_chars
        # The dict is kept in order of last use.
        self._running: dict[int, _Process] = {}

    async def add(
        self,
        operation: AsyncOperation,
        notes: list[str],
        wait_s: float | None,
        max_tokens: int | None,
    ) -> PtyExecUpdate:
        """Tracks a command, and returns its first output, which starts with the `notes`."""
        if len(self._running) >= pty_types.PTY_PROCESSES_MAX:
            finished = (n for n, each in self._running.items() if each.result)
            await self._end(next(finished, next(iter(self._running))))
        number = pty_types.allocate_pty_process_id(set(self._running))
        self._running[number] = _Process(operation, notes)
        wait_ms = pty_types.clamp_pty_yield_time_ms(
            10_000 if wait_s is None else int(wait_s * 1000)
        )
        try:
            return await self._poll(number, wait_ms, max_tokens)
        except asyncio.CancelledError:
            operation.cancel()  # Nobody has the process's number, so nobody could stop it.
            raise

    async def write(
        self, number: int, chars: str, wait_s: float | None, max_tokens: int | None
    ) -> PtyExecUpdate:
        if number not in self._running:
            raise PtySessionNotFoundError(session_id=number)
        process = self._running[number] = self._running.pop(number)
        if chars and not await process.operation.write(chars) and not process.operation.done:
            raise RuntimeError("stdin is not available for this process")
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=250 if wait_s is None else int(wait_s * 1000), input_empty=not chars
        )
        return await self._poll(number, wait_ms, max_tokens)

    async def _poll(self, number: int, wait_ms: int, max_tokens: int | None) -> PtyExecUpdate:
        process = self._running[number]
        await asyncio.wait([process.pump], timeout=wait_ms / 1000)
        result = process.result
        asked = max_tokens * _BYTES_PER_TOKEN if max_tokens else self._max_chars
        max_chars = max(min(asked, self._max_chars), MIN_CHARS)
        text, size = await process.take_text(max_chars)
        # The SDK's own cut serves a limit that is too low for the renderer's notes.
        if asked < MIN_CHARS:
            text = pty_types.truncate_text_by_tokens(text, max_tokens)[0]
        token_count = size // _BYTES_PER_TOKEN if size > min(asked, max_chars) else None
        if result:
            self._running.pop(number, None)
            return PtyExecUpdate(None, text.encode(), exit_code_of(result), token_count)
        return PtyExecUpdate(number, text.encode(), None, token_count)

    async def _end(self, number: int) -> None:
        if process := self._running.pop(number, None):
            process.operation.cancel()
            with contextlib.suppress(SandhostError):
                await process.operation.wait()

    async def end_all(self) -> None:
        for number in list(self._running):
            await self._end(number)
