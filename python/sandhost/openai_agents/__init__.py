"""Adapts sandhost to the OpenAI Agents SDK, as a sandbox client."""

from .._extras import require

require("agents.sandbox", "openai-agents")

from .client import SandhostSandboxClient, SandhostSandboxClientOptions  # noqa: E402
from .code_interpreter import SandhostCodeInterpreter  # noqa: E402
from .session import SandhostSandboxSession, SandhostSandboxSessionState  # noqa: E402

__all__ = [
    "SandhostCodeInterpreter",
    "SandhostSandboxClient",
    "SandhostSandboxClientOptions",
    "SandhostSandboxSession",
    "SandhostSandboxSessionState",
]
