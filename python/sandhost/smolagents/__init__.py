"""Adapts sandhost to smolagents, as a CodeAgent's executor. docs/smolagents.md introduces it."""

from .._extras import require

require("smolagents", "smolagents")

from .executor import SandhostExecutor  # noqa: E402

__all__ = ["SandhostExecutor"]
