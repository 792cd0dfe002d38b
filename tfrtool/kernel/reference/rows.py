"""Selects, sorts, groups and hashes byte strings (rows) without parsing them.

Some functions take a list of `Rows` objects, called parts. They identify a row by one int64 index: `part << 32 | row`.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from hashlib import blake2b

from tfrtool.kernel.values import Buffer, Rows, ints

_UINT64_MASK = (1 << 64) - 1


def numbers(buffer: Buffer, code: str = "q") -> list[int]:
    """Unpack a buffer into a list of integers of the `struct` type `code`, which is int64 by default."""
    return [number for (number,) in struct.iter_unpack(f"<{code}", bytes(buffer))]


def gather(parts: Sequence[Rows], indexes: Buffer) -> Rows:
    """Copy the rows at `indexes` into a new `Rows`, in the order given. An index is `part << 32 | row`.

    If all parts have the same fixed row width, so does the result.
    """
    picked = Rows.of(parts[index >> 32][index & 0xFFFFFFFF] for index in numbers(indexes))
    widths = {part.width for part in parts}
    return Rows(picked.data, parts[0].width) if len(widths) == 1 and parts[0].width else picked


def all_indexes(counts: Buffer) -> memoryview:
    """Return the index, `part << 32 | row`, of every row in order. `counts` gives the number of rows in each part."""
    return ints(part << 32 | row for part, count in enumerate(numbers(counts)) for row in range(count))


def sort(parts: Sequence[Rows]) -> memoryview:
    """Return the indexes (`part << 32 | row`) of all rows, sorted by the rows' bytes. The sort is stable."""
    pairs = ((row, p << 32 | r) for p, part in enumerate(parts) for r, row in enumerate(part))
    return ints(index for _, index in sorted(pairs))


def distinct(rows: Rows) -> tuple[memoryview, memoryview]:
    """Give each distinct byte string in `rows` a code, counting from 0 in order of first appearance.

    Return the code of each row, and for each code the index of the first row that has it.
    """
    seen: dict[bytes, tuple[int, int]] = {}
    codes = ints(seen.setdefault(row, (len(seen), at))[0] for at, row in enumerate(rows))
    return codes, ints(first for _, first in seen.values())


def bucket(values: Buffer, bounds: Sequence[int]) -> memoryview:
    """Return a bucket number for each uint64 in `values`: how many of the ascending `bounds` are at or below it."""
    return ints(bisect_right(bounds, value) for value in numbers(values, "Q"))


def partition(codes: Buffer, last: int) -> tuple[memoryview, memoryview]:
    """Group rows by their integer codes. `codes` has one code for each row, and codes above `last` count as `last`.

    Return the row indexes in order of code, and offsets into that order: where each code from 0 to `last` starts,
    followed by the end. Rows with the same code keep their order.
    """
    capped = [min(code, last) for code in numbers(codes, "Q")]
    order = sorted(range(len(capped)), key=capped.__getitem__)
    return ints(order), ints(bisect_left(order, code, key=capped.__getitem__) for code in range(last + 2))


def rebase(offsets: Buffer) -> memoryview:
    """Subtract the first offset from every offset, so that the result starts at 0."""
    values = numbers(offsets)
    return ints(value - values[0] for value in values)


def origins(offsets: Buffer, first_record_id: int, shift: int) -> Rows:
    """Build the origin of each frame in a series of consecutive frames. An origin says where a record came from.

    Each origin is three uint64. The first two both start as the record ID, `first_record_id` plus the frame's index:
    the first is hashed for random choices, and the second is shown in errors. The third is the frame's offset in its
    file, which is its entry in `offsets` plus `shift`.
    """
    starts = numbers(offsets)[:-1]
    return Rows(
        b"".join(
            struct.pack("<3Q", first_record_id + i, first_record_id + i, at + shift) for i, at in enumerate(starts)
        ),
        24,
    )


def mix_bits(x: int) -> int:
    """Hash a uint64 to another uint64, with the finalizer of the SplitMix64 generator."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _UINT64_MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _UINT64_MASK
    return x ^ x >> 31


def scramble(rows: Rows, salt: int) -> Rows:
    """Hash the first eight bytes of each row with `salt`, to give a repeatable pseudo-random uint64 for each row."""
    firsts = (int.from_bytes(row[:8], "little") for row in rows)
    return Rows(
        b"".join(struct.pack("<Q", mix_bits(mix_bits(first ^ salt) + salt & _UINT64_MASK)) for first in firsts), 8
    )


def fingerprint(rows: Rows) -> Rows:
    """Return the 16-byte BLAKE2b hash of each row."""
    return Rows(b"".join(blake2b(row, digest_size=16).digest() for row in rows), 16)


def identify(rows: Rows) -> Rows:
    """Return 16 bytes for each row that tell it from other rows, as `fingerprint` does, but faster for short rows.

    A row of up to 15 bytes needs no hash. It is padded, and its length is added. Its first eight bytes are then mixed
    with the rest, in a way that could be undone, so that a sort can nearly always order rows by those eight alone.
    """

    def identity(row: bytes) -> bytes:
        if len(row) >= 16:
            return blake2b(row, digest_size=16).digest()
        first, second = struct.unpack("<2Q", row.ljust(15, b"\0") + bytes([len(row)]))
        return struct.pack("<2Q", mix_bits(first ^ mix_bits(second)), second)

    return Rows(b"".join(map(identity, rows)), 16)
