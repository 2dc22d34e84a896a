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
MAX_DISPLAYS = 1000
# This holds IPython's own `display` and `clear_output`, which do the work once there is a shell.
in_ipython: dict[str, Any] = {}
has_shell = False
# Under IPython, this holds the id, the size and the fields of each display since the last cell.
shown: list[tuple[object, int, list[str]]] = []
# Once a display has been changed or cleared, the rest wait for the end of the cell.
is_revised = False
is_clear_due = False


def as_text(mime_type: str, data: object) -> str:
    """Returns `data` as a notebook stores it: as text, base64 or JSON."""
    if isinstance(data, str):
        # IPython 8 ends base64 with a newline.
        return data.rstrip("\n") if mime_type in ("image/png", "image/jpeg") else data
    if isinstance(data, (bytes, bytearray)):
        if mime_type.startswith("text/") or mime_type.endswith(("xml", "json")):
            return data.decode("utf-8", "replace")
        import binascii

        return binascii.b2a_base64(data, newline=False).decode()
    import json

    return json.dumps(data, default=str)


def send(bundle: dict[str, Any], display_id: object = None, is_update: bool = False) -> None:
    """Sends one display, given as a map from MIME type to data.

    It replaces the cell's displays that have its id. An update adds a display only if there is none.
    """
    global is_revised
    fields = []
    for mime_type, data in list(bundle.items())[:MAX_TYPES]:
        fields += [str(mime_type), as_text(str(mime_type), data)]
    size = sum(len(field.encode("utf-8", "replace")) + 2 * field.count("\0") for field in fields)
    if size > MAX_BYTES:
        return channel.send("warning", "a display was dropped: it is larger than 32 MiB")
    if not fields:
        return None
    if is_clear_due and not is_update:
        clear(False)
    entry, is_replaced = (display_id, size, fields), False
    for at, old in enumerate(shown if display_id is not None else ()):
        if old[0] == display_id:
            shown[at] = entry
            is_revised = is_replaced = True
    if is_update and is_replaced:
        return None
    if has_shell and len(shown) < MAX_DISPLAYS and size + sum(e[1] for e in shown) <= MAX_BYTES:
        shown.append(entry)
    elif is_revised:
        channel.send(
            "warning", "a display was dropped: a run returns at most 1000, and 32 MiB in all"
        )
    return None if is_revised else channel.send("display", *fields)


def clear(waits: bool) -> None:
    """Withdraws the cell's displays, now or when the next one comes."""
    global is_revised, is_clear_due
    is_clear_due = waits
    if shown and not waits:
        is_revised = True
        shown.clear()


def end_cell() -> None:
    """Sends the displays as they finally are, if any has been changed or cleared."""
    global shown, is_revised, is_clear_due
    final, was_revised = shown, is_revised
    shown, is_revised, is_clear_due = [], False, False
    if was_revised:
        channel.send("withdraw")
        for _, _, fields in final:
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


def display(*values: Any, raw: bool = False, **options: object) -> Any:
    """Adds each value to the result's displays."""
    if has_shell:
        return in_ipython["display"](*values, raw=raw, **options)
    for value in values:
        send(value if raw else bundle_of(value))
    return None


def clear_output(wait: bool = False) -> None:
    if has_shell:
        in_ipython["clear_output"](wait)
    sys.stdout.flush()


def capture_pil(module: Any) -> None:
    """Makes `Image.show` add a display."""
    module.Image.show = lambda image, *_, **__: display(image)


def capture_plotly(module: Any) -> None:
    """Makes plotly's `show` add a display where it would open a browser, or fail without nbformat."""
    real_show = module.show

    def show(fig: Any, renderer: Any = None, validate: bool = True, **options: Any) -> None:
        if (renderer or module.renderers.default or "browser") != "browser":
            real_show(fig, renderer, validate, **options)
        else:
            text = sys.modules["plotly.io"].to_json(fig, validate)
            send({"application/vnd.plotly.v1+json": text})

    module.show = show
    # Plotly reads only the version.
    module.nbformat = module.nbformat or type("nbformat", (), {"__version__": "5.0"})


def capture_ipython(module: Any) -> None:
    """Makes IPython's own `display` add a display where there is no shell, as in a script."""
    in_ipython.update(vars(module))
    module.display, module.clear_output = display, clear_output
