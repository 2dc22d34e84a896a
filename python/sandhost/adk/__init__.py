"""Adapts sandhost to Google's ADK, as a code executor and as an environment for its tools."""

from .._extras import require

require("google.adk.environment", "adk")

from . import flow  # noqa: E402
from .environment import SandhostEnvironment  # noqa: E402
from .executor import SandhostCodeExecutor  # noqa: E402

flow.install()

__all__ = ["SandhostCodeExecutor", "SandhostEnvironment"]
