"""Turns a result into the text and images that a model reads. docs/rendering.md has the rules.

`sandhost mcp` runs this package alone, so it uses only the standard library. That also keeps what
sandboxed code has written away from native parsers of markup and images.
"""

from .images import Image
from .report import MAX_CHARS, MAX_IMAGES, MIN_CHARS, Rendering, render, render_changes, render_text

__all__ = [
    "MAX_CHARS",
    "MAX_IMAGES",
    "MIN_CHARS",
    "Image",
    "Rendering",
    "render",
    "render_changes",
    "render_text",
]
