"""Adapts sandhost to LangChain's Deep Agents, as a sandbox backend and as a tool that runs code."""

from .._extras import require

require("deepagents.backends.sandbox", "deepagents")

from .middleware import SandhostCodeMiddleware  # noqa: E402
from .sandbox import SandhostSandbox  # noqa: E402

__all__ = ["SandhostCodeMiddleware", "SandhostSandbox"]
