"""Chooses, among the forms in a display's MIME bundle, the one that tells a model the most."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .charts import charts_in, describe_plotly, describe_vega
from .cutting import abbreviate
from .images import IMAGE_TYPES, UnusableImageError, image_from
from .markup import Content, from_html, from_markdown, from_svg

# This matches a repr that only names the value, such as `<a.B object at 0x1>` or `a.B(...)`.
_PLACEHOLDER = re.compile(
    r"\s*(?:<[^\n]{1,300}>\s*|[\w.]+\(\.\.\.\)\s*|<Vega[^\n]*>\s+If you see this message.*)", re.S
)
_CLASS_NAME = re.compile(r"<(?:[\w<>]+\.)*(\w+)")
_VEGA_TYPE = re.compile(r"application/vnd\.vega(?:lite)?\.v\d+[+.]json")
# These types only tell a notebook's page to load a library or to attach a widget.
_FOR_THE_PAGE = re.compile(
    r"application/vnd\.(?:jupyter\.widget|bokehjs_|holoviews_)|(?:application|text)/javascript"
)
_TEXT_TYPE = re.compile(r"text/.*|.*[+/](?:xml|yaml|toml|sql)")
_MAX_SCRIPT = 300


def _parsed(value: object) -> object:
    """Returns a JSON type's data. It is still text if the host could not parse it, as with NaN."""
    try:
        return json.loads(value) if isinstance(value, str) and len(value) < 8 << 20 else value
    except (ValueError, RecursionError):
        return value


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (ValueError, RecursionError):
        return "[JSON that is nested too deeply to show]"


def _describe_binary(mime_type: str, encoded: str) -> str:
    size = len(encoded.rstrip("=\n")) * 3 // 4
    pages = ""
    if mime_type == "application/pdf":
        try:
            count = len(re.findall(rb"/Type\s?/Page\b", base64.b64decode(encoded)))
        except ValueError:
            count = 0
        pages = f", {count} page{'s' * (count > 1)}" if count else ""
    return (
        f"[{abbreviate(mime_type, 100)}, {size} bytes{pages}, which cannot be shown here; "
        "write it to a file to keep it]"
    )


def _candidates(bundle: Mapping[str, Any], plain: str, limit: int) -> Iterator[Content]:
    """Yields the forms of a display that has no usable image, best first."""
    for mime_type, data in bundle.items():
        if mime_type == "application/vnd.plotly.v1+json" or _VEGA_TYPE.fullmatch(mime_type):
            describe = describe_plotly if "plotly" in mime_type else describe_vega
            if isinstance(spec := _parsed(data), dict):
                yield Content(describe(spec))
    page = _as_text(bundle.get("text/html", ""))
    if "text/markdown" in bundle:
        yield from_markdown(_as_text(bundle["text/markdown"]), limit)
    # A table's own text is shorter than its HTML, and has the same cells. Any other page may say
    # more than a brief repr does, so it comes first unless the repr has several lines.
    is_plain_useful = not _PLACEHOLDER.fullmatch(plain)
    if is_plain_useful and "\n" in plain.strip() and "data:image/" not in page:
        yield Content(plain)
    if page:
        yield from_html(page, limit)
    if "image/svg+xml" in bundle:
        yield from_svg(_as_text(bundle["image/svg+xml"]), limit)
    rest = {
        mime_type: data
        for mime_type, data in bundle.items()
        if mime_type not in ("text/plain", "text/html", *IMAGE_TYPES)
        and not _FOR_THE_PAGE.match(mime_type)
    }
    if is_plain_useful and "text/latex" in rest and plain.strip():
        # A formula's plain form is what code would be written with, and its LaTeX may say more.
        latex = _as_text(rest["text/latex"])
        yield Content(
            plain
            if latex.strip("$ ").removeprefix("\\displaystyle ") == plain
            else f"{plain}\n{latex}"
        )
    for mime_type, data in rest.items():
        if mime_type.endswith("json") or _TEXT_TYPE.fullmatch(mime_type):
            yield Content(_as_text(data))
    if is_plain_useful:
        yield Content(plain)
    for mime_type, data in rest.items():
        if data:
            yield Content(_describe_binary(mime_type, _as_text(data)))


def _last_resort(bundle: Mapping[str, Any], plain: str) -> str:
    """Describes a display that has neither text nor an image."""
    script = _as_text(bundle.get("application/javascript") or bundle.get("text/javascript", ""))
    if charts := charts_in(script):
        return "\n".join(charts)
    name = match[1] if (match := _CLASS_NAME.match(plain[:300])) else ""
    if any(mime_type.startswith("application/vnd.jupyter.widget") for mime_type in bundle):
        return f"[{name or 'an'} interactive widget, which only a notebook can show]"
    if len(bundle) == 1 and "text/plain" in bundle:
        return f"[an empty {name}]" if plain.startswith("<IPython.core.display.") else plain
    if not plain:
        # Libraries send such displays only to prepare a notebook's page.
        return ""
    if script:
        return f"[JavaScript, which was not run: {abbreviate(script, _MAX_SCRIPT)}]"
    markup = abbreviate(_as_text(bundle.get("text/html", "")), _MAX_SCRIPT)
    return f"[{name or 'a display'} with no text{': ' * bool(markup)}{markup}]"


def content_of(bundle: Mapping[str, Any], limit: int) -> Content:
    """Returns a display's text and images. `limit` bounds how much markup is parsed."""
    problem = ""
    for mime_type in IMAGE_TYPES:
        if mime_type in bundle:
            try:
                return Content(images=[image_from(bundle[mime_type])])
            except UnusableImageError as error:
                problem = f"[{error}]"
    plain = _as_text(bundle.get("text/plain", ""))
    for content in _candidates(bundle, plain, limit):
        if content.text.strip() or content.images:
            content.text = f"{problem}\n{content.text}" if problem else content.text
            return content
    return Content(problem or _last_resort(bundle, plain))
