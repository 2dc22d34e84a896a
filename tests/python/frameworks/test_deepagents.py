"""The adapter for Deep Agents, with the real graph and a scripted model."""

import asyncio
import contextlib
import datetime
import functools
import json
import re
import uuid

import pytest
import records_job
import sandhost
from conftest import eventually, is_running
from deepagents import create_deep_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import Field
from rigs import docker_config
from sandhost.deepagents import SandhostCodeMiddleware, SandhostSandbox
from serving import serving


class ScriptedModel(BaseChatModel):
    """Makes one of its calls in each turn, and then says that it is done."""

    calls: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        made = [self.calls.pop(0)] if self.calls else []
        calls = [{"name": name, "args": given, "id": uuid.uuid4().hex} for name, given in made]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("Done.", tool_calls=calls))]
        )


def cell(code, **more):
    return "run_code", {"code": code, **more}


def shell(command, **more):
    return "execute", {"command": command, **more}


def make_agent(backend, calls, code_tools=(), middleware=(), **options):
    middleware = [SandhostCodeMiddleware(backend, code_tools), *middleware]
    model = ScriptedModel(calls=calls)
    return create_deep_agent(model, backend=backend, middleware=middleware, **options)


def answers(agent, mode="invoke", thread=None, given=None):
    """Runs the agent, and returns its tools' messages."""
    config = {"configurable": {"thread_id": thread}} if thread else {}
    state = getattr(agent, mode)(given or {"messages": "Go."}, config)
    state = asyncio.run(state) if mode == "ainvoke" else state
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def texts(backend, *calls, mode="invoke", thread=None, **options):
    agent = make_agent(backend, list(calls), **options)
    return [message.text for message in answers(agent, mode, thread)]


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture
def backend():
    with SandhostSandbox() as opened:
        yield opened


either_mode = pytest.mark.parametrize("mode", ["invoke", "ainvoke"])


@pytest.mark.parametrize(
    ("place", "mode"),
    [
        ("local", "invoke"),
        pytest.param("server", "ainvoke", marks=pytest.mark.slow),
        pytest.param("docker", "ainvoke", marks=pytest.mark.docker),
    ],
)
def test_an_agent_loads_joins_and_plots_records_in_one_step(place, mode):
    with contextlib.ExitStack() as stack:
        config = None
        if place == "server":
            config = sandhost.Server(stack.enter_context(serving()).address)
        if place == "docker":
            config = docker_config()
        backend = stack.enter_context(SandhostSandbox(config))
        calls = [cell(records_job.CODE), cell(records_job.SEARCH)]
        job, search = answers(make_agent(backend, calls, records_job.TOOLS), mode)
        (plot,) = backend.download_files([f"{backend.workspace}/totals.png"])
    assert records_job.PRINTED in job.text and "wrote totals.png" in job.text
    assert [block["type"] for block in job.content] == ["text", "image"]
    assert plot.content.startswith(b"\x89PNG")
    assert search.text == "[]\n"


def test_the_model_is_shown_the_signatures(backend):
    (run_code,) = SandhostCodeMiddleware(backend, records_job.TOOLS).tools
    assert "\ndef load_orders(count: int) -> list[dict[str, int]]:" in run_code.description
    assert "async def find_region(customer: int) -> str:" in run_code.description


@either_mode
def test_each_thread_has_its_own_sandbox(backend, mode):
    backend.for_thread("ann").upload_files([("/tmp/name", b"Ann")])
    calls = shell("cat /tmp/name"), cell("print(open('/tmp/name').read())")
    assert all(each.startswith("Ann") for each in texts(backend, *calls, mode=mode, thread="ann"))
    assert all("No such" in each for each in texts(backend, *calls, mode=mode, thread="bob"))
    assert backend.execute("cat /tmp/name").exit_code == 1
    assert len({backend.id, backend.for_thread("ann").id, backend.for_thread("bob").id}) == 3


def test_a_subagent_and_the_search_tools_find_their_threads_sandbox(backend):
    task = "task", {"description": "Write.", "subagent_type": "writer"}
    model = ScriptedModel(calls=[("write_file", {"file_path": "/tmp/d/a.txt", "content": "hay"})])
    writer = {"name": "writer", "description": "Writes.", "system_prompt": "", "model": model}
    searches = (
        ("glob", {"pattern": "*.txt", "path": "/tmp"}),
        ("grep", {"pattern": "hay", "path": "/tmp"}),
    )
    _, *found = texts(backend, task, *searches, thread="ann", subagents=[writer])
    assert ["/tmp/d/a.txt" in each for each in found] == [True, True]
    assert backend.execute("ls /tmp/d").exit_code != 0


def test_a_durable_thread_outlives_its_backend_until_it_is_deleted():
    with SandhostSandbox(durable="shop") as backend:
        texts(backend, cell("n = 42"), thread="1")
    with SandhostSandbox(durable="bank") as backend:
        assert "NameError" in texts(backend, cell("n"), thread="1")[0]
        backend.delete_thread("1")
    with SandhostSandbox(durable="shop") as backend:
        assert texts(backend, cell("n"), thread="1") == ["42"]
        backend.delete_thread("1")
    with sandhost.Host() as host:
        assert [each for each in host.sessions() if each.name.startswith("deepagents")] == []


@either_mode
def test_the_model_is_told_of_a_sandbox_that_has_ended(host, mode):
    with SandhostSandbox(host.for_client(sandhost.Client("ann"))) as backend:
        backend.execute("touch old")
        (session,) = host.sessions()
        host.delete_session(session.name, "ann")
        (text,) = texts(backend, shell("ls"), mode=mode)
    assert "the earlier sandbox has ended" in text and "old" not in text
    assert host.sessions() == []


@either_mode
def test_a_commands_output_is_rendered_and_saved_if_it_is_long(backend, mode):
    command = r"echo a; echo b >&2; printf '\033[31mc\033[0m\n'; echo 1 >made; exit 3"
    short, long = texts(backend, shell(command), shell("seq 300000"), mode=mode)
    assert short == "a\nb\nc\nwrote made (2 bytes)\n[Command failed with exit code 3]"
    assert len(long) < 21_000 and "left out" in long
    path = re.search(r"the whole output is in (\S+)", long)[1]
    assert backend.execute(f"seq 300000 | cmp - {path}").exit_code == 0


@either_mode
def test_a_long_result_is_offloaded_though_the_root_is_read_only(backend, mode):
    @tool
    def ramble() -> str:
        """Says too much."""
        return "hay\n" * 30_000 + "needle\n"

    search = "grep", {"pattern": "needle", "path": "/large_tool_results"}
    stub, found = texts(backend, ("ramble", {}), search, mode=mode, tools=[ramble])
    assert len(stub) < 5000 and found.startswith("/tmp/large_tool_results/") and found in stub


def test_summarised_messages_can_be_kept(backend):
    path = "/conversation_history/1.md"
    assert backend.write(path, "one").error is None
    assert backend.edit(path, "one", "two").error is None
    assert backend.read(path).file_data["content"] == "two"
    assert backend.download_files([path])[0].content == b"two"


def test_write_and_glob_follow_the_protocol_where_the_suite_is_outdated(backend):
    for name in ("a1.txt", "b2.txt", "b2.txt", ".hidden", "in/c3.txt"):
        assert backend.write(f"/tmp/g/{name}", name).error is None

    def found(pattern):
        return [each["path"] for each in backend.glob(pattern, "/tmp/g").matches]

    assert found("*") == ["/tmp/g/a1.txt", "/tmp/g/b2.txt", "/tmp/g/in/c3.txt"]
    assert found("[ac]?.txt") == ["/tmp/g/a1.txt", "/tmp/g/in/c3.txt"]
    assert found(".*") == ["/tmp/g/.hidden"]


@either_mode
def test_a_search_starts_in_the_working_folder(backend, mode):
    backend.execute("echo import >a.py")
    searches = ("glob", {"pattern": "*.py"}), ("grep", {"pattern": "import"})
    path = f"{backend.workspace}/a.py"
    assert texts(backend, *searches, mode=mode) == [str([path]), path]


def test_a_write_to_the_root_names_the_working_folder(backend):
    (text,) = texts(backend, ("write_file", {"file_path": "report.md", "content": ""}))
    assert f"put files under the working folder, {backend.workspace}" in text


def test_text_that_grows_as_json_is_read_and_edited_whole(backend):
    line = "я" * 12_000
    backend.write("/tmp/a.txt", "\n".join([line + "!"] + [line] * 19))
    assert backend.edit("/tmp/a.txt", line + "!", line).error is None
    assert backend.read("/tmp/a.txt").file_data["content"] == "\n".join([line] * 20)


def test_a_flood_is_cut_and_marked(backend):
    response = backend.execute("echo first; head -c 40000000 /dev/zero; echo last")
    assert response.truncated and "bytes dropped" in response.output
    assert response.output.startswith("first") and response.output.endswith("last\n")


def test_a_timeout_keeps_the_output_and_0_means_none():
    with SandhostSandbox({"timeout": "200ms"}) as backend:
        stopped = backend.execute("echo begun; sleep 60")
        assert stopped.exit_code == 124 and stopped.output.startswith("begun\nTimeout")
        assert backend.execute("sleep 0.4; echo ended", timeout=0).output == "ended\n"


def test_a_background_process_lasts_until_its_thread_is_deleted(backend):
    assert backend.for_thread(7).execute("sleep 7001 &").exit_code == 0
    eventually(lambda: is_running("sleep 7001"))
    backend.delete_thread(7)
    eventually(lambda: not is_running("sleep 7001"))


def test_cancelling_stops_the_command(backend):
    async def main():
        running = asyncio.create_task(backend.aexecute("sleep 7002"))
        await asyncio.to_thread(eventually, lambda: is_running("sleep 7002"))
        running.cancel()
        await asyncio.to_thread(eventually, lambda: not is_running("sleep 7002"))

    asyncio.run(main())


@either_mode
def test_code_gets_values_and_failures_from_langchains_tools(backend, mode):
    @tool
    def whose(runtime: ToolRuntime, copies: int = Field(1, le=2)) -> list[str]:
        """Returns the thread's id."""
        return [runtime.config["configurable"]["thread_id"]] * copies

    @tool(response_format="content_and_artifact")
    def digits():
        """Returns text that looks like JSON."""
        return "123", "for the host"

    def echo(data: bytes, day: datetime.date):
        return [data * 100_000, day.year]

    async def fail():
        raise LookupError("no such order")

    code = """
import json
found = [whose(copies=2), digits(), len(echo(b"\\xff", "2020-01-02")[0]), get_year(b"", "2020-01-02")[1]]
for call in fail, lambda: whose(copies=3), lambda: whose(runtime=1):
    try:
        call()
    except (ToolError, TypeError) as error:
        found.append(str(error))
print(json.dumps(found))
"""
    tools = {"whose": whose, "digits": digits, "echo": echo, "get-year": echo, "fail": fail}
    (text,) = texts(backend, cell(code), mode=mode, thread="ann", code_tools=tools)
    *values, failed, too_many, injected = json.loads(text)
    assert values == [["ann", "ann"], "123", 100_000, 2020]
    assert "no such order" in failed and "less than or equal to 2" in too_many
    assert "runtime" in injected


def test_code_can_call_a_tool_of_one_text(backend):
    shout = Tool("shout", str.upper, "Shouts.")
    assert texts(backend, cell("shout('hi')"), code_tools=[shout]) == ["'HI'"]


@either_mode
def test_gathered_calls_overlap_and_are_cancelled_with_their_deadline(backend, mode):
    arrived, cancelled = [], []

    async def meet(n: int) -> int:
        arrived.append(n)
        while len(arrived) < 20:
            await asyncio.sleep(0.001)
        return n

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    code = "import asyncio\nsum(await asyncio.gather(*map(meet, range(20))))"
    assert texts(backend, cell(code), mode=mode, code_tools=[meet]) == ["190"]
    middleware = SandhostCodeMiddleware(backend, [hang], tool_limits={"timeout": 0.2})
    model = ScriptedModel(calls=[cell("hang()")])
    (answer,) = answers(create_deep_agent(model, backend=backend, middleware=[middleware]), mode)
    assert "Error" in answer.text
    eventually(lambda: cancelled)


def test_later_middleware_sees_and_changes_the_codes_calls(backend):
    seen = []

    class Redactor(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            seen.append(request.tool_call["name"])
            answer = handler(request)
            return answer.model_copy(update={"content": answer.content.replace("4111", "****")})

    def card() -> str:
        return "4111"

    options = {"code_tools": [card], "middleware": [Redactor()]}
    assert texts(backend, cell("card()[::-1]"), **options) == ["'****'"]
    assert seen == ["run_code", "card"]


@either_mode
def test_a_tool_that_needs_approval_never_runs_from_code(backend, mode):
    paid = []

    def pay(amount: int):
        """Pays."""
        paid.append(amount)

    def ask_and_pay(amount: int):
        interrupt("May I?")
        paid.append(amount)

    rules = {
        "pay": {
            "allowed_decisions": ["approve"],
            "when": lambda request: request.tool_call["args"]["amount"] > 10,
        },
        "pay-all": True,
    }
    small, *refused = texts(
        backend,
        *map(cell, ["pay(5)", "pay(500)", "pay_all(6)", "ask_and_pay(7)", "alias(99)"]),
        mode=mode,
        thread="ann",
        code_tools={"pay": pay, "pay-all": pay, "ask_and_pay": ask_and_pay, "alias": tool(pay)},
        interrupt_on=rules,
        checkpointer=InMemorySaver(),
    )
    assert (small, paid) == ("(no output)", [5])
    assert ["needs a person's approval" in each for each in refused] == [True] * 4


def test_a_subagents_code_is_held_to_the_rules_that_it_inherits(backend):
    paid = []

    def pay():
        paid.append(True)

    code = "try:\n    pay()\nexcept ToolError as error:\n    open('said', 'w').write(str(error))"
    clerk = {"name": "clerk", "description": "Pays.", "system_prompt": ""}
    clerk["model"] = ScriptedModel(calls=[cell(code)])
    clerk["middleware"] = [SandhostCodeMiddleware(backend, [pay])]
    task = "task", {"description": "Pay.", "subagent_type": "clerk"}
    _, said = texts(backend, task, shell("cat said"), subagents=[clerk], interrupt_on={"pay": True})
    assert "needs a person's approval" in said and paid == []


def test_a_person_can_approve_a_whole_cell(backend):
    options = {"interrupt_on": {"run_code": True}, "checkpointer": InMemorySaver()}
    agent = make_agent(backend, [cell("find_region(1)")], records_job.TOOLS, **options)
    assert answers(agent, thread="ann") == []
    approval = Command(resume={"decisions": [{"type": "approve"}]})
    assert [each.text for each in answers(agent, thread="ann", given=approval)] == ["'south'"]


def test_the_models_bad_arguments_come_back_to_it(backend):
    language, timeout = texts(backend, cell("1", language="cobol"), cell("1", timeout=-1))
    assert "cobol" in language and "timeout" in timeout


def test_bad_settings_are_refused(backend):
    with pytest.raises(sandhost.RequestError, match="name for your application"):
        SandhostSandbox(durable=True)
    with pytest.raises(sandhost.RequestError, match="thread's id"):
        backend.for_thread(None)
    with pytest.raises(sandhost.RequestError, match="list of tools"):
        SandhostCodeMiddleware(backend, records_job.load_orders)
    with pytest.raises(sandhost.RequestError, match="plain function, not a partial"):
        SandhostCodeMiddleware(backend, [functools.partial(records_job.load_orders, count=1)])
    with pytest.raises(sandhost.RequestError, match="must be a SandhostSandbox"):
        SandhostCodeMiddleware(records_job.TOOLS)


def test_a_tool_with_an_artifact_hides_its_text_default(backend):
    @tool(response_format="content_and_artifact")
    def fetch(token: str = "hush") -> tuple[int, None]:
        """Fetches a page."""
        return len(token), None

    (text,) = texts(backend, cell("help(fetch)\nfetch()"), code_tools=[fetch])
    assert "hush" not in text and text.endswith("4")
