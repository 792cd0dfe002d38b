"""Picking, ordering and dealing out byte strings. An index into several parts is `part << 32 | row`."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from hashlib import blake2b

from tfrtool.kernel.values import Buffer, Rows, ints

_WORD = (1 << 64) - 1


def numbers(buffer: Buffer, code: str = "q") -> list[int]:
    return [number for (number,) in struct.iter_unpack(f"<{code}", bytes(buffer))]


def gather(parts: Sequence[Rows], indexes: Buffer) -> Rows:
    """A copy of the rows at the indexes. It keeps a fixed width that all parts share."""
    picked = Rows.of(parts[index >> 32][index & 0xFFFFFFFF] for index in numbers(indexes))
    widths = {part.width for part in parts}
    return Rows(picked.data, parts[0].width) if len(widths) == 1 and parts[0].width else picked


def all_indexes(counts: Buffer) -> memoryview:
    """The index of every row of parts of these lengths."""
    return ints(part << 32 | row for part, count in enumerate(numbers(counts)) for row in range(count))


def sort(parts: Sequence[Rows]) -> memoryview:
    """The indexes of all rows, in the order of their bytes. Equal rows keep their order."""
    pairs = ((row, p << 32 | r) for p, part in enumerate(parts) for r, row in enumerate(part))
    return ints(index for _, index in sorted(pairs))


def distinct(rows: Rows) -> tuple[memoryview, memoryview]:
    """Number the different rows in the order first seen: each row's number, and each number's first row."""
    seen: dict[bytes, tuple[int, int]] = {}
    codes = ints(seen.setdefault(row, (len(seen), at))[0] for at, row in enumerate(rows))
    return codes, ints(first for _, first in seen.values())


def bucket(values: Buffer, bounds: Sequence[int]) -> memoryview:
    """For each uint64, how many of the rising bounds it has reached."""
    return ints(bisect_right(bounds, value) for value in numbers(values, "Q"))


def partition(codes: Buffer, last: int) -> tuple[memoryview, memoryview]:
    """The rows ordered by code, and the offsets of codes 0 to `last` there. Larger codes count as `last`."""
    capped = [min(code, last) for code in numbers(codes, "Q")]
    order = sorted(range(len(capped)), key=capped.__getitem__)
    return ints(order), ints(bisect_left(order, code, key=capped.__getitem__) for code in range(last + 2))


def rebase(offsets: Buffer) -> memoryview:
    """Offsets moved to start at 0."""
    values = numbers(offsets)
    return ints(value - values[0] for value in values)


def origins(offsets: Buffer, place: int, shift: int) -> Rows:
    """For each frame, three uint64: `place` plus its row, twice, and its offset plus `shift`."""
    starts = numbers(offsets)[:-1]
    return Rows(b"".join(struct.pack("<3Q", place + i, place + i, at + shift) for i, at in enumerate(starts)), 24)


def _mix(x: int) -> int:
    """SplitMix64's finalizer."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _WORD
    return x ^ x >> 31


def scramble(rows: Rows, salt: int) -> Rows:
    """A random uint64 for each row, fixed by the salt and the row's first eight bytes."""
    firsts = (int.from_bytes(row[:8], "little") for row in rows)
    return Rows(b"".join(struct.pack("<Q", _mix(_mix(first ^ salt) + salt & _WORD)) for first in firsts), 8)


def fingerprint(rows: Rows) -> Rows:
    """Each row's 16-byte BLAKE2b."""
    return Rows(b"".join(blake2b(row, digest_size=16).digest() for row in rows), 16)
