"""Checks the images that a model is to see, without decoding them.

A model's API fails the whole request for one image that is damaged, mislabelled or too large, and
then every later request of the conversation too.
"""

import base64
import struct
import zlib
from dataclasses import dataclass, field

from .cutting import ends_first

IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")
MAX_SIDE = 8000
# In base64, one image is under 5 MB, and all of them fit in an MCP message.
MAX_IMAGE_BYTES = 3_700_000
MAX_TOTAL_BYTES = 6 << 20
_MAX_SEGMENTS = 10_000


@dataclass(frozen=True)
class Image:
    """A PNG, JPEG, WebP or GIF image."""

    mime_type: str
    content: bytes = field(repr=False)

    @property
    def base64(self) -> str:
        return base64.b64encode(self.content).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.mime_type};base64,{self.base64}"


class UnusableImageError(ValueError):
    """An image cannot be shown. The message is for the model."""


def _png_size(data: bytes) -> tuple[int, int]:
    at = 8
    kinds: set[bytes] = set()
    for _ in range(_MAX_SEGMENTS):
        length, kind = struct.unpack_from(">I4s", data, at)
        (checksum,) = struct.unpack_from(">I", data, at + 8 + length)
        if zlib.crc32(data[at + 4 : at + 8 + length]) != checksum:
            break
        if kind == b"IEND" and {b"IHDR", b"IDAT"} <= kinds:
            return struct.unpack_from(">II", data, 16)
        kinds.add(kind)
        at += length + 12
    return 0, 0


def _jpeg_size(data: bytes) -> tuple[int, int]:
    at = 2
    for _ in range(_MAX_SEGMENTS):
        marker, length = struct.unpack_from(">HH", data, at)
        if 0xFFC0 <= marker <= 0xFFC2 and data.find(b"\xff\xd9", at) > 0:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return width, height
        at += 1 if marker == 0xFFFF else length + 2
    return 0, 0


def _gif_size(data: bytes) -> tuple[int, int]:
    return struct.unpack_from("<HH", data, 6) if data.endswith(b";") else (0, 0)


def _webp_size(data: bytes) -> tuple[int, int]:
    length, kind = struct.unpack_from("<I4x4s", data, 4)
    if length + 8 > len(data):
        return 0, 0
    if kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if kind == b"VP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        return width, height
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


def _identify(data: bytes) -> tuple[str, int, int]:
    try:
        if data.startswith(b"\x89PNG\r\n\x1a\n"):
            return "image/png", *_png_size(data)
        if data.startswith(b"\xff\xd8"):
            return "image/jpeg", *_jpeg_size(data)
        if data.startswith((b"GIF87a", b"GIF89a")):
            return "image/gif", *_gif_size(data)
        if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
            return "image/webp", *_webp_size(data)
    except struct.error:
        pass
    return "", 0, 0


def image_from(encoded: object) -> Image:
    """Returns the image that base64 text holds, with its real type. Raises UnusableImageError."""
    try:
        data = base64.b64decode(encoded) if isinstance(encoded, str) else b""
    except ValueError:
        data = b""
    if len(data) > MAX_IMAGE_BYTES:
        raise UnusableImageError(
            f"an image of {len(data)} bytes is not shown, because the limit is {MAX_IMAGE_BYTES}; "
            "make it smaller, or use JPEG"
        )
    mime_type, width, height = _identify(data)
    if not width or not height:
        raise UnusableImageError("an image is not shown: it is not a whole PNG, JPEG, WebP or GIF")
    if max(width, height) > MAX_SIDE:
        raise UnusableImageError(
            f"an image of {width}x{height} pixels is not shown, because the limit is {MAX_SIDE} "
            "on each side; make it smaller"
        )
    return Image(mime_type, data)


def choose(images: list[Image], most: int) -> list[Image]:
    """Returns as many of the first and the last images as the limits allow, in their order."""
    kept: list[int] = []
    room = MAX_TOTAL_BYTES
    for index in ends_first(len(images)):
        if len(kept) < most and len(images[index].content) <= room:
            kept.append(index)
            room -= len(images[index].content)
    return [images[index] for index in sorted(kept)]
