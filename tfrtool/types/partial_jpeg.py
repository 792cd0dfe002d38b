"""Makes a JPEG file of part of another one, without decoding it, so that a crop does not pay for the whole image.

A file is coded in units of 8 to 32 pixels a side (MCUs), row by row. A decoder reads as many as the header states, and
then skips to the next marker. So a header that states fewer rows leaves out the bottom of any image. Many cameras also
put a restart marker after each row of units. Then the rows at the top can be dropped, and a header that states fewer
columns leaves out the right side.
"""

from __future__ import annotations

import struct

from tfrtool import kernel
from tfrtool.types.image_layout import JPEG_SCAN, jpeg_segments

_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)  # The markers of baseline, extended and progressive frame headers.
_RESTART_INTERVAL = 0xDD
_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}  # The segments of JFIF and Adobe are not here, as they name the colours.
_LEAST_WIDTH = 32  # libjpeg does not interpolate the colours of a very narrow image.


def partial_jpeg(data: bytes, top: int, right: int, bottom: int) -> tuple[bytes, int]:
    """A file that has at least the pixels within these edges, and the number of rows that it lacks at the top.

    Colours are interpolated between neighbours, so the two pixels next to a new edge may differ from the original's.
    The file must have passed `jpeg_layout`. Damage is left for the decoder to find, or raises some exception here.
    """
    header, frame, interval = bytearray(data[:2]), 0, 0
    for code, at in jpeg_segments(data):
        end = at + int.from_bytes(data[at : at + 2])
        if code in _HUFFMAN_FRAMES:
            frame = len(header)
        elif code == _RESTART_INTERVAL:
            interval = len(header)
        if code not in _METADATA:
            header += data[at - 2 : end]
        if code == JPEG_SCAN:
            break
    if not frame:
        return data, 0
    height, width, components = struct.unpack_from(">HHB", header, frame + 5)
    samplings = header[frame + 11 : frame + 11 + 3 * components : 3] if components > 1 else b"\x11"
    unit_width, unit_height = 8 * max(both >> 4 for both in samplings), 8 * max(both & 15 for both in samplings)
    first_row, stop_row = max(0, top) // unit_height, -(-min(bottom, height) // unit_height)
    scan, new_height = memoryview(data)[end:], min(height, stop_row * unit_height)

    has_all_components = data[at + 2] == components  # Otherwise the scan's units are of another size.
    if (
        interval
        and has_all_components
        and int.from_bytes(header[interval + 4 : interval + 6]) == -(-width // unit_width)
    ):
        rows = kernel.restart_intervals(scan, -(-height // unit_height), first_row, stop_row)
        if rows is not None:
            units, skipped = -(-min(max(right, _LEAST_WIDTH), width) // unit_width), first_row * unit_height
            struct.pack_into(">H", header, interval + 4, units)
            struct.pack_into(">HH", header, frame + 5, new_height - skipped, min(width, units * unit_width))
            return b"".join([header, rows]), skipped
    struct.pack_into(">H", header, frame + 5, new_height)
    return b"".join([header, scan]), 0
