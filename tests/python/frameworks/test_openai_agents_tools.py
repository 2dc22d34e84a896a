"""Code that calls the OpenAI Agents SDK's tools, driven by the real Runner with a scripted model."""

import asyncio
from dataclasses import dataclass

import agents
import pytest
import records_job
import rigs
import sandhost
import shop_job
from agents import Agent, RunConfig, RunContextWrapper, Runner, RunState, function_tool
from agents import ToolGuardrailFunctionOutput as Verdict
from agents.mcp import MCPServerStdio
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.snapshot import NoopSnapshotSpec
from pydantic import Field
from sandhost.openai_agents import SandhostCodeInterpreter, SandhostCodeTool, SandhostSandboxClient
from scripted_openai import ScriptedModel, call, last_output, pause

TRY = """
def attempt(function, *arguments):
    try: print(function(*arguments))
    except ToolError as error: print(error.name, error)
"""


@pytest.fixture(scope="module")
def shared():
    with sandhost.Host() as host:
        yield host.for_client(sandhost.Client("agent"))


def scripted(*codes):
    return ScriptedModel(call(f"c{n}", "run_code", code=TRY + c) for n, c in enumerate(codes))


def outputs(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


async def printed(tool, code, *direct, agent=None, **options):
    agent = Agent(name="agent", model=scripted(code), tools=[tool, *direct], **agent or {})
    return last_output(await Runner.run(agent, "Go.", **options)).strip().splitlines()


def run(*arguments, **options):
    return asyncio.run(printed(*arguments, **options))


def add(a: int, b: int = 1) -> int:
    """Adds two numbers."""
    return a + b


@pytest.mark.parametrize("backend", ["local", pytest.param("docker", marks=pytest.mark.docker)])
def test_an_agent_loads_joins_and_plots_records_in_one_step(backend, shared):
    config = shared
    if backend == "docker":
        config = rigs.docker_config()
    client, model = SandhostSandboxClient(config), scripted(records_job.CODE, records_job.SEARCH)
    capability = SandhostCodeInterpreter(tools=records_job.TOOLS)
    agent = SandboxAgent(name="analyst", model=model, capabilities=[capability])
    sandbox = SandboxRunConfig(client=client, snapshot=NoopSnapshotSpec())

    async def main():
        result = await Runner.run(agent, "Go.", run_config=RunConfig(sandbox=sandbox))
        await client.aclose()
        return outputs(result)

    (text, plot), found = asyncio.run(main())
    assert text.text.startswith(records_job.PRINTED) and "totals.png" in text.text
    assert plot.image_url.startswith("data:image/png")
    assert found.strip() == "[]"
    [tool] = model.tools
    assert "\ndef load_orders(count: int) -> list[dict[str, int]]:" in tool.description
    assert "async def find_region(customer: int) -> str:" in tool.description


def test_a_plain_agent_gets_a_fresh_sandbox_for_each_call(config):
    model = scripted("x = add(2); print(x, file=open('x', 'w')); print(x)", "print('x' in dir())")
    tool = SandhostCodeTool(config, tools=[add])
    result = asyncio.run(Runner.run(Agent(name="agent", model=model, tools=[tool]), "Go."))
    asyncio.run(tool.aclose())
    assert outputs(result) == ["3\nNote: the files that the code wrote were not kept", "False\n"]


def test_a_session_keeps_each_users_variables(shared):
    async def main():
        host = sandhost.AsyncHost(shared)
        async with host.session() as ann, host.session() as bob:
            tool = SandhostCodeTool(tools=[add], session=lambda run: run.context)
            await printed(tool, "x = add(1)", context=ann)
            assert await printed(tool, "'x' in dir()", context=bob) == ["False"]
            assert await printed(SandhostCodeTool(session=ann), "x") == ["2"]

    asyncio.run(main())


def test_arguments_are_validated_and_each_tool_words_its_failures(shared):
    @dataclass
    class Point:
        x: int

    def find(name: str) -> Point:
        raise LookupError(f"no such place: {name}")

    @function_tool
    def scale(point: Point, by: int = Field(default=2, lt=10)) -> Point:
        return Point(point.x * by)

    @function_tool(failure_error_function=lambda context, error: "try later")
    def fetch() -> str:
        raise OSError("the key is 1234")

    @function_tool(timeout=0.01)
    async def hang() -> None:
        await asyncio.sleep(3600)

    tool = SandhostCodeTool(shared, tools=[find, scale, fetch, hang])
    code = "attempt(scale, {'x': 2}); attempt(scale, {'x': 2}, 10); attempt(scale, {'x': 'a'})\n"
    assert run(tool, code + "attempt(find, 'Oz'); attempt(fetch); attempt(hang)") == [
        "{'x': 4}",
        "RuntimeError An error occurred while running the tool.",
        "TypeError scale(): point['x'] must be int, not str",
        "LookupError no such place: Oz",
        "RuntimeError try later",
        "RuntimeError Tool 'hang' timed out after 0.01 seconds.",
    ]


def test_the_count_of_calls_is_limited(shared):
    tool = SandhostCodeTool(shared, tools=[add], tool_limits={"calls": 1})
    first, second, *_ = run(tool, "attempt(add, 1); attempt(add, 1)")
    assert first == "2" and "at most 1 call" in second


def test_calls_go_through_hooks_and_guardrails(shared):
    seen = []

    class Watching:
        async def on_tool_start(self, context, agent, tool):
            seen.append((type(self).__name__, agent.name, tool.name))

        async def on_tool_end(self, context, agent, tool, result):
            seen.append(result)

    class OfRun(Watching, agents.RunHooks): ...

    class OfAgent(Watching, agents.AgentHooks): ...

    @agents.tool_input_guardrail
    def no_digits(data):
        is_bad = any(map(str.isdigit, data.context.tool_arguments))
        return Verdict.reject_content("no digits") if is_bad else Verdict.allow()

    @agents.tool_output_guardrail
    def no_shouting(data):
        return Verdict.reject_content("too loud") if "!" in data.output else Verdict.allow()

    @function_tool(tool_input_guardrails=[no_digits], tool_output_guardrails=[no_shouting])
    def greet(run: RunContextWrapper[str], word: str) -> str:
        return f"{word} {run.context}"

    model = scripted("for word in ('hi', '1', 'hi!'): attempt(greet, word)")
    tools = [SandhostCodeTool(shared, tools=[greet])]
    agent = Agent(name="agent", model=model, tools=tools, hooks=OfAgent())
    result = asyncio.run(Runner.run(agent, "Go.", context="ann", hooks=OfRun()))
    assert outputs(result) == ["hi ann\nRuntimeError no digits\nRuntimeError too loud\n"]
    starts = [("OfRun", "agent", "greet"), ("OfAgent", "agent", "greet")]
    assert seen[2:-2] == [*starts, "hi ann", "hi ann", *starts, "too loud", "too loud"]
    assert len(result.tool_input_guardrail_results) == 3
    assert len(result.tool_output_guardrail_results) == 2


def test_a_tripwire_stops_the_code_and_the_run(shared):
    tripwire = agents.tool_input_guardrail(lambda data: Verdict.raise_exception())
    later = []

    def note() -> None:
        later.append(1)

    tool = SandhostCodeTool(
        shared, tools=[function_tool(add, tool_input_guardrails=[tripwire]), note]
    )
    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        run(tool, "attempt(add, 1)\nwhile True: attempt(note)")
    assert later == []


def test_a_tool_that_needs_approval_never_runs_without_it(shared):
    paid = []

    async def is_large(context, arguments, call_id):
        return arguments["amount"] > 10

    @function_tool(needs_approval=is_large)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    async def ask(context, item):
        return {"approve": "200" in item.arguments, "reason": "too much"}

    code = "for amount in (1, 200, 300): attempt(pay, amount)"
    refusal = "PermissionError pay() needs approval, which code cannot wait for"
    assert run(SandhostCodeTool(shared, tools=[pay]), code) == ["paid", refusal, refusal]
    shown = run(SandhostCodeTool(shared, tools=[pay], on_approval=ask), code)
    assert shown == ["paid", "paid", "RuntimeError too much"]
    inner = Agent(name="clerk", model=ScriptedModel([call("1", "pay", amount=400)]), tools=[pay])
    [shown] = run(
        SandhostCodeTool(shared, tools=[inner.as_tool(None, "")]), "attempt(clerk, 'Pay.')"
    )
    assert shown.startswith("PermissionError clerk() needs approval")
    assert paid == [1, 1, 200]


def test_a_saved_run_resumes_and_a_lasting_approval_holds_for_code(shared):
    first, second = scripted("attempt(add, 1); attempt(pause)", "attempt(pause)").steps
    model = ScriptedModel([first, call("direct", "pause"), second])
    tools = [SandhostCodeTool(shared, tools=[add, pause]), pause]
    agent = Agent(name="agent", model=model, tools=tools)

    async def main():
        paused = await Runner.run(agent, "Go.")
        assert last_output(paused).endswith("Call it directly, outside code\n")
        state = await RunState.from_string(agent, paused.to_state().to_string())
        state.approve(state.get_interruptions()[0], always_approve=True)
        assert last_output(await Runner.run(agent, state)) == "resumed\n"

    asyncio.run(main())


def test_the_code_itself_can_wait_for_approval(shared):
    tool = SandhostCodeTool(shared, tools=[add], needs_approval=True)
    agent = Agent(name="agent", model=scripted("print(add(1))"), tools=[tool])

    async def main():
        saved = (await Runner.run(agent, "Go.")).to_state().to_string()
        state = await RunState.from_string(agent, saved)
        state.approve(state.get_interruptions()[0])
        assert last_output(await Runner.run(agent, state)) == "2\n"

    asyncio.run(main())


def test_runs_that_share_a_tool_see_only_what_is_enabled_for_them(shared):
    @function_tool(is_enabled=lambda run, agent: run.context["is_admin"])
    def resign(run: RunContextWrapper[dict]) -> None:
        run.context["is_admin"] = False

    tool = SandhostCodeTool(shared, tools=[resign])

    async def shown(is_admin, code):
        model = scripted(code)
        agent = Agent(name="agent", model=model, tools=[tool])
        result = Runner.run(agent, "Go.", context={"is_admin": is_admin})
        return last_output(await result), "def resign" in model.tools[0].description

    async def main():
        return await asyncio.gather(
            shown(True, "print(resign.__name__)"),
            shown(False, "attempt(lambda: 'resign' in dir(__builtins__) + list(globals()))"),
            shown(True, "resign(); attempt(resign)"),
        )

    assert asyncio.run(main()) == [
        ("resign\n", True),
        ("False\n", False),
        ("PermissionError resign() is no longer enabled\n", False),
    ]


def test_gathered_calls_keep_to_the_runs_limit_on_concurrency(shared):
    running = []

    async def count() -> int:
        running.append(None)
        await asyncio.sleep(0.01)
        at_once = len(running)
        running.pop()
        return at_once

    code = (
        "import asyncio\nasync def main(): print(await asyncio.gather(count(), count(), count()))"
    )
    config = RunConfig(tool_execution={"max_function_tool_concurrency": 1})
    tool = SandhostCodeTool(shared, tools=[count])
    assert run(tool, code + "\nasyncio.run(main())", run_config=config) == ["[1, 1, 1]"]


def test_an_mcp_servers_tools_give_plain_values_under_its_rules(shared):
    extracted = []
    server = MCPServerStdio(
        shop_job.SERVER,
        client_session_timeout_seconds=90,
        require_approval={"refund": "always"},
        custom_data_extractor=lambda result: extracted.append(result.tool_name),
    )

    async def main():
        model = scripted(shop_job.CODE)
        sandbox = SandboxRunConfig(
            client=SandhostSandboxClient(shared), snapshot=NoopSnapshotSpec()
        )
        capability = SandhostCodeInterpreter(tools=[server])
        agent = SandboxAgent(name="agent", model=model, capabilities=[capability])
        result = await Runner.run(agent, "Go.", run_config=RunConfig(sandbox=sandbox))
        assert last_output(result).strip() == shop_job.PRINTED
        assert all(each in model.tools[0].description for each in shop_job.SIGNATURES)
        assert len(extracted) == 4

        tool = SandhostCodeTool(shared, tools=[server])
        policy = {"mcp_config": {"tool_needs_approval": lambda _, __, tool: tool.name == "get_pid"}}
        shown = await printed(tool, "attempt(refund, 1); attempt(get_pid)", agent=policy)
        assert ["needs approval" in line for line in shown] == [True, True]
        agreed = SandhostCodeTool(shared, tools=[server], on_approval=lambda *_: {"approve": True})
        assert await printed(agreed, "print(refund(2), get_pid() > 0)", agent=policy) == [
            "[2] True"
        ]

        server.tool_output_guardrails = [agents.tool_output_guardrail(lambda _: Verdict.allow())]
        assert await printed(tool, "print(type(get_item('tea')))") == ["<class 'str'>"]
        server.use_structured_content = True
        assert await printed(tool, "print(list_items(0), get_item('tea')['price'])") == ["[] 2.5"]

    async def connected():
        async with server:
            await main()

    asyncio.run(connected())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [lambda: 1]}, "a lambda has no name"),
        ({"tools": [add, function_tool(add)]}, "two tools named 'add'"),
        ({"tools": add}, "must be a list"),
        ({"tools": [agents.WebSearchTool()]}, "not a WebSearchTool"),
        ({"tools": [function_tool(add, allowed_callers=["direct"])]}, "allowed_callers"),
        ({"session": "name"}, "must come from an AsyncHost"),
        ({"session": print, "backend": "local"}, "has a host already"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(sandhost.RequestError, match=message):
        SandhostCodeTool(**options)
