"""Makes a JPEG file of part of another one, without decoding it, so that a crop does not pay for the whole image.

A file is coded in units of 8 to 32 pixels a side (MCUs), row by row. A decoder reads as many as the header states, and
then skips to the next marker. So a header that states fewer rows leaves out the bottom of any image. Many cameras also
put a restart marker after each row of units. Then the rows at the top can be dropped, and a header that states fewer
columns leaves out the right side.
"""

from __future__ import annotations

import struct
from math import ceil

from tfrtool import kernel
from tfrtool.types.image_layout import JPEG_SCAN, jpeg_segments

_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)  # The markers of baseline, extended and progressive frame headers.
_RESTART_INTERVAL = 0xDD
_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}  # The segments of JFIF and Adobe are not here, as they name the colours.
_LEAST_WIDTH = 32  # libjpeg does not interpolate the colours of a very narrow image.


class CuttableJpeg:
    """A JPEG file of the usual kinds: lossy, with Huffman codes and samples of 8 bits.

    Another kind or a damaged header raises some exception. Other damage is left for the decoder to find.
    """

    def __init__(self, data: bytes) -> None:
        header, frame, interval = bytearray(data[:2]), 0, 0
        for code, at in jpeg_segments(data):
            if code in _METADATA:
                continue
            if code in _HUFFMAN_FRAMES:
                frame = len(header)
            elif code == _RESTART_INTERVAL:
                interval = len(header)
            end = at + (data[at] << 8 | data[at + 1])
            header += data[at - 2 : end]
            if code == JPEG_SCAN:
                break
        bits, self.height, self.width, components = struct.unpack_from(">BHHB", header, frame + 4)
        if not frame or bits != 8 or components not in (1, 3):
            raise ValueError("it is an unusual JPEG file")
        samplings = header[frame + 11 : frame + 18 : 3] if components == 3 else b"\x11"
        self._unit_width = 8 * (max(samplings) >> 4)
        self._unit_height = 8 * max(both & 15 for both in samplings)
        self._header, self._scan = header, memoryview(data)[end:]
        self._size_at, self._interval_at = frame + 5, interval + 4
        units_between_restarts = int.from_bytes(header[interval + 4 : interval + 6]) if interval else 0
        has_all_components = data[at + 2] == components  # Otherwise the scan's units are of another size.
        self._restarts_each_row = has_all_components and units_between_restarts == ceil(self.width / self._unit_width)

    def cut(self, top: float, right: float, bottom: float) -> tuple[bytes, int]:
        """A file that has at least the pixels within these edges, and the number of rows that it lacks at the top.

        Colours are interpolated, so the two pixels next to a new edge may differ from the original's.
        """
        header, unit_width, unit_height = self._header.copy(), self._unit_width, self._unit_height
        first_row, stop_row = int(max(0, top) / unit_height), ceil(min(bottom, self.height) / unit_height)
        height, width, skipped, rows = min(self.height, stop_row * unit_height), self.width, 0, None
        if self._restarts_each_row:
            rows = kernel.restart_intervals(self._scan, ceil(self.height / unit_height), first_row, stop_row)
        if rows is not None:
            units = ceil(min(max(right, _LEAST_WIDTH), width) / unit_width)
            width, skipped = min(width, units * unit_width), first_row * unit_height
            struct.pack_into(">H", header, self._interval_at, units)
        struct.pack_into(">HH", header, self._size_at, height - skipped, width)
        return b"".join([header, self._scan if rows is None else rows]), skipped
