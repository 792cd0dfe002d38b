"""Lays out a column of single values as Arrow does, with a place for every record."""

from tfrtool.kernel.values import Buffer


def spread(rows: Buffer, offsets: Buffer, items: Buffer, width: int, count: int) -> tuple[memoryview, memoryview]:
    """Return Arrow's validity bitmap and second buffer for `count` records that each have at most one value.

    `rows` and `offsets` are those of a `Column`. For numbers, `items` is its `values`, `width` is their size in bytes,
    and a record without a value gets a zero. For bytes, `items` is its `ends` and `width` is 0, and the result holds
    offsets in which a record without a value takes no room.
    """
    row_numbers, bounds = (memoryview(bytes(buffer)).cast("q") for buffer in (rows, offsets))
    with_value = {row for i, row in enumerate(row_numbers) if bounds[i] != bounds[i + 1]}
    data, size = bytes(items), width or 8
    valid, out, at = bytearray((count + 7) // 8), bytearray(), 0
    for row in range(count):
        out += data[at : at + size] if row in with_value or not width else bytes(size)
        if row in with_value:
            valid[row // 8] |= 1 << row % 8
            at += size
    return memoryview(valid), memoryview(out if width else out + data[at:])
