"""Runs Pydantic AI's agents in code mode, with a scripted model."""

import asyncio
import dataclasses
import datetime
import functools
import sys
from typing import Annotated

import pandas
import pytest
import records_job
import sandhost
from pydantic import BaseModel, Field
from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool, ToolReturn, UsageLimits
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from pydantic_ai.exceptions import ApprovalRequired, ModelRetry, UsageLimitExceeded, UserError
from pydantic_ai.messages import BinaryContent, UserPromptPart
from pydantic_ai.tools import DeferredToolResults, ToolDenied
from pydantic_ai.toolsets import FunctionToolset
from pydantic_ai.workspaces import ReadOnlyWorkspace, Workspace
from pydantic_ai_script import Script, call, run_code
from rigs import docker_config
from sandhost.pydantic_ai import SandhostCodeMode, SandhostWorkspace

pytestmark = pytest.mark.anyio

PRINT_ERROR = """
try: {}
except ToolError as error: print(error.name, error)
"""
GATHER = "import asyncio\n(await asyncio.gather({}))"


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def host():
    with sandhost.Host() as opened:
        yield opened


@pytest.fixture
def view(host, request):
    """Gives each test a client of its own, whose sessions it can list."""
    with host.for_client(sandhost.Client(f"test-{id(request)}")) as opened:
        yield opened


@pytest.fixture
def make_agent(view):
    def make(script, *tools, mode=None, capabilities=(), **options):
        code_mode = SandhostCodeMode(view, **(mode or {}))
        return Agent(script.model, tools=tools, capabilities=[*capabilities, code_mode], **options)

    return make


@pytest.fixture
def shown(make_agent):
    """Returns what the model is shown of one piece of code."""

    async def run(code, *tools, **options):
        script = Script(run_code(code), "")
        await make_agent(script, *tools, **options).run("")
        return script.shown[0]

    return run


def add(a: int, b: int = 1) -> int:
    """Adds two numbers."""
    return a + b


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay


@pytest.mark.parametrize("backend", ["local", pytest.param("docker", marks=pytest.mark.docker)])
async def test_an_agent_joins_and_plots_records_in_one_step(backend):
    mode = SandhostCodeMode(docker_config() if backend == "docker" else None)
    script = Script(run_code(records_job.CODE), run_code(records_job.SEARCH), "")
    result = await Agent(script.model, tools=records_job.TOOLS, capabilities=[mode]).run("")
    await mode.aclose()
    (text, image), found = script.shown
    assert text.startswith(records_job.PRINTED) and "wrote totals.png" in text
    assert image.media_type == "image/png" and image.data.startswith(b"\x89PNG")
    assert found == "[]\n"
    assert result.usage.tool_calls == 1 + 20 + 2


async def test_the_sandbox_is_told_no_text_default_and_no_bound_keyword(shown):
    def fetch(page: int = 2, token: str = "hush-1", *, key: str) -> bool:
        return (token, key) == ("hush-1", "hush-2")

    bound = functools.update_wrapper(functools.partial(fetch, key="hush-2"), fetch)
    del bound.__wrapped__
    toolsets = [FunctionToolset([bound]).prefixed("web")]
    code = "help(web_fetch)\nprint(web_fetch())\nweb_fetch(key='mine')"
    text = await shown(code, toolsets=toolsets)
    assert "hush" not in text and "page: int = 2" in text
    assert "True\n" in text and "has no parameter 'key'" in text


async def test_a_table_and_a_dataclass_are_converted_as_for_any_tool(shown):
    @dataclasses.dataclass
    class Account:
        name: str
        token: str = dataclasses.field(repr=False)

    def load():
        return [pandas.DataFrame({"n": [1]}), Account("ann", "hush")]

    assert await shown("load()", load) == "[[{'n': 1}], {'name': 'ann'}]"


async def test_the_model_is_offered_one_tool_with_the_signatures(make_agent):
    script = Script("")
    await make_agent(script, add).run("")
    [(name, tool)] = script.offered[0].items()
    assert name == "run_code"
    assert (
        'async def add(a: int, b: int = 1) -> int:\n    """Adds two numbers."""' in tool.description
    )


async def test_tools_that_are_not_selected_are_called_directly(make_agent, pay):
    script = Script(call("pay", amount=1), run_code("print(add(1)); pay(2)"), "")
    await make_agent(script, add, pay, mode={"tools": ["add"]}).run("")
    assert list(script.offered[0]) == ["run_code", "pay"]
    assert script.shown[0] == "paid"
    assert script.shown[1].startswith("2\n") and "NameError" in script.shown[1]


async def test_a_tool_gets_its_context_and_its_types(make_agent):
    class Stay(BaseModel):
        first_day: datetime.date = Field(serialization_alias="from")
        nights: int

    def extend(ctx: RunContext[int], stay: Stay, note: bytes) -> Stay:
        assert (type(stay.first_day), note, ctx.tool_name) == (datetime.date, b"\xff", "extend")
        return stay.model_copy(update={"nights": stay.nights + ctx.deps})

    script = Script(run_code("extend({'first_day': '2030-01-02', 'nights': 1}, b'\\xff')"), "")
    result = await make_agent(script, extend).run("", deps=5)
    assert script.shown == ["{'from': '2030-01-02', 'nights': 6}"]
    assert result.all_messages_json()


async def test_a_call_meets_the_tools_own_validation(shown, paid):
    def pay(amount: Annotated[int, Field(gt=0)]) -> None:
        paid.append(amount)

    def refuse_round_sums(ctx, amount):
        if amount % 10 == 0:
            raise ModelRetry("no round sums")

    code = "".join(PRINT_ERROR.format(f"pay({each})") for each in ("-1", "'x'", "10", "7"))
    assert (await shown(code, Tool(pay, args_validator=refuse_round_sums))).splitlines() == [
        "ValueError pay(): amount: Input should be greater than 0",
        "TypeError pay(): amount must be int, not str",
        "ModelRetry no round sums",
    ]
    assert paid == [7]


async def test_a_call_goes_through_the_agents_hooks(shown, pay, paid):
    class Halve(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return {"amount": args["amount"] // 2} if call.tool_name == "pay" else args

        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            return result.upper() if call.tool_name == "pay" else result

    assert (await shown("pay(8)", pay, capabilities=[Halve()]), paid) == ("'PAID'", [4])


async def test_failing_code_is_shown_its_error_and_uses_no_retries(make_agent):
    def find(name: str) -> str:
        raise LookupError(f"no such user: {name}")

    script = Script(*[run_code("print('before'); find('ann')")] * 5, "gave up")
    assert (await make_agent(script, find).run("")).output == "gave up"
    assert {part.outcome for part in script.returns} == {"failed"}
    assert script.shown[-1].startswith("before\n") and "no such user: ann" in script.shown[-1]
    assert __file__ not in script.shown[-1]


async def test_a_tool_that_needs_approval_stays_outside_the_code(make_agent, pay, paid):
    script = Script(run_code("pay(1)"), call("pay", amount=2))
    tool = Tool(pay, requires_approval=True)
    result = await make_agent(script, tool, output_type=[str, DeferredToolRequests]).run("")
    assert "NameError" in script.shown[0]
    assert ([each.args for each in result.output.approvals], paid) == ([{"amount": 2}], [])


async def test_a_tool_that_asks_for_approval_is_handed_to_the_model(make_agent, pay, paid):
    toolset = FunctionToolset([pay]).approval_required(lambda ctx, tool, args: args["amount"] > 5)
    script = Script(run_code("n = 3; pay(n); pay(9)"), call("pay", amount=9), run_code("n"), "")
    agent = make_agent(script, toolsets=[toolset], output_type=[str, DeferredToolRequests])
    first = await agent.run("")
    assert "call it directly" in script.shown[0] and paid == [3]
    assert [list(tools) for tools in script.offered] == [["run_code"], ["run_code", "pay"]]

    approved = DeferredToolResults(approvals={first.output.approvals[0].tool_call_id: True})
    await agent.run(message_history=first.all_messages(), deferred_tool_results=approved)
    assert paid == [3, 9]
    assert "the earlier sandbox has ended" in script.shown[-1]


async def test_code_waits_for_an_inline_approval(shown, pay, paid):
    async def decide(ctx, requests):
        [asked] = requests.approvals
        verdict = asked.args["amount"] < 5 or ToolDenied("too much")
        return DeferredToolResults(approvals={asked.tool_call_id: verdict})

    code = PRINT_ERROR.format("print(pay(1)); pay(9)")
    tool, mode = Tool(pay, requires_approval=True), {"inline_approval": True}
    assert "did not run" in await shown(code, tool, mode=mode) and paid == []
    text = await shown(code, tool, mode=mode, capabilities=[HandleDeferredToolCalls(decide)])
    assert (text, paid) == ("paid\nPermissionError the call to pay was denied: too much\n", [1])


async def test_the_approval_of_run_code_approves_no_tool(shown, pay, paid):
    class Supervise(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            if not ctx.tool_call_approved:
                raise ApprovalRequired
            return args

        async def handle_deferred_tool_calls(self, ctx, *, requests):
            verdicts = {c.tool_call_id: c.tool_name == "run_code" for c in requests.approvals}
            return DeferredToolResults(approvals=verdicts)

    assert "was denied" in await shown("pay(1)", pay, capabilities=[Supervise()])
    assert paid == []


async def test_calls_overlap(shown):
    barrier = asyncio.Barrier(3)

    async def meet() -> bool:
        await asyncio.wait_for(barrier.wait(), 60)
        return True

    assert await shown(GATHER.format("meet(), meet(), meet()"), meet) == "[True, True, True]"


@pytest.mark.parametrize("rule", ["sequential", "max_tool_concurrency"])
async def test_a_call_that_must_run_alone_does(shown, rule):
    running = []

    async def work() -> int:
        running.append(None)
        await asyncio.sleep(0.02)
        others = len(running) - 1
        running.pop()
        return others

    alone = Tool(work, name="alone", sequential=rule == "sequential")
    options = {} if rule == "sequential" else {rule: 1}
    code = GATHER.format("work(), alone(), work(), alone()") + "[1::2]"
    assert await shown(code, work, alone, **options) == "[0, 0]"


async def test_code_cannot_pass_the_runs_limit_on_calls(make_agent, view, pay, paid):
    code = "import asyncio\nwhile True: await asyncio.gather(*map(pay, range(9)), return_exceptions=True)"
    agent = make_agent(Script(run_code(code)), pay)
    with pytest.raises(UsageLimitExceeded):
        await agent.run("", usage_limits=UsageLimits(tool_calls_limit=4))
    assert len(paid) <= 3 and view.sessions() == []


async def test_the_limits_of_a_cell_apply(shown):
    mode = {"timeout": 1, "tool_limits": {"calls": 1}, "max_output_chars": 1000}
    code = "print('x' * 9999)" + PRINT_ERROR.format("add(add(1))") + "while True: pass"
    text = await shown(code, add, mode=mode)
    assert "at most 1 call" in text and "Timeout" in text and len(text) <= 1000


async def test_cancelling_a_run_stops_its_tools_and_its_sandbox(make_agent, view):
    began, ended = asyncio.Event(), asyncio.Event()

    async def wait() -> None:
        began.set()
        try:
            await asyncio.sleep(3600)
        finally:
            ended.set()

    run = asyncio.ensure_future(make_agent(Script(run_code("wait()")), wait).run(""))
    await asyncio.wait_for(began.wait(), 60)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert ended.is_set() and view.sessions() == []


async def test_runs_side_by_side_share_nothing(make_agent, view):
    barrier = asyncio.Barrier(2)

    async def who(ctx: RunContext[str]) -> str:
        await asyncio.wait_for(barrier.wait(), 60)
        return ctx.deps

    agent = make_agent(Script(), who)
    steps = run_code("open(me := who(), 'w')"), run_code("import os; who(), me, os.listdir()"), ""
    scripts = {name: Script(*steps) for name in "ab"}
    await asyncio.gather(*(agent.run("", deps=n, model=s.model) for n, s in scripts.items()))
    assert [s.shown[1] for s in scripts.values()] == ["('a', 'a', ['a'])", "('b', 'b', ['b'])"]
    assert view.sessions() == []


async def test_a_file_reaches_the_code_and_content_reaches_the_model(make_agent):
    def scan() -> ToolReturn:
        file = BinaryContent(b"\0\xff", media_type="application/pdf")
        return ToolReturn(file, content="the scanner is low on ink")

    script = Script(run_code("print(scan()); 1 / 0"), "")
    result = await make_agent(script, scan).run("")
    assert script.shown[0].startswith("{'data': b'\\x00\\xff', 'media_type': 'application/pdf'}")
    assert "ZeroDivisionError" in script.shown[0]
    [sent] = [part for part in result.all_messages()[2].parts if isinstance(part, UserPromptPart)]
    assert sent.content == ["the scanner is low on ink"]


async def test_a_name_becomes_an_identifier_that_hides_no_builtin(shown):
    tools = Tool(add, name="add-up"), Tool(add, name="list")
    assert await shown("list([add_up(1), list_(2)])", *tools) == "[2, 3]"


async def test_a_schema_with_no_properties_leaves_its_tool_usable(make_agent):
    class Node(BaseModel):
        children: list["Node"]

    def count(node: Node) -> int:
        return 1 + sum(map(count, node.children))

    echo = Tool.from_schema(lambda **given: given, "echo", "", {"type": "object"})
    script = Script(run_code("echo(a=1)"), call("count", children=[{"children": []}]), "")
    await make_agent(script, echo, count).run("")
    assert script.shown == ["{'a': 1}", 2]


async def test_a_ui_sees_no_more_of_run_code_than_of_its_tools(make_agent):
    script = Script(run_code("add(1)"), "")
    await make_agent(script, Tool(add, ui_visibility="private")).run("")
    assert script.returns[0].ui_visibility == "private"


async def test_a_spec_can_name_both_capabilities():
    script = Script(run_code("open('f', 'w').close()"), "")
    spec = {"capabilities": ["SandhostCodeMode", {"SandhostWorkspace": {"authority": "none"}}]}
    kinds = [SandhostCodeMode, SandhostWorkspace]
    result = await Agent.from_spec(spec, model=script.model, custom_capability_types=kinds).run("")
    assert await result.workspace.exists("f") and await result.workspace.authority_of("f") == "none"


async def test_a_deferred_tool_becomes_a_function_once_it_is_found(make_agent):
    script = Script(
        run_code("add(1)"), call("search_tools", queries=["add"]), run_code("add(1)"), ""
    )
    await make_agent(script, Tool(add, defer_loading=True)).run("")
    assert "NameError" in script.shown[0] and script.shown[2] == "2"


async def test_code_calls_an_mcp_servers_tools(make_agent, tmp_path):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    server = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("weather")
@server.tool(name="get-weather")
def weather(city: str) -> list[int]:
    return {"Oslo": [1, 2]}[city]
server.run()"""
    transport = StdioTransport(
        sys.executable, ["-c", server], keep_alive=False, log_file=tmp_path / "log"
    )
    code = "print(sum(get_weather('Oslo')))" + PRINT_ERROR.format("get_weather('Atlantis')")
    script = Script(run_code(code), "")
    await make_agent(script, toolsets=[MCPToolset(transport)]).run("")
    assert "get_weather(city: str) -> list[int]" in script.offered[0]["run_code"].description
    first, second = script.shown[0].split("\n", 1)
    assert first == "3" and "get-weather" in second


async def test_code_runs_in_the_workspace_and_keeps_its_variables_for_the_conversation(view):
    async def read(ctx: RunContext, path: str) -> str:
        return await ctx.workspace.read_text(path)

    first_step = run_code("with open('f', 'w') as file: file.write('a')\nkept = read('f')")
    script = Script(first_step, "", run_code("kept + read('f')"), "")

    async def turn(history):
        workspace = SandhostWorkspace(view)
        agent = Agent(script.model, tools=[read], capabilities=[workspace, SandhostCodeMode()])
        result = await agent.run("", message_history=history)
        view.session(result.workspace.ref.id, durable=True).close()
        return result

    first = await turn([])
    await turn(first.all_messages())
    assert script.shown[1].startswith("'aa'")


async def test_code_stays_out_of_a_workspace_that_has_rules(view):
    workspace = Workspace(SandhostWorkspace(view, env={"PLACE": "there"}).backend())
    script = Script(run_code("import os; open('f', 'w'); print(os.environ['PLACE'])"), "")
    agent = Agent(script.model, capabilities=[SandhostCodeMode()])
    await agent.run("", workspace=ReadOnlyWorkspace(workspace))
    assert script.shown[0].startswith("there\n")
    assert await workspace.list_dir(".") == []


async def test_a_delegate_that_shares_the_workspace_can_run_code_too(view):
    inner, outer = Script(run_code("6 * 7"), "asked"), Script(run_code("delegate()"), "")

    async def delegate(ctx: RunContext) -> str:
        agent = Agent(inner.model, capabilities=[SandhostCodeMode()])
        return (await asyncio.wait_for(agent.run("", workspace=ctx.workspace), 60)).output

    capabilities = [SandhostWorkspace(view), SandhostCodeMode()]
    await Agent(outer.model, tools=[delegate], capabilities=capabilities).run("")
    assert (inner.shown, outer.shown) == (["42"], ["'asked'"])


async def test_mistakes_are_refused_with_the_cure(make_agent):
    for tools in ("add", [add]):
        with pytest.raises(ValueError, match="a list of their names"):
            SandhostCodeMode(tools=tools)
    with pytest.raises(UserError, match="rename it"):
        await make_agent(Script(""), Tool(add, name="run_code")).run("")
