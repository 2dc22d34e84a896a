"""The program by which `sandhost mcp` uses the renderer. Each line of JSON gets one in reply.

A request may have `max_chars`, and has one of these:

    result, stdout, stderr   A result as JSON text without its bytes, and its output.
    file, offset             A file's text, and the number of characters to skip.
    listing                  Text that only needs cutting.

A reply is MCP's list of content blocks. The first line, written unasked, is an empty list.
"""

import json
import sys
from types import SimpleNamespace
from typing import Any

from .cutting import cut, find_gap, with_note
from .report import MAX_CHARS, Rendering, render

_ROOM_FOR_NOTE = 150


def _result_from(request: dict[str, Any]) -> Any:
    """Returns an object with those attributes of a Result that the renderer reads."""
    absent = {"warnings": [], "denials": [], "entries": [], "state_lost": False, "session": None}
    result = SimpleNamespace(**{**absent, **json.loads(request["result"])})
    result.stdout, result.stderr = request["stdout"], request["stderr"]
    result.error = result.error and SimpleNamespace(**result.error)
    for name in ("files", "denials", "entries"):
        setattr(result, name, [SimpleNamespace(**each) for each in getattr(result, name)])
    return result


def _page_of(text: str, offset: int, max_chars: int) -> str:
    """Returns a file's exact text from `offset` on. If it is cut, the note says how to go on."""
    if offset > len(text):
        return f"[the offset is past the end of the file, which has {len(text)} characters]"
    text = text[offset:]
    if len(text) <= max_chars:
        return text
    tail = max_chars // 10
    start, end = find_gap(text, max_chars - tail - _ROOM_FOR_NOTE, tail)
    note = f"{end - start} characters left out; to read them, give the offset {offset + start}"
    return with_note(text, start, end, note)


def _answer(request: dict[str, Any]) -> list[dict[str, str]]:
    max_chars = request.get("max_chars", MAX_CHARS)
    if "file" in request:
        return [{"type": "text", "text": _page_of(request["file"], request["offset"], max_chars)}]
    if "listing" in request:
        shown = Rendering(cut(request["listing"], max_chars))
    else:
        shown = render(_result_from(request), max_chars=max_chars)
    blocks = [
        {"type": "image", "mimeType": each.mime_type, "data": each.base64} for each in shown.images
    ]
    if shown.text or not blocks:
        blocks.insert(0, {"type": "text", "text": shown.text or "(no output)"})
    return blocks


def main() -> None:
    print("[]", flush=True)
    for line in sys.stdin.buffer:
        print(json.dumps(_answer(json.loads(line))), flush=True)
