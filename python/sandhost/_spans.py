"""OpenTelemetry spans for actions. Only `_tracing` imports this, and only once the API is in use.

A span holds nothing that the code chose or was given. That rules out an error's message, and the
name of an exception in the code.
"""

import functools
import os
import time
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .errors import error_code_of
from .results import Result

# The program's own propagators might send its baggage, which the server has no use for.
_propagator = TraceContextTextMapPropagator()


@functools.lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer("sandhost")


def headers() -> dict[str, str]:
    """Returns `traceparent` and any `tracestate` for the current span, or nothing without one."""
    found: dict[str, str] = {}
    _propagator.inject(found)
    return found


def _attributes_of(result: Result) -> dict[str, str | float]:
    found: dict[str, str | float | None] = {
        "id": result.id,
        "session": result.session,
        "backend": result.backend,
        "isolation": result.isolation,
        "attempts": result.attempts,
        "exit_code": result.exit_code,
    }
    # A refusal has no times, and zeros would pass for measurements.
    if result.duration_ms:
        timing = result.timing
        found |= {
            "queued_ms": timing.queued_ms,
            "start_ms": timing.start_ms,
            "run_ms": timing.run_ms,
            "cpu_wait_ms": timing.cpu_wait_ms,
        }
    return {f"sandhost.{name}": value for name, value in found.items() if value is not None}


class ActionSpan:
    """The span of one action. Only the first call that ends it has any effect."""

    def __init__(self, span: trace.Span, started_at: int) -> None:
        self._span, self._started_at = span, started_at
        self._process = os.getpid()
        self.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
        # Whether the caller holds the operation, and may collect its result long after it has come.
        self.may_be_collected_late = False

    @property
    def is_open(self) -> bool:
        """Whether the span is recorded, and is this process's to end."""
        return self._span.is_recording() and self._process == os.getpid()

    def as_current(self) -> AbstractContextManager[object]:
        """Returns a context in which this is the current span."""
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def end(self, result: Result) -> None:
        """Ends the span of an action that has a result."""
        if not self.is_open:
            return
        self._span.set_attributes(_attributes_of(result))
        ended_at = None
        if self.may_be_collected_late and result.duration_ms:
            # A repeated id gets the first run's duration, which may not have passed here.
            ended_at = min(self._started_at + int(result.duration_ms * 1e6), time.time_ns())
        error_type = None
        if result.status not in ("ok", "cancelled"):
            code = error_code_of(result)
            error_type = code.value if code else result.status
        self._end(result.status, error_type, ended_at)

    def end_with_exception(self, error: BaseException) -> None:
        """Ends the span of an action that raised in this process, as for a wrong argument."""
        if isinstance(error, Exception):
            self._end("rejected", getattr(error, "name", "") or type(error).__name__)
        else:
            self.end_early("cancelled")

    def end_early(self, status: str) -> None:
        """Ends the span of an action whose caller has stopped waiting for it."""
        self._end(status, None)

    def _end(self, status: str, error_type: str | None, ended_at: int | None = None) -> None:
        if not self.is_open:
            return
        self._span.set_attribute("sandhost.status", status)
        if error_type:
            self._span.set_attribute("error.type", error_type)
            self._span.set_status(trace.Status(trace.StatusCode.ERROR))
        self._span.end(ended_at)


def start(name: str) -> ActionSpan | None:
    """Starts a child of the current span, unless there is neither an SDK nor a trace to pass on."""
    started_at = time.time_ns()
    tracer = _tracer_of(trace.get_tracer_provider())
    span = tracer.start_span(f"sandhost.{name}", kind=trace.SpanKind.CLIENT, start_time=started_at)
    if not span.get_span_context().is_valid:
        # Without an SDK, some versions of the API drop the parent's context.
        span = trace.NonRecordingSpan(trace.get_current_span().get_span_context())
    return ActionSpan(span, started_at) if span.get_span_context().is_valid else None
