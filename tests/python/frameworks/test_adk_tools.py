"""Code that calls ADK's tools, driven by the real Runner with a scripted model."""

import asyncio
import copy
import functools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import records_job
import rigs
import sandhost
import shop_job
from fastapi.openapi.models import APIKey, APIKeyIn
from google.adk.agents import LlmAgent, LoopAgent
from google.adk.apps import App
from google.adk.auth import AuthConfig, AuthCredential
from google.adk.code_executors.code_execution_utils import CodeExecutionInput
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import (
    AgentTool,
    FunctionTool,
    LongRunningFunctionTool,
    ToolContext,
    exit_loop,
    google_search,
    transfer_to_agent,
)
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.genai import types
from mcp import StdioServerParameters
from sandhost.adk import SandhostCodeExecutor
from scripted_adk import ScriptedModel, block, outcomes, turn

TRY = """
def attempt(function, *arguments):
    try: print(function(*arguments))
    except ToolError as error: print(error.name, error)
"""
KEY = AuthConfig(
    auth_scheme=APIKey(**{"in": APIKeyIn.header, "name": "key"}), credential_key="shop"
)


@pytest.fixture(scope="module")
def shared():
    with sandhost.Host() as host:
        yield host.for_client(sandhost.Client("agent"))


class Chat:
    """An agent whose executor has tools. Any other options are the agent's."""

    def __init__(self, config, *given, stateful=False, limits=None, plugins=(), **options):
        self.model = ScriptedModel(script=[])
        self.executor = SandhostCodeExecutor(
            config=config, tools=given, stateful=stateful, tool_limits=limits
        )
        self.agent = LlmAgent(
            name="agent", model=self.model, code_executor=self.executor, **options
        )
        self.runner = InMemoryRunner(app=App(name="app", root_agent=self.agent, plugins=plugins))
        self.where = {"app_name": self.runner.app_name, "user_id": "ann", "session_id": "same"}

    async def printed(self, code, *parts, user="ann"):
        self.model.script = [block(TRY + code)]
        self.parts = await turn(self.runner, user, *parts)
        [(ok, output)] = outcomes(self.parts)
        assert ok, output
        return output.removeprefix("Code execution result:\n").strip()

    def run(self, code, *parts, **options):
        return asyncio.run(self.printed(code, *parts, **options))

    def session(self):
        return asyncio.run(self.runner.session_service.get_session(**self.where))

    @property
    def prompt(self):
        return self.model.config.system_instruction


def add(a: int, b: int = 1) -> int:
    """Adds two numbers."""
    return a + b


@pytest.mark.parametrize("backend", ["local", pytest.param("docker", marks=pytest.mark.docker)])
def test_an_agent_loads_joins_and_plots_records_in_one_step(backend, shared):
    config = shared
    if backend == "docker":
        config = rigs.docker_config()
    chat = Chat(config, *records_job.TOOLS, stateful=True)
    assert chat.run(records_job.CODE).startswith(records_job.PRINTED)
    assert "\ndef load_orders(count: int) -> list[dict[str, int]]:" in chat.prompt
    assert "async def find_region(customer: int) -> str:" in chat.prompt
    assert not chat.model.config.tools
    plot = asyncio.run(
        chat.runner.artifact_service.load_artifact(**chat.where, filename="totals.png")
    )
    assert plot.inline_data.data.startswith(b"\x89PNG")
    assert chat.run(records_job.SEARCH) == "[]"
    chat.executor.delete(chat.session())
    chat.executor.close()


def test_results_keep_their_shape_and_failures_can_be_caught(config):
    def echo(value):
        return value

    def fail() -> None:
        raise KeyError("no such user")

    def draw():
        return types.Part.from_bytes(data=b"\xff", mime_type="image/png")

    code = """
for value in [None, [], 0, b"\\xff", {}, {"result": 1}, {"error": None}, {"error": "a", "b": 1}]:
    assert echo(value) == value, value
attempt(echo, {"error": "it broke"}); attempt(fail); attempt(add, "1"); attempt(draw)"""
    assert Chat(config, echo, fail, add, draw).run(code).splitlines() == [
        "RuntimeError it broke",
        "KeyError 'no such user'",
        "TypeError add(): a must be int, not str",
        "{'media': [{'mime_type': 'image/png', 'data': b'\\xff'}]}",
    ]


def test_a_bound_keyword_and_a_default_stay_out_of_the_sandbox(shared):
    def fetch(token: str, key: str = records_job.SECRET, limit: int = 3) -> int:
        return len(token + key)

    chat = Chat(shared, functools.partial(fetch, token=records_job.SECRET))
    code = "print(fetch())\ntry: fetch(token='')\nexcept TypeError: print('refused')\n"
    assert chat.run(code + records_job.SEARCH) == "64\nrefused\n[]"
    assert "def fetch(key: str = ..., limit: int = 3) -> int" in chat.prompt


def test_calls_go_through_plugins_and_callbacks(shared):
    seen = []

    class Audit(BasePlugin):
        async def before_tool_callback(self, *, tool, tool_args, tool_context):
            seen.append((tool.name, tool_args["a"]))

        async def on_tool_error_callback(self, *, tool, tool_args, tool_context, error):
            seen.append(type(error))

    def invert(a: int) -> float:
        return 1 / a

    chat = Chat(
        shared,
        invert,
        plugins=[Audit("audit")],
        before_tool_callback=lambda tool, args, tool_context: {
            5: {"error": "not allowed"},
            6: {"result": "cached"},
        }.get(args["a"]),
        after_tool_callback=lambda tool, args, tool_context, tool_response: (
            {"result": "hidden"} if tool_response == 0.25 else None
        ),
        on_tool_error_callback=lambda tool, args, tool_context, error: {"result": "infinite"},
    )
    shown = chat.run("for a in (2, 4, 5, 6, 0): attempt(invert, a)")
    assert shown.splitlines() == ["0.5", "hidden", "RuntimeError not allowed", "cached", "infinite"]
    assert seen == [*(("invert", a) for a in (2, 4, 5, 6, 0)), ZeroDivisionError]


def test_a_callback_that_raises_ends_the_invocation_and_the_calls(shared):
    def note(number: int, tool_context: ToolContext) -> None:
        tool_context.state[f"noted {number}"] = True

    def guard(tool, args, tool_context):
        if args["number"] == 2:
            raise LookupError("tripped")

    chat = Chat(shared, note, before_tool_callback=guard)
    with pytest.raises(LookupError, match="tripped"):
        chat.run("for number in (1, 2, 3): attempt(note, number)")
    assert [key for key in chat.session().state if "noted" in key] == ["noted 1"]


def test_state_and_artifacts_are_kept_even_if_the_code_then_fails(shared):
    async def count(tool_context: ToolContext) -> None:
        await asyncio.sleep(0)
        tool_context.state["user:count"] = tool_context.state.get("user:count", 0) + 1
        tool_context.state["temp:seen"] = True
        await tool_context.save_artifact("log", types.Part(text=tool_context.user_id))

    chat = Chat(shared, count, stateful=True)
    chat.model.script = [
        block("import asyncio\nawait asyncio.gather(*(count() for _ in range(9)))\n1/0")
    ]
    [(ok, output)] = outcomes(asyncio.run(turn(chat.runner, "ann")))
    assert not ok and "ZeroDivisionError" in output
    assert "async def count() -> None" in chat.prompt
    session = chat.session()
    assert session.state["user:count"] == 9 and "temp:seen" not in session.state
    assert [e.actions.artifact_delta for e in session.events if e.actions.artifact_delta] == [
        {"log": 8}
    ]


def test_a_tool_that_needs_confirmation_never_runs_without_it(shared):
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    async def ask(tool, args, tool_context):
        if args["amount"] in (200, 300):
            tool_context.tool_confirmation = ToolConfirmation(confirmed=args["amount"] == 200)

    tool = FunctionTool(pay, require_confirmation=lambda amount: amount > 10)
    chat = Chat(shared, tool, tools=[tool], before_tool_callback=ask)
    assert chat.run("for amount in (1, 100, 200, 300): attempt(pay, amount)").splitlines() == [
        "paid",
        "PermissionError pay() needs the user's confirmation, which code cannot wait for. Call it "
        "directly, outside code",
        "paid",
        "RuntimeError This tool call is rejected.",
    ]
    assert paid == [1, 200]
    assert chat.parts[-1].text == "Done."


async def sign_in(chat):
    """Answers the request for a credential with which the last turn ended."""
    request = chat.parts[-1].function_call
    assert request.name == "adk_request_credential"
    credential = AuthCredential(auth_type="apiKey", api_key="open sesame")
    answer = KEY.model_copy(update={"exchanged_auth_credential": credential})
    response = types.FunctionResponse(
        id=request.id, name=request.name, response=answer.model_dump()
    )
    message = types.Content(role="user", parts=[types.Part(function_response=response)])
    events = chat.runner.run_async(user_id="ann", session_id="same", new_message=message)
    return outcomes([p async for e in events if e.content for p in e.content.parts])[0][1]


def test_a_tool_asks_the_user_to_sign_in_and_then_works(shared):
    def key_length(tool_context: ToolContext) -> int | None:
        if credential := tool_context.get_auth_response(KEY):
            return len(credential.api_key)
        return tool_context.request_credential(KEY)

    chat = Chat(shared, key_length)
    assert "needs the user to sign in" in chat.run("attempt(key_length)")
    chat.model.script = [block("print(key_length())")]
    assert "\n11\n" in asyncio.run(sign_in(chat))


def test_a_toolset_is_listed_for_each_user_once_it_has_its_credential(shared):
    class Shop(BaseToolset):
        def get_auth_config(self):
            return KEY

        async def get_tools(self, readonly_context):
            assert readonly_context.get_credential("shop").api_key == "open sesame"
            return [FunctionTool(add), LongRunningFunctionTool(print)]

    chat = Chat(shared, Shop(tool_name_prefix="shop"))
    chat.model.script = [block("print(shop_add(1))")]
    chat.parts = asyncio.run(turn(chat.runner, "ann"))
    assert "\n2\n" in asyncio.run(sign_in(chat))
    assert "def shop_add(" in chat.prompt and "shop_print" not in chat.prompt
    assert asyncio.run(turn(chat.runner, "bob"))[-1].function_call.name == "adk_request_credential"


def is_refund(order=0):
    return order > 0


def test_an_mcp_servers_tools_give_plain_values_and_it_ends_with_the_runner(shared):
    server = StdioConnectionParams(
        server_params=StdioServerParameters(**shop_job.SERVER), timeout=90
    )
    toolset = McpToolset(connection_params=server, require_confirmation=is_refund)
    chat = Chat(shared, pickle.loads(pickle.dumps(toolset)))

    async def main():
        async with chat.runner:
            assert await chat.printed(shop_job.CODE) == shop_job.PRINTED
            shown = await chat.printed("attempt(refund, 7); attempt(refund, 0); print(get_pid())")
            refused, refunds, pid = shown.splitlines()
            assert "needs the user's confirmation" in refused and refunds == "[0]"
            assert Path("/proc", pid).exists()
        assert not Path("/proc", pid).exists()

    asyncio.run(main())
    assert all(signature in chat.prompt for signature in shop_job.SIGNATURES)
    assert "UNTRUSTED_TOOL_DESCRIPTION>>>\n    Looks up an item." in chat.prompt


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_code_calls_an_agent_and_leaves_a_loop_but_makes_no_transfer(shared):
    helper = LlmAgent(name="helper", model=ScriptedModel(script=["Paris"]))
    chat = Chat(shared, AgentTool(helper, skip_summarization=True), exit_loop, transfer_to_agent)
    shown = chat.run("print(helper('The capital?')); attempt(transfer_to_agent, 'helper')")
    assert shown.startswith("Paris\nPermissionError transfer_to_agent() asked for a transfer")
    assert chat.parts[-1].text == "Done."
    chat.runner = InMemoryRunner(LoopAgent(name="loop", sub_agents=[chat.agent], max_iterations=3))
    chat.run("exit_loop()")
    assert chat.parts[-1].code_execution_result


def test_blocks_side_by_side_leave_the_loops_threads_to_their_tools(shared):
    meeting = threading.Barrier(3)

    async def whoami(tool_context: ToolContext) -> str:
        await asyncio.to_thread(meeting.wait, 60)
        return tool_context.user_id

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(3))
        chat = Chat(shared, whoami)
        chat.model.script = [block("print(whoami())")] * 3
        turns = await asyncio.gather(*(turn(chat.runner, user) for user in "abc"))
        return [outcomes(parts)[0][1].split()[-1] for parts in turns]

    assert asyncio.run(main()) == ["a", "b", "c"]


def test_a_cancelled_invocation_cancels_its_calls_and_makes_no_more(shared):
    calls = []

    async def main():
        began = asyncio.Event()

        async def wait() -> None:
            began.set()
            try:
                await asyncio.sleep(3600)
            finally:
                calls.append("cancelled")

        running = asyncio.create_task(Chat(shared, wait).printed("attempt(wait); attempt(wait)"))
        await asyncio.wait_for(began.wait(), 60)
        [thread] = [each for each in threading.enumerate() if "sandhost-block" in each.name]
        running.cancel()
        await asyncio.to_thread(thread.join)

    asyncio.run(main())
    assert calls == ["cancelled"]


def test_a_copy_has_the_tools_and_their_limits():
    chat = Chat(None, add, FunctionTool(records_job.find_region), limits={"calls": 2})
    chat.run("add(1)")
    for twin in (copy.deepcopy(chat.executor), pickle.loads(pickle.dumps(chat.executor))):
        chat.agent.code_executor = twin
        shown = chat.run("print(add(1), find_region(0)); attempt(add, 1)")
        assert shown.startswith("2 north\nToolError a run may make at most 2 calls")
        twin.close()
    result = chat.executor.execute_code(None, CodeExecutionInput(code="add(1)"))
    assert "only a model's blocks get" in result.stderr
    chat.executor.close()


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([lambda: 1], "a lambda has no name"),
        ([add, FunctionTool(add)], "two tools named 'add'"),
        (["add"], "not a str"),
        ([google_search], "not a function that ADK runs; put it in the agent's own"),
        ([LongRunningFunctionTool(add)], "its answer comes in a later turn"),
    ],
)
def test_a_tool_that_code_cannot_call_is_refused_at_once(tools, message):
    with pytest.raises(sandhost.RequestError, match=message):
        SandhostCodeExecutor(tools=tools)
