"""Drives the real ADK Runner with a scripted model.

A Worker shares only a folder with the others, so each can run in a process of its own.
"""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools.environment import EnvironmentToolset
from google.genai import types
from pydantic import Field
from sandhost.adk import SandhostCodeExecutor, SandhostEnvironment


class ScriptedModel(BaseLlm):
    model: str = "scripted"
    script: list
    # These are the parts of the latest request.
    seen: list = Field(default_factory=list)
    config: types.GenerateContentConfig | None = None

    async def generate_content_async(self, llm_request, stream=False):
        self.seen = [part for content in llm_request.contents for part in content.parts]
        self.config = llm_request.config
        step = self.script.pop(0) if self.script else "Done."
        part = types.Part(text=step) if isinstance(step, str) else step
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


def block(code):
    return f"```python\n{code}\n```"


async def turn(runner, user, *parts, **options):
    service, names = (
        runner.session_service,
        {"app_name": runner.app_name, "user_id": user, "session_id": "same"},
    )
    if not await service.get_session(**names):
        await service.create_session(**names)
    message = types.Content(role="user", parts=[types.Part(text="Go."), *parts])
    events = runner.run_async(user_id=user, session_id="same", new_message=message, **options)
    return [part async for event in events if event.content for part in event.content.parts]


def outcomes(parts):
    results = [part.code_execution_result for part in parts if part.code_execution_result]
    return [(result.outcome == types.Outcome.OUTCOME_OK, result.output) for result in results]


class Worker:
    """One instance of an agent server, with an executor and an environment."""

    def __init__(self, folder, *, remembers=True, environment=None, **sessions):
        config = {"sessions": {"store": f"{folder}/store", **sessions}}
        self.model = ScriptedModel(script=[])
        self.executor = SandhostCodeExecutor(config=config, stateful=True, optimize_data_file=True)
        self.environment = SandhostEnvironment(config=config, **environment or {})
        tools = [EnvironmentToolset(environment=self.environment)]
        agent = LlmAgent(name="agent", model=self.model, code_executor=self.executor, tools=tools)
        self.runner = InMemoryRunner(agent)
        if remembers:
            self.runner.session_service = SqliteSessionService(f"{folder}/adk.db")

    def run(self, code, *parts, user="ann", **options):
        """Returns what the model is shown for a block of code."""
        self.model.script = [block(code)]
        shown = outcomes(asyncio.run(turn(self.runner, user, *parts, **options)))[-1][1]
        return shown.removeprefix("Code execution result:\n").strip()

    def execute(self, command, user="ann"):
        """Returns the output of a command in the environment."""
        self.model.script = [
            types.Part.from_function_call(name="Execute", args={"command": command})
        ]
        parts = asyncio.run(turn(self.runner, user))
        [answer] = [part.function_response.response for part in parts if part.function_response]
        return (answer.get("stdout", "") + answer.get("stderr", "")).strip()

    def session(self, user="ann"):
        names = {"app_name": self.runner.app_name, "user_id": user, "session_id": "same"}
        return asyncio.run(self.runner.session_service.get_session(**names))
