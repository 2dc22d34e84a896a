"""The cases for the calls that code makes to its caller's tools."""

import sandhost

from .measure import Comparison, expect, per_run, timed
from .peers import PAUSE, worker

CALLS = 1000
LOOP = f"total = 0\nfor _ in range({CALLS}):\n    total = add(total, 1)\nprint(total)"


def add(a: int, b: int) -> int:
    return a + b


def call_in_a_loop(session: sandhost.Session) -> None:
    expect(session.run(LOOP, tools=[add]).stdout, f"{CALLS}\n")


def tool_call() -> Comparison:
    with sandhost.Host() as host, host.session() as session:
        return Comparison("a call to a tool (per call)", "a session call", 1).interleave(
            30,
            per_run(lambda: call_in_a_loop(session), CALLS),
            timed(lambda: expect(session.run("print(1)").stdout, "1\n"), 100),
        )


def tool_call_monty() -> Comparison:
    with (
        sandhost.Host() as host,
        host.session() as session,
        worker("monty", "{}", code=LOOP, output=f"{CALLS}\n") as theirs,
    ):
        return Comparison("a call to a tool (per call)", "pydantic-monty", None, 1).interleave(
            30, per_run(lambda: call_in_a_loop(session), CALLS), lambda: [theirs()[0] / CALLS]
        )


def run_with_a_tool() -> Comparison:
    with sandhost.Host() as host:
        return Comparison("a fresh run that calls a tool once", "with no tool", None).interleave(
            200,
            timed(
                lambda: expect(host.run("print(add(0, 1))", tools=[add]).stdout, "1\n"), 1, PAUSE
            ),
            timed(lambda: expect(host.run("print(1)").stdout, "1\n"), 1, PAUSE),
        )


COMPARISONS = [run_with_a_tool, tool_call, tool_call_monty]
