"""The values that the kernel takes and gives. `native/wire.h` mirrors the numbers."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

# Anything with the buffer protocol, which Python 3.11 has no type for.
Buffer: TypeAlias = Any

HEADER = 12
OVERHEAD = 16
MAX_RECORD = 1 << 31

NONE, BYTES, FLOAT, INT64 = range(4)
KIND_NAMES = ("none", "bytes", "float", "int64")

# What `salvage` makes of a range.
GOOD, BAD, LOST = range(3)

# The styles of `to_json`.
PLAIN, UNWRAPPED, PROTO = range(3)


class Payload(IntEnum):
    """What records are taken for. A likely type only settles those that could be several."""

    LIKELY_EXAMPLE = 0
    LIKELY_SEQUENCE = 1
    LIKELY_RAW = 2
    EXAMPLE = 3
    SEQUENCE = 4
    RAW = 5


class Trait:
    """Bits that describe a payload."""

    MALFORMED = 1
    UNKNOWN = 2  # It has fields that the message does not define.
    LISTS = 4  # It has the `feature_lists` field.
    KINDS = 8  # Some feature has a kind.
    ODD_NAME = 16  # A feature of no kind has a control character in its name, as nested messages do.
    CONTEXT = 32  # It has the `features` or `context` field.
    RUNS = 64  # A Feature of one kind has its list in several pieces.
    TWO_KINDS = 128


class Content:
    """Bits that describe the values of a bytes feature."""

    TEXT = 1
    BINARY = 2
    JPEG = 4
    PNG = 8
    TENSOR = 16
    NOT_UTF8 = 32


def ints(values: Iterable[int]) -> memoryview:
    return memoryview(array("q", values))


def _cast(buffer: Buffer, code: Any) -> memoryview:
    view = memoryview(buffer)
    return (view if view.nbytes else memoryview(b"")).cast("B").cast(code)


class Rows:
    """Byte strings end to end: frames, lines or keys. Slices share the bytes.

    `layout` is either the width of every row, or int64 offsets into `data`, one more than there are rows.
    """

    __slots__ = ("data", "offsets", "width")

    def __init__(self, data: Buffer, layout: Buffer | int) -> None:
        self.data = _cast(data, "B")
        self.width = layout if isinstance(layout, int) else 0
        self.offsets = range(0, len(self.data) + 1, self.width) if self.width else _cast(layout, "q")

    @classmethod
    def of(cls, strings: Iterable[bytes]) -> Rows:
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
        """All the rows, as one run of bytes."""
        return self.data[self.offsets[0] : self.offsets[-1]]

    @property
    def size(self) -> int:
        return self.offsets[-1] - self.offsets[0]

    def slice(self, start: int, stop: int) -> Rows:
        if self.width:
            return Rows(self.data[start * self.width : stop * self.width], self.width)
        return Rows(self.data, self.offsets[start : stop + 1])

    def fitting(self, size: int, start: int = 0) -> int:
        """How many rows from `start` on fit in `size` bytes."""
        return bisect_right(self.offsets, self.offsets[start] + size, start) - 1 - start

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        from pickle import PickleBuffer

        data = PickleBuffer(self.joined) if protocol >= 5 else self.joined.tobytes()
        return (Rows, (data, self.width)) if self.width else (_restore, (data, bytes(self.offsets)))


def _restore(data: bytes, offsets: bytes) -> Rows:
    from tfrtool import kernel

    return Rows(data, kernel.rebase(offsets))


class Column(NamedTuple):
    """One feature or feature list, where it has one kind. Offsets are int64, as in Arrow's large types."""

    name: str
    kind: int
    rows: Buffer  # The records that have it, rising.
    offsets: Buffer  # Into the values: for each of those records or, in a feature list, for each step.
    values: Buffer  # int64, float32, or bytes end to end.
    ends: Buffer = None  # For bytes: each value's offsets into `values`.
    steps: Buffer = None  # For a feature list: each record's offsets into `offsets`.
    step_has_kind: Buffer = None  # For a feature list: a byte a step, 0 where it has another kind or none.


class FeatureStats(NamedTuple):
    """What some records hold under one name, section and kind."""

    name: str
    is_list: bool
    kind: int
    first: int
    records: int
    values: int
    size: int  # Encoded bytes of the values.
    least: int  # Values in a record or, in a feature list, in a step.
    most: int
    min_steps: int
    max_steps: int
    contents: int


class KernelError(Exception):
    """A row that a kernel function can't handle. `features/refusals.py` words each reason."""

    def __init__(self, reason: str, row: int, name: str = "", other: int = -1) -> None:
        super().__init__(reason, row, name, other)
        self.reason, self.row, self.name, self.other = reason, row, name, other
