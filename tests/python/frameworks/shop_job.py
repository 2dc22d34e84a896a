"""Code that calls the tools of shop_server.py, and what it prints in any framework."""

import sys
from pathlib import Path

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("shop_server.py"))]}

CODE = """
import asyncio
async def both(): return await asyncio.gather(get_item("tea"), list_items(1))
print(asyncio.run(both()))
caption, photo = get_photo()
print(caption, photo["mimeType"], photo["data"])
try: get_item("gin")
except ToolError as error: print("there is no gin" in str(error))
"""
PRINTED = """\
[{'name': 'tea', 'price': 2.5}, [{'name': 'item 0', 'price': 0.0}]]
Tea image/png b'\\x89PNG'
True"""
SIGNATURES = [
    "async def get_item(name: str) -> Item:",
    "def list_items(count: int = 2) -> list[Item",
]
