"""Splits the values of Pillow, matplotlib, NumPy and pandas into plain parts, and joins them again.

Both the host and the sandbox run this module, with different versions of those libraries or none.
The parts are raw pixels and numbers, so no parser of a file format reads what a sandbox sends.
"""

from __future__ import annotations

import datetime
import importlib
import io
import re
import sys
import zlib
from collections.abc import Callable
from typing import Any

# Pixels are compressed, so a small message could otherwise fill the host's memory.
MAX_PIXELS = 100_000_000
# An array of one of these kinds holds no pointers, so its bytes are all there is to it.
_RAW_KINDS = "biufcmMSU"
_NULLABLE_TYPE = re.compile(r"U?Int\d+|Float\d+|boolean|string")
_ZONE_NAME = re.compile(r"(?!dateutil)[\w+-]+(/[\w+-]+)*")


def _is(value: object, module: str, name: str) -> bool:
    """Returns whether a value is of a library's class, without importing that library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _pandas() -> Any:
    return importlib.import_module("pandas")


def is_scalar(value: Any) -> bool:
    """Returns whether a value is a scalar of NumPy's for which `item` gives Python's equivalent."""
    return _is(value, "numpy", "generic") and value.dtype.char in "?bBhHiIlLqQefdFDSU"


def zone_name(zone: object) -> str | None:
    """Returns the name of a time zone of zoneinfo's or pytz's, such as Europe/Paris."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def _draw(figure: Any) -> Any:
    if not (figure.axes or figure.texts or figure.images or figure.lines or figure.artists):
        raise ValueError(
            "the figure is blank. `plt.show()` and the end of a step close the current figure, so "
            "keep yours in a variable"
        )
    picture = io.BytesIO()
    figure.savefig(picture, format="png", bbox_inches="tight")
    return importlib.import_module("PIL.Image").open(picture)


def _image_parts(image: Any) -> list[Any]:
    pixels = zlib.compress(image.tobytes(), 1)
    has_palette = image.mode in ("P", "PA")
    palette = [image.getpalette(image.palette.mode), image.palette.mode] if has_palette else None
    kept = {key: image.info[key] for key in ("transparency", "dpi") if key in image.info}
    return [image.mode, *image.size, pixels, palette, kept]


class _ImageMaker:
    """Makes the images of one message, which share MAX_PIXELS."""

    def __init__(self) -> None:
        self._pixels_left = MAX_PIXELS

    def __call__(
        self, mode: str, width: int, height: int, pixels: bytes, palette: Any, kept: dict[str, Any]
    ) -> Any:
        # Each row costs memory too, however narrow it is.
        self._pixels_left -= max(int(width), 2) * max(int(height), 1)
        if self._pixels_left < 0:
            raise ValueError(f"the images have over {MAX_PIXELS} pixels in all; make them smaller")
        raw = zlib.decompressobj().decompress(pixels, 4 * int(width) * int(height) or 1)
        image = importlib.import_module("PIL.Image").frombytes(mode, (width, height), raw)
        if palette:
            image.putpalette(*palette)
        image.info.update({key: kept[key] for key in ("transparency", "dpi") if key in kept})
        return image


def _make_array(kind: str, shape: list[int], content: bytes | list[Any]) -> Any:
    numpy = importlib.import_module("numpy")
    if isinstance(content, list):
        array = numpy.empty(len(content), object)
        for index, item in enumerate(content):
            array[index] = item
    elif numpy.dtype(kind).kind in _RAW_KINDS:
        array = numpy.frombuffer(bytearray(content), kind)
    else:
        raise ValueError("an array of that type cannot be made from bytes")
    return array.reshape(shape)


def _column_parts(column: Any) -> list[Any]:
    """Returns the kind and the parts of the values of a Series or of a flat Index."""
    dtype, values = column.dtype, column.array
    if _is(dtype, "numpy", "dtype"):
        return ["plain", column.to_numpy()]
    if _is(dtype, "pandas", "CategoricalDtype"):
        return ["category", values.codes, values.categories, bool(values.ordered)]
    if _is(dtype, "pandas", "DatetimeTZDtype"):
        zone = zone_name(dtype.tz) or dtype.tz.utcoffset(None) or datetime.timedelta()
        return ["zoned", values.tz_convert(None).to_numpy(), zone]
    # The other side infers any other type, since its pandas may not have one of that name.
    kind = dtype.name if _NULLABLE_TYPE.fullmatch(dtype.name) else "plain"
    return [kind, column.to_numpy(object)]


def _make_column(kind: str, values: Any, *details: Any) -> Any:
    pandas = _pandas()
    if kind == "category":
        return pandas.Categorical.from_codes(values, *details)
    if kind == "zoned":
        (zone,) = details
        is_named = isinstance(zone, str) and _ZONE_NAME.fullmatch(zone)
        times = pandas.DatetimeIndex(values).tz_localize("UTC")
        return times.tz_convert(zone if is_named else datetime.timezone(zone)).array
    return pandas.array(values, kind) if _NULLABLE_TYPE.fullmatch(kind) else values


def _make_index(levels: list[list[Any]], names: list[Any]) -> Any:
    columns = [_make_column(*level) for level in levels]
    if len(columns) == 1:
        return _pandas().Index(columns[0], name=names[0], tupleize_cols=False)
    return _pandas().MultiIndex.from_arrays(columns, names=names)


def _make_series(column: list[Any], index: Any, name: object) -> Any:
    return _pandas().Series(_make_column(*column), index, name=name)


def _make_frame(columns: list[list[Any]], index: Any, labels: Any) -> Any:
    made = {number: _make_column(*column) for number, column in enumerate(columns)}
    # A single value would be repeated for each row, which could fill the memory.
    if any(len(column) != len(index) or column.ndim != 1 for column in made.values()):
        raise ValueError("a column of the DataFrame is not as long as its index")
    frame = _pandas().DataFrame(made, index)
    frame.columns = labels
    return frame


def _split_pandas(value: Any, pandas: Any) -> tuple[str, list[Any]] | None:
    if isinstance(value, pandas.DataFrame):
        columns = [_column_parts(column) for _, column in value.items()]
        return "DataFrame", [columns, value.index, value.columns]
    if isinstance(value, pandas.Series):
        return "Series", [_column_parts(value), value.index, value.name]
    if isinstance(value, pandas.Index):
        levels = [_column_parts(value.get_level_values(n)) for n in range(value.nlevels)]
        return "Index", [levels, list(value.names)]
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        return "ExtensionArray", _column_parts(pandas.Series(value))
    if isinstance(value, pandas.Period):
        return "Period", [value.ordinal, value.freqstr]
    if isinstance(value, pandas.Interval):
        return "Interval", [value.left, value.right, value.closed]
    if value is pandas.NA or value is pandas.NaT:
        return "NA" if value is pandas.NA else "NaT", []
    return None


def _make_interval(left: Any, right: Any, closed: str) -> Any:
    pandas = _pandas()
    if isinstance(left, datetime.datetime):
        left, right = pandas.Timestamp(left), pandas.Timestamp(right)
    elif isinstance(left, datetime.timedelta):
        left, right = pandas.Timedelta(left), pandas.Timedelta(right)
    return pandas.Interval(left, right, closed)


def split(value: Any) -> tuple[str, list[Any]] | None:
    """Returns the tag and the parts of a library's value. A plot becomes an image."""
    if _is(value, "matplotlib.axes", "Axes"):
        value = value.figure
    if _is(value, "matplotlib.figure", "Figure"):
        value = _draw(value)
    if _is(value, "PIL.Image", "Image"):
        # An AgentImage has no pixels of its own.
        return "Image", _image_parts(value.to_raw() if hasattr(value, "to_raw") else value)
    if _is(value, "numpy", "datetime64") or _is(value, "numpy", "timedelta64"):
        return "scalar", [sys.modules["numpy"].array(value)]
    if _is(value, "numpy", "ndarray") and not _is(value, "numpy.ma", "MaskedArray"):
        if value.dtype.kind not in _RAW_KINDS + "O":
            return None
        content = list(value.flat) if value.dtype.kind == "O" else value.tobytes()
        return "ndarray", [value.dtype.str, list(value.shape), content]
    pandas = sys.modules.get("pandas")
    return _split_pandas(value, pandas) if pandas else None


def makers() -> dict[str, Callable[..., Any]]:
    """Returns what makes the value of each tag from its parts, for one message."""
    return {
        "DataFrame": _make_frame,
        "ExtensionArray": lambda *parts: _pandas().Series(_make_column(*parts)).array,
        "Image": _ImageMaker(),
        "Index": _make_index,
        "Interval": _make_interval,
        "NA": lambda: _pandas().NA,
        "NaT": lambda: _pandas().NaT,
        "Period": lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
        "Series": _make_series,
        "ndarray": _make_array,
        "scalar": lambda array: array[()],
    }
