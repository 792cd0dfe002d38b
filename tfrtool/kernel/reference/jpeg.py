"""Makes a JPEG file of part of another one, without decoding it, so that a crop does not pay for the whole image.

A file is coded in units of 8 to 32 pixels a side (MCUs), row by row. A decoder reads as many as the header states, and
then skips to the next marker. So a header that states fewer rows leaves out the bottom of any image. Many cameras also
put a restart marker after each row of units. Then the rows at the top can be dropped, and a header that states fewer
columns leaves out the right side.
"""

from __future__ import annotations

import re
import struct
from math import ceil

from tfrtool.kernel.values import Buffer

_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)  # The markers of baseline, extended and progressive frame headers.
_SCAN, _RESTART_INTERVAL = 0xDA, 0xDD
_TABLES_AND_COLOURS = (0xC4, 0xDB, 0xE0, 0xEE)  # The segments of JFIF and Adobe name the colours.
_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}
_SEGMENT_START = re.compile(rb"\xff+([^\xff])(..)", re.DOTALL)
_LEAST_WIDTH = 32  # libjpeg does not interpolate the colours of a very narrow image.


class _Jpeg:
    """A file's header without its metadata, and the rest. An unusual or damaged header raises a ValueError."""

    def __init__(self, data: bytes) -> None:
        self.header, self.components, self.interval = bytearray(data[:2]), 0, 0
        at = 2
        while data.startswith(b"\xff\xd8") and (found := _SEGMENT_START.match(data, at)):
            code, at = found[1][0], found.start(2) + int.from_bytes(found[2])
            if not found.end() <= at <= len(data):
                break
            if code in _METADATA:
                continue
            body, body_at = data[found.end() : at], len(self.header) + 4
            self.header += data[found.end() - 4 : at]
            if code in _HUFFMAN_FRAMES and not self.components and len(body) in (9, 15):
                bits, self.height, self.width, self.components = struct.unpack_from(">BHHB", body)
                if bits != 8 or len(body) != 6 + 3 * self.components or not self.height * self.width:
                    break
                samplings = body[7::3] if self.components == 3 else b""
                self.unit_width = 8 * max([1, *(both >> 4 for both in samplings)])
                self.unit_height = 8 * max([1, *(both & 15 for both in samplings)])
                self.size_at = body_at + 1
            elif code == _RESTART_INTERVAL and len(body) == 2:
                self.interval, self.interval_at = int.from_bytes(body), body_at
            elif code == _SCAN and body and self.components:
                has_all_components = body[0] == self.components  # Otherwise the scan's units are of another size.
                self.restarts_each_row = has_all_components and self.interval == ceil(self.width / self.unit_width)
                self.scan = data[at:]
                return
            elif code not in _TABLES_AND_COLOURS:
                break
        raise ValueError("it is an unusual JPEG file")


def jpeg_size(data: Buffer) -> tuple[int, int] | None:
    """The width and height of a JPEG file of the usual kinds: lossy, with Huffman codes and samples of 8 bits.

    Returns None for another kind or a damaged header. Other damage is left for the decoder to find.
    """
    try:
        jpeg = _Jpeg(bytes(data))
    except ValueError:
        return None
    return jpeg.width, jpeg.height


def cut_jpeg(data: Buffer, top: int, right: int, bottom: int) -> tuple[memoryview, tuple[int, int], int]:
    """A file that has at least the pixels within these edges, its size, and how many rows it lacks at the top.

    Colours are interpolated, so the two pixels next to a new edge may differ from the original's. The new header has
    one frame, and only segments whose lengths libjpeg follows, so libjpeg finds this size in it or fails.
    """
    jpeg = _Jpeg(bytes(data))
    if not (0 <= top < min(bottom, jpeg.height) and right > 0):
        raise ValueError("the region is not inside the image")
    first, stop = top // jpeg.unit_height, ceil(min(bottom, jpeg.height) / jpeg.unit_height)
    width, skipped, scan = jpeg.width, 0, jpeg.scan
    if jpeg.restarts_each_row and (rows := _intervals(scan, ceil(jpeg.height / jpeg.unit_height), first, stop)):
        units = ceil(min(max(right, _LEAST_WIDTH), width) / jpeg.unit_width)
        width, skipped, scan = min(width, units * jpeg.unit_width), first * jpeg.unit_height, rows
        struct.pack_into(">H", jpeg.header, jpeg.interval_at, units)
    height = min(jpeg.height, stop * jpeg.unit_height) - skipped
    struct.pack_into(">HH", jpeg.header, jpeg.size_at, height, width)
    return memoryview(jpeg.header + scan), (width, height), skipped


def _intervals(scan: bytes, count: int, first: int, stop: int) -> bytes | None:
    """The restart intervals from `first` up to `stop`, with new markers after them.

    Returns None unless the scan is `count` intervals, with their markers in the right order, and then the end marker.
    """

    def markers(intervals: int) -> list[bytes]:
        return [bytes([0xFF, 0xD0 + i % 8]) for i in range(intervals - 1)] + [b"\xff\xd9"]

    parts = re.split(rb"(\xff[^\0])", scan, maxsplit=count)
    if parts[1::2] != markers(count):
        return None
    return b"".join(map(bytes.__add__, parts[::2][first:stop], markers(stop - first)))
