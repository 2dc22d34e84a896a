"""Sends values to the host as MIME bundles, the way that a notebook displays them."""

import sys

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "application/pdf": "_repr_pdf_",
    "image/jpeg": "_repr_jpeg_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
PLAIN_TYPES = (int, float, str, bytes, bool)
# The guest treats a longer message, or one with more fields, as corrupt.
MAX_BYTES = (32 << 20) - 4096
MAX_TYPES = 64


def as_text(mime_type: str, data: object) -> str:
    """Returns `data` as a notebook stores it: as text, base64 or JSON."""
    if isinstance(data, str):
        return data
    if isinstance(data, (bytes, bytearray)):
        if mime_type.startswith("text/") or mime_type.endswith(("xml", "json")):
            return data.decode("utf-8", "replace")
        import binascii

        return binascii.b2a_base64(data, newline=False).decode()
    import json

    return json.dumps(data, default=str)


def send(bundle: dict[str, Any]) -> None:
    """Sends one display, given as a map from MIME type to data."""
    fields = []
    for mime_type, data in list(bundle.items())[:MAX_TYPES]:
        fields += [str(mime_type), as_text(str(mime_type), data)]
    if (
        sum(len(field.encode("utf-8", "replace")) + 2 * field.count("\0") for field in fields)
        > MAX_BYTES
    ):
        channel.send("warning", "a display was dropped: it is larger than 32 MiB")
    elif fields:
        channel.send("display", *fields)


def call_repr(value: object, method: str, **arguments: object) -> Any:
    """Returns the result of a `_repr_*_` method without its metadata, or None.

    A method that fails gives a warning, and the value's other formats are still shown.
    """
    try:
        function = getattr(value, method, None)
        data = function(**arguments) if callable(function) else None
    except NotImplementedError:
        return None
    except Exception as error:
        channel.send("warning", f"{type(value).__name__}.{method} failed: {error!r}")
        return None
    return data[0] if isinstance(data, tuple) and len(data) == 2 else data


def has_every_attribute(value: object) -> bool:
    """Returns whether `value` claims any attribute, as a mock or a proxy does."""
    try:
        return hasattr(value, "_no_object_has_this_attribute_")
    except Exception:
        return True


def bundle_of(value: object) -> dict[str, Any]:
    """Returns every representation of `value`, by MIME type."""
    if type(value) in PLAIN_TYPES:
        return {"text/plain": repr(value)}
    from . import plots, pretty

    bundle = {"text/plain": pretty.render(value)}
    if plots.is_figure(value):
        return {**bundle, **plots.render_png(value)}
    if isinstance(value, type) or has_every_attribute(value):
        return bundle
    offered = call_repr(value, "_repr_mimebundle_", include=None, exclude=None)
    if isinstance(offered, dict):
        bundle.update(offered)
    for mime_type, method in METHODS.items():
        data = None if mime_type in bundle else call_repr(value, method)
        if data is not None:
            bundle[mime_type] = data
    return bundle


def display(*values: Any, raw: bool = False, **_: object) -> None:
    """Adds each value to the result's displays."""
    for value in values:
        send(value if raw else bundle_of(value))


def capture_pil(module: Any) -> None:
    """Makes `Image.show` add a display."""
    module.Image.show = lambda image, *_, **__: display(image)


def capture_ipython(module: Any) -> None:
    """Makes IPython's own `display` add a display."""
    module.display = display
    module.clear_output = lambda *_, **__: sys.stdout.flush()
