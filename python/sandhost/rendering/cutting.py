"""Shortens text to a limit, and says what was left out."""

import re
import unicodedata
from collections.abc import Sequence

# The host's output limit writes the second kind of note.
_GAP_NOTE = re.compile(
    r"\[\.\.\. (?:about )?(\d{1,15}) (characters left out|bytes dropped) \.\.\.\]"
)
_ROOM_FOR_NOTE = 60
_JOINER = "\u200d"
_LONGEST_CLUSTER = 32


def _is_flag_half(character: str) -> bool:
    return "\U0001f1e6" <= character <= "\U0001f1ff"


def _splits_a_character(text: str, at: int) -> bool:
    """Returns whether a reader sees the code points on both sides of `at` as one character."""
    if not 0 < at < len(text):
        return False
    after = text[at]
    if _is_flag_half(after):
        start = at
        while start > 0 and _is_flag_half(text[start - 1]):
            start -= 1
        return (at - start) % 2 == 1
    return (
        _JOINER in (text[at - 1], after)
        or unicodedata.category(after).startswith("M")
        or "\U0001f3fb" <= after <= "\U0001f3ff"
    )


def _whole(text: str, at: int, step: int) -> int:
    for place in range(at, at + step * _LONGEST_CLUSTER, step):
        if not _splits_a_character(text, place):
            return place
    return at


def find_gap(text: str, head: int, tail: int) -> tuple[int, int]:
    """Returns the span to remove so that at most `head` and `tail` characters stay.

    The span is of whole lines where that costs little, and otherwise of whole characters.
    """
    start = text.rfind("\n", head * 3 // 4, head) + 1 or _whole(text, head, -1)
    earliest = len(text) - tail
    end = text.find("\n", earliest - 1, earliest + tail // 4) + 1 or _whole(text, earliest, 1)
    return start, end


def with_note(text: str, start: int, end: int, note: str) -> str:
    """Returns `text` with `note` on a line of its own, in place of a span."""
    head = text[:start]
    separator = "\n" if head and not head.endswith("\n") else ""
    return f"{head}{separator}[... {note} ...]\n{text[end:]}"


def cut(text: str, limit: int) -> str:
    """Returns `text` or, if it is longer than `limit`, its head, a note and its tail."""
    if len(text) <= limit:
        return text
    room = max(limit - _ROOM_FOR_NOTE, 0)
    start, end = find_gap(text, room // 2, room - room // 2)
    count, is_exact = end - start, True
    # An earlier cut's note may be removed here, and what it stood for still counts.
    for earlier in _GAP_NOTE.finditer(text, start, end):
        count += int(earlier[1])
        is_exact = False
    return with_note(text, start, end, f"{'' if is_exact else 'about '}{count} characters left out")


def abbreviate(text: str, limit: int) -> str:
    """Returns `text` on one line of about `limit` characters at most."""
    line = " ".join(text[: 4 * limit].split())
    is_whole = len(line) <= limit and len(text) <= 4 * limit
    return line if is_whole else line[: _whole(line, limit, -1)] + "..."


def ends_first(count: int) -> list[int]:
    """Returns the indexes of a list, from both of its ends inwards."""
    return sorted(range(count), key=lambda at: (min(at, count - 1 - at), -at))


def fair_limit(sizes: Sequence[int], total: int) -> int:
    """Returns the highest limit on each of `sizes` that keeps their sum within `total`."""
    for done, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - done)
        if size > share:
            return share
        total -= size
    return max(sizes, default=0)
