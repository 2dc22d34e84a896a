"""What the adapter remembers for the length of one of ADK's invocations."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from ..rendering import Image
from .attachments import Attachment, find_attachments

if TYPE_CHECKING:
    from ..tools import Tool
    from .toolsets import ListedTool

T = TypeVar("T")


class Turn:
    """The state of one invocation context. It ends when that context is collected."""

    def __init__(self) -> None:
        # The model has yet to be shown these.
        self.images: list[Image] = []
        self.changes: list[str] = []
        # The model's latest request told it of these.
        self.listed_tools: list[ListedTool] = []
        # These are for the block that is about to run, and for no other code.
        self.block_tools: list[Tool] | None = None
        self._attachments: list[Attachment] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def attachments(self, context: Any) -> list[Attachment]:
        if self._attachments is None:
            self._attachments = await find_attachments(context)
        return self._attachments

    def attachments_now(self, context: Any) -> list[Attachment]:
        """Does the same for blocking code."""
        if self._attachments is None and hasattr(context, "session"):
            return self.wait_for(self.attachments(context))
        return self._attachments or []

    def note_loop(self) -> None:
        self._loop = asyncio.get_running_loop()

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs `work` from blocking code, on the runner's loop if it can.

        An artifact service may work only on the loop where it has been used before.
        """
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            if self._loop and self._loop.is_running():
                return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()


# The key is a context's id, because a context cannot be hashed.
_turns: dict[int, Turn] = {}


def turn_of(context: Any) -> Turn:
    """Returns the context's turn. A stand-in for a context gets a new one each time."""
    if turn := _turns.get(id(context)):
        return turn
    with contextlib.suppress(TypeError):
        weakref.finalize(context, _turns.pop, id(context), None)
        return _turns.setdefault(id(context), Turn())
    return Turn()
