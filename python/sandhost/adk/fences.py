"""Carries the language of a code fence to the executor, which ADK gives only the code."""

from __future__ import annotations

import re
from collections.abc import Sequence

_LANGUAGES = {
    **{name: name for name in ("bash", "javascript", "typescript", "c", "cpp", "go", "rust")},
    "java": "java",
    "r": "r",
    "sh": "bash",
    "shell": "bash",
    "js": "javascript",
    "ts": "typescript",
    "c++": "cpp",
    "golang": "go",
    "rs": "rust",
}
_MARK = re.compile(r"# language: (\S+)\n")


def with_language_marked(text: str, delimiters: Sequence[tuple[str, str]]) -> str:
    """Marks the block that ADK will run, unless it is Python."""
    blocks = [
        (start, lead)
        for lead, trail in delimiters
        if (start := text.find(lead)) >= 0 and text.find(trail, start + len(lead)) >= 0
    ]
    if not blocks:
        return text
    start, lead = min(blocks, key=lambda block: block[0])
    language = _LANGUAGES.get(lead.strip("`~\n ").lower())
    at = start + len(lead)
    if not language or _MARK.match(text, at):
        return text
    return f"{text[:at]}# language: {language}\n{text[at:]}"


def split_language(code: str) -> tuple[str, str]:
    """Returns a block's language, which is empty if it is not marked, and the code without that."""
    match = _MARK.match(code)
    language = _LANGUAGES.get(match[1].lower()) if match else None
    return (language, code[match.end() :]) if match and language else ("", code)
