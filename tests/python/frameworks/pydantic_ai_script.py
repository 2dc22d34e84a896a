"""A scripted model for Pydantic AI's agents."""

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel


def call(tool, /, **arguments):
    """Returns a step in which the model calls a tool."""
    return tool, arguments


def run_code(code):
    return call("run_code", code=code)


class Script:
    """Takes its steps in order, and records what it is sent. A step that is text ends a run."""

    def __init__(self, *steps):
        self.steps = list(steps)
        # `offered` has the tools of each request, by name.
        self.offered, self.returns = [], []
        self.model = FunctionModel(self.respond)

    @property
    def shown(self):
        return [part.content for part in self.returns]

    async def respond(self, messages, info):
        self.offered.append({tool.name: tool for tool in info.function_tools})
        self.returns += [part for part in messages[-1].parts if isinstance(part, ToolReturnPart)]
        step = self.steps.pop(0)
        part = TextPart(step or "done") if isinstance(step, str) else ToolCallPart(*step)
        return ModelResponse(parts=[part])
