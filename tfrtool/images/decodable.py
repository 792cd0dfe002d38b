"""Decides whether an image file decodes, as `tf.io.decode_image` would, without TensorFlow.

Pillow decodes JPEG, WebP and TIFF. PNG and GIF go to libpng and giflib, which TensorFlow uses too, through imagecodecs:
Pillow overlooks some damage in them, and refuses some that does no harm. All of these release the GIL.

Two types of damaged image fail here although TensorFlow sometimes decodes them: a JPEG that has lost only its end
marker, and a WebP whose chunk headers are wrong. TensorFlow can't decode a TIFF, a lossless JPEG, or a BMP that is
compressed, has bytes after its last row, or has other than 8, 24 or 32 bits a pixel.
"""

from __future__ import annotations

import io
import logging
import re
import struct
from importlib import import_module
from typing import Any, NamedTuple

from tfrtool.containers.tfrecord.foreign import IMAGES
from tfrtool.errors import UsageError
from tfrtool.images.boxes import Size
from tfrtool.types import image_layout
from tfrtool.types.codecs import image_libraries, missing_decoder

MAX_PIXELS = 178_956_970  # Pillow's own limit. A small file can state a size that would take all memory to decode.
NOT_CHECKED = "not checked, because"  # Marks a message about an image or a box that may well be sound.

# TensorFlow takes more for an image than `IMAGES` does, which has to tell images from any other bytes.
_SIGNATURES = IMAGES | {"GIF": b"GIF8", "BMP": b"BM", "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL "}
_PILLOW_PLUGINS = {"JPEG": "Jpeg", "WebP": "WebP", "TIFF": "Tiff", "BMP": "Bmp", "GIF": "Gif"}
_TOO_LARGE = f"was {NOT_CHECKED} it has over {MAX_PIXELS:,} pixels"

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # Or libpng's remarks go to standard error.


class Verdict(NamedTuple):
    """What became of one image file. It decodes, here and in TensorFlow, if it has none of the three reasons."""

    format: str
    size: Size | None = None
    error: str | None = None  # Why the image can't be decoded.
    # These two are the rest of a sentence that starts with "the image".
    unchecked: str | None = None  # Why it was not decoded to its end.
    refused_by_tensorflow: str | None = None


def format_of(data: bytes) -> str | None:
    """The format of bytes that are meant to be an image, or None if they start like no image."""
    return next((name for name, magic in _SIGNATURES.items() if re.match(magic, data, re.DOTALL)), None)


def _opened(format_: str, data: bytes) -> Any:
    """Have Pillow read a file's header. Unlike `Image.open`, this takes an image of any size."""
    plugin = _PILLOW_PLUGINS[format_]
    try:
        return getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")(io.BytesIO(data))
    except (OSError, SyntaxError, struct.error) as error:
        raise ValueError(f"it is damaged, cut short or of an unusual type ({error})") from None


def size_of(format_: str, data: bytes) -> Size:
    """Read an image's width and height from its header. A broken header can raise any exception."""
    return image_layout.png_size(data) if format_ == "PNG" else _opened(format_, data).size


def tensorflow_warning(format_: str, data: bytes) -> str | None:
    """If TensorFlow can't decode even a sound image of this type, say why, to follow the words "the image"."""
    reason = None
    if format_ == "TIFF":
        reason = "it has no decoder for TIFF"
    elif format_ == "JPEG" and image_layout.is_lossless_jpeg(data):
        reason = "it has no decoder for lossless JPEG"
    elif format_ == "BMP":
        try:
            image_layout.bmp_size(data)
        except ValueError as error:
            reason = str(error)
    return reason and f"is of a type that TensorFlow can't decode: {reason}"


def _is_too_large(size: Size) -> bool:
    return size[0] * size[1] > MAX_PIXELS


def _png(data: bytes) -> Verdict:
    size, bare = image_layout.png_size(data), image_layout.bare_png(data)
    if _is_too_large(size):
        return Verdict("PNG", size, unchecked=_TOO_LARGE)
    image_libraries()[0].png_decode(bare)
    return Verdict("PNG", size)


def _gif(data: bytes) -> Verdict:
    """TensorFlow stops at damage in a GIF file, and returns the frames before it if there are any."""
    imagecodecs, size, frames = image_libraries()[0], image_layout.gif_size(data), 0
    try:
        for frame in image_layout.gif_frames(data):
            if _is_too_large(frame.size):
                return Verdict("GIF", size, unchecked=_TOO_LARGE)
            indexes = imagecodecs.gif_decode(frame.file, asrgb=False)
            if not frame.colours or ((indexes > frame.colours - 1) & (indexes != frame.transparent)).any():
                return Verdict("GIF", error=f"frame {frames} has a colour that is not in its palette")
            frames += 1
    except (ValueError, imagecodecs.GifError):
        if not frames:
            raise
        return Verdict("GIF", size, unchecked="was not checked to its end: it is a GIF that is damaged after a frame")
    return Verdict("GIF", size) if frames else Verdict("GIF", error="it has no frame")


def _with_pillow(format_: str, data: bytes) -> Verdict:
    with _opened(format_, data) as image:
        if _is_too_large(size := image.size):
            return Verdict(format_, size, unchecked=_TOO_LARGE)
        for frame in range(image.n_frames if format_ == "WebP" else 1):
            image.seek(frame)
            image.load()
    if format_ == "JPEG" and not image_layout.jpeg_has_end(data):
        return Verdict(format_, error="it has no end marker, so it may be cut short")
    return Verdict(format_, size, refused_by_tensorflow=tensorflow_warning(format_, data))


def verdict_on(format_: str, data: bytes) -> Verdict:
    """Decode an image file of the format that `format_of` gave. It needs Pillow and, for PNG and GIF, imagecodecs."""
    from PIL.Image import DecompressionBombError

    try:
        if format_ == "JPEG XL":
            return Verdict(format_, unchecked=f"was {NOT_CHECKED} tfrtool does not decode JPEG XL")
        if format_ == "PNG":
            return _png(data)
        if format_ == "GIF":
            return _gif(data)
        if format_ == "BMP" and not tensorflow_warning(format_, data):  # Its pixels are plain bytes, and all there.
            return Verdict(format_, image_layout.bmp_size(data))
        return _with_pillow(format_, data)
    except UsageError:
        raise
    except ImportError as error:
        raise missing_decoder(error) from None
    except DecompressionBombError:
        return Verdict(format_, unchecked=_TOO_LARGE)
    except Exception as error:  # The decoders raise many different exception types.
        return Verdict(format_, error=str(error) or "it is damaged")
