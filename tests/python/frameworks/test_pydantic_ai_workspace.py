"""Runs Pydantic AI's suite for workspace backends, and uses a workspace from an agent."""

import asyncio

import pytest
import sandhost
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.workspaces import (
    Workspace,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
    conformance,
)
from pydantic_ai_script import Script, call
from rigs import docker_config
from sandhost.pydantic_ai import SandhostWorkspace
from serving import serving

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def capability():
    opened = SandhostWorkspace()
    yield opened
    await opened.aclose()


@pytest.fixture
async def workspace(capability):
    opened = Workspace(capability.backend())
    yield opened
    if opened.ref:
        await capability.destroy(opened.ref)


class TestLocal(conformance.WorkspaceBackendSuite):
    @pytest.fixture(scope="class")
    @classmethod
    def backend(cls, capability):
        return capability.backend()

    @pytest.fixture
    def fresh_backend(self, capability):
        return capability.backend

    @pytest.fixture
    def attach_backend(self, capability):
        return capability.backend

    @pytest.fixture
    def destroy_environment(self, capability):
        return lambda backend: capability.destroy(backend.ref)


@pytest.mark.slow
class TestThroughAServer(TestLocal):
    @pytest.fixture(scope="class")
    @classmethod
    async def capability(cls):
        with serving() as served:
            opened = SandhostWorkspace(sandhost.Server(served.address))
            yield opened
            await opened.aclose()


@pytest.mark.slow
@pytest.mark.docker
class TestDocker(TestLocal):
    @pytest.fixture(scope="class")
    @classmethod
    async def capability(cls):
        opened = SandhostWorkspace(docker_config())
        yield opened
        await opened.aclose()


def shell_agent(script, capability):
    async def shell(ctx: RunContext, command: str) -> str:
        return (await ctx.workspace.run(command, shell=True)).stdout

    return Agent(script.model, tools=[shell], capabilities=[capability])


async def test_a_conversation_keeps_its_sandbox_and_another_gets_its_own(capability):
    ls = call("shell", command="ls")
    script = Script(call("shell", command="touch mine"), "", ls, "", ls, "")
    agent = shell_agent(script, capability)
    first = await agent.run("")
    await agent.run("", message_history=first.all_messages())
    await agent.run("")
    assert script.shown == ["", "mine\n", ""]


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
async def test_a_conversation_outlives_its_host(isolation):
    before = SandhostWorkspace(options={"isolation": isolation})
    first = await shell_agent(Script(call("shell", command="echo a > f"), ""), before).run("")
    await before.aclose()
    with pytest.raises(WorkspaceUnavailableError):
        await first.workspace.read_text("f")

    after = SandhostWorkspace(options={"isolation": isolation})
    history = ModelMessagesTypeAdapter.validate_json(first.all_messages_json())
    second = await shell_agent(Script(""), after).run("", message_history=history)
    assert await second.workspace.read_text("f") == "a\n"
    await after.aclose()


async def test_a_run_that_uses_no_workspace_makes_no_sandbox(capability):
    assert (await shell_agent(Script(""), capability).run("")).workspace.ref is None


async def test_a_workspace_that_is_gone_is_not_replaced_in_silence(capability):
    ls = call("shell", command="ls")
    agent = shell_agent(Script(ls, "", ls, ls, "afresh"), capability)
    first = await agent.run("")
    await capability.destroy(first.workspace.ref)
    await capability.destroy(first.workspace.ref)
    with pytest.raises(WorkspaceUnavailableError, match="workspace='new'"):
        await agent.run("", message_history=first.all_messages())
    second = await agent.run("", message_history=first.all_messages(), workspace="new")
    assert second.output == "afresh" and second.workspace.ref != first.workspace.ref


async def test_a_ref_reaches_no_session_of_another_kind(capability):
    ref = WorkspaceRef(provider="sandhost", id="alice")
    with pytest.raises(ValueError, match="does not name a workspace"):
        await shell_agent(Script(""), capability).run("", workspace=ref)
    with pytest.raises(ValueError, match="does not name a workspace"):
        await capability.destroy(ref)


async def test_a_cancelled_first_use_keeps_its_sandbox(host):
    view = host.for_client(sandhost.Client("agent"))
    workspace = Workspace(SandhostWorkspace(view).backend())
    first = asyncio.ensure_future(workspace.working_dir())
    await asyncio.sleep(0)
    first.cancel()
    await workspace.working_dir()
    assert [session.name for session in view.sessions()] == [workspace.ref.id]


async def test_a_workspace_works_without_a_store(tmp_path, caplog):
    (tmp_path / "file").touch()
    capability = SandhostWorkspace({"sessions": {"store": str(tmp_path / "file/store")}})
    workspace = Workspace(capability.backend())
    await workspace.write_text("f", "a")
    assert await Workspace(capability.backend(workspace.ref)).read_text("f") == "a"
    assert "will not outlast a restart" in caplog.text
    await capability.aclose()


async def test_output_is_whole_or_is_an_error(workspace):
    assert len((await workspace.run(["head", "-c", "3000000", "/dev/zero"])).stdout) == 3_000_000
    with pytest.raises(WorkspaceOutputLimitError, match="send its output to a file"):
        await workspace.run(["yes"])
    with pytest.raises(WorkspaceTimeoutError) as raised:
        await workspace.run("echo begun; sleep 3600", shell=True, timeout=1)
    assert raised.value.stdout == "begun\n"


async def test_a_command_ends_with_the_status_that_a_shell_gives(workspace):
    await workspace.write_text("plain", "")
    for program in ("./plain", "./plain/below"):
        assert (await workspace.run([program])).exit_code == 126
    assert (await workspace.run("kill -TERM $$", shell=True)).exit_code == 143


async def test_a_copy_keeps_modes_and_takes_names_as_text(workspace):
    name = "-$(touch x) 'é'\n"
    await workspace.write_text(name, "#!/bin/sh\necho ran")
    await workspace.run(["chmod", "+x", "--", name])
    await workspace.copy(name, "bin/tool")
    assert (await workspace.run(["bin/tool"])).stdout == "ran\n"
    assert [entry.name for entry in await workspace.list_dir(".")] == [name, "bin"]


async def test_a_copy_that_fails_leaves_nothing(workspace):
    await workspace.run("mkdir a; touch a/open a/shut; chmod 0 a/shut", shell=True)
    with pytest.raises(OSError, match="shut"):
        await workspace.copy("a", "b")
    assert [entry.name for entry in await workspace.list_dir(".")] == ["a"]


async def test_no_symlink_lets_the_working_folder_be_removed(workspace):
    folder = await workspace.working_dir()
    await workspace.run("ln -s .. up", shell=True)
    for path in (f"up/{folder.rpartition('/')[2]}", f"/{folder}"):
        with pytest.raises(ValueError, match="working folder"):
            await workspace.remove(path)
    await workspace.remove("up")
    assert await workspace.list_dir(".") == []


async def test_proc_is_refused_as_a_file_error(workspace):
    with pytest.raises(PermissionError, match="/proc"):
        await workspace.read_bytes("/proc/self/environ")
