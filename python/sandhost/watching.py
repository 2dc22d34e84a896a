"""Watch and AsyncWatch, which give the changes to a session's files as they happen."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Literal, NamedTuple

from .operation import AsyncOperation, Operation
from .results import Chunk


class Change(NamedTuple):
    """A change to one path, which is relative to the folder that is watched."""

    path: str
    change: Literal["created", "modified", "deleted"]
    kind: Literal["file", "directory", "symlink", "other"]


class _ChangeParser:
    """Splits the output of the `watch` action into changes."""

    def __init__(self) -> None:
        self.changes: deque[Change] = deque()
        self.has_started = self.has_ended = False
        self._partial_line = b""

    def feed(self, chunk: Chunk | None) -> None:
        if chunk is None:
            self.has_ended = True
            return
        *lines, self._partial_line = (self._partial_line + chunk.data).split(b"\n")
        for line in lines:
            fields = json.loads(line.decode(errors="replace"))
            if self.has_started:
                self.changes.append(Change(fields["path"], fields["change"], fields["kind"]))
            self.has_started = True


class Watch:
    """Iterate over it for each change. Closing or dropping it ends the watching."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self._parser = _ChangeParser()
        while not (self._parser.has_started or self._parser.has_ended):
            self._parser.feed(operation.read())

    def read(self, timeout: float | None = None) -> Change | None:
        """Returns the next change, or None once the watch has ended. May raise TimeoutError."""
        while not (self._parser.changes or self._parser.has_ended):
            self._parser.feed(self._operation.read(timeout))
        return self._parser.changes.popleft() if self._parser.changes else None

    def close(self) -> None:
        """Ends the watching. Any thread may call this."""
        self._operation.cancel()

    def __iter__(self) -> Iterator[Change]:
        return iter(self.read, None)

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncWatch:
    """A Watch for asyncio."""

    def __init__(self, operation: AsyncOperation) -> None:
        self._operation = operation
        self._parser = _ChangeParser()

    async def _started(self) -> AsyncWatch:
        while not (self._parser.has_started or self._parser.has_ended):
            self._parser.feed(await self._operation.read())
        return self

    async def read(self) -> Change | None:
        """Returns the next change, or None once the watch has ended."""
        while not (self._parser.changes or self._parser.has_ended):
            self._parser.feed(await self._operation.read())
        return self._parser.changes.popleft() if self._parser.changes else None

    def close(self) -> None:
        """Ends the watching."""
        self._operation.cancel()

    async def __aiter__(self) -> AsyncIterator[Change]:
        while change := await self.read():
            yield change

    async def __aenter__(self) -> AsyncWatch:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
