"""Protects the JSON by which a skill's script reports to ADK through standard output."""

import json

from ..rendering import MIN_CHARS, render_text
from ..results import Result

# ADK's wrapper for a skill's script prints a shell's result, and then any files, as lines of JSON.
_SKILL_SHELL_MARK = "__shell_result__"
_SKILL_FILES_MARK = "__ADK_SKILL_GENERATED_FILES__:"


def has_lost_a_skills_result(code: str, result: Result) -> bool:
    """Returns whether the output limit has cut the line of JSON that a skill's script printed.

    ADK ignores such a line, and would then report success.
    """
    if not result.stdout_dropped:
        return False
    tail = result.stdout.rpartition(f"[... {result.stdout_dropped} bytes dropped ...]\n")[2]
    last_line_is_cut = "\n" not in tail.rstrip("\n")
    return _SKILL_SHELL_MARK in code or (_SKILL_FILES_MARK in code and last_line_is_cut)


def _with_output_cut(envelope: str, max_chars: int) -> str:
    """Cuts the two streams inside the JSON that has a shell script's result."""
    try:
        fields = json.loads(envelope)
        for stream in ("stdout", "stderr"):
            fields[stream] = render_text(fields[stream], max(max_chars // 2, MIN_CHARS))
    except (AttributeError, KeyError, RecursionError, ValueError):
        return render_text(envelope, max_chars)
    return json.dumps(fields)


def split_envelopes(code: str, output: bytes, max_chars: int) -> tuple[bytes, str]:
    """Takes out of a skill's output the lines of JSON that ADK reads, which must not be cut."""
    marks = [mark for mark in (_SKILL_SHELL_MARK, _SKILL_FILES_MARK) if mark in code]
    if not marks:
        return output, ""
    rest, envelopes = [], []
    for line in output.decode(errors="replace").split("\n"):
        if _SKILL_FILES_MARK in marks and _SKILL_FILES_MARK in line:
            before, mark, payload = line.partition(_SKILL_FILES_MARK)
            rest += [before] if before else []
            envelopes.append(f"{mark}{payload}\n")
        elif _SKILL_SHELL_MARK in marks and line.startswith(f'{{"{_SKILL_SHELL_MARK}"'):
            envelopes.append(f"{_with_output_cut(line, max_chars)}\n")
        else:
            rest.append(line)
    return "\n".join(rest).encode(), "".join(envelopes)
