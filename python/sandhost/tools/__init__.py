"""Functions of this process that code in a sandbox may call. docs/tools.md introduces them."""

from .prompt import describe_tools
from .tool import Tool, Tools

__all__ = ["Tool", "Tools", "describe_tools"]
