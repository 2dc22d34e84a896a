"""Puts the parts of a result together, within a limit on their size."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .cutting import abbreviate, cut, ends_first, fair_limit
from .displays import content_of
from .images import Image, choose
from .markup import Content
from .terminal import clean

if TYPE_CHECKING:
    from ..results import Result

MAX_CHARS = 20_000
MAX_IMAGES = 8
# Below this, the notes on what was cut would leave no room for the output.
MIN_CHARS = 1000
_MAX_NAMED_FILES = 50
# The displays of one result share this much parsing, and each gets at least the second amount.
_MARKUP_CHARS, _MIN_MARKUP_CHARS = 600_000, 2000
_MIN_DISPLAY_CHARS = 400
_MAX_CPU_SECONDS = 2
_STATE_LOST = "the interpreter was restarted, so its variables are gone; the files remain"


@dataclass(frozen=True)
class Rendering:
    """What a model is shown of one result. The text is empty if there was nothing to say."""

    text: str
    images: list[Image] = field(default_factory=list)


def check_max_chars(max_chars: int) -> int:
    if max_chars < MIN_CHARS:
        raise ValueError(f"the limit on output is {max_chars}; make it at least {MIN_CHARS}")
    return max_chars


def _joined(parts: Iterable[str]) -> str:
    """Starts each part on a line of its own."""
    pieces: list[str] = []
    for part in filter(None, parts):
        if pieces and not pieces[-1].endswith("\n"):
            pieces.append("\n")
        pieces.append(part)
    return "".join(pieces)


def _displays(
    displays: Sequence[Mapping[str, Any]], max_chars: int
) -> tuple[list[str], list[Image]]:
    limit = max(max(_MARKUP_CHARS, 10 * max_chars) // max(len(displays), 1), _MIN_MARKUP_CHARS)
    # Only hostile displays reach this deadline. It counts CPU time, so load does not move it.
    deadline = time.thread_time() + _MAX_CPU_SECONDS
    done: dict[int, Content] = {}
    for index in ends_first(len(displays)):
        if time.thread_time() > deadline:
            left_out = len(displays) - len(done)
            done[index] = Content(f"[... {left_out} displays left out: too slow to read ...]")
            break
        done[index] = content = content_of(displays[index], limit)
        content.text = clean(content.text, max_chars)
    contents = [done[index] for index in sorted(done)]
    return [each.text for each in contents], [image for each in contents for image in each.images]


def _fit(texts: list[str], limit: int) -> str:
    """Cuts the longest texts first. If too many are left, it keeps the first and the last."""
    each = max(fair_limit([len(text) for text in texts], limit - len(texts)), _MIN_DISPLAY_CHARS)
    return cut(_joined(cut(text, each) for text in texts), limit)


def _failure(result: Result, exit_line: str) -> str:
    error = result.error
    if not error:
        return exit_line.format(result.exit_code) if result.exit_code else ""
    # A script's traceback and a compiler's words are on standard error already.
    is_printed = not result.session and bool(result.stderr)
    traceback = "" if is_printed else error.traceback.rstrip("\n")
    if error.traceback and result.status == "error":
        return traceback
    is_repeated = "\n" in error.message.strip() and error.message.strip() in result.stderr
    return _joined([traceback, error.name if is_repeated else f"{error.name}: {error.message}"])


def _quoted_if_odd(path: str) -> str:
    """Returns a path as it is or, if it could be misread, as a JSON string."""
    is_plain = path.isprintable() and path == path.strip() and '"' not in path
    return path if is_plain else json.dumps(path)


def _files(result: Result) -> str:
    written = [(file.path, file.size) for file in result.files]
    # A command's entries are the files that it wrote. A listing has neither of these two.
    if result.exit_code is not None or result.error:
        written += [(entry.path, entry.size) for entry in result.entries]
    lines = [f"wrote {_quoted_if_odd(p)} ({size} bytes)" for p, size in written[:_MAX_NAMED_FILES]]
    if len(written) > _MAX_NAMED_FILES:
        lines.append(f"and wrote {len(written) - _MAX_NAMED_FILES} more files")
    lines += [f"deleted {_quoted_if_odd(path)}" for path in result.deleted[:_MAX_NAMED_FILES]]
    if len(result.deleted) > _MAX_NAMED_FILES:
        lines.append(f"and deleted {len(result.deleted) - _MAX_NAMED_FILES} more files")
    return _joined(lines)


def render(
    result: Result,
    *,
    notes: Iterable[str] = (),
    max_chars: int = MAX_CHARS,
    max_images: int = MAX_IMAGES,
    exit_line: str = "exit code {}",
) -> Rendering:
    """Returns what a model should see of a result: at most `max_chars` of text, and images.

    `notes` are shown with the result's own warnings. `exit_line` is the wording for a non-zero
    exit code, and may be empty if the framework reports that itself.
    """
    check_max_chars(max_chars)
    texts, found = _displays(result.displays, max_chars)
    images = choose(found, max_images)
    remarks = [*notes, *result.warnings]
    if result.state_lost and not any("variables" in remark.lower() for remark in remarks):
        remarks.insert(0, _STATE_LOST)
    if len(images) < len(found):
        left_out = f"{len(found) - len(images)} of {len(found)} images are not shown"
        remarks.insert(0, f"{left_out}; display fewer at a time" if max_images else left_out)
    denials = (f"denied by policy: {denial.reason}" for denial in result.denials)
    sections = [
        [clean(result.stdout, max_chars)],
        texts,
        [clean(result.stderr, max_chars)],
        [clean(_failure(result, exit_line), max_chars)],
        [_files(result)],
        *(
            [clean(f"Note: {abbreviate(remark, max_chars)}", max_chars) for remark in kind]
            for kind in (dict.fromkeys(remarks), dict.fromkeys(denials))
        ),
    ]
    # No section can crowd out another, so a flood of output never hides the error or a warning.
    sizes = [sum(len(text) + 1 for text in section) for section in sections]
    limit = fair_limit(sizes, max_chars - len(sections))
    return Rendering(_joined(_fit(section, limit) for section in sections), images)


def render_changes(result: Result, max_chars: int = MAX_CHARS // 4) -> str:
    """Names only the files that were written or deleted, for a tool that shows them apart."""
    return cut(_files(result), max_chars)


def render_text(output: str | bytes, max_chars: int = MAX_CHARS) -> str:
    """Cleans and cuts a program's output as `render` does, for output that is in no result."""
    text = output if isinstance(output, str) else output.decode(errors="replace")
    return clean(text, check_max_chars(max_chars))
