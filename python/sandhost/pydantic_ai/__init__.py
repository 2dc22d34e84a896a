"""Adapts sandhost to Pydantic AI, as a workspace and as code mode."""

from .._extras import require

require("pydantic_ai.workspaces", "pydantic-ai")

from .backend import SandhostWorkspaceBackend  # noqa: E402
from .code_mode import SandhostCodeMode  # noqa: E402
from .workspace import SandhostWorkspace  # noqa: E402

__all__ = ["SandhostCodeMode", "SandhostWorkspace", "SandhostWorkspaceBackend"]
