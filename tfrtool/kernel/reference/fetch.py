"""Fetches records at random for the loader: permutes positions, and copies checked frames or rows of arrays."""

import struct
from collections.abc import Sequence

from tfrtool.kernel.reference.frames import scan
from tfrtool.kernel.reference.rows import mix_bits
from tfrtool.kernel.values import HEADER, Buffer, KernelError, Rows, ints

_ROUNDS = 6
_UINT64_MASK = (1 << 64) - 1
_NARROW_CODES = " BHhi"  # For `struct`, by form.


def _numbers(buffer: Buffer) -> list[int]:
    return [number for (number,) in struct.iter_unpack("<Q", bytes(buffer))]


def _is_frame(data: bytes, verify: bool) -> bool:
    return list(scan(data, verify)) == [0, len(data)]


def gather_frames(frames: Rows, picks: Buffer, verify: bool) -> Rows:
    """Copy the rows with these indexes, up to the first that is not exactly one frame. `verify` is as in `scan`."""
    sound = []
    for frame in [frames[pick] for pick in _numbers(picks)]:
        if not _is_frame(frame, verify):
            break
        sound.append(frame)
    return Rows.of(sound)


def feistel(numbers: Buffer, counts: Buffer, heights: Buffer, keys: Buffer) -> memoryview:
    """Map each number by the permutation of `range(count)` that its key chooses. Saved states rely on the results.

    The numbers are the cells of a grid of this height. Each round rotates every column, or every row, by a random
    amount of its own. The last three arguments have an entry for each number, or one for all.
    """
    results, settings = [], list(map(_numbers, (counts, heights, keys)))
    for at, number in enumerate(_numbers(numbers)):
        count, height, key = (values[0 if len(values) == 1 else at] for values in settings)
        if number >= count:
            raise ValueError("a position is past the end")
        width = -(-count // height)
        while True:  # The grid may have a few more cells than `count`. A number that lands in one is permuted again.
            moved, fixed = divmod(number, width)
            for turn in range(_ROUNDS):
                draw = mix_bits(mix_bits((fixed + key & _UINT64_MASK) ^ turn) + turn & _UINT64_MASK)
                moved, fixed, height, width = fixed, (moved + ((draw >> 32) * height >> 32)) % height, width, height
            if (number := moved * width + fixed) < count:
                break
        results.append(number)
    return ints(results)


def gather_fields(tables: Sequence[Rows], forms: Buffer, sizes: Buffer, picks: Buffer) -> list[memoryview]:
    """Pick rows from tables, by indexes as for `gather`, and return a new buffer for each field with its values.

    A table's rows have one width, and each is a frame whose payload is the fields, back to back. `sizes` has the bytes
    that each field takes in the result. `forms` says for each table how it stores each field: 0 for as it is, and 1 to
    4 for int64 narrowed to uint8, uint16, int16 or int32. A row that fails its CRCs raises KernelError.
    """
    field_sizes, all_forms = _numbers(sizes), _numbers(forms)
    arrays = [bytearray() for _ in field_sizes]
    for at, pick in enumerate(_numbers(picks)):
        table, row = divmod(pick, 1 << 32)
        if not _is_frame(frame := tables[table][row], True):
            raise KernelError("damaged", at)
        start = HEADER
        for array, size, form in zip(arrays, field_sizes, all_forms[table * len(arrays) :], strict=False):
            layout = struct.Struct(f"<{size // 8}{_NARROW_CODES[form]}" if form else f"{size}s")
            values = layout.unpack_from(frame, start)
            array += ints(values) if form else values[0]
            start += layout.size
    return [memoryview(array) for array in arrays]
