"""What an action gives back. The fields of these classes are declared in _generated.py."""

import base64
import html
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ._generated import (
    BackendReport,
    Denial,
    Entry,
    Failure,
    File,
    Load,
    PoolLevel,
    ResultFields,
    SessionInfo,
    Status,
    Sweep,
    Timing,
    Usage,
)

__all__ = [
    "BackendReport",
    "Chunk",
    "Denial",
    "Entry",
    "Failure",
    "File",
    "Load",
    "PoolLevel",
    "Result",
    "SessionInfo",
    "Status",
    "Sweep",
    "Timing",
    "Usage",
]

# Maps the MIME type of each kind of picture to its file extension.
_PICTURE_TYPES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif"}


class Chunk(NamedTuple):
    """A piece of live output. It may end in the middle of a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes


def picture_in(display: dict[str, Any]) -> tuple[str, bytes] | None:
    """Returns the MIME type and the bytes of a display's picture, if it has a valid one."""
    for mime_type in _PICTURE_TYPES:
        try:
            return mime_type, base64.b64decode(display[mime_type])
        except (KeyError, ValueError):
            continue
    return None


@dataclass(repr=False)
class Result(ResultFields):
    """How an action ended, and what it produced. docs/requests.md describes each field."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def stdout(self) -> str:
        """Standard output as text. Invalid UTF-8 becomes U+FFFD."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """Standard error as text. Invalid UTF-8 becomes U+FFFD."""
        return self.stderr_bytes.decode(errors="replace")

    @property
    def images(self) -> list[File]:
        """The pictures among the displays, named display-1.png and so on."""
        pictures = filter(None, map(picture_in, self.displays))
        return [
            File(f"display-{number}.{_PICTURE_TYPES[mime_type]}", content, mime_type)
            for number, (mime_type, content) in enumerate(pictures, 1)
        ]

    @property
    def failure_text(self) -> str:
        """Text that says why the action failed, without what standard error already says."""
        parts = []
        error = self.error
        if error and error.traceback and (self.session or not self.stderr_bytes):
            parts.append(error.traceback.rstrip("\n"))
        if error and (self.status != "error" or not error.traceback):
            parts.append(f"{error.name}: {error.message}")
        if not error and not self.ok:
            parts.append(f"The code exited with status {self.exit_code}.")
        return "\n".join(parts)

    def __repr__(self) -> str:
        shown = {
            "stdout": self.stdout,
            "stderr": self.stderr,
            "error": self.error and f"{self.error.name}: {self.error.message}",
            "displays": [list(display) for display in self.displays],
            "files": [file.path for file in self.files],
            "deleted": self.deleted,
            "warnings": self.warnings,
            "denials": [denial.reason for denial in self.denials],
        }
        texts = {name: repr(value) for name, value in shown.items() if value}
        rest = "".join(f", {n}={t if len(t) < 300 else t[:300] + '...'}" for n, t in texts.items())
        return f"Result(status={self.status!r}, exit_code={self.exit_code}{rest})"

    def _repr_html_(self) -> str:
        heading = f"{self.status} in {self.duration_ms:.1f} ms on {self.backend} ({self.isolation})"
        notes = [f"wrote {file.path} ({file.size} bytes)" for file in self.files]
        notes += [f"deleted {path}" for path in self.deleted] + self.warnings
        return "".join(
            [
                f"<div><small>{html.escape(heading)}</small>",
                _preformatted(self.stdout),
                *map(_display_as_html, self.displays),
                _preformatted(self.stderr + self.failure_text, "color:#c33"),
                _preformatted("\n".join(notes), "opacity:.7"),
                "</div>",
            ]
        )


def _preformatted(text: str, style: str = "") -> str:
    return f'<pre style="{style}">{html.escape(text)}</pre>' if text else ""


def _display_as_html(display: dict[str, Any]) -> str:
    if picture := picture_in(display):
        return f'<img src="data:{picture[0]};base64,{base64.b64encode(picture[1]).decode()}">'
    markup = display.get("text/html") or display.get("image/svg+xml")
    if not markup:
        return _preformatted(str(display.get("text/plain", "")))
    # Sandboxed code wrote this markup, so it gets no scripts, no network and no way into the page.
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    page = f'<meta http-equiv="Content-Security-Policy" content="{policy}">{markup}'
    style = "width:100%;height:20em;border:0;background:white"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'
