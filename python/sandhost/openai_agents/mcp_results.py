"""Finds whether an MCP call failed, and its structured content. The SDK's output has neither."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from agents.mcp import MCPServer, MCPToolCustomDataContext

_results: ContextVar[list[MCPToolCustomDataContext] | None] = ContextVar(
    "sandhost_mcp_results", default=None
)


class _Recorder:
    """A server's `custom_data_extractor`, which notes each result and then calls the user's own."""

    def __init__(self, extractor: Any) -> None:
        self._extractor = extractor

    def __call__(self, result: MCPToolCustomDataContext) -> Any:
        if (results := _results.get()) is not None:
            results.append(result)
        return self._extractor(result) if self._extractor else None


def record_results_of(server: MCPServer) -> None:
    if not isinstance(server.custom_data_extractor, _Recorder):
        server.custom_data_extractor = _Recorder(server.custom_data_extractor)


@contextlib.contextmanager
def collect_mcp_results() -> Iterator[list[MCPToolCustomDataContext]]:
    """Gives a list that gets the results of the MCP calls that are made inside the block."""
    results: list[MCPToolCustomDataContext] = []
    token = _results.set(results)
    try:
        yield results
    finally:
        _results.reset(token)
