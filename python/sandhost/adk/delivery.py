"""Remembers which input files a sandbox has had, so that none undoes what code has done to it."""

from __future__ import annotations

import json

from ..errors import PathError, RequestError
from .attachments import UnreadableAttachmentError

# This file has a line for each input. It is in the sandbox, so it is saved along with them.
_LIST = '"$HOME/.sandhost-adk-inputs"'
READ_LIST = f"cat {_LIST}"
ADD_TO_LIST = f"cat >>{_LIST}"
# After one of these errors, the code still runs, without that file.
UNDELIVERABLE = (OSError, PathError, RequestError, UnreadableAttachmentError)


def note_on_missing(name: str, error: Exception) -> str:
    quoted = json.dumps(name, ensure_ascii=False)
    return f"the attached file {quoted} could not be put in the working folder: {error}"
