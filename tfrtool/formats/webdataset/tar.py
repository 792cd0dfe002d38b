"""Parses and builds tar archives with NumPy and Arrow, many members at a time. `tarfile` runs Python for each one.

An archive is a series of 512-byte blocks. Each member is a header block and then its content, padded to whole blocks.
A name of over 100 bytes is the content of an extra member just before: a GNU long name, or a pax header. Two blocks of
zeros end the archive. Only the headers have checksums.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool import kernel
from tfrtool.kernel.values import MAX_RECORD, Rows

BLOCK = 512
END = bytes(2 * BLOCK)
BINARY = pa.large_binary()

# The fields of a header.
_NAME, _SIZE, _CHECKSUM, _PREFIX = slice(0, 100), slice(124, 136), slice(148, 156), slice(345, 500)
_TYPE, _MAGIC = 156, slice(257, 263)
_USTAR = np.frombuffer(b"ustar\0", np.uint8)
# The values of the type field.
_FILE, _LONG_NAME, _PAX, _GLOBAL_PAX, _SPARSE = b"0LxgS"
# For each value: whether it is a regular file, a link, has no content, or is an extra member that describes the next.
_IS_FILE, _IS_LINK, _IS_EMPTY, _IS_EXTRA = (
    np.isin(np.arange(256), list(types)) for types in (b"07\0", b"12", b"123456", b"LKx")
)
# A header with the mode 644, the owner 0 and the time 0, so that the same members always give the same bytes.
_BLANK = bytes(100) + b"0000644\0" + b"0000000\0" * 2 + b"00000000000\0" * 2 + b" " * 8 + bytes(101) + b"ustar\x0000"


class TarError(Exception):
    """A fault in an archive. `offset` counts from the start of the bytes that were being parsed."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(offset, problem)
        self.offset, self.problem = offset, problem


class Members(NamedTuple):
    """The regular files that lie whole in a piece of an archive."""

    names: Any  # An Arrow array of bytes.
    starts: Any  # The offset of each one's first header, which may be that of its long name.
    pieces: Rows  # The bytes that were parsed, cut so that each content is a row.
    places: Any  # The index of each one's content in `pieces`.
    parsed: int  # The offset of the first member that is not whole, or of the archive's end.
    is_last: bool  # True if a block of zeros is at `parsed`.
    has_links: bool


def joined(*parts: Any) -> Any:
    """Join Arrow arrays of bytes and constant bytes, entry by entry. An entry is null if one of its parts is."""
    given = (pa.scalar(part, BINARY) if isinstance(part, bytes) else part for part in (*parts, b""))
    return pc.binary_join_element_wise(*given)


def gathered(pieces: Rows, places: Any) -> Any:
    """Copy some rows into an Arrow array."""
    rows = kernel.gather([pieces], places)
    return pa.Array.from_buffers(BINARY, len(rows), [None, pa.py_buffer(rows.offsets), pa.py_buffer(rows.data)])


def _octal(fields: Any) -> Any:
    """The number in each row of a matrix of characters. Spaces and NULs around the digits don't count."""
    digits = fields - np.uint8(ord("0"))
    is_digit = digits < 8
    digits_after = is_digit.sum(axis=1, keepdims=True) - is_digit.cumsum(axis=1)
    return ((digits * is_digit).astype(np.int64) << 3 * digits_after).sum(axis=1)


def _octal_digits(numbers: Any, width: int) -> Any:
    return (numbers[:, None] >> 3 * np.arange(width)[::-1] & 7) + ord("0")


def _checksums(headers: Any) -> Any:
    """The sum of each header's bytes, with spaces in place of the checksum itself."""
    return headers.sum(axis=1, dtype=np.int32) - headers[:, _CHECKSUM].sum(axis=1, dtype=np.int32) + 8 * ord(" ")


def _texts(fields: Any) -> Any:
    """Each row of a matrix of characters, up to its first NUL."""
    return pa.array(np.ascontiguousarray(fields).view(f"S{fields.shape[1]}").ravel(), pa.binary()).cast(BINARY)


def _possible_headers(blocks: Any) -> Any:
    """The indexes of the blocks that have a correct checksum. A member's content can have such blocks too."""
    likely = np.flatnonzero((blocks[:, _CHECKSUM.stop - 1] | ord(" ")) == ord(" "))  # It ends in a space or a NUL.
    likely = likely[blocks[likely, _CHECKSUM.stop - 3] - np.uint8(ord("0")) < 8]
    headers = blocks[likely]
    return likely[_checksums(headers) == _octal(headers[:, _CHECKSUM])]


def _chain(starts: Any, stops: Any) -> Any:
    """Which of the possible members are real: the one at block 0, and each that starts where a real one stops."""
    is_real = np.zeros(len(starts), bool)
    run_ends = np.flatnonzero(stops != np.append(starts[1:], -1))
    block = 0
    while (first := starts.searchsorted(block)) < len(starts) and starts[first] == block:
        last = run_ends[run_ends.searchsorted(first)]
        is_real[first : last + 1] = True
        block = stops[last]
    return is_real


def _names(headers: Any, pieces: Rows, owners: Any) -> Any:
    """Each member's full name. `owners` has the index of the member that each extra member describes."""
    names, types = _texts(headers[:, _NAME]), headers[:, _TYPE]
    has_prefix = (headers[:, _PREFIX.start] != 0) & (headers[:, _MAGIC] == _USTAR).all(axis=1)
    if has_prefix.any():
        names = pc.if_else(has_prefix, joined(_texts(headers[:, _PREFIX]), b"/", names), names)
    for type_, pattern in ((_LONG_NAME, r"^(?P<name>[^\x00]*)"), (_PAX, r"(?:^|\n)\d+ path=(?P<name>[^\n]*)\n")):
        if len(extras := np.flatnonzero(types == type_)):
            long_names = pc.struct_field(pc.extract_regex(gathered(pieces, 2 * extras), pattern), "name")
            picks = np.full(len(headers), -1)
            picks[owners[extras]] = np.arange(len(extras))
            names = pc.coalesce(long_names.take(pa.array(picks, mask=picks < 0)), names)
    return names


def parse(data: Any) -> Members:
    """Find the members in a piece of an archive that starts with a header. Raises a TarError if it is damaged."""
    blocks = np.frombuffer(data, np.uint8, len(data) // BLOCK * BLOCK).reshape(-1, BLOCK)
    starts = _possible_headers(blocks)
    size_fields = blocks[starts, _SIZE]
    sizes = np.where(size_fields[:, 0] < 0x80, _octal(size_fields), MAX_RECORD)  # From 8 GiB up, a size is binary.
    sizes[_IS_EMPTY[blocks[starts, _TYPE]]] = 0
    stops = starts + 1 + (sizes + BLOCK - 1) // BLOCK
    is_real = _chain(starts, stops)
    starts, sizes, stops = starts[is_real], sizes[is_real], stops[is_real]
    if (too_large := sizes >= MAX_RECORD).any():
        raise TarError(int(starts[too_large][0]) * BLOCK, "has a member that is over the limit of 2 GiB for a record")
    following = int(stops[-1]) if len(stops) else 0
    if following < len(blocks) and blocks[following].any():
        raise TarError(following * BLOCK, "is damaged, or is not a tar file: there is no valid header")

    # The piece may end inside a member, or between a member and its long name.
    mains = np.flatnonzero(~_IS_EXTRA[blocks[starts, _TYPE]] & (stops <= len(blocks)))
    count = mains[-1] + 1 if len(mains) else 0
    headers, contents = blocks[starts[:count]], (starts[:count] + 1) * BLOCK
    bounds = np.append(np.column_stack([contents, contents + sizes[:count]]), len(data))
    pieces = Rows(data, bounds)
    types = headers[:, _TYPE]
    is_sparse = types == _SPARSE
    if len(pax := np.flatnonzero(types == _PAX)):
        is_sparse[pax] = pc.match_substring(gathered(pieces, 2 * pax), " GNU.sparse.").to_numpy(False)
    if is_sparse.any():
        raise TarError(int(starts[is_sparse.argmax()]) * BLOCK, "has a sparse member, which needs packing without -S,")
    names = _names(headers, pieces, mains[mains.searchsorted(np.arange(count))])
    is_file = _IS_FILE[types[mains]]
    firsts, files = np.append(0, stops[mains]) * BLOCK, mains[is_file]
    is_last, has_links = following < len(blocks), bool(_IS_LINK[types].any())
    return Members(names.take(files), firsts[:-1][is_file], pieces, 2 * files, int(firsts[-1]), is_last, has_links)


def _blocks(names: Any, contents: Any, type_: int) -> Any:
    """The header and padded content of each member. A name is cut to fit."""
    count, sizes = len(names), pc.binary_length(contents).to_numpy()
    headers = np.tile(np.frombuffer(_BLANK.ljust(BLOCK, b"\0"), np.uint8), (count, 1))
    fields = pc.binary_slice(joined(names, bytes(_NAME.stop)), 0, _NAME.stop)
    headers[:, _NAME] = np.frombuffer(fields.buffers()[2], np.uint8, count * _NAME.stop).reshape(count, -1)
    headers[:, _SIZE.start : _SIZE.stop - 1] = _octal_digits(sizes, 11)
    headers[:, _TYPE] = type_
    headers[:, _CHECKSUM.start : _CHECKSUM.stop - 2] = _octal_digits(_checksums(headers), 6)
    headers[:, _CHECKSUM.stop - 2] = 0
    buffers = [None, pa.py_buffer(np.arange(count + 1) * BLOCK), pa.py_buffer(headers)]
    padding = pc.binary_repeat(pa.scalar(b"\0", BINARY), pa.array(-sizes % BLOCK))
    return joined(pa.Array.from_buffers(BINARY, count, buffers), contents, padding)


def build(names: Any, contents: Any) -> Any:
    """The bytes of each member in an archive, given Arrow arrays of at least one name and content."""
    members = _blocks(names, contents, _FILE)
    is_long = pc.greater(pc.binary_length(names), _NAME.stop)
    if not is_long.true_count:
        return members
    long_names = _blocks(pa.repeat(pa.scalar(b"././@LongLink", BINARY), len(names)), joined(names, b"\0"), _LONG_NAME)
    return pc.if_else(is_long, joined(long_names, members), members)


def comment_header(comment: bytes) -> bytes:
    """A global pax header with a comment, for the start of an archive. Programs neither list nor unpack it."""
    line = b" comment=%b\n" % comment
    length = len(line) + len(str(len(line) + len(str(len(line)))))  # The length counts its own digits.
    content = pa.array([b"%d%b" % (length, line)], BINARY)
    return bytes(_blocks(pa.array([b"pax_global_header"], BINARY), content, _GLOBAL_PAX)[0].as_py())


def comment_of(data: Any) -> bytes:
    """The comment at the start of an archive, of which `data` has the first member whole. Empty if there is none."""
    if len(data) < BLOCK or data[_TYPE] != _GLOBAL_PAX:
        return b""
    size = int(_octal(np.frombuffer(data, np.uint8)[None, _SIZE])[0])
    return bytes(data[BLOCK : BLOCK + size]).partition(b" comment=")[2].partition(b"\n")[0]
