"""Finds room for the folders that Deep Agents expects in the root, which is read-only here."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

# Deep Agents moves long results, summarised messages and images out of the model's context to these.
_OFFLOAD_FOLDERS = ("large_tool_results", "conversation_history", "blobs")


def relocate(path: str) -> str:
    """Returns where a path is in the sandbox."""
    is_offloaded = path.startswith("/") and path.split("/")[1] in _OFFLOAD_FOLDERS
    return "/tmp" + path if is_offloaded else path


def relocating(method: Method, parameter: str) -> Method:
    """Returns a method that relocates the path in `parameter`, and then calls `method`."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def call(*positional: Any, **named: Any) -> Any:
        bound = signature.bind(*positional, **named)
        if path := bound.arguments.get(parameter):
            bound.arguments[parameter] = relocate(path)
        return method(*bound.args, **bound.kwargs)

    return cast(Method, call)
