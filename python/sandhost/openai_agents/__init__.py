"""Adapts sandhost to the OpenAI Agents SDK, as a sandbox client and as a tool that runs code."""

from .._extras import require

require("agents.sandbox", "openai-agents")

from .client import SandhostSandboxClient, SandhostSandboxClientOptions  # noqa: E402
from .code_interpreter import SandhostCodeInterpreter  # noqa: E402
from .code_tool import SandhostCodeTool  # noqa: E402
from .session import SandhostSandboxSession, SandhostSandboxSessionState  # noqa: E402

__all__ = [
    "SandhostCodeInterpreter",
    "SandhostCodeTool",
    "SandhostSandboxClient",
    "SandhostSandboxClientOptions",
    "SandhostSandboxSession",
    "SandhostSandboxSessionState",
]
