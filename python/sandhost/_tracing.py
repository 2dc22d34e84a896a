"""Decides whether there is any tracing to do, without importing OpenTelemetry.

A program that has not imported OpenTelemetry's API has no tracer and no current span. It pays one
look-up for each action, whether or not the API is installed.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._spans import ActionSpan

# These actions take an `id` and a `trace_id`, and each gets a span.
TRACED_ACTIONS = ("run", "command", "open_session")


def _is_in_use() -> bool:
    return sys.modules.get("opentelemetry.trace") is not None


@functools.cache
def _spans_module() -> ModuleType:
    from . import _spans

    return _spans


def start_span(action: str, fields: Mapping[str, Any], in_session: bool) -> ActionSpan | None:
    """Starts an action's span. Returns None if there is nothing to record, and no trace to join."""
    if action not in TRACED_ACTIONS or not _is_in_use():
        return None
    is_cell = action == "run" and (in_session or fields.get("session"))
    span: ActionSpan | None = _spans_module().start("cell" if is_cell else action)
    return span


def trace_headers() -> Mapping[str, str]:
    """Returns the headers of W3C Trace Context for the current span, if there is one."""
    return _spans_module().headers() if _is_in_use() else {}
