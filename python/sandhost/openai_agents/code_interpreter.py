"""A capability that lets a sandbox agent run cells, and see their values and plots."""

from typing import Any, Literal

from agents import FunctionTool, Tool, ToolOutputImage, ToolOutputText
from agents.sandbox.capabilities import Capability
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .._actions import bad_request
from ..errors import SandhostError
from ..rendering import MAX_IMAGES
from .session import SandhostSandboxSession

_DESCRIPTION = (
    "Run code in the sandbox's workspace. Variables, imports and files last between calls, as in a "
    "notebook. Returns what it prints, its last value, any plots as images, and the names of the "
    "files that it wrote. Long output is cut in the middle."
)


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", title="run_code")

    code: str
    language: str | None = Field(
        default=None,
        description="python (the default), bash, javascript, typescript, r, c, cpp, go, rust or "
        "java. Code in c, cpp, go, rust or java is a whole program, and Java's class is Main",
    )
    timeout: float | None = Field(default=None, description="In seconds")


class SandhostCodeInterpreter(Capability):
    """Gives the agent the tool `run_code`. Set `max_images` to 0 for a model that takes none."""

    type: Literal["sandhost_code_interpreter"] = "sandhost_code_interpreter"
    max_images: int = Field(default=MAX_IMAGES, ge=0)

    def tools(self) -> list[Tool]:
        session = getattr(self.session, "_inner", self.session)
        if not isinstance(session, SandhostSandboxSession):
            raise bad_request("SandhostCodeInterpreter needs a session of a SandhostSandboxClient")
        if self.run_as:
            raise bad_request("sandhost runs everything as one user; leave `run_as` out")

        async def run_code(_: Any, arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
            try:
                given = _Arguments.model_validate_json(arguments)
                shown = await session.run_cell(
                    given.code, given.language, given.timeout, self.max_images
                )
            except ValidationError as error:
                faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
                return f"The code was not run, because the arguments are wrong: {'; '.join(faults)}"
            except SandhostError as error:
                return f"The code was not run: {error}"
            if not shown.images:
                return shown.text or "(no output)"
            return [
                *([ToolOutputText(text=shown.text)] if shown.text else []),
                *(ToolOutputImage(image_url=image.data_url) for image in shown.images),
            ]

        return [
            FunctionTool(
                name="run_code",
                description=_DESCRIPTION,
                params_json_schema=_Arguments.model_json_schema(),
                on_invoke_tool=run_code,
                strict_json_schema=False,
            )
        ]
