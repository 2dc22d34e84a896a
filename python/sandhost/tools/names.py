"""Makes identifiers from the names that tools and their parameters have elsewhere."""

import keyword
import re
import unicodedata
from collections.abc import Container

# This leaves room for a suffix within the host's limit of 128.
_MAX_LENGTH = 120


def to_identifier(name: str, taken: Container[str] = ()) -> str:
    """Returns an ASCII identifier that is not in `taken`, such as get_weather for get-weather."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = re.sub(r"\W", "_", letters)[:_MAX_LENGTH] or "tool"
    stem = ("_" if stem[0].isdigit() else "") + stem + ("_" if keyword.iskeyword(stem) else "")
    identifier, count = stem, 1
    while identifier in taken:
        count += 1
        identifier = f"{stem}_{count}"
    return identifier
