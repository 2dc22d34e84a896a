"""The building blocks of the tables and annotations in _generated.py."""

import datetime
import os
from typing import Literal, NamedTuple

# Content for a file or for standard input. Text is encoded as UTF-8.
Data = str | bytes | bytearray | memoryview
PathLike = str | os.PathLike[str]
# A duration. A number is in seconds, and text is like "1m30s".
Time = float | str | datetime.timedelta


class FieldInfo(NamedTuple):
    """Describes one field of an action or a record. `describe_api` in text.hpp lists the types."""

    # The name in Python, which is nearly always the name in JSON and in the proto.
    attribute: str
    type: str
    # The name of the record or enum, for those two types.
    of: str = ""
    is_list: bool = False
    # Whether the field's bytes may be sent as the action's streamed input instead.
    is_upload: bool = False


class ErrorInfo(NamedTuple):
    """A row of the table of errors. error_code.hpp describes the columns."""

    status: Literal[
        "error", "timeout", "out_of_memory", "cancelled", "rejected", "unavailable", "lost"
    ]
    retry: Literal["nothing", "same_backend", "other_server"]
    # The name of a class in sandhost.errors, or the name of an errno.
    exception: str
