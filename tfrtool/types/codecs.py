"""Decodes one encoded item, such as a PNG file or a zlib stream, to a NumPy array."""

from __future__ import annotations

import io
import math
import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.errors import UsageError
from tfrtool.extras import install_command
from tfrtool.kernel.values import MAX_RECORD
from tfrtool.types.audio import decode_audio
from tfrtool.types.feature_type import FeatureType, shape_text, size_of
from tfrtool.types.image_layout import jpeg_has_end
from tfrtool.wording import counted

Shape = tuple[int | None, ...]

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # Pillow's name for pixels with this many channels.


def numpy_dtype(name: str) -> Any:
    """The NumPy dtype for one of `DTYPES`. Text and bytes are arrays of bytes objects."""
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(object if name in ("text", "bytes") else name)


def fits(shape: tuple[int, ...], declared: Shape) -> bool:
    return len(shape) == len(declared) and all(
        wanted in (None, size) for size, wanted in zip(shape, declared, strict=True)
    )


def reshaped(values: Any, shape: Shape) -> Any:
    """Flat values in a shape that has at most one unknown size. Raises a ValueError if they don't fill it."""
    known = math.prod(size for size in shape if size is not None)
    unknown = len(values) // known if known and None in shape else 0
    sizes = [unknown if size is None else size for size in shape]
    if math.prod(sizes) != len(values):
        raise ValueError(f"has {counted(len(values), 'value')}, which don't fill the shape {shape_text(shape)}")
    return values.reshape(sizes)


def _inflated(data: bytes, limit: int) -> bytes:
    """A zlib stream's content. Memory is used only for what really inflates, and never for more than `limit` bytes."""
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, limit + 1)
    except zlib.error as error:
        raise ValueError(f"is not a valid zlib stream ({error})") from None
    if len(inflated) > limit:
        raise ValueError(f"inflates to more than the {limit:,} bytes that its shape, or the limit for a record, allows")
    if not inflater.eof or inflater.unused_data:
        raise ValueError("is a zlib stream that is cut short, or has other bytes after it")
    return inflated


def _array(data: bytes, type_: FeatureType, shape: Shape) -> Any:
    dtype = numpy_dtype(type_.dtype)
    if type_.encoding == "zlib":
        size = size_of(shape)
        data = _inflated(data, MAX_RECORD if size is None else min(size * dtype.itemsize, MAX_RECORD))
    if len(data) % dtype.itemsize:
        raise ValueError(f"has {counted(len(data), 'byte')}, which is not a whole number of {type_.dtype} values")
    return reshaped(np.frombuffer(bytearray(data), dtype), shape)  # A view of `bytes` would be read-only.


def _tensor(data: bytes, type_: FeatureType) -> Any:
    from tfrtool.types import tensors

    dtype, array = tensors.parse_array(data)
    if dtype != type_.dtype and (dtype, type_.dtype) != ("bytes", "text"):
        raise ValueError(f"is a tensor of {dtype}, not {type_.dtype}")
    return array.astype(numpy_dtype(type_.dtype), copy=False)


def missing_decoder(error: ImportError) -> UsageError:
    return UsageError(f"decoding images needs more packages ({error}); run `{install_command('images')}`")


@cache
def image_libraries() -> tuple[Any, Any]:
    try:
        import imagecodecs
        from PIL import Image
    except ImportError as error:
        raise missing_decoder(error) from None
    return imagecodecs, Image


def _in_mode(pixels: Any, mode: str) -> Any:
    """Have Pillow convert 8-bit pixels to another mode. Both arrays have an axis for the channels."""
    _, pillow = image_libraries()
    image = pillow.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.array(image.convert(mode)))


def _with_channels(pixels: Any, channels: int | None) -> Any:
    """Add or drop colour channels, as TensorFlow does when an image file has other channels than its type."""
    pixels = np.atleast_3d(pixels)
    if channels == pixels.shape[2] or channels not in _MODES or pixels.dtype.kind != "u":
        return pixels
    if pixels.dtype == np.uint8:
        return _in_mode(pixels, _MODES[channels])
    # Pillow has no colours of 16 bits, so it converts their high and low bytes as two images.
    high, low = (pixels >> 8).astype(np.uint8), pixels.astype(np.uint8)
    converted = _in_mode(high, _MODES[channels]).astype(np.uint16) << 8 | _in_mode(low, _MODES[channels])
    if pixels.shape[2] >= 3 > channels:  # The mode F gives the brightness of each image without rounding it.
        converted[:, :, :1] = np.rint(256 * _in_mode(high, "F") + _in_mode(low, "F"))
    return converted


def _pillow_pixels(image: Any, channels: int | None) -> Any:
    """An open image's pixels as grey, RGB or RGBA. Like TFDS, this takes the first frame of an animation."""
    if image.mode.startswith(("I", "F")):  # Grey of more than 8 bits, which `convert` would clip.
        pixels = np.asarray(image)
        return pixels.astype(pixels.dtype.newbyteorder("="))
    if channels in (2, 4):
        return np.array(image.convert("RGBA"))
    return np.array(image if image.mode in ("RGBA", "LA", "L") else image.convert("RGB"))


def _image(data: bytes, type_: FeatureType) -> Any:
    """Both libraries release the GIL.

    imagecodecs has libjpeg-turbo, and reads the 16-bit PNG files that Pillow can't.
    """
    imagecodecs, pillow = image_libraries()
    shape, found = type_.item_shape, image_format(data)
    channels = shape[2] if len(shape) == 3 else 1
    try:
        with pillow.open(io.BytesIO(data), formats=[(found or "png").upper()]) as image:  # This reads only the header.
            size = (image.height, image.width)
            if not fits(size, shape[:2] or (None, None)):
                # The caller refuses an image of this size, so there is no need to decode it.
                return np.broadcast_to(np.uint8(0), (*size, *(size or 0 for size in shape[2:])))
            if found == "JPEG" and not jpeg_has_end(data):  # libjpeg would fill the rest of the image with grey.
                raise ValueError("it has no end marker, so it may be cut short")
            if found == "JPEG" and image.mode in ("RGB", "L"):
                pixels = imagecodecs.jpeg8_decode(data, outcolorspace="GRAYSCALE" if channels == 1 else None)
            elif found == "PNG":
                pixels = imagecodecs.png_decode(data)
            else:
                pixels = _pillow_pixels(image, channels)
    except ImportError as error:  # imagecodecs loads each decoder when it is first used.
        raise missing_decoder(error) from None
    except Exception as error:  # Decoders raise all sorts.
        raise ValueError(
            f"is not an image that can be decoded ({error if found else 'its format is unknown'})"
        ) from None
    if type_.dtype == "float32" and pixels.shape[2:] == (4,):  # TFDS stores each float as a pixel's four bytes.
        pixels, channels = np.ascontiguousarray(pixels).view(np.float32), 1
    if found == "PNG" and (pixels.dtype, type_.dtype) == ("uint16", "uint8"):  # As in TFDS, the high byte is kept.
        pixels = (pixels >> 8).astype(np.uint8)
    pixels = _with_channels(pixels, channels)
    if found == "PNG" and (pixels.dtype, type_.dtype) == ("uint8", "uint16"):  # As in TFDS, 255 becomes 65,535.
        pixels = pixels * np.uint16(257)
    if pixels.dtype != type_.dtype:
        raise ValueError(f"is an image of {pixels.dtype}, not {type_.dtype}")
    return pixels[:, :, 0] if len(shape) == 2 else pixels


def is_whole_jpeg(data: bytes) -> bool:
    return data.startswith(b"\xff\xd8\xff") and jpeg_has_end(data)


def decode_jpegs(files: Sequence[bytes], type_: FeatureType, out: Any) -> list[int]:
    """Decode JPEG files straight into the rows of `out`, which saves a copy and a second parsing of each header.

    The decoder compares a file's size with the row's before it decodes. Returns the indexes of the rows that were not
    filled, for `decode_item` to decode or refuse.
    """
    channels = out.shape[3] if out.ndim == 4 else 1
    if type_.encoding != "image" or out.dtype != np.uint8 or out.ndim not in (3, 4) or channels not in (1, 3):
        return list(range(len(files)))
    decode, colours = image_libraries()[0].jpeg8_decode, "RGB" if channels == 3 else "GRAYSCALE"
    left, size, previous = [], out.shape[1:3], None
    rows = out if channels == 3 else out.reshape(len(out), *size)
    for at, (data, row) in enumerate(zip(files, rows, strict=True)):
        if data == previous:  # Episodes often repeat one blank image for a camera that they lack.
            row[...] = rows[at - 1]
            continue
        try:
            is_filled = is_whole_jpeg(data) and decode(data, outcolorspace=colours, out=row).shape[:2] == size
        except Exception:  # Decoders raise all sorts.
            is_filled = False
        previous = data if is_filled else None
        if not is_filled:
            left.append(at)
    return left


def decode_item(data: bytes, type_: FeatureType, stored_shape: Shape | None = None) -> Any:
    """The array that one encoded value holds. Raises a ValueError, whose text can follow a feature's name.

    `stored_shape` is the item's shape as far as other features of its record give it.
    """
    if type_.encoding in ("raw", "zlib"):
        array = _array(data, type_, stored_shape or type_.item_shape)
    elif type_.encoding == "audio":
        array = decode_audio(data, type_, numpy_dtype(type_.dtype))
    elif type_.encoding == "image":
        array = _image(data, type_)
    else:
        array = _tensor(data, type_)
    for shape in (type_.item_shape, stored_shape or type_.item_shape):
        if not fits(array.shape, shape):
            raise ValueError(f"has the shape {shape_text(array.shape)}, not {shape_text(shape)}")
    return array
