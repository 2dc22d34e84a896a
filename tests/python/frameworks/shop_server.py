"""An MCP server on standard input and output, whose tools give each kind of result."""

import os

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")
refunds = []


class Item(BaseModel):
    name: str
    price: float


@server.tool(name="get-item")
def get_item(name: str) -> Item:
    """Looks up an item."""
    if name != "tea":
        raise ToolError(f"there is no {name}")
    return Item(name=name, price=2.5)


@server.tool()
def list_items(count: int = 2) -> list[Item]:
    return [Item(name=f"item {n}", price=n) for n in range(count)]


@server.tool(structured_output=False)
def get_photo():
    return ["Tea", Image(data=b"\x89PNG", format="png")]


@server.tool()
def refund(order: int) -> list[int]:
    refunds.append(order)
    return refunds


@server.tool()
def get_pid() -> int:
    return os.getpid()


if __name__ == "__main__":
    server.run()
