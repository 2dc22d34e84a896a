"""Adapts sandhost to Inspect, as the sandbox environment `sandhost` and as a tool that runs code."""

from .._extras import require

require("inspect_ai.util", "inspect")

from .code_tool import run_code  # noqa: E402
from .config import SandhostConfig  # noqa: E402
from .environment import SandhostSandboxEnvironment  # noqa: E402

__all__ = ["SandhostConfig", "SandhostSandboxEnvironment", "run_code"]
