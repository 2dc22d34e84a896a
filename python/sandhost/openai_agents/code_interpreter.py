"""A capability that lets a sandbox agent run cells, and see their values and plots."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from agents import Tool
from agents.sandbox.capabilities import Capability
from pydantic import Field, PrivateAttr

from .._actions import bad_request
from .._adapter import RUN_CODE_TEXT
from ..rendering import MAX_IMAGES
from .run_code import CodeMode, RunCodeTool
from .session import SandhostSandboxSession
from .tool_calls import OnApproval
from .toolsets import ToolSource


class SandhostCodeInterpreter(Capability):
    """Gives the agent the tool `run_code`. Set `max_images` to 0 for a model that takes none.

    `tools`, `tool_limits` and `on_approval` are as for SandhostCodeTool.
    """

    type: Literal["sandhost_code_interpreter"] = "sandhost_code_interpreter"
    max_images: int = Field(default=MAX_IMAGES, ge=0)

    # The SDK copies a capability's fields for each run, which would break a server's connection.
    _mode: CodeMode = PrivateAttr()

    def __init__(
        self,
        *,
        tools: Iterable[ToolSource] = (),
        tool_limits: Mapping[str, float | str] | None = None,
        on_approval: OnApproval | None = None,
        **fields: Any,
    ) -> None:
        super().__init__(**fields)
        self._mode = CodeMode.of(tools, tool_limits, on_approval)

    def tools(self) -> list[Tool]:
        session = getattr(self.session, "_inner", self.session)
        if not isinstance(session, SandhostSandboxSession):
            raise bad_request("SandhostCodeInterpreter needs a session of a SandhostSandboxClient")
        if self.run_as:
            raise bad_request("sandhost runs everything as one user; leave `run_as` out")
        return [
            RunCodeTool(
                RUN_CODE_TEXT,
                lambda _, code, options: session.run_cell(code, options, self.max_images),
                self._mode,
            )
        ]
