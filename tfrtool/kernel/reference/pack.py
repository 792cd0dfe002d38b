"""Chooses the row that each sequence is packed into."""

from tfrtool.kernel.reference.rows import numbers
from tfrtool.kernel.values import Buffer, ints


def first_fit(lengths: Buffer, limits: Buffer, used: Buffer, max_open: int) -> tuple[Buffer, Buffer, Buffer]:
    """Place each record in the first open row that has room for it, or else in a new row.

    A row has room for `limits[f]` values of feature `f`. `lengths` has a number for each feature of each record, and
    none may exceed its limit. `used` has the same for the values already in each open row. Only the last `max_open`
    rows are open.

    Returns each record's row, counted from the first in `used`; where in that row each of its features starts; and the
    `used` to pass to the next call. All buffers hold int64.
    """
    sizes = numbers(limits)

    def in_rows(buffer: Buffer) -> list[list[int]]:
        flat = numbers(buffer)
        return [flat[at : at + len(sizes)] for at in range(0, len(flat), len(sizes))]

    filled, rows, starts = in_rows(used), [], []
    for record in in_rows(lengths):
        for row in range(max(0, len(filled) - max_open), len(filled)):
            if all(start + length <= size for start, length, size in zip(filled[row], record, sizes, strict=True)):
                break
        else:
            row = len(filled)
            filled.append([0] * len(sizes))
        rows.append(row)
        starts += filled[row]
        filled[row] = [start + length for start, length in zip(filled[row], record, strict=True)]
    return ints(rows), ints(starts), ints(count for counts in filled[-max_open:] for count in counts)
