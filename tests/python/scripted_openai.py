"""Drives the real openai-agents Runner with a scripted model.

`edit_run_and_stop` and `resume` share only a folder, so each can run in a process of its own.
"""

import json

from agents import Model, ModelResponse, RunConfig, Runner, RunState, Usage, function_tool
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.sandbox.snapshot import LocalSnapshotSpec, NoopSnapshotSpec
from openai.types import responses
from sandhost.openai_agents import SandhostSandboxClient

PATCH = "*** Begin Patch\n*** Update File: app.py\n@@\n-print(1)\n+print(6 * 7)\n*** End Patch\n"


class ScriptedModel(Model):
    def __init__(self, steps):
        self.steps = list(steps)

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        self.seen, self.tools = input, tools
        text = responses.ResponseOutputText(type="output_text", text="Done.", annotations=[])
        done = responses.ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=[text]
        )
        return ModelResponse(
            output=[self.steps.pop(0) if self.steps else done], usage=Usage(), response_id=None
        )

    def stream_response(self, *_, **__):
        raise NotImplementedError


def call(call_id, name, **arguments):
    return responses.ResponseFunctionToolCall(
        type="function_call", call_id=call_id, name=name, arguments=json.dumps(arguments)
    )


@function_tool(needs_approval=True)
def pause() -> str:
    """Stops the run until a person agrees."""
    return "resumed"


def set_up(folder, steps, has_snapshot):
    manifest = Manifest(entries={"app.py": File(content=b"print(1)\n")})
    agent = SandboxAgent(
        name="coder", model=ScriptedModel(steps), tools=[pause], default_manifest=manifest
    )
    sandbox = SandboxRunConfig(
        client=SandhostSandboxClient({"sessions": {"store": folder / "store"}}),
        snapshot=LocalSnapshotSpec(base_path=folder) if has_snapshot else NoopSnapshotSpec(),
    )
    return agent, RunConfig(sandbox=sandbox, tracing_disabled=True)


def last_output(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"][-1]


async def edit_run_and_stop(folder, has_snapshot):
    edit = responses.ResponseCustomToolCall(
        type="custom_tool_call", call_id="1", name="apply_patch", input=PATCH
    )
    agent, config = set_up(
        folder,
        [edit, call("2", "exec_command", cmd="python3 app.py | tee log"), call("3", "pause")],
        has_snapshot,
    )
    result = await Runner.run(agent, "Go.", run_config=config)
    (folder / "state.json").write_text(result.to_state().to_string())
    return last_output(result)


async def resume(folder, has_snapshot):
    agent, config = set_up(
        folder, [call("4", "exec_command", cmd="python3 app.py >>log; cat log")], has_snapshot
    )
    state = await RunState.from_string(agent, (folder / "state.json").read_text())
    state.approve(state.get_interruptions()[0])
    return last_output(await Runner.run(agent, state, run_config=config))
