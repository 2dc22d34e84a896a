"""Finds the files that the user has attached to messages, and gives each a safe name."""

from __future__ import annotations

import hashlib
import logging
import mimetypes
import os
import re
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from google.adk.artifacts.artifact_util import parse_artifact_uri

if TYPE_CHECKING:
    from google.adk.events import Event
    from google.genai.types import FileData, Part

# SaveFilesAsArtifactsPlugin and `save_input_blobs_as_artifacts` leave these in place of a file.
_ARTIFACT_PLACEHOLDER = re.compile(
    r'\[Uploaded Artifact: "(.+)"\]|Uploaded file: (\S+)\. It is saved into artifacts', re.S
)
# ADK gives an artifact such a name if it does not use the file's own.
_GENERATED_NAME = re.compile(r"artifact_[\w-]+_\d+")
_MAX_NAME_BYTES = 240
# Python's own table has these only in recent releases.
_EXTENSIONS = {
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": ".pptx",
    "application/vnd.apache.parquet": ".parquet",
    "application/xml": ".xml",
    "audio/wav": ".wav",
    "image/webp": ".webp",
    "text/markdown": ".md",
}


class UnreadableAttachmentError(Exception):
    """An attachment's artifact cannot be loaded. The message is for the model."""


@dataclass
class Attachment:
    """One file of one message."""

    # This is the file's name in the working folder.
    name: str
    # This differs for each time that a file is attached, and is the same in every process.
    mark: str
    # This is the message's part that has the file or stands for it.
    part: Part | None
    content: bytes | None = None
    artifact: str = ""
    version: int | None = None

    async def load(self, context: Any) -> bytes:
        """Returns the file's content. Raises UnreadableAttachmentError."""
        if self.content is None:
            self.content = _bytes_of(await _load_artifact(context, self.artifact, self.version))
        if self.content is None:
            raise UnreadableAttachmentError("its artifact cannot be loaded")
        return self.content


def _bytes_of(part: Part | None) -> bytes | None:
    if part and part.inline_data:
        return part.inline_data.data or b""
    return part.text.encode(errors="replace") if part and part.text is not None else None


async def _ask_artifact_service(context: Any, method: str, name: str, **more: Any) -> Any:
    """Returns the service's answer on an artifact of this conversation, or None if it has none."""
    session, service = context.session, getattr(context, "artifact_service", None)
    owner = {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}
    try:
        return service and await getattr(service, method)(**owner, filename=name, **more)
    except Exception as error:  # Each service has errors of its own, and none may end the turn.
        logging.getLogger("sandhost").warning("cannot read the artifact %r: %s", name, error)
        return None


async def _load_artifact(context: Any, name: str, version: int | None) -> Part | None:
    part: Part | None = await _ask_artifact_service(context, "load_artifact", name, version=version)
    return part


def safe_name(given: str | None) -> str:
    """Returns the last part of a path as a name that any file system takes, or else nothing."""
    name = re.split(r"[/\\]", (given or "").rstrip("/\\"))[-1].strip()
    name = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|^(?=\.sandhost)", "_", name)
    stem, extension = os.path.splitext(name)
    if len(extension.encode()) > _MAX_NAME_BYTES // 4:
        stem, extension = name, ""
    room = _MAX_NAME_BYTES - len(extension.encode())
    name = stem.encode()[:room].decode(errors="ignore") + extension
    return "" if name in (".", "..") else name


def _name_of(part: Part | None, content: bytes) -> str:
    """Returns a file's own name or, if it has none, one that comes from its content and type."""
    blob = part and part.inline_data
    if name := safe_name(blob.display_name if blob else None):
        return name
    mime_type = ((blob and blob.mime_type) or "").partition(";")[0].strip().lower()
    extension = _EXTENSIONS.get(mime_type) or mimetypes.guess_extension(mime_type) or ""
    return f"attachment-{hashlib.sha256(content).hexdigest()[:8]}{extension}"


def _unused(name: str, taken: set[str]) -> str:
    stem, extension = os.path.splitext(name)
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}{extension}"
    taken.add(name)
    return name


def _without_rewound(events: list[Event]) -> list[Event]:
    kept: list[Event] = []
    for event in events:
        if target := event.actions.rewind_before_invocation_id:
            starts = (at for at, each in enumerate(kept) if each.invocation_id == target)
            del kept[next(starts, len(kept)) :]
        else:
            kept.append(event)
    return kept


def _placeholder_in(part: Part) -> str:
    match = _ARTIFACT_PLACEHOLDER.fullmatch(part.text or "")
    return (match[1] or match[2]) if match else ""


async def _version_when_attached(context: Any, message: Event, name: str) -> int | None:
    """Returns the version that the user sent. The code's edits are later versions of the name."""
    for event in context.session.events:
        parts = (event.content and event.content.parts) or []
        is_of_turn = event.invocation_id == message.invocation_id
        is_from_upload = not any(p.code_execution_result or p.function_response for p in parts)
        if is_of_turn and is_from_upload and name in event.actions.artifact_delta:
            return int(event.actions.artifact_delta[name])
    versions = await _ask_artifact_service(context, "list_artifact_versions", name) or []
    earlier = [each.version for each in versions if each.create_time <= message.timestamp]
    return max(earlier or [each.version for each in versions[:1]], default=None)


async def _artifact_behind(context: Any, link: FileData) -> tuple[str, int | None]:
    """Returns the name and version of this conversation's artifact that a link leads to, if any.

    No other link is followed, because the user could choose one that only this machine can reach.
    """
    session = context.session
    if uri := parse_artifact_uri(link.file_uri or ""):
        is_users = (uri.app_name, uri.user_id) == (session.app_name, session.user_id)
        is_ours = is_users and uri.session_id in (None, session.id)
        return (uri.filename, uri.version) if is_ours else ("", None)
    if name := link.display_name:
        for each in await _ask_artifact_service(context, "list_artifact_versions", name) or []:
            if each.canonical_uri == link.file_uri:
                return name, each.version
    return "", None


async def _attachments_of(context: Any, message: Event) -> list[Attachment]:
    parts = (message.content and message.content.parts) or []
    found: list[Attachment] = []
    placeholders = Counter(map(_placeholder_in, parts))
    for part in parts:
        if part.inline_data:
            found.append(Attachment("", "", part, part.inline_data.data or b""))
        elif name := _placeholder_in(part):
            # Files of one name in one message are that artifact's consecutive versions.
            placeholders[name] -= 1
            if (last := await _version_when_attached(context, message, name)) is not None:
                found.append(
                    Attachment("", "", part, None, name, max(last - placeholders[name], 0))
                )
        elif part.file_data and part.file_data.display_name not in set(placeholders) - {""}:
            name, version = await _artifact_behind(context, part.file_data)
            if name:
                found.append(Attachment("", "", part, None, name, version))
    named = {each.artifact for each in found}
    for name, version in message.actions.artifact_delta.items():
        if name not in named:
            found.append(Attachment("", "", None, None, name, version))

    taken: set[str] = set()
    for number, each in enumerate(found):
        name = safe_name(each.artifact.removeprefix("user:"))
        if not name or _GENERATED_NAME.fullmatch(name):
            source = (
                await _load_artifact(context, each.artifact, each.version)
                if each.artifact
                else each.part
            )
            each.content = _bytes_of(source)
            name = _name_of(source, each.content or b"")
        each.name = _unused(name, taken)
        each.mark = hashlib.sha256(f"{message.id} {number}".encode()).hexdigest()
    return found


async def find_attachments(context: Any) -> list[Attachment]:
    """Returns the files of every message that an invocation's session holds, oldest first."""
    events = getattr(getattr(context, "session", None), "events", None) or []
    messages = [event for event in _without_rewound(events) if event.author == "user"]
    return [each for message in messages for each in await _attachments_of(context, message)]


def latest(attachments: list[Attachment]) -> list[Attachment]:
    """Leaves out each file that a later one of the same name replaces."""
    return list({each.name: each for each in attachments}.values())
