"""Gives an image a new size, and keeps the way in which it is stored: its file format, channels and depth.

Pixels are taken as they are stored, whatever the EXIF orientation, because that is how boxes and TensorFlow see them.
A ValueError raised here has a text that can follow a feature's name.
"""

from __future__ import annotations

import io
import re
from typing import Any, NamedTuple

import numpy as np

from tfrtool.arguments import integer, items_of
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.errors import UsageError
from tfrtool.images.boxes import Size
from tfrtool.images.decodable import MAX_PIXELS, size_of
from tfrtool.images.pixels import EXIF_ORIENTATION, orientation, pillow
from tfrtool.types.codecs import decode_item, image_libraries
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.image_layout import jpeg_layout, jpeg_with_colours_of, png_layout, png_with_colours_of
from tfrtool.types.resizing import decode_resized, resized_region
from tfrtool.types.storing import encode_item

QUALITY = 95  # Of lossy files. It is the default of `tf.io.encode_jpeg`.
_MAX_SIDE = 65_500  # The most that libjpeg writes.
_BITS_PER_SAMPLE = 258  # A tag of TIFF.
_PNG_PALETTE = 3  # The colour type of a file whose pixels index a palette.


class Target(NamedTuple):
    """The size that was asked for: `exact`, or else a limit for the `longest` side."""

    longest: int
    exact: Size | None = None

    @classmethod
    def of(cls, size: Any) -> Target:
        """From a number, a pair of width and height, or text such as "512" or "224x112"."""
        is_text = isinstance(size, str) and re.fullmatch(r"\d{1,18}([xX]\d{1,18})?", size)
        given = map(int, size.lower().split("x")) if is_text else items_of(size)
        sides = [] if isinstance(size, str) and not is_text else [integer("the size", side) for side in given]
        if len(sides) not in (1, 2):
            raise UsageError(
                f"the size must be a longest side such as 512, or WIDTHxHEIGHT such as 224x112, not {size!r}"
            )
        if not 1 <= min(sides) <= max(sides) <= _MAX_SIDE:
            raise UsageError(f"an image's side must be from 1 to {_MAX_SIDE:,} pixels, not {size}")
        if len(sides) == 2 and sides[0] * sides[1] > MAX_PIXELS:
            raise UsageError(f"an image can have at most {MAX_PIXELS:,} pixels, and {size} has more")
        return cls(max(sides), (sides[0], sides[1]) if len(sides) == 2 else None)

    def __str__(self) -> str:
        return f"{self.exact[0]}x{self.exact[1]}" if self.exact else str(self.longest)

    def size_for(self, size: Size) -> Size:
        """The new size of an image."""
        if self.exact or max(size) <= self.longest:
            return self.exact or size
        width, height = (max(1, round(side * self.longest / max(size))) for side in size)
        return width, height


def resized_array(pixels: Any, size: Size, is_nearest: bool) -> Any:
    """Resize an array of shape (height, width, channels). `is_nearest` picks pixels, so that no new values arise."""
    height, width, _ = pixels.shape
    if not is_nearest and pixels.dtype.kind not in "bc":
        return resized_region(pixels, size, (0, 0, width, height))
    columns, rows = (
        (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip((width, height), size, strict=True)
    )
    return pixels.take(rows, axis=0).take(columns, axis=1)


def file_size(data: bytes) -> Size:
    """An image file's size, from its header."""
    if not (format_ := image_format(data)):
        raise ValueError(
            "is not an image file of a known format; if it holds raw pixels, give their dtype and shape with --schema"
            if data
            else "is empty, where an image is expected"
        )
    try:
        size = size_of(format_, data)
    except Exception as error:  # Decoders raise all sorts.
        raise ValueError(f"is not an image that can be decoded ({error})") from None
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise ValueError(f"is {size[0]}x{size[1]}, but an image must have from 1 to {MAX_PIXELS:,} pixels")
    return size


def _exif(data: bytes) -> bytes:
    """An EXIF block with only a file's orientation, or nothing if it is upright. Other tags may state the old size."""
    if (turn := orientation(data)) not in range(2, 9):
        return b""
    exif = pillow().Exif()
    exif[EXIF_ORIENTATION] = turn
    return bytes(exif.tobytes())


def _by_pillow(data: bytes, format_: str, size: Size, is_nearest: bool) -> bytes:
    """Pillow resizes a palette's indexes by nearest neighbour, whichever filter it is given."""
    library, saved = pillow(), io.BytesIO()
    options: dict[str, Any] = {"exif": _exif(data), "optimize": False}  # Optimising would renumber a GIF's palette.
    if format_ == "JPEG":
        options["quality"] = 100
    elif format_ == "WebP":
        options |= {"quality": QUALITY, "lossless": is_nearest or b"VP8L" in data, "exact": True}
    try:
        with library.open(io.BytesIO(data), formats=[format_.upper()]) as original:
            if format_ != "JPEG" and getattr(original, "n_frames", 1) > 1:
                raise ValueError("it has several frames")
            is_colour_tiff = format_ == "TIFF" and not original.mode.startswith(("I", "F"))
            if is_colour_tiff and max(original.tag_v2.get(_BITS_PER_SAMPLE, [1])) > 8:
                raise ValueError("it is a colour TIFF file of more than 8 bits")
            image = original.resize(size, library.Resampling.NEAREST if is_nearest else library.Resampling.BILINEAR)
            image.save(saved, format_, icc_profile=original.info.get("icc_profile"), **options)
    except Exception as error:  # Decoders raise all sorts.
        raise ValueError(f"is an image that can't be resized ({error})") from None
    return saved.getvalue()


def resized_file(data: bytes, size: Size, is_nearest: bool) -> bytes:
    """An image file, which has passed `file_size`, at a new size. A JPEG file in CMYK becomes RGB.

    The usual JPEG and PNG files are encoded by imagecodecs, which has colours of 16 bits and releases the GIL.
    """
    format_ = image_format(data) or ""
    if format_ not in ("JPEG", "PNG") or (format_ == "JPEG" and is_nearest):
        return _by_pillow(data, format_, size, is_nearest)
    try:
        (height, width, channels), bits = jpeg_layout(data) if format_ == "JPEG" else png_layout(data)
    except ValueError as error:
        raise ValueError(f"is not an image that can be decoded ({error})") from None
    if format_ == "JPEG":
        type_ = FeatureType("uint8", (size[1], size[0], channels), "image")
        pixels = decode_resized(data, type_, lambda whole: (0, 0, *whole))
        encoded = image_libraries()[0].jpeg8_encode(pixels.copy(), level=QUALITY)
        return jpeg_with_colours_of(data, bytes(encoded), _exif(data))
    if bits < 8 or data[25] == _PNG_PALETTE:
        return _by_pillow(data, format_, size, is_nearest)
    type_ = FeatureType(f"uint{bits}", (height, width, channels), "image")
    pixels = resized_array(decode_item(data, type_), size, is_nearest)
    try:
        return png_with_colours_of(data, encode_item(pixels, type_))
    except ValueError as error:
        raise ValueError(f"is a damaged image ({error})") from None
