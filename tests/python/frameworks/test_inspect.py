"""The adapter for Inspect, with real evals and a scripted model."""

import asyncio
import contextlib
import functools
import json
import os

import inspect_ai
import pytest
import records_job
import sandhost
from conftest import ROOT, eventually, is_running, python
from inspect_ai.approval import Approval, ApprovalPolicy, approver
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ContentText, ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolDef, ToolError, bash, bash_session, text_editor, tool
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from rigs import docker_config
from sandhost.inspect import SandhostConfig, SandhostSandboxEnvironment, run_code
from serving import serving, token_of


def cell(code, **more):
    return "run_code", {"code": code, **more}


def scripted_model(calls):
    """Returns a model that makes the calls in each sample, one in a turn."""

    def respond(messages, *_):
        turn = sum(message.role == "assistant" for message in messages)
        output = ModelOutput.from_content("mockllm", "Done.")
        if turn < len(calls):
            output = ModelOutput.for_tool_call("mockllm", *calls[turn])
        # Without this, Inspect would download a tokenizer to count the tokens.
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        return output

    return get_model("mockllm/model", custom_outputs=respond, memoize=False)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def run(tools, *calls, config=None, samples=None, **options):
        task = inspect_ai.Task(
            dataset=samples or [Sample("Go.")],
            solver=[use_tools(tools), generate()],
            sandbox=SandboxEnvironmentSpec("sandhost", config),
        )
        model = scripted_model(calls)
        (log,) = inspect_ai.eval(task, model, display="none", log_dir=str(tmp_path), **options)
        assert log.status == "success", log.error.traceback
        return log

    return run


def answers(log, sample=0):
    return [message for message in log.samples[sample].messages if message.role == "tool"]


@pytest.mark.parametrize(
    "place",
    [
        "local",
        pytest.param("server", marks=pytest.mark.slow),
        pytest.param("docker", marks=pytest.mark.docker),
    ],
)
def test_an_agent_loads_joins_and_plots_records_in_one_step(evaluate, place):
    with contextlib.ExitStack() as stack:
        config = None
        if place == "server":
            config = SandhostConfig(config=sandhost.Server(stack.enter_context(serving()).address))
        if place == "docker":
            config = str(docker_config())
        calls = cell(records_job.CODE), cell(records_job.SEARCH)
        job, search = answers(evaluate([run_code(records_job.TOOLS)], *calls, config=config))
    assert records_job.PRINTED in job.text and "wrote totals.png" in job.text
    assert [part.type for part in job.content] == ["text", "image"]
    assert search.text == "[]\n"


def test_the_model_is_shown_the_signatures():
    description = ToolDef(run_code(records_job.TOOLS)).description
    assert "\ndef load_orders(count: int) -> list[dict[str, int]]:" in description
    assert "async def find_region(customer: int) -> str:" in description


def test_bad_settings_are_refused():
    with pytest.raises(sandhost.RequestError, match="list of tools"):
        run_code(records_job.load_orders)
    with pytest.raises(sandhost.RequestError, match="plain function, not a partial"):
        run_code({"one": functools.partial(records_job.load_orders, count=1)})
    with pytest.raises(ValueError, match="a path, a mapping"):
        SandhostConfig(config=1)


def test_each_sample_has_its_own_sandbox_with_its_files_and_setup(evaluate):
    samples = [
        Sample("Go.", files={f"{name}.txt": "text"}, setup=f"touch set-up-{name}; sleep 7003 &")
        for name in ("ann", "bob")
    ]
    calls = ("bash", {"command": "ls"}), cell("ls", language="bash")
    log = evaluate([bash(), run_code()], *calls, samples=samples)
    for number, name in enumerate(("ann", "bob")):
        assert [each.text for each in answers(log, number)] == [f"{name}.txt\nset-up-{name}\n"] * 2
    assert not is_running("sleep 7003")


def test_inspects_bash_and_python_find_the_cells_interpreter(evaluate):
    code = "import sys; print(sys.prefix)"
    tools = [inspect_ai.tool.python(), run_code()]
    script, in_cell = answers(evaluate(tools, ("python", {"code": code}), cell(code)))
    assert script.text == in_cell.text


@pytest.mark.slow
def test_inspect_can_install_its_bash_session(evaluate):
    typing = "bash_session", {"action": "type_submit", "input": "echo $((6*7))"}
    assert "42" in answers(evaluate([bash_session(wait_for_output=2)], typing))[0].text


@pytest.mark.slow
@pytest.mark.docker
def test_inspect_can_install_its_text_editor(evaluate):
    create = "text_editor", {"command": "create", "path": "/tmp/a.txt", "file_text": "42"}
    calls = create, ("bash", {"command": "cat /tmp/a.txt"})
    log = evaluate([text_editor(), bash()], *calls, config=str(docker_config()))
    assert answers(log)[1].text == "42"


def test_code_gets_values_and_failures_from_inspects_tools(evaluate):
    @tool
    def lookup():
        async def execute(key: str, times: int = 1):
            """Looks a key up.

            Args:
                key: The key.
                times: How often to repeat it.
            """
            if key == "bad":
                raise ToolError("no such key")
            return [ContentText(text=key)] if key == "mcp" else {"a": key * times}[key]

        return execute

    code = """
import json
found = [len(lookup("a", 100_000)), lookup("mcp"), shell("echo hi"), load_orders(1)]
for key in "bad", "bug", 1:
    try:
        lookup(key)
    except (ToolError, TypeError) as error:
        found.append(str(error))
print(json.dumps(found))
"""
    tools = {"lookup": lookup(), "shell": bash(), "load_orders": records_job.load_orders}
    log = evaluate([run_code(tools)], cell(code))
    *values, refused, crashed, mistyped = json.loads(answers(log)[0].text)
    assert values == [100_000, "mcp", "hi\n", [{"id": 0, "customer": 0, "amount": 0}]]
    assert "no such key" in refused and "bug" in crashed and "key" in mistyped
    logged = [event.function for event in log.samples[0].events if event.event == "tool"]
    assert logged == ["run_code", "lookup", "lookup", "bash", "load_orders", "lookup", "lookup"]


def test_odd_arguments_do_not_fail_the_sample(evaluate):
    def echo(value):
        return value

    code = r"""
deep = []
for _ in range(400):
    deep = [deep]
for value in [b"\xff"], float("nan"), 1 << 80, "\ud800", deep:
    try:
        print(ascii(echo(value))[:30])
    except (ToolError, TypeError, ValueError):
        print("refused")
"""
    log = evaluate([run_code([echo])], cell(code))
    printed = answers(read_eval_log(log.location))[0].text.splitlines()
    assert (printed[0], printed[2], len(printed)) == (r"[b'\xff']", str(1 << 80), 5)


def test_approvers_decide_each_of_the_codes_calls(evaluate):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    @approver
    def cashier():
        async def approve(message, call, view, history):
            amount = call.arguments.get("amount", 0)
            decision = {500: "reject", 666: "terminate"}.get(amount, "approve")
            return Approval(decision=decision, explanation="too much")

        return approve

    persistent = """
for amount in 666, 7:
    try:
        pay(amount)
    except BaseException:
        pass
"""
    calls = map(cell, ["pay(5)", "pay(500)", persistent, "pay(8)"])
    log = evaluate([run_code([pay])], *calls, approval=[ApprovalPolicy(cashier(), "*")])
    assert paid == [5]
    assert "too much" in answers(log)[1].text
    assert log.samples[0].limit.type == "operator"


def test_the_models_bad_input_fails_the_call_and_not_the_sample(evaluate):
    calls = [("bash", {"command": each}) for each in ("echo \0", "#" * 200_000, "sleep 60")]
    log = evaluate([bash(timeout=1), run_code()], *calls, cell("1", language="cobol"))
    errors = [each.error for each in answers(log)]
    assert [each.type for each in errors] == [
        "parsing",
        "sandbox_unavailable",
        "timeout",
        "unknown",
    ]
    assert "cobol" in errors[-1].message


def test_a_config_is_found_beside_the_task(evaluate, tmp_path):
    (tmp_path / "sandhost.yaml").write_text("env: {WHO: ann}")
    assert answers(evaluate([bash()], ("bash", {"command": "echo $WHO"})))[0].text == "ann\n"


def test_a_sample_can_have_its_own_config_and_the_log_keeps_it(evaluate):
    def config(who):
        return SandhostConfig(config={"env": {"WHO": who}}, limits={"memory": "256MiB"})

    samples = [
        Sample("Go."),
        Sample("Go.", sandbox=SandboxEnvironmentSpec("sandhost", config("b"))),
    ]
    log = evaluate(
        [bash()], ("bash", {"command": "echo $WHO"}), config=config("a"), samples=samples
    )
    assert [answers(log, number)[0].text for number in (0, 1)] == ["a\n", "b\n"]
    assert read_eval_log(log.location).eval.sandbox.config == config("a")


def test_a_log_has_no_token():
    server = sandhost.Server("127.0.0.1:1", token=token_of("ann"))
    logged = SandboxEnvironmentSpec("sandhost", SandhostConfig(config=server)).model_dump_json()
    assert token_of("ann") not in logged + repr(SandhostConfig(config=server))
    read = SandboxEnvironmentSpec.model_validate_json(logged)
    assert read.config.config == sandhost.Server("127.0.0.1:1")


def test_a_view_serves_an_eval_and_a_retry_does_not_replace_it(evaluate, host):
    config = SandhostConfig(config=host.for_client(sandhost.Client("ann")))

    def clients():
        return [each.client for each in host.sessions()]

    log = evaluate([run_code([clients])], cell("clients()"), config=config)
    assert answers(log)[0].text == "['ann']" and clients() == []
    with pytest.raises(sandhost.ConfigError, match="give it the view"):
        read_eval_log(log.location).eval.sandbox.config.open_host()


def with_environment(test):
    async def main():
        async with sandhost.AsyncHost({"timeout": "200ms"}) as host, host.session() as session:
            await test(SandhostSandboxEnvironment(session))

    def run():
        asyncio.run(main())

    return run


@with_environment
async def test_commands_follow_inspects_limits_and_not_the_configs(environment):
    assert (await environment.exec(["sleep", "0.4"])).success
    assert len((await environment.exec(["head", "-c", "3000000", "/dev/zero"])).stdout) == 3_000_000
    with pytest.raises(OutputLimitExceededError) as flood:
        await environment.exec(["sh", "-c", "head -c 30000000 /dev/zero; echo last"])
    assert flood.value.truncated_output.endswith("last\n")
    with pytest.raises(SandboxTimeoutError) as stopped:
        await environment.exec(["sh", "-c", "echo begun; sleep 60"], timeout=0.3)
    assert (stopped.value.truncated_output, stopped.value.reason) == ("begun\n", "command")


@with_environment
async def test_a_missing_program_or_folder_is_a_failed_result(environment):
    program = await environment.exec(["no-such-program"])
    assert program.returncode == 127 and "no-such-program" in program.stderr
    folder = await environment.exec(["ls"], cwd="no-such-folder")
    assert not folder.success and "no-such-folder" in folder.stderr


@with_environment
async def test_a_relative_path_may_leave_the_working_folder(environment):
    await environment.write_file("../tmp/a", "1\r\n")
    assert await environment.read_file("/tmp/a") == "1\r\n"
    assert (await environment.exec(["cat", "a"], cwd="../tmp")).stdout == "1\r\n"


@with_environment
async def test_only_the_sandboxs_own_user_can_be_named(environment):
    for user in (await environment.exec(["sh", "-c", "id -u; whoami"])).stdout.split():
        assert (await environment.exec(["true"], user=user)).success
    with pytest.raises(SandboxUserUnsupportedError, match="one user"):
        await environment.write_file("a", "", user="root")
    with pytest.raises(SandboxUserUnsupportedError, match="one user"):
        await environment.read_file("a", user="root")


@with_environment
async def test_cancelling_stops_a_command_and_an_ended_sandbox_is_not_replaced(environment):
    running = asyncio.create_task(environment.exec(["sleep", "7004"]))
    await asyncio.to_thread(eventually, lambda: is_running("sleep 7004"))
    running.cancel()
    await asyncio.to_thread(eventually, lambda: not is_running("sleep 7004"))
    await environment.session.close()
    with pytest.raises(SandboxUnavailableError):
        await environment.exec(["true"])
    with pytest.raises(SandboxUnavailableError):
        await environment.read_file("a")


@pytest.mark.slow
def test_the_entry_point_registers_the_sandbox_with_no_import(tmp_path):
    tomllib = pytest.importorskip("tomllib")
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    installed = tmp_path / "sandhost-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: sandhost\nVersion: 0\n")
    lines = [f"{name} = {target}" for name, target in points["inspect_ai"].items()]
    (installed / "entry_points.txt").write_text("\n".join(["[inspect_ai]", *lines]))
    code = """
import inspect, inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def greet():
    async def solve(state, generate):
        state.metadata["said"] = (await sandbox().exec(["echo", "hi"])).stdout
        return state
    return solve

task = inspect_ai.Task([Sample("Go.")], solver=greet(), sandbox="sandhost")
(log,) = inspect_ai.eval(task, "mockllm/model", display="none")
print(log.samples[0].metadata["said"], inspect.__name__)
"""
    environment = {**os.environ, "XDG_DATA_HOME": str(tmp_path)}
    assert python(code, cwd=tmp_path, env=environment).stdout.split() == ["hi", "inspect"]
