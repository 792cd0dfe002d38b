"""Finds, checks and builds frames. A frame is a record's payload with its length header and CRCs."""

import struct

from crc32c import crc32c

from tfrtool.kernel.values import BAD, GOOD, HEADER, LOST, MAX_RECORD, OVERHEAD, Buffer, KernelError, Rows, ints


def allocate(size: int) -> memoryview:
    """Return a writable buffer of `size` bytes. The C++ version does not fill it with zeros."""
    return memoryview(bytearray(size))


def keep_freed_memory(size: int = 24 << 20, /) -> None:
    """Tell the process's memory allocator to keep `size` bytes of freed chunks for reuse, which avoids page faults.

    Only the C++ version does this, and only with glibc. The Python version does nothing.
    """


def masked_crc(data: Buffer) -> int:
    """Return the checksum that TFRecord stores: the CRC32C of `data`, rotated and with a constant added."""
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _frame_size(data: memoryview, at: int) -> int:
    """Return the size of the frame that starts at offset `at`, or 0 if there is no valid header there."""
    if len(data) - at < HEADER:
        return 0
    length, crc = struct.unpack_from("<QI", data, at)
    return length + OVERHEAD if length <= MAX_RECORD and masked_crc(data[at : at + 8]) == crc else 0


def _is_valid_frame(data: memoryview, at: int, size: int, verify: bool) -> bool:
    """Check that the `size`-byte frame at `at` ends within `data` and, if `verify`, has a correct payload CRC."""
    end = at + size
    if not size or end > len(data):
        return False
    return not verify or masked_crc(data[at + HEADER : end - 4]) == struct.unpack_from("<I", data, end - 4)[0]


def scan(data: Buffer, verify: bool) -> memoryview:
    """Find the frames at the start of `data`, stopping at the first one that is incomplete or damaged.

    Return the offset of each frame, followed by the end of the last. The CRC of each length header is always checked.
    The CRC of each payload is checked only if `verify` is true.
    """
    data, offsets = memoryview(data), [0]
    while _is_valid_frame(data, offsets[-1], size := _frame_size(data, offsets[-1]), verify):
        offsets.append(offsets[-1] + size)
    return ints(offsets)


def salvage(data: Buffer, verify: bool, final: bool) -> list[tuple[int, int, int]]:
    """Divide damaged data into labelled ranges of bytes, and return them as (label, start, end).

    GOOD is a series of valid frames. BAD is one frame whose payload CRC is wrong but whose length can be trusted,
    because a valid header or the end of the data comes next. A BAD frame is not searched for frames inside it. LOST is
    any other bytes. Payload CRCs are checked only if `verify` is true.

    `final` says that no more data follows. Otherwise the ranges stop where more data is needed to choose a label.
    """
    data, at = memoryview(data), 0
    ranges: list[tuple[int, int, int]] = []
    while left := len(data) - at:
        size = _frame_size(data, at)
        if _is_valid_frame(data, at, size, verify):
            verdict = GOOD
        elif size + HEADER > left and not final:
            break
        elif size and (size == left or _frame_size(data, at + size)):
            verdict = BAD
        else:
            verdict, size = LOST, 1
        start = ranges.pop()[1] if ranges and ranges[-1][0] == verdict != BAD else at
        at += size
        ranges.append((verdict, start, at))
    return ranges


def find_flip(checked: Buffer) -> int:
    """Find a single flipped bit that explains a CRC mismatch. `checked` is the data followed by its masked CRC.

    Return the bit's position in `checked`, which may be inside the CRC. Return -1 if the CRC already matches, or if
    flipping one bit can't make it match.
    """

    def unmasked(crc: int) -> int:
        crc = (crc - 0xA282EAD8) & 0xFFFFFFFF
        return (crc << 15 | crc >> 17) & 0xFFFFFFFF

    size = len(checked) - 4
    computed, stored = masked_crc(checked[:size]), int.from_bytes(checked[size:], "little")
    if (computed ^ stored).bit_count() == 1:
        return 8 * size + (computed ^ stored).bit_length() - 1
    difference = unmasked(computed) ^ unmasked(stored)
    if not difference:
        return -1
    # Run the CRC computation backwards, one bit at a time. The difference becomes 1 at the flipped bit.
    for bit in reversed(range(8 * size)):
        difference = (difference << 1 ^ (0x05EC76F1 if difference >> 31 else 0)) & 0xFFFFFFFF
        if difference == 1:
            return bit
    return -1


def framed(payload: bytes, row: int) -> bytes:
    """Wrap one payload in a frame. `row` is the record index to report if the payload is too large."""
    if len(payload) > MAX_RECORD:
        raise KernelError("too-large", row)
    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", masked_crc(length)) + payload + struct.pack("<I", masked_crc(payload))


def frame(payloads: Rows) -> Rows:
    """Wrap each payload in a frame, by adding the length header and the CRCs."""
    return Rows.of(framed(payload, row) for row, payload in enumerate(payloads))


def unframe(frames: Rows, ending: bytes) -> Rows:
    """Return the payload of each frame, with the bytes `ending` appended."""
    return Rows.of(row[HEADER:-4] + ending for row in frames)
