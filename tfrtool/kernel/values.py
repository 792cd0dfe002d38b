"""The types and constants that kernel functions take and return.

The C++ code in `native/` defines the same constants, mostly in `wire.h`. Change both copies together.

The kernel works on plain buffers. `int64s`, `Rows.array` and the `_array` properties of `Column` view those as NumPy
arrays, without a copy. They import NumPy on first use, since commands such as `count` start faster without it.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

# Anything with the buffer protocol, which Python 3.11 has no type for.
Buffer: TypeAlias = Any

# A frame is one record as stored in a file: the payload's length (8 bytes), a CRC of that length (4 bytes),
# the payload, and a CRC of the payload (4 bytes).
HEADER = 12  # The bytes before the payload.
OVERHEAD = 16  # All of a frame's bytes except the payload.
MAX_RECORD = 1 << 31  # The largest payload allowed, in bytes.

# The weight of one record in statistics, which its values share. Most short lengths divide it, and the weights of 50
# billion records still fit an int64.
RECORD_WEIGHT = 720_720 * 256

MINHASHES = 128  # The number of values in a MinHash signature.

# A feature's kind is the type of its values. NONE is the kind of a Feature message that holds no list at all.
NONE, BYTES, FLOAT, INT64 = range(4)
KIND_NAMES = ("none", "bytes", "float", "int64")

# How `salvage` labels a range of bytes: valid frames, one frame with a wrong payload CRC, or not a frame.
GOOD, BAD, LOST = range(3)

# The styles of `to_json`: every feature as a list, single values without the list, or protobuf's JSON mapping.
PLAIN, UNWRAPPED, PROTO = range(3)


class Payload(IntEnum):
    """The message type that records are read as: Example, SequenceExample, or raw (unparsed) bytes.

    EXAMPLE, SEQUENCE and RAW force that type on every record. With a LIKELY_ value, each record's type is detected from
    its contents, and the likely type decides only for records that could be more than one type.
    """

    LIKELY_EXAMPLE = 0
    LIKELY_SEQUENCE = 1
    LIKELY_RAW = 2
    EXAMPLE = 3
    SEQUENCE = 4
    RAW = 5


class Cell(IntEnum):
    """How `to_csv` writes the values of one feature."""

    USUAL = 0
    BASE64 = 1  # Bytes are written as base64.
    QUOTED = 2  # Text is quoted even where CSV doesn't need it, to show that it is no number.
    EXACT = 3  # Integers are written as unsigned, and bytes hold the digits of a number.


class Trait:
    """Bit flags for what the parser found in one record's payload. `classify` returns them."""

    MALFORMED = 1  # The payload does not parse.
    UNKNOWN = 2  # The payload has fields that its message type does not define.
    LISTS = 4  # The payload has the `feature_lists` field.
    KINDS = 8  # At least one feature has a kind (int64, float or bytes).
    # A feature has no kind, and has a control character in its name. This is typical of some other protobuf message
    # that happens to parse as an Example.
    ODD_NAME = 16
    CONTEXT = 32  # The payload has the `features` or `context` field.
    RUNS = 64  # A Feature's values are encoded in several pieces, which protobuf joins into one list.
    TWO_KINDS = 128  # A Feature holds lists of more than one kind. Protobuf keeps the last kind.


class Content:
    """Bit flags for what the values of a bytes feature look like, such as text or JPEG images."""

    TEXT = 1
    BINARY = 2
    JPEG = 4
    PNG = 8
    TENSOR = 16
    NOT_TEXT = 32  # Not UTF-8, or has a control byte: 00 to 08, or 0E to 1F except ESC. Comes with every flag but TEXT.
    ZLIB = 64
    GZIP = 128


def ints(values: Iterable[int]) -> memoryview:
    """Pack integers into a buffer of int64, the form in which kernel functions take offsets and indexes."""
    return memoryview(array("q", values))


def _view(buffer: Buffer, dtype: "DTypeLike") -> "NDArray[Any]":
    import numpy as np

    return np.frombuffer(buffer, dtype)


def int64s(buffer: Buffer) -> "NDArray[Any]":
    """View a buffer of int64, such as the indexes that `sort` and `distinct` return, as a NumPy array."""
    return _view(buffer, "int64")


def uint8s(buffer: Buffer) -> "NDArray[Any]":
    """View a buffer of single bytes, such as the types and traits that `classify` returns, as a NumPy array."""
    return _view(buffer, "uint8")


def is_utf8(value: bytes | memoryview) -> bool:
    try:
        str(value, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def _cast(buffer: Buffer, code: Any) -> memoryview:
    """View a buffer as a flat array of the `struct` type `code`, without copying. The buffer may be empty."""
    view = memoryview(buffer)
    return (view if view.nbytes else memoryview(b"")).cast("B").cast(code)


class Rows:
    """A sequence of byte strings, called rows, stored back to back in one buffer.

    The rows may be frames, lines of text or sort keys. If all rows have the same length, `layout` can be that length.
    Otherwise `layout` is a buffer of int64 offsets into `data`: the start of each row, then the end of the last.
    Neither the constructor nor `slice` copies the bytes, so a slice keeps the whole buffer alive.
    """

    __slots__ = ("data", "offsets", "width")

    def __init__(self, data: Buffer, layout: Buffer | int) -> None:
        self.data = _cast(data, "B")
        self.width = layout if isinstance(layout, int) else 0
        self.offsets = range(0, len(self.data) + 1, self.width) if self.width else _cast(layout, "q")

    @classmethod
    def of(cls, strings: Iterable[bytes]) -> "Rows":
        """Copy byte strings into a new `Rows`."""
        strings = list(strings)
        return cls(b"".join(strings), ints(accumulate(map(len, strings), initial=0)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> bytes:
        return bytes(self.data[self.offsets[row] : self.offsets[row + 1]])

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    @property
    def joined(self) -> memoryview:
        """The bytes of all the rows as one contiguous view, without a copy."""
        return self.data[self.offsets[0] : self.offsets[-1]]

    @property
    def size(self) -> int:
        """The total length of the rows, in bytes."""
        return self.offsets[-1] - self.offsets[0]

    def array(self, dtype: "DTypeLike") -> "NDArray[Any]":
        """View the bytes of all the rows as one flat NumPy array of `dtype`."""
        return _view(self.joined, dtype)

    def slice(self, start: int, stop: int) -> "Rows":
        if self.width:
            return Rows(self.data[start * self.width : stop * self.width], self.width)
        return Rows(self.data, self.offsets[start : stop + 1])

    def fitting(self, size: int, start: int = 0) -> int:
        """Count how many consecutive rows, beginning with row `start`, fit in `size` bytes."""
        return bisect_right(self.offsets, self.offsets[start] + size, start) - 1 - start

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickle only the bytes of these rows, not the larger buffer that they may be a slice of."""
        from pickle import PickleBuffer

        data = PickleBuffer(self.joined) if protocol >= 5 else self.joined.tobytes()
        return (Rows, (data, self.width)) if self.width else (_unpickle_rows, (data, bytes(self.offsets)))


def _unpickle_rows(data: bytes, offsets: bytes) -> Rows:
    """Rebuild pickled `Rows`. The offsets still refer to the original buffer, so they are shifted to start at 0."""
    from tfrtool import kernel

    return Rows(data, kernel.rebase(offsets))


class Order:
    """How a value compares with a constant, as bits. A NaN is unordered."""

    LESS, EQUAL, GREATER, UNORDERED = 1, 2, 4, 8


class Comparison(NamedTuple):
    """A test of a feature's one value against a constant, for `kernel.compare`."""

    name: str
    accepted: int  # The `Order` bits for which the test passes.
    constant: int | float | bytes  # A number must be below 2**53 in magnitude.
    needs_value: bool  # If false, a record without a value fails the test. If true, it makes `compare` give up.


class Column(NamedTuple):
    """The values of one feature or feature list across a chunk's records, stored in flat buffers.

    A column holds values of one kind, so a feature whose kind differs between records gets one column for each kind.
    Offsets are int64, as in Arrow's large types, and each array of offsets finishes with the end of the last item.
    """

    name: str
    kind: int
    rows: Buffer  # The indexes of the records that have this feature, in ascending order.
    offsets: Buffer  # The index of each record's first value or, in a feature list, each step's first value.
    values: Buffer  # All the values back to back: int64, float32 or bytes.
    ends: Buffer = None  # For bytes only: the byte offset of each value in `values`.
    steps: Buffer = None  # For a feature list only: the index in `offsets` of each record's first step.
    # For a feature list only: one byte for each step, which is 0 if the step has no kind or a different kind.
    step_has_kind: Buffer = None

    @property
    def row_array(self) -> "NDArray[Any]":
        return int64s(self.rows)

    @property
    def offset_array(self) -> "NDArray[Any]":
        return int64s(self.offsets)

    @property
    def value_array(self) -> "NDArray[Any]":
        """The values as int64 or float32. For a bytes feature, the single bytes of all the values, as uint8."""
        return _view(self.values, {INT64: "int64", FLOAT: "float32"}.get(self.kind, "uint8"))

    @property
    def end_array(self) -> "NDArray[Any]":
        return int64s(self.ends)

    @property
    def step_array(self) -> "NDArray[Any]":
        return int64s(self.steps)

    @property
    def step_has_kind_array(self) -> "NDArray[Any]":
        return _view(self.step_has_kind, "bool")

    @property
    def record_offsets(self) -> "NDArray[Any]":
        """The index of each record's first value, then the end of the last. A feature list's steps count together."""
        return self.offset_array if self.steps is None else self.offset_array[self.step_array]

    @property
    def lengths(self) -> "NDArray[Any]":
        """The number of values in each record or, in a feature list, in each step."""
        offsets = self.offset_array
        lengths: NDArray[Any] = offsets[1:] - offsets[:-1]
        return lengths


class ArrayLayout(NamedTuple):
    """How `decode_arrays` stores a feature in an array. Each record gives a row of `values` values of `width` bytes.

    An integer must be from `least` to `most`, which span either all of int64 or less than half of it. For bytes, those
    bound the length: `most` is the width, and `least` is either the width too or 0. With 0, a value is padded with zero
    bytes, and so may not end in one. For floats, they span all of int64.
    """

    name: str
    kind: int
    values: int
    width: int
    least: int
    most: int
    default: bytes = b""  # The row of a record that lacks the feature. If this is empty, such a record doesn't fit.


class ItemLayout(NamedTuple):
    """Tells `explode` how the values of one feature divide into items.

    Normally each item has `width` values. In a list of lists the items differ in size, and another feature holds the
    lengths of the inner lists. An item then has `width` values for each unit of that feature's sum for the same item.
    """

    name: str
    new_name: str | None  # The feature's name in the results, or None to leave it out.
    width: int = 1  # At least 1.
    lengths: int = -1  # The index of the earlier layout whose feature holds the lengths, or -1 if there is none.


class FeatureStats(NamedTuple):
    """Counts and lengths of one feature or feature list over a set of records.

    There is a separate FeatureStats for each combination of name, kind and `is_list`.
    """

    name: str
    is_list: bool  # True for a feature list of a SequenceExample.
    kind: int
    first: int  # The index of the first record that has the feature.
    records: int  # How many records have the feature.
    values: int  # How many values those records hold in total.
    size: int  # The encoded size of those values, in bytes.
    least: int  # The fewest values in one record or, for a feature list, in one step.
    most: int  # The most values in one record or step.
    min_steps: int
    max_steps: int
    contents: int  # The `Content` flags of all the values, combined.
    stored_size: int = 0  # `size` plus the name, tags and lengths, in protobuf's usual (packed) encoding.

    @property
    def key(self) -> tuple[str, bool, int]:
        return self.name, self.is_list, self.kind


class KernelError(Exception):
    """Raised when a kernel function can't handle one of the records that it was given.

    `reason` is a short code such as "name-clash", which `features/kernel_errors.py` turns into a message for the user.
    `row` is the record's index in the input. `name` is the feature concerned, if any. `other` is the index of an
    earlier record that this one conflicts with, or -1.
    """

    def __init__(self, reason: str, row: int, name: str = "", other: int = -1) -> None:
        super().__init__(reason, row, name, other)
        self.reason, self.row, self.name, self.other = reason, row, name, other
