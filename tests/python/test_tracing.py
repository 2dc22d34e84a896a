"""The Python package's spans, as OpenTelemetry's own SDK records them."""

import asyncio
import os
import time

import pytest
import sandhost
from conftest import eventually, python
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from request_ids import TRACE, audited, logging_config
from sandhost._tracing import trace_headers
from serving import serving

TIMES = ("queued_ms", "start_ms", "run_ms")


class Recorder:
    def __init__(self, sampler=sampling.ALWAYS_ON):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(sampler, shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.parent = self.provider.get_tracer("test").start_as_current_span

    @property
    def spans(self):
        found = self.exporter.get_finished_spans()
        return [each for each in found if each.instrumentation_scope.name == "sandhost"]

    def endings(self):
        return [
            (each.attributes["sandhost.status"], each.attributes.get("error.type"))
            for each in self.spans
            if each.name != "sandhost.open_session"
        ]


@pytest.fixture
def recorder(monkeypatch):
    """A process can set its provider only once, and the other tests must go on without one."""
    made = Recorder()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: made.provider)
    return made


def trace_of(span):
    return trace.format_trace_id(span.get_span_context().trace_id)


def check_spans(spans, parent, results):
    names = ["run", "open_session", "cell", "command"]
    assert [each.name for each in spans] == [f"sandhost.{name}" for name in names]
    for span in spans:
        assert span.parent.span_id == parent.get_span_context().span_id
        assert span.status.is_ok and span.attributes["sandhost.status"] == "ok"
        assert span.attributes["sandhost.backend"] == "local"
        inside = sum(span.attributes[f"sandhost.{name}"] for name in TIMES)
        assert 0 < inside <= (span.end_time - span.start_time) / 1e6
    for span, result in zip([spans[0], *spans[2:]], results, strict=True):
        assert (span.attributes["sandhost.id"], trace_of(parent)) == (result.id, result.trace_id)
        for name in TIMES:
            assert span.attributes[f"sandhost.{name}"] == getattr(result.timing, name)


def test_each_action_is_a_child_of_the_current_span(config, recorder):
    with sandhost.Host(config) as host, recorder.parent("turn") as parent:
        results = [host.run("1")]
        with host.session() as session:
            results += [session.run("1"), session.command("true")]
            session.list_files()
        assert trace.get_current_span() is parent
    check_spans(recorder.spans, parent, results)


def test_each_task_keeps_its_own_parent(config, recorder):
    async def turn(host):
        with recorder.parent("turn") as parent:
            results = [await host.run("1")]
            async with host.session() as session:
                results += [await session.run("1"), await session.command("true")]
        return parent, results

    async def main():
        async with sandhost.AsyncHost(config) as host:
            return await asyncio.gather(turn(host), turn(host), turn(host))

    for parent, results in asyncio.run(main()):
        spans = [each for each in recorder.spans if trace_of(each) == trace_of(parent)]
        check_spans(spans, parent, results)


def test_a_span_says_how_an_action_failed_and_quotes_nothing(config, recorder):
    raising = "print('hunter2'); raise type('hunter2', (Exception,), {})('hunter2')"
    given = {"env": {"KEY": "hunter2"}, "stdin": "hunter2"}
    with sandhost.Host(config) as host, host.session(env=given["env"]) as session:
        host.run(raising, files={"hunter2": "hunter2"}, labels={"a": "hunter2"}, **given)
        session.run(raising)
        session.command(["hunter2"], **given)
        host.run("while 'hunter2': pass", timeout=0.05)
        for wrong in {"env": {"hunter2=": ""}}, {"language": "hunter2"}, {"stdin": ["hunter2"]}:
            with pytest.raises(sandhost.RequestError):
                host.run("hunter2", **wrong)
    assert recorder.endings() == [
        ("error", "error"),
        ("error", "error"),
        ("error", "NotFound"),
        ("timeout", "Timeout"),
        *[("rejected", "BadRequest")] * 3,
    ]
    for span in recorder.spans:
        assert "hunter2" not in span.to_json()
        assert span.status.is_ok == (span.name == "sandhost.open_session")


def test_a_span_ends_however_its_operation_is_left(config, recorder):
    with sandhost.Host(config) as host, host.session() as session:
        assert b"".join(each.data for each in host.start("print(1)")) == b"1\n"
        with host.start("print(1, flush=True); input()", stream_input=True) as left:
            left.read()
        host.start("input()", stream_input=True)
        session.spawn(["sleep", "60"])
        unread = host.start("raise SystemExit(3)")
        eventually(lambda: unread.done)  # noqa: F821
        del unread
    endings = ["ok", "cancelled", "cancelled", "detached"]
    assert recorder.endings() == [*((each, None) for each in endings), ("error", "error")]


def test_a_cancelled_task_ends_its_span(config, recorder):
    async def main():
        async with sandhost.AsyncHost(config) as host:
            task = asyncio.create_task(host.run("import time; time.sleep(60)"))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert recorder.endings() == [("cancelled", None)]

    asyncio.run(main())


def test_a_span_does_not_last_until_a_late_result_is_collected(config, recorder):
    with sandhost.Host(config) as host:
        operation = host.start("1")
        eventually(lambda: operation.done)
        done_by = time.time_ns()
        operation.wait()
        operation.wait()
    (span,) = recorder.spans
    assert span.start_time < span.end_time <= done_by


def test_a_forked_child_leaves_its_parents_span_alone(recorder):
    with sandhost.Host(warm=False) as host:
        operation = host.start("1")
        eventually(lambda: operation.done)
        if not (child := os.fork()):
            del operation
            os._exit(len(recorder.spans))
        assert os.waitpid(child, 0)[1] == 0


def test_the_server_hears_of_the_trace_in_every_call(recorder, tmp_path):
    (tmp_path / "work").mkdir()
    with serving(logging_config(tmp_path)) as served, served.connect() as host:
        with recorder.parent("turn") as parent, host.session(dir=tmp_path / "work") as session:
            cell = session.run("1")
            session.write_file("a", "")
        eventually(lambda: len(served.logged("finished")) >= 4)
        assert {each.get("trace_id") for each in served.logged("finished")} == {trace_of(parent)}
    assert audited(tmp_path, cell.id) == [("start", trace_of(parent)), ("run", trace_of(parent))]


def test_the_headers_name_the_current_span_and_hold_no_baggage(recorder):
    assert trace_headers() == {}
    token = context.attach(baggage.set_baggage("user", "private"))
    with recorder.parent("turn") as parent:
        ((name, value),) = trace_headers().items()
    context.detach(token)
    span_id = trace.format_span_id(parent.get_span_context().span_id)
    assert (name, value[:-3]) == ("traceparent", f"00-{trace_of(parent)}-{span_id}")


def test_a_trace_that_is_not_sampled_still_reaches_the_logs(config, monkeypatch):
    recorder = Recorder(sampling.ALWAYS_OFF)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: recorder.provider)
    with sandhost.Host(config) as host, recorder.parent("turn") as parent:
        assert host.run("1").trace_id == trace_of(parent)
    assert recorder.spans == []


def test_the_api_alone_passes_a_trace_on(config):
    incoming = trace.NonRecordingSpan(trace.SpanContext(int(TRACE, 16), 1, is_remote=True))
    with sandhost.Host(config) as host:
        assert host.run("1").trace_id is None
        with trace.use_span(incoming):
            assert host.run("1").trace_id == TRACE


def test_opentelemetry_is_never_imported_for_a_program_that_does_not_use_it():
    code = """
import sys, sandhost
with sandhost.Host(warm=False) as embedded, sandhost.connect(sys.argv[1]) as remote:
    assert embedded.run("1").ok and remote.run("1").ok
    assert not [name for name in sys.modules if "opentelemetry" in name or "_spans" in name]

    from opentelemetry import trace
    assert embedded.run("1").trace_id is None
    from opentelemetry.sdk.trace import TracerProvider
    trace.set_tracer_provider(TracerProvider())
    assert embedded.run("1").trace_id and remote.run("1").trace_id
"""
    with serving() as served:
        python(code, served.address)
