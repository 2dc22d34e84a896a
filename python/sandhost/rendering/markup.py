"""Converts HTML, SVG and Markdown to compact text, and takes out the images that they embed."""

import base64
import contextlib
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from .charts import charts_in
from .cutting import abbreviate, cut
from .images import IMAGE_TYPES, Image, UnusableImageError, image_from

# The last alternative always matches, so a script that is never closed costs one pass.
_CODE = re.compile(r"<(script|style)(?=[\s>])(?![^<>]{0,500}/>).*?(?:</\1\s*>|\Z)", re.I | re.S)
_DATA_URL = re.compile(r"data:([\w.+/-]{1,80})(?:;[\w=-]{1,40})?;base64, ?([\w+/=\r\n%]*)", re.A)
_EMBEDDED = re.compile(r"embedded:(\d{1,3})\b")
_MARKDOWN_IMAGE = re.compile(r"!\[([^\[\]\n]{0,200})\]\((embedded:\d{1,3})\)")
_SPACE = re.compile(r"\s+")
_MAX_EMBEDDED = 100
_MAX_SPAN = 100
_MAX_NESTING = 2
_MAX_TAG = 1 << 15
_FEED_SIZE = 1 << 13
# An SVG of up to this size is its own best description.
_MAX_SVG_SOURCE = 2000
_BLOCKS = frozenset(
    [
        "address",
        "article",
        "aside",
        "blockquote",
        "br",
        "caption",
        "dd",
        "details",
        "div",
        "dl",
        "dt",
        "figcaption",
        "figure",
        "footer",
        "form",
        "header",
        "hr",
        "label",
        "legend",
        "main",
        "nav",
        "ol",
        "option",
        "p",
        "pre",
        "section",
        "summary",
        "table",
        "title",
        "ul",
    ]
)
_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_MEDIA = ("audio", "video", "iframe", "object", "canvas", "embed")
_PREFIXES = {"sup": "^", "sub": "_"}


@dataclass
class Content:
    """What one display gives the model."""

    text: str = ""
    images: list[Image] = field(default_factory=list)


class _Embedded:
    """The data URLs of a document, each of which is replaced by a short reference."""

    def __init__(self) -> None:
        self._items: list[tuple[str, str]] = []
        self.images: list[Image] = []

    def take_out(self, source: str) -> str:
        def replace(match: re.Match[str]) -> str:
            self._items.append((match[1].lower(), match[2].replace("%0A", "")))
            return f"embedded:{len(self._items) - 1}"

        if len(self._items) < _MAX_EMBEDDED:
            source = _DATA_URL.sub(replace, source, _MAX_EMBEDDED - len(self._items))
        return _DATA_URL.sub("embedded data", source)

    def describe(self, url: str, limit: int, depth: int) -> str:
        """Returns a few words for what `url` leads to. An image is added to `images`."""
        match = _EMBEDDED.fullmatch(url.strip())
        if not match or int(match[1]) >= len(self._items):
            return abbreviate(url, 200)
        mime_type, encoded = self._items[int(match[1])]
        # Emptying the item keeps many references to it from multiplying the work.
        self._items[int(match[1])] = mime_type, ""
        if mime_type in IMAGE_TYPES and encoded:
            try:
                self.images.append(image_from(encoded))
            except UnusableImageError as error:
                return str(error)
            return mime_type
        if mime_type in ("image/svg+xml", "text/html") and depth < _MAX_NESTING:
            with contextlib.suppress(ValueError):
                source = base64.b64decode(encoded).decode(errors="replace")
                inner = from_html(source, limit // _MAX_EMBEDDED, depth + 1)
                self.images += inner.images
                return inner.text or mime_type
        return f"{mime_type}, {len(encoded) * 3 // 4} bytes"


class _TextWriter(HTMLParser):
    """Writes a page as lines of text, with tables and headings as Markdown has them."""

    def __init__(self, embedded: _Embedded, limit: int, depth: int) -> None:
        super().__init__()
        self._embedded, self._limit, self._depth = embedded, limit, depth
        self.lines: list[str] = []
        self._pieces: list[str] = []
        self._row: list[str] | None = None
        self._span = (1, 1)
        self._is_in_cell = self._is_preformatted = self._is_in_svg = False
        # This maps a column to the number of further rows that a cell above still covers.
        self._covered: dict[int, int] = {}
        self._blank_cells_left = limit
        # What is inside this element is only for browsers that lack it.
        self._skipped_element = self._link = ""

    def end_line(self) -> None:
        if self._is_in_cell:
            self._pieces.append(" ")
            return
        line, self._pieces = "".join(self._pieces), []
        line = line.strip("\n") if self._is_preformatted else " ".join(line.split())
        if line.strip() not in ("", "-"):
            self.lines.append(line)

    def _add_blank_cells(self, row: list[str], count: int) -> None:
        count = min(count, self._blank_cells_left)
        self._blank_cells_left -= count
        row += [""] * count

    def _end_cell(self) -> None:
        row = self._row
        if not self._is_in_cell or row is None:
            return
        while self._covered.get(len(row)) and self._blank_cells_left:
            self._covered[len(row)] -= 1
            self._add_blank_cells(row, 1)
        first = len(row)
        row.append(" ".join("".join(self._pieces).split()).replace("|", r"\|"))
        self._add_blank_cells(row, self._span[0] - 1)
        self._covered.update(dict.fromkeys(range(first, len(row)), self._span[1] - 1))
        self._pieces, self._is_in_cell = [], False

    def end_row(self) -> None:
        self._end_cell()
        row, self._row = self._row, None
        while row and self._covered.get(len(row)) and self._blank_cells_left:
            self._covered[len(row)] -= 1
            self._add_blank_cells(row, 1)
        if row and any(row):
            self.lines.append(f"| {' | '.join(row)} |")

    def _start_cell(self, attributes: dict[str, str]) -> None:
        def span(name: str) -> int:
            value = attributes.get(name, "")[:4]
            return min(max(int(value), 1), _MAX_SPAN) if value.isdecimal() else 1

        self._end_cell()
        self.end_line()
        self._row = self._row or []
        self._span, self._is_in_cell = (span("colspan"), span("rowspan")), True

    def _add_resource(self, kind: str, attributes: dict[str, str]) -> None:
        url = attributes.get("src") or attributes.get("href") or attributes.get("data", "")
        words = [attributes.get("alt") or attributes.get("title", "")]
        if "srcdoc" in attributes and self._depth < _MAX_NESTING:
            words.append(from_html(attributes["srcdoc"], self._limit, self._depth + 1).text)
        words.append(self._embedded.describe(url, self._limit, self._depth))
        about = ", ".join(filter(None, words))
        self._pieces.append(f" [{kind}: {about}] " if about else f" [{kind}] ")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name.removeprefix("xlink:"): value or "" for name, value in attrs}
        if self._skipped_element:
            if tag == "source" and self._pieces[-1:] == [f" [{self._skipped_element}] "]:
                self._pieces.pop()
                self._add_resource(self._skipped_element, attributes)
        elif tag in ("td", "th"):
            self._start_cell(attributes)
        elif tag in ("tr", "table"):
            self.end_row()
            self.end_line()
            if tag == "table":
                self._covered.clear()
        elif tag in ("img", "image"):
            self._add_resource("image", attributes)
        elif tag in _MEDIA:
            self._add_resource(tag, attributes)
            self._skipped_element = "" if tag == "embed" else tag
        elif tag in ("metadata", "noscript", "template"):
            self._skipped_element = tag
        elif tag in _BLOCKS or tag in _HEADINGS or tag == "li":
            self.end_line()
            self._pieces.append(_HEADINGS.get(tag, "- " if tag == "li" else ""))
            self._is_preformatted |= tag == "pre"
        elif tag == "a" and not attributes.get("href", "#").startswith(("#", "javascript:")):
            self._link = self._embedded.describe(attributes["href"], self._limit, self._depth)
        elif tag in ("progress", "meter", "input") and attributes.get("value"):
            most = f" of {attributes['max']}" if "max" in attributes else ""
            self._pieces.append(f" [{tag}: {attributes['value']}{most}] ")
        else:
            self._is_in_svg |= tag == "svg"
            self._pieces.append(" " if tag == "tspan" else _PREFIXES.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        if self._skipped_element:
            self._skipped_element = "" if tag == self._skipped_element else self._skipped_element
        elif tag in ("td", "th"):
            self._end_cell()
        elif tag in ("tr", "table"):
            self.end_row()
        elif tag in _BLOCKS or tag in _HEADINGS or tag in ("li", "text", "desc", "svg"):
            self.end_line()
            self._is_preformatted &= tag != "pre"
            self._is_in_svg &= tag != "svg"
        elif tag == "a" and self._link:
            if self._pieces[-1:] != [self._link]:
                self._pieces.append(f" ({self._link})")
            self._link = ""

    def handle_data(self, data: str) -> None:
        if not self._skipped_element:
            self._pieces.append(data if self._is_preformatted else _SPACE.sub(" ", data))

    def handle_comment(self, data: str) -> None:
        # matplotlib draws each label as paths, and keeps its text in a comment.
        if self._is_in_svg and not self._skipped_element:
            self.end_line()
            self._pieces.append(data)
            self.end_line()

    def write(self, source: str) -> None:
        """Parses `source`, a piece at a time.

        The parser reads an unfinished tag again for each new piece, and its `close` takes quadratic
        time on many of them. A tag that stays unfinished for long is therefore dropped.
        """
        for start in range(0, len(source), _FEED_SIZE):
            try:
                self.feed(source[start : start + _FEED_SIZE])
                is_stuck = len(self.rawdata) > _MAX_TAG
            except (AssertionError, ValueError):  # The parser has met a malformed declaration.
                is_stuck = True
            if is_stuck:
                self.reset()
                self._pieces.append(" [... unreadable markup left out ...] ")
        self.handle_data(self.rawdata)
        self.reset()
        self.end_row()
        self.end_line()


def _ends_of(source: str, limit: int) -> tuple[str, str]:
    """Returns the start and the end of a page, each broken off at a table's row or at a tag."""
    half = limit // 2
    head, tail = source[:half], source[len(source) - half :]
    for tag in ("<tr", "<"):
        if tag in head[half // 2 :] and tag in tail[: half // 2]:
            return head[: head.rfind(tag)], tail[tail.find(tag) :]
    return head, tail


def from_html(source: str, limit: int, depth: int = 0) -> Content:
    """Converts a page or an SVG. No more than `limit` characters of its markup are parsed."""
    embedded = _Embedded()
    charts = charts_in(source)
    source = embedded.take_out(_CODE.sub("", source))
    writer = _TextWriter(embedded, limit, depth)
    if len(source) <= limit:
        writer.write(source)
    else:
        head, tail = _ends_of(source, limit)
        writer.write(head)
        writer.lines.append(f"[... about {len(source) - limit} characters left out ...]")
        writer.write(tail)
    return Content("\n".join([*writer.lines, *charts]), embedded.images)


def from_svg(source: str, limit: int) -> Content:
    if len(source) <= _MAX_SVG_SOURCE and "base64," not in source:
        return Content(f"[SVG image]\n{source.strip()}")
    content = from_html(source, limit)
    words = f", with the text:\n{content.text}" if content.text else ""
    content.text = f"[SVG image of {len(source)} bytes; display a PNG to see it]{words}"
    return content


def from_markdown(source: str, limit: int) -> Content:
    """Keeps Markdown as it is, except for its data URLs."""
    embedded = _Embedded()

    def describe(match: re.Match[str]) -> str:
        words = filter(None, (match[1], embedded.describe(match[2], limit, 0)))
        return f"[image: {', '.join(words)}]"

    text = _MARKDOWN_IMAGE.sub(describe, cut(embedded.take_out(source), limit))
    if "base64," in source:
        text = _EMBEDDED.sub(lambda match: embedded.describe(match[0], limit, 0), text)
    return Content(text, embedded.images)
