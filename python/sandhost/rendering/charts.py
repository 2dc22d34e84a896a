"""Describes in words the charts that only a browser could draw: plotly, Vega and Bokeh.

Their specifications come from sandboxed code, so any part may be missing or of the wrong type.
"""

import base64
import json
import math
import re
import struct
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from .cutting import abbreviate

_MAX_PARTS = 20
_MAX_LISTED = 24
_MAX_DEPTH = 3
_MAX_VISITED = 20_000
# These are the struct module's codes for the types of plotly's and Bokeh's binary arrays.
_ARRAY_CODES = {
    **dict.fromkeys(("i1", "int8"), "b"),
    **dict.fromkeys(("u1", "u1c", "uint8", "bool"), "B"),
    **dict.fromkeys(("i2", "int16"), "h"),
    **dict.fromkeys(("u2", "uint16"), "H"),
    **dict.fromkeys(("i4", "int32"), "i"),
    **dict.fromkeys(("u4", "uint32"), "I"),
    **dict.fromkeys(("f4", "float32"), "f"),
    **dict.fromkeys(("f8", "float64"), "d"),
}
_MAX_RANGED = 1_000_000
_PLOTLY_CALL = re.compile(r'Plotly\.newPlot\(\s*"[^"]{0,200}",\s*(?=\[)')
_VEGA_SPEC = re.compile(r'(?:\}\)\(|\bspec = )(?=\{")')
_BOKEH_DOCUMENT = re.compile(r"\bdocs_json = '?(?=\{)")
_MAX_EMBEDDED_JSON = 8 << 20
# These parts of a plotly trace are about its looks.
_STYLE_KEYS = frozenset(("domain", "colorscale", "hovertemplate", "font", "line"))


def _dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _word(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, (dict, list)):
        return "..."
    return "null" if value is None else abbreviate(str(value), 100)


def _title(value: object) -> str:
    text = value.get("text") if isinstance(value, dict) else value
    if isinstance(text, list):
        text = " ".join(map(_word, text[:5]))
    return f' "{abbreviate(text, 300)}"' if text and isinstance(text, str) else ""


def _unpack(encoded: object, dtype: object) -> Sequence[Any] | None:
    code = _ARRAY_CODES.get(dtype) if isinstance(dtype, str) else None
    if not code or not isinstance(encoded, str):
        return None
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return None
    # A view makes no object for each number.
    view: Any = memoryview(data)[: len(data) - len(data) % struct.calcsize(code)]
    numbers: Sequence[Any] = view.cast(code)
    return numbers


def _values(items: Sequence[Any], depth: int = 0) -> str:
    """Lists short data in full. Of long data, it gives the ends, the count and the range."""

    def words(part: Sequence[Any]) -> str:
        return ", ".join(
            f"[{_values(each, 1)}]" if isinstance(each, list) and not depth else _word(each)
            for each in part
        )

    if len(items) <= _MAX_LISTED:
        return words(items)
    facts = f"{len(items)} values"
    if len(items) <= _MAX_RANGED:
        numbers = [n for n in items if type(n) is int or (type(n) is float and math.isfinite(n))]
        if numbers:
            facts += f", min {_word(min(numbers))}, max {_word(max(numbers))}"
    return f"{words(items[:6])}, ..., {words(items[-3:])} ({facts})"


def _plotly_arrays(part: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[str]:
    for key, value in islice(part.items(), 100):
        name = prefix + _word(key)
        if key in _STYLE_KEYS:
            continue
        if isinstance(value, dict) and "bdata" in value:
            shape = f" (shape {_word(value['shape'])})" if "shape" in value else ""
            numbers = _unpack(value["bdata"], value.get("dtype"))
            yield f"{name}{shape}: {'unreadable' if numbers is None else _values(numbers)}"
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            for each in value[: _MAX_PARTS if depth == 0 else 0]:
                label = _word(_dict(each).get("label", name))
                yield from _plotly_arrays(_dict(each), f"{label}.", _MAX_DEPTH)
        elif isinstance(value, list):
            yield f"{name}: {_values(value)}"
        elif isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _plotly_arrays(value, f"{name}.", depth + 1)
        elif key in ("value", "text") and value != "":
            yield f"{name}: {_word(value)}"


def _and_more(items: Sequence[Any], what: str) -> list[str]:
    return [f"and {len(items) - _MAX_PARTS} more {what}"] if len(items) > _MAX_PARTS else []


def describe_plotly(figure: object) -> str:
    layout, traces = _dict(_dict(figure).get("layout")), _list(_dict(figure).get("data"))
    lines = [f"[plotly figure{_title(layout.get('title'))}]"]
    axes = [
        f"{_word(name)}{title}{' (log)' if axis.get('type') == 'log' else ''}"
        for name, axis in islice(layout.items(), 100)
        if "axis" in name and (title := _title(_dict(axis).get("title")))
    ]
    if axes:
        lines.append(", ".join(axes))
    if labels := "".join(map(_title, _list(layout.get("annotations"))[:_MAX_PARTS])):
        lines.append(f"annotations:{labels}")
    for trace in map(_dict, traces[:_MAX_PARTS]):
        mode = f" ({_word(trace['mode'])})" if "mode" in trace else ""
        lines.append(f"{_word(trace.get('type', 'scatter'))}{mode}{_title(trace.get('name'))}")
        lines += [f"  {line}" for line in islice(_plotly_arrays(trace), _MAX_PARTS)]
    lines += _and_more(traces, "traces")
    if frames := _list(_dict(figure).get("frames")):
        lines.append(f"animated, with {len(frames)} frames")
    return "\n".join(lines)


def _objects_in(root: object, skipped: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yields the objects in a JSON value, in document order, and stops after a bounded number."""
    pending = [root]
    for _ in range(_MAX_VISITED):
        if not pending:
            return
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            children = [each for key, each in islice(value.items(), 100) if key not in skipped]
        else:
            children = _list(value)[:100]
        pending += [each for each in reversed(children) if isinstance(each, (dict, list))]


def _vega_channel(name: str, channel: dict[str, Any]) -> str:
    field = _word(channel.get("field", channel.get("value", "")))
    for step in ("timeUnit", "aggregate"):
        if step in channel:
            field = f"{_word(channel[step])}({field})"
    binned = " (binned)" if channel.get("bin") else ""
    return f"{_word(name)}={field}{binned}{_title(channel.get('title'))}" if field else ""


def _vega_table(rows: list[Any]) -> list[str]:
    names = list(_dict(rows[0]))
    if not names:
        return [f"data: {_values(rows)}"]
    # Only a small table is read once for each column.
    is_small = len(rows) <= _MAX_RANGED // _MAX_PARTS
    return [
        f"data: {len(rows)} rows" + ("" if is_small else f", of which the first {_MAX_LISTED} are"),
        *(
            f"  {_word(name)}: "
            + _values([_dict(row).get(name) for row in (rows if is_small else rows[:_MAX_LISTED])])
            for name in names[:_MAX_PARTS]
        ),
        *_and_more(names, "columns"),
    ]


def describe_vega(spec: object) -> str:
    """Describes a Vega-Lite or a Vega chart."""
    kind = "Vega" if "marks" in _dict(spec) else "Vega-Lite"
    lines = [f"[{kind} chart{_title(_dict(spec).get('title'))}]"]
    tables = list(islice(_dict(_dict(spec).get("datasets")).values(), _MAX_PARTS))
    for view in _objects_in(spec, ("datasets", "values", "config", "encoding", "encode")):
        mark = view.get("mark") or ("encode" in view and view.get("type"))
        encoding = _dict(view.get("encoding") or _dict(view.get("encode")).get("enter"))
        if mark or encoding:
            channels = (_vega_channel(k, _dict(v)) for k, v in islice(encoding.items(), _MAX_PARTS))
            name = _word(_dict(mark).get("type", mark) or "all layers")
            title = "" if view is spec else _title(view.get("title"))
            lines.append(f"{name}{title}: {', '.join(filter(None, channels))}")
        if "values" in view:
            tables.append(view["values"])
        if "url" in view:
            lines.append(f"data: {_word(view['url'])}")
    lines[_MAX_PARTS:] = _and_more(lines, "views")
    for rows in islice(filter(None, map(_list, tables)), 5):
        lines += _vega_table(rows)
    return "\n".join(lines)


def describe_bokeh(document: object) -> str:
    lines = ["[Bokeh figure]"]
    for model in _objects_in(document, ("toolbar", "entries")):
        name, attributes = model.get("name"), _dict(model.get("attributes"))
        if name == "Title" and (title := _title(attributes)):
            lines.append(f"title{title}")
        elif label := _title(attributes.get("axis_label")):
            lines.append(f"axis{label}")
        elif name == "GlyphRenderer":
            lines.append(_word(_dict(attributes.get("glyph")).get("name")))
        elif name == "ColumnDataSource":
            for entry in _list(_dict(attributes.get("data")).get("entries"))[:_MAX_PARTS]:
                key, column = (*_list(entry)[:2], None, None)[:2]
                array = _dict(column).get("array", column)
                values = _unpack(_dict(array).get("data"), _dict(column).get("dtype"))
                lines.append(f"  {_word(key)}: {_values(values or _list(array))}")
    return "\n".join(lines)


def charts_in(source: str) -> list[str]:
    """Describes the charts that a page's scripts would draw."""
    decode = json.JSONDecoder().raw_decode
    found = []
    room = _MAX_EMBEDDED_JSON
    for pattern, sign, name in (
        (_PLOTLY_CALL, "Plotly.newPlot(", "plotly figure"),
        (_VEGA_SPEC, "vega.github.io/schema/vega", "Vega chart"),
        (_BOKEH_DOCUMENT, "docs_json", "Bokeh figure"),
    ):
        for match in islice(pattern.finditer(source) if sign in source else (), _MAX_PARTS):
            rest = source[match.end() : match.end() + room]
            try:
                spec, end = decode(rest)
                if pattern is _PLOTLY_CALL:
                    layout = rest[end:].lstrip(", \n")
                    spec = {"data": spec, "layout": decode(layout)[0] if layout[:1] == "{" else {}}
            except (ValueError, RecursionError):
                found.append(f"[{name} that is too large to describe, or is damaged]")
                break
            room -= end
            if pattern is _PLOTLY_CALL:
                found.append(describe_plotly(spec))
            elif pattern is _BOKEH_DOCUMENT:
                found.append(describe_bokeh(spec))
            elif "$schema" in spec:
                found.append(describe_vega(spec))
    return found
