"""Reduces a program's output to the text that would stay on a terminal."""

import re

from .cutting import cut

# Every pattern here takes linear time, because sandboxed code chooses the input.
# This matches every escape sequence but those that move the cursor up or to the line's start, or
# that erase the whole line.
_IGNORED_SEQUENCE = re.compile(
    r"\x1b(?!\[(?:\d{0,4}[AF]|[01]?G|2K))"
    r"(?:\[[0-?]*[ -/]*[@-~]|[\]P_^][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?"
)
_TO_LINE_START = re.compile(r"\x1b\[(?:[01]?G)")
_RETURNS = re.compile(r"\r\r+")
_OVERWRITTEN = re.compile(r"(?<=[\r\n])[^\r\n\x1b]*\r(?=[^\r\n\x1b])")
_MOVEMENT = re.compile(r"([\r\n]|\x08+|\x1b\[\d{0,4}[AFK])")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_MAX_SCANNED = 4 << 20
_MAX_REPLAYED = 1 << 18


def _replay(text: str) -> str:
    """Follows the cursor. Text that is written from the start of a line replaces that line."""
    rows: list[list[str]] = [[]]
    row, is_at_start = 0, True
    for piece in filter(None, _MOVEMENT.split(text)):
        if piece == "\n":
            row, is_at_start = row + 1, True
            if row == len(rows):
                rows.append([])
        elif piece == "\r":
            is_at_start = True
        elif piece[0] == "\b":
            del rows[row][-len(piece) :]
        elif piece == "\x1b[2K":
            rows[row].clear()
        elif piece[0] == "\x1b" and piece[-1] in "AF" and _MOVEMENT.fullmatch(piece):
            row = max(row - int(piece[2:-1] or 1), 0)
        else:
            if is_at_start:
                rows[row].clear()
            rows[row] += piece
            is_at_start = False
    return "\n".join(map("".join, rows))


def _visible(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code >= 0xD800:
        return "\ufffd"
    return "" if code == 7 else f"\\x{code:02x}"


def clean(text: str, limit: int) -> str:
    """Removes colours and what was overwritten, and cuts the rest to `limit` characters."""
    text = cut(text, max(_MAX_SCANNED, 2 * limit))
    text = _TO_LINE_START.sub("\r", _IGNORED_SEQUENCE.sub("", text))
    text = _RETURNS.sub("\r", text).replace("\r\n", "\n")
    if "\r" in text or "\b" in text or "\x1b" in text:
        text = _replay(cut(_OVERWRITTEN.sub("", text), max(_MAX_REPLAYED, 2 * limit)))
    return cut(_UNPRINTABLE.sub(_visible, cut(text, limit)), limit)
