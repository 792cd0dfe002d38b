"""Walks the outer structure of PNG, JPEG, GIF and BMP files, where TensorFlow and the decoders that we use differ.

Nothing here decodes a pixel. A broken file raises ValueError, with the cause in words for the user.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

Size = tuple[int, int]  # An image's width and height in pixels.
Layout = tuple[tuple[int, int, int], int]  # An image's height, width and channels, and the bits of each sample.

_JPEG_MARKER = re.compile(rb"\xff[^\0\x01\xd0-\xd8\xff]")  # Those left out are padding, or have no segment after them.
_JPEG_LOSSLESS, _JPEG_END, JPEG_SCAN = 0xC3, 0xD9, 0xDA
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # The markers of a frame header, one for each coding.
_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # By colour type. Type 3 has a palette of colours.
_PNG_COLOUR_CHUNKS = ("cHRM", "cICP", "gAMA", "iCCP", "sRGB", "tRNS", "eXIf")  # The last has the orientation.
_PNG_HEADER_END = 33  # After the signature and the IHDR chunk.


def _unpack(layout: str, data: bytes, at: int) -> tuple[int, ...]:
    if at + struct.calcsize(layout) > len(data):
        raise ValueError("it is cut short")
    return struct.unpack_from(layout, data, at)


def _png_chunks(data: bytes) -> Iterator[tuple[str, memoryview]]:
    """Yield the name and bytes of each chunk up to IEND. Like libpng, check the CRCs of the critical chunks only."""
    at, name = 8, ""
    while name != "IEND":
        (length,) = _unpack(">I", data, at)
        (crc,) = _unpack(">I", data, at + 8 + length)
        name, chunk = data[at + 4 : at + 8].decode("latin-1"), memoryview(data)[at : at + 12 + length]
        if not re.fullmatch("[A-Za-z]{4}", name) or (name == "IHDR") != (at == 8):
            raise ValueError(f"the chunk at byte {at} has a wrong name")
        if name[0].isupper() and name not in ("IHDR", "PLTE", "IDAT", "IEND"):
            raise ValueError(f"it has the unknown critical chunk {name}")
        if name[0].isupper() and crc32(chunk[4:-4]) != crc:
            raise ValueError(f"its {name} chunk does not match its CRC")
        yield name, chunk
        at += len(chunk)


def png_size(data: bytes) -> Size:
    _, header = next(_png_chunks(data))
    if len(header) != 25:
        raise ValueError("its IHDR chunk has a wrong length")
    width, height = _unpack(">II", data, 16)
    return width, height


def bare_png(data: bytes) -> bytes:
    """Check all of a PNG file's chunks, and return a file of only those that the pixels are decoded from."""
    chunks = list(_png_chunks(data))
    names = [name for name, _ in chunks]
    if "IDAT" not in names:
        raise ValueError("it has no IDAT chunk")
    first = names.index("IDAT")
    if data[25] == 3 and "PLTE" not in names[:first]:  # Colour type 3 means that the pixels index a palette.
        raise ValueError("it has no palette")
    head = [chunk for name, chunk in chunks[:first] if name[0].isupper()]
    pixels = [chunk for _, chunk in takewhile(lambda named: named[0] == "IDAT", chunks[first:])]
    return b"".join([data[:8], *head, *pixels, chunks[-1][1]])


def png_with_colours_of(original: bytes, data: bytes) -> bytes:
    """Give a new PNG file those chunks of another that say how to show its pixels. Both have the same colour type."""
    kept = [chunk for name, chunk in _png_chunks(original) if name in _PNG_COLOUR_CHUNKS]
    return b"".join([data[:_PNG_HEADER_END], *kept, data[_PNG_HEADER_END:]])


def png_layout(data: bytes) -> Layout:
    width, height, bits, colour_type = _unpack(">IIBB", data, 16)
    if data[12:16] != b"IHDR" or colour_type not in _PNG_CHANNELS or not 0 < width * height < 1 << 40:
        raise ValueError("its IHDR chunk is not valid")
    return (height, width, _PNG_CHANNELS[colour_type]), bits


def jpeg_segments(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield each marker's code and end. Those inside a segment, as of an embedded thumbnail, are skipped."""
    at = 2
    while found := _JPEG_MARKER.search(data, at):
        yield found[0][1], found.end()
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2], "big")


def _jpeg_markers(data: bytes) -> Iterator[int]:
    return (code for code, _ in jpeg_segments(data))


def jpeg_layout(data: bytes) -> Layout:
    """Any JPEG file that is not grey counts as having three channels, since it is decoded to RGB."""
    for code, at in jpeg_segments(data):
        if code in _JPEG_FRAMES:
            bits, height, width, components = _unpack(">2xBHHB", data, at)
            if bits != 8 or not height * width:
                raise ValueError("it has no size, or its samples are not of 8 bits")
            return (height, width, 1 if components == 1 else 3), bits
    raise ValueError("it has no frame header")


def jpeg_with_colours_of(original: bytes, data: bytes, exif: bytes) -> bytes:
    """Give a new JPEG file an `exif` block, unless that is empty, and another file's grey or RGB profile."""
    segments = [
        original[at - 2 : at + int.from_bytes(original[at : at + 2], "big")]
        for code, at in takewhile(lambda segment: segment[0] != JPEG_SCAN, jpeg_segments(original))
        if original.startswith(b"ICC_PROFILE\0", at + 2)
    ]
    if any(segment[16] == 1 and segment[34:38] == b"CMYK" for segment in segments if len(segment) > 38):
        segments = []  # The first segment has the profile's header, which names its colours.
    if exif:
        segments.insert(0, b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif)
    start = 4 + int.from_bytes(data[4:6], "big")  # The JFIF segment must stay first.
    return b"".join([data[:start], *segments, data[start:]])


def jpeg_has_end(data: bytes) -> bool:
    """Whether a JPEG file has its end marker. Most files end with it, but other bytes may follow it."""
    return data.endswith(bytes([0xFF, _JPEG_END])) or _JPEG_END in _jpeg_markers(data)


def is_lossless_jpeg(data: bytes) -> bool:
    return _JPEG_LOSSLESS in takewhile(lambda marker: marker != JPEG_SCAN, _jpeg_markers(data))


class GifFrame(NamedTuple):
    size: Size
    colours: int  # The size of the frame's palette.
    transparent: int | None  # The index that stands for no colour. It need not be in the palette.
    file: bytes  # A GIF file of only this frame, with a full palette, so that any index can be decoded.


def gif_size(data: bytes) -> Size:
    width, height = _unpack("<HH", data, 6)
    return width, height


def _gif_colours(flags: int) -> int:
    return 2 << (flags & 7) if flags & 0x80 else 0


def _after_gif_blocks(data: bytes, at: int) -> int:
    while length := _unpack("B", data, at)[0]:
        at += 1 + length
    return at + 1


def gif_frames(data: bytes) -> Iterator[GifFrame]:
    shared_colours = _gif_colours(_unpack("B", data, 10)[0])
    at, transparent = 13 + 3 * shared_colours, None
    while (block_type := _unpack("B", data, at)[0]) != ord(";"):
        if block_type == ord("!"):
            if data.startswith(b"!\xf9\x04", at):  # The graphic control extension, which describes the next frame.
                flags, index = _unpack("<B2xB", data, at + 3)
                transparent = index if flags & 1 else None
            at = _after_gif_blocks(data, at + 2)
        elif block_type == ord(","):
            width, height, flags = _unpack("<HHB", data, at + 5)
            start = at + 10 + 3 * _gif_colours(flags)
            at = _after_gif_blocks(data, start + 1)
            size = struct.pack("<HH", width, height)
            file = b"GIF89a%b\x87\0\0%b,\0\0\0\0%b\0%b;" % (size, bytes(3 * 256), size, data[start:at])
            yield GifFrame((width, height), _gif_colours(flags) or shared_colours, transparent, file)
            transparent = None
        else:
            raise ValueError(f"the block at byte {at} is of an unknown type")


def bmp_size(data: bytes) -> Size:
    """The size of a BMP file that TensorFlow decodes. For any other, sound or not, the ValueError says why it can't."""
    start, width, height, bits = _unpack("<10xI4xii2xh2x", data, 0)
    if bits // 8 not in (1, 3, 4):
        raise ValueError("it decodes BMP images only of 8, 24 or 32 bits a pixel")
    row_bytes = (bits // 8 * width + 3) // 4 * 4
    if width <= 0 or not height or len(data) != start + row_bytes * abs(height):
        raise ValueError("it decodes BMP images only if they are not compressed, and end with their last row")
    return width, abs(height)


def is_cut_short(format_: str, data: bytes) -> bool:
    """Whether the outer structure of a JPEG, PNG or GIF file breaks off before its end. Other formats pass."""
    try:
        if format_ == "PNG":
            list(_png_chunks(data))
        elif format_ == "GIF":
            list(gif_frames(data + b";"))  # Some programs leave out this trailer.
    except ValueError:
        return True
    return format_ == "JPEG" and not jpeg_has_end(data)
