"""Finding, checking and making frames."""

import struct

from crc32c import crc32c

from tfrtool.kernel.values import BAD, GOOD, HEADER, LOST, MAX_RECORD, OVERHEAD, Buffer, KernelError, Rows, ints


def allocate(size: int) -> memoryview:
    """Writable bytes of unspecified content."""
    return memoryview(bytearray(size))


def keep_freed_memory() -> None:
    """Have the whole process reuse blocks of a chunk's size, not fault them in anew. Only the native one can."""


def masked_crc(data: Buffer) -> int:
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _frame_size(data: memoryview, at: int) -> int:
    """The size of the frame whose header is at `at`, or 0 where no sound header is."""
    if len(data) - at < HEADER:
        return 0
    length, crc = struct.unpack_from("<QI", data, at)
    return length + OVERHEAD if length <= MAX_RECORD and masked_crc(data[at : at + 8]) == crc else 0


def _is_whole(data: memoryview, at: int, size: int, verify: bool) -> bool:
    end = at + size
    if not size or end > len(data):
        return False
    return not verify or masked_crc(data[at + HEADER : end - 4]) == struct.unpack_from("<I", data, end - 4)[0]


def scan(data: Buffer, verify: bool) -> memoryview:
    """The offsets of the whole, sound frames that `data` starts with. `verify` checks data CRCs too."""
    data, offsets = memoryview(data), [0]
    while _is_whole(data, offsets[-1], size := _frame_size(data, offsets[-1]), verify):
        offsets.append(offsets[-1] + size)
    return ints(offsets)


def salvage(data: Buffer, verify: bool, final: bool) -> list[tuple[int, int, int]]:
    """Cut damaged data into ranges (verdict, start, end), up to where more data is needed to decide.

    GOOD is a run of sound frames. BAD is one frame with a wrong data CRC, whose length leads to a sound header
    or to the end; frames inside it don't surface. LOST is anything else. `final` says that no data follows.
    """
    data, at = memoryview(data), 0
    ranges: list[tuple[int, int, int]] = []
    while left := len(data) - at:
        size = _frame_size(data, at)
        if _is_whole(data, at, size, verify):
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
    """For data followed by its masked CRC: the number of the one bit whose flip makes them agree, or -1."""

    def unmasked(crc: int) -> int:
        crc = (crc - 0xA282EAD8) & 0xFFFFFFFF
        return (crc << 15 | crc >> 17) & 0xFFFFFFFF

    size = len(checked) - 4
    computed, stored = masked_crc(checked[:size]), int.from_bytes(checked[size:], "little")
    if (computed ^ stored).bit_count() == 1:
        return 8 * size + (computed ^ stored).bit_length() - 1
    difference = unmasked(computed) ^ unmasked(stored)
    for bit in reversed(range(8 * size if difference else 0)):  # One step of the CRC's register, backwards.
        difference = (difference << 1 ^ (0x05EC76F1 if difference >> 31 else 0)) & 0xFFFFFFFF
        if difference == 1:
            return bit
    return -1


def framed(payload: bytes, row: int) -> bytes:
    if len(payload) > MAX_RECORD:
        raise KernelError("too-large", row)
    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", masked_crc(length)) + payload + struct.pack("<I", masked_crc(payload))


def frame(payloads: Rows) -> Rows:
    return Rows.of(framed(payload, row) for row, payload in enumerate(payloads))


def unframe(frames: Rows, ending: bytes) -> Rows:
    """The payloads, each with `ending` after it."""
    return Rows.of(row[HEADER:-4] + ending for row in frames)
