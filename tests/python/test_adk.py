"""The Google ADK adapter, driven by the real Runner with a scripted model."""

import asyncio
import copy
import pickle
from types import SimpleNamespace

import pytest
import sandhost
from conftest import python
from folders import damage_saves
from google.adk.agents import InvocationContext, LlmAgent, RunConfig, SequentialAgent
from google.adk.agents.context import Context
from google.adk.artifacts import FileArtifactService
from google.adk.code_executors.code_execution_utils import CodeExecutionInput, File
from google.adk.environment import EnvironmentScope
from google.adk.runners import InMemoryRunner
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.skills import models
from google.adk.tools.environment import EnvironmentToolset
from google.adk.tools.skill_toolset import SkillToolset
from google.adk.workflow import Workflow
from google.genai import types
from sandhost.adk import SandhostCodeExecutor, SandhostEnvironment
from scripted_adk import ScriptedModel, Worker, block, outcomes, turn


def stored(folder):
    with sandhost.Host({"sessions": {"store": folder / "store"}}, warm=False) as host:
        return host.sessions()


def execute(executor, code, **more):
    return executor.execute_code(SimpleNamespace(), CodeExecutionInput(code=code, **more))


def test_an_agent_analyses_a_csv_recovers_and_stores_a_plot(config):
    model = ScriptedModel(
        script=[
            block("data_1_2['salse'].sum()"),
            block("total = data_1_2['sales'].sum(); print(total)"),
        ]
    )
    executor = SandhostCodeExecutor(config=config, stateful=True, optimize_data_file=True)
    runner = InMemoryRunner(LlmAgent(name="analyst", model=model, code_executor=executor))

    async def main():
        csv = types.Part.from_bytes(data=b"month,sales\n1,10\n2,32\n", mime_type="text/csv")
        explored, failed, summed = outcomes(await turn(runner, "ann", csv))
        assert explored[0]
        assert not failed[0]
        assert "KeyError: 'salse'" in failed[1]
        assert summed == (True, "Code execution result:\n42\n\n")

        model.script = [block("data_1_2.plot(title=str(total));")]
        assert outcomes(await turn(runner, "ann"))[0][0]
        where = {"app_name": runner.app_name, "user_id": "ann", "session_id": "same"}
        (name,) = await runner.artifact_service.list_artifact_keys(**where)
        plot = await runner.artifact_service.load_artifact(**where, filename=name)
        assert plot.inline_data.data.startswith(b"\x89PNG")

        model.script = [block("import os; print('total' in dir(), os.listdir())")]
        assert "False []" in outcomes(await turn(runner, "bob"))[0][1]

    asyncio.run(main())


def test_errors_use_up_the_retries_and_warnings_do_not():
    warn, fail = (
        block("import logging; logging.warning('w'); print(7)"),
        block("import os; os._exit(3)"),
    )
    model = ScriptedModel(script=[warn, warn, warn, fail, fail, warn])
    runner = InMemoryRunner(
        LlmAgent(name="agent", model=model, code_executor=SandhostCodeExecutor())
    )
    results = outcomes(asyncio.run(turn(runner, "ann")))
    assert [ok for ok, _ in results] == [True, True, True, False, False]
    assert "7\nWARNING:root:w" in results[0][1]
    assert "status 3" in results[3][1]


def test_a_stateless_executor_has_files_and_timeouts_but_no_state():
    executor = SandhostCodeExecutor(
        timeout_seconds=1, backend="local", options={"preload": ["json"]}
    )
    inputs = [File("a", "MQ=="), File("b", b"2")]
    result = execute(
        executor,
        "n = open('c.csv', 'w').write(open('a').read() + open('b').read())",
        input_files=inputs,
    )
    assert result.output_files == [File("c.csv", b"12", "text/csv")]
    assert "NameError" in execute(executor, "n").stderr
    assert execute(executor, "print('early')\nwhile 1: pass").stderr.startswith("early\nTimeout")
    for twin in (copy.deepcopy(executor), pickle.loads(pickle.dumps(executor))):
        assert execute(twin, "print(1)").stdout == "1\n"


def test_resent_inputs_keep_changes_and_an_expired_session_is_announced():
    executor = SandhostCodeExecutor(stateful=True, config={"sessions": {"max_lifetime": "2s"}})
    # With no id, the session is not durable.
    call = {"input_files": [File("a", b"1")]}
    execute(executor, "with open('a', 'a') as f: f.write('2')", **call)
    assert execute(executor, "open('a').read()", **call).stdout == "'12'\n"
    assert "max_lifetime" in execute(executor, "import time; time.sleep(9)", **call).stderr
    assert execute(executor, "open('a').read()", **call).stdout.startswith(
        "'1'\nNote: the earlier sandbox has ended"
    )


def test_a_wrong_option_raises():
    with pytest.raises(sandhost.ConfigError, match="did you mean 'preload'"):
        SandhostCodeExecutor(options={"prelod": []})


def test_the_environment(config):
    async def main():
        environment = SandhostEnvironment(config=config, env_vars={"V": "v"})
        await environment.initialize()
        await environment.write_file(environment.working_dir / "a/b", "é")
        result = await environment.execute("cat a/b; echo $V >&2; exit 3")
        assert (result.exit_code, result.stdout, result.stderr, result.timed_out) == (
            3,
            "é",
            "v\n",
            False,
        )
        assert (await environment.execute("sleep 9", timeout=0.1)).timed_out
        assert [piece async for piece in environment.read_file_stream("a/b")] == ["é".encode()]
        with pytest.raises(FileNotFoundError):
            await environment.read_file("nope")
        with pytest.raises(ValueError, match="outside"):
            await environment.write_file("../x", b"")
        await environment.close()
        assert not environment.is_initialized

    asyncio.run(main())


def test_an_awaited_command_is_not_idle_and_an_expiry_is_announced():
    async def main():
        sessions = {"idle_timeout": "500ms", "when_idle": "end"}
        environment = SandhostEnvironment(config={"sessions": sessions})
        assert (await environment.execute("sleep 1; echo 1")).stdout == "1\n"
        await asyncio.sleep(1)
        await environment.initialize()
        assert "earlier sandbox has ended" in (await environment.execute("ls")).stderr

    asyncio.run(main())


def test_each_user_of_the_environments_tools_has_their_own_files():
    model = ScriptedModel(script=[])
    runner = InMemoryRunner(
        LlmAgent(
            name="agent", model=model, tools=[EnvironmentToolset(environment=SandhostEnvironment())]
        )
    )

    async def append_as(user):
        model.script = [
            types.Part.from_function_call(
                name="Execute", args={"command": f"echo {user} >>log; cat log"}
            )
        ]
        return next(
            part.function_response.response["stdout"]
            for part in await turn(runner, user)
            if part.function_response
        )

    async def main():
        assert [await append_as(user) for user in ("ann", "bob", "ann")] == [
            "ann\n",
            "bob\n",
            "ann\nann\n",
        ]

    asyncio.run(main())


def test_names_that_the_file_store_refuses_are_changed(tmp_path):
    changed = {
        "Metadata.json": "_Metadata.json",
        "db/versions/1.py": "db/_versions/1.py",
        "c:d": "_c:d",
        "user:e": "_user:e",
        "..\\f": ".._f",
        "versions.txt": "versions.txt",
    }
    code = (
        f"import os; os.makedirs('db/versions')\nfor n in {list(changed)}: open(n, 'w').write('1')"
    )
    model = ScriptedModel(script=[block(code)])
    runner = InMemoryRunner(
        LlmAgent(name="agent", model=model, code_executor=SandhostCodeExecutor())
    )
    store = runner.artifact_service = FileArtifactService(tmp_path)
    asyncio.run(turn(runner, "ann"))
    names = store.list_artifact_keys(app_name=runner.app_name, user_id="ann", session_id="same")
    assert set(asyncio.run(names)) == set(changed.values())


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("code", ["1/0", "while 1: pass"])
def test_every_failure_has_an_exit_code(stateful, code):
    executor = SandhostCodeExecutor(stateful=stateful, timeout_seconds=1)
    assert execute(executor, code).exit_code


def test_a_copy_of_the_toolset_has_its_settings_and_not_its_files():
    async def main():
        environment = SandhostEnvironment(env_vars={"V": "v"})
        await environment.write_file("a", "1")
        toolset = EnvironmentToolset(environment=environment)
        for twin in (copy.deepcopy(toolset), pickle.loads(pickle.dumps(toolset))):
            assert (await twin._environment.execute("ls; echo $V")).stdout == "v\n"
        assert await environment.read_file("a") == b"1"

    asyncio.run(main())


@pytest.mark.parametrize(
    ("name", "source", "status"),
    [
        ("big_file.py", "open('made', 'wb').write(bytes(2 << 20))", "error"),
        ("big_output.sh", "seq 400000; exit 3", "error"),
        ("small_file.py", "print('x' * (2 << 20)); open('made', 'w').write('1')", "success"),
    ],
)
def test_a_skill_whose_result_was_cut_does_not_succeed(name, source, status):
    skill = models.Skill(
        frontmatter=models.Frontmatter(name="maker", description="Makes things."),
        instructions="Run it.",
        resources=models.Resources(scripts={name: models.Script(src=source)}),
    )
    tools = SkillToolset([skill], code_executor=SandhostCodeExecutor(), save_output_artifacts=True)
    arguments = {"skill_name": "maker", "file_path": f"scripts/{name}"}
    call = types.Part.from_function_call(name="run_skill_script", args=arguments)
    runner = InMemoryRunner(
        LlmAgent(name="agent", model=ScriptedModel(script=[call]), tools=[tools])
    )
    parts = asyncio.run(turn(runner, "ann"))
    [answer] = [part.function_response.response for part in parts if part.function_response]
    assert answer["status"] == status
    assert ("`limits.output`" in answer["stderr"]) == (status == "error")
    assert ("saved_artifacts" in answer) == (status == "success")


def test_a_conversation_goes_on_after_a_restart(tmp_path):
    code = """
import sys, scripted_adk
from google.genai import types
worker = scripted_adk.Worker(sys.argv[1])
csv = types.Part.from_bytes(data=b"n\\n42\\n", mime_type="text/csv")
worker.run("import socket; s = socket.socket(); open('data_1_2.csv', 'w').write('edited');", csv)
worker.execute("echo 1 >f")
"""
    python(code, tmp_path)
    worker = Worker(tmp_path)
    shown, note = worker.run("print(data_1_2['n'][0], open('data_1_2.csv').read())").split("\n")
    assert shown == "42 edited"
    assert note.startswith("Note: ")
    assert "socket" in note
    assert worker.execute("cat f") == "1"
    assert worker.run("import os; print('s' in dir(), os.listdir())", user="bob") == "False []"
    assert worker.execute("ls", user="bob") == ""


def test_two_workers_take_turns_even_with_only_the_latest_events(tmp_path):
    workers = [Worker(tmp_path), Worker(tmp_path)]
    latest = RunConfig(get_session_config=GetSessionConfig(num_recent_events=1))
    workers[0].run("n = 0")
    for n in range(1, 4):
        assert workers[n % 2].run("n += 1; print(n)", run_config=latest) == str(n)
        assert workers[n % 2].execute("echo >>log; wc -l <log") == str(n)


def test_a_new_conversation_with_an_old_id_starts_afresh(tmp_path):
    for _ in range(2):
        worker = Worker(tmp_path, remembers=False)
        for _ in range(2):
            assert worker.run("print('n' in dir()); n = 1") == "False"
            assert worker.execute("ls; touch f") == ""
            worker.runner.session_service.sessions.clear()
        worker.executor.close()


def test_a_token_from_another_users_state_reaches_nothing(tmp_path):
    worker = Worker(tmp_path)
    worker.run("n = 1")
    creating = worker.runner.session_service.create_session(
        app_name=worker.runner.app_name,
        user_id="bob",
        session_id="same",
        state=worker.session().state,
    )
    asyncio.run(creating)
    assert worker.run("print('n' in dir())", user="bob").startswith("False")


@pytest.mark.filterwarnings("ignore:SequentialAgent")
def test_agents_share_a_sandbox_only_if_they_share_the_executor():
    shared, own = SandhostCodeExecutor(stateful=True), SandhostCodeExecutor(stateful=True)
    agents = [
        LlmAgent(
            name=name,
            code_executor=executor,
            model=ScriptedModel(script=[block("print('n' in dir()); n = 1")]),
        )
        for name, executor in [("a", shared), ("b", own), ("c", shared)]
    ]
    runner = InMemoryRunner(SequentialAgent(name="all", sub_agents=agents))
    shown = [output.split()[-1] for _, output in outcomes(asyncio.run(turn(runner, "ann")))]
    assert shown == ["False", "False", "True"]


def test_the_nodes_of_a_workflow_share_a_sandbox_only_if_they_share_the_environment():
    shared, own = SandhostEnvironment(), SandhostEnvironment()
    call = {"name": "Execute", "args": {"command": "echo >>log; wc -l <log"}}
    agents = [
        LlmAgent(
            name=name,
            model=ScriptedModel(script=[types.Part.from_function_call(**call)]),
            tools=[EnvironmentToolset(environment=environment)],
        )
        for name, environment in [("a", shared), ("b", own), ("c", shared)]
    ]
    runner = InMemoryRunner(node=Workflow(name="all", edges=[("START", *agents)]))
    answers = [part.function_response for part in asyncio.run(turn(runner, "ann"))]
    assert [each.response["stdout"] for each in answers if each] == ["1\n", "1\n", "2\n"]


def test_calls_that_name_no_conversation_share_nothing_with_another_executor():
    for executor in (SandhostCodeExecutor(stateful=True), SandhostCodeExecutor(stateful=True)):
        assert execute(executor, "print('n' in dir()); n = 1").stdout == "False\n"


@pytest.mark.parametrize("scope", [EnvironmentScope.SESSION, EnvironmentScope.USER])
def test_another_worker_deletes_a_conversation_and_the_model_is_told(tmp_path, scope):
    first, second, third = (Worker(tmp_path, environment={"scope": scope}) for _ in range(3))
    first.run("n = 1")
    first.execute("touch f")
    first.executor.close()
    assert sorted(each.asleep for each in stored(tmp_path)) == [False, True]
    session = second.session()
    second.executor.delete(session)
    invocation = InvocationContext(
        session=session, session_service=second.runner.session_service, invocation_id="cleanup"
    )
    asyncio.run(second.environment.release(Context(invocation)))
    assert stored(tmp_path) == []
    assert third.run("print('n' in dir())").startswith("False\nNote: the earlier sandbox has ended")
    assert first.execute("ls").startswith("Note: the earlier sandbox has ended")


def test_the_oldest_conversation_sleeps_to_make_room(tmp_path):
    worker = Worker(tmp_path, max_open=2)
    users = ["ann", "bob", "cy"]
    for user in users:
        worker.run(f"name = {user!r}", user=user)
    assert [worker.run("print(name)", user=user) for user in users] == users


def test_an_unusable_store_is_announced_and_the_conversation_works(tmp_path, caplog):
    (tmp_path / "store").write_text("not a folder")
    worker = Worker(tmp_path)
    assert "will not outlast a restart" in worker.run("n = 1")
    assert "will not outlast a restart" in worker.execute("touch f")
    assert (worker.run("print(n)"), worker.execute("ls")) == ("1", "f")
    assert str(tmp_path / "store") in caplog.text


def test_a_damaged_save_is_reported_until_it_is_deleted(tmp_path):
    worker = Worker(tmp_path)
    worker.run("n = 1")
    worker.executor.close()
    damage_saves(tmp_path / "store")
    worker = Worker(tmp_path)
    for _ in range(2):
        assert worker.run("print(1)").startswith("The code was not run")
    assert len(stored(tmp_path)) == 1
    worker.executor.delete(worker.session())
    assert worker.run("print(1)").startswith("1\nNote: the earlier sandbox has ended")


def test_the_adapters_run_as_the_client_of_a_view(host):
    view = host.for_client(sandhost.Client("ann", max_sessions=2))
    executor = SandhostCodeExecutor(config=view, stateful=True)
    environment = SandhostEnvironment(config=view)
    execute(executor, "n = 1")
    asyncio.run(environment.initialize())
    assert asyncio.run(environment.execute("echo 2")).stdout == "2\n"
    assert len(view.sessions()) == 2
    assert "may have 2 sessions" in execute(copy.deepcopy(executor), "1").stderr
    executor.close()
    asyncio.run(environment.close())
    assert (view.sessions(), view.run("print(3)").stdout) == ([], "3\n")
