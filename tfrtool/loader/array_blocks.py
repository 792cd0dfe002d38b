"""The file in which the cache keeps a *block*: the decoded arrays of some consecutive records.

It is a series of TFRecord frames, so that every byte has a CRC. The first frame has the file's name in the cache, and
the *form* of each feature. Each other frame is a row, which has one record's features back to back. Form 0 is the
array's own bytes, and the others are the narrow integers that an array of int64 is stored as.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.kernel.values import HEADER, OVERHEAD, Rows, ints
from tfrtool.storage.cache import CacheWriter, Lease
from tfrtool.storage.mapping import mapped

Arrays = Mapping[str, Any]
Forms = tuple[int, ...]

_NARROW = {1: np.dtype("u1"), 2: np.dtype("<u2"), 3: np.dtype("<i2"), 4: np.dtype("<i4")}  # As in `gather_fields`.
_LIMITS = {form: np.iinfo(dtype) for form, dtype in _NARROW.items()}
_FEWEST_NARROWED = 4  # A single number saves little, and is often an ID that outgrows one form after another.


class TooNarrow(Exception):
    """Says that a value doesn't fit the form that was chosen for its feature. `Layout.forms` is wider now."""


class Layout:
    """Where the features lie in a row. `empty` is a batch of no records, which shows their dtypes and shapes."""

    def __init__(self, empty: Arrays) -> None:
        self._empty = empty
        self.sizes = [array.itemsize * prod(array.shape[1:]) for array in empty.values()]  # Of one record, in a batch.
        self._ranges = {  # The least and the greatest value that has been seen of each feature that can be narrowed.
            name: (0, 0)
            for name, array in empty.items()
            if array.dtype == np.int64 and prod(array.shape[1:]) >= _FEWEST_NARROWED
        }

    def note(self, arrays: Arrays) -> None:
        """Make `forms` wide enough for these values too."""
        for name, (least, most) in list(self._ranges.items()):
            self._ranges[name] = min(least, int(arrays[name].min())), max(most, int(arrays[name].max()))

    @property
    def forms(self) -> Forms:
        return tuple(_narrowest(*self._ranges[name]) if name in self._ranges else 0 for name in self._empty)

    def allows(self, forms: Sequence[int]) -> bool:
        named = zip(self._empty, forms, strict=True)
        return all(form in _NARROW and name in self._ranges for name, form in named if form)

    def row_type(self, forms: Sequence[int]) -> Any:
        fields = [
            (_NARROW[form], (size // 8,)) if form else (f"V{size}", (1,))
            for form, size in zip(forms, self.sizes, strict=True)
        ]
        return np.dtype([("", *field) for field in fields])

    def write(self, pieces: Iterable[Arrays], count: int, lease: Lease, file: CacheWriter) -> None:
        """Write `count` records in the present `forms`, or raise `TooNarrow`. Threads can't share a layout here."""
        forms = self.forms
        row_type = self.row_type(forms)
        file.write(kernel.frame(Rows.of([_name_of(lease) + bytes(forms)])).joined)
        file.reserve(count * (row_type.itemsize + OVERHEAD))
        for arrays in pieces:
            self.note(arrays)
            if self.forms != forms:
                raise TooNarrow
            rows = np.empty(len(next(iter(arrays.values()))), row_type)
            for field, form, array in zip(row_type.names, forms, arrays.values(), strict=True):
                values = np.ascontiguousarray(array).reshape(len(rows), -1)
                rows[field] = values if form else values.view(row_type[field].base)
            file.write(kernel.frame(Rows(rows.view(np.uint8), row_type.itemsize)).joined)

    def gather(self, blocks: Sequence[Block], picks: Any) -> dict[str, Any]:
        """New arrays for the rows `block << 32 | row`. A damaged row raises KernelError."""
        forms = b"".join(block.forms for block in blocks)
        buffers = kernel.gather_fields([block.rows for block in blocks], forms, ints(self.sizes), picks)
        return {
            name: np.ndarray((len(picks), *empty.shape[1:]), empty.dtype, buffer)
            for (name, empty), buffer in zip(self._empty.items(), buffers, strict=True)
        }


def _narrowest(least: int, most: int) -> int:
    return next((form for form, limit in _LIMITS.items() if limit.min <= least and most <= limit.max), 0)


def _name_of(lease: Lease) -> bytes:
    return os.path.basename(lease.path).encode()


class Block:
    """A block's file, mapped into memory. Opening raises ValueError unless it has the right start and `count` rows."""

    def __init__(self, lease: Lease, layout: Layout, count: int, is_random: bool) -> None:
        name = _name_of(lease)
        with open(lease.path, "rb") as file:
            first = file.read(start := OVERHEAD + len(name) + len(layout.sizes))
            if list(kernel.scan(first, True)) != [0, start] or not first.startswith(name, HEADER):
                raise ValueError("the block has no valid start")
            forms = list(first[HEADER + len(name) :][: len(layout.sizes)])
            if not layout.allows(forms):
                raise ValueError("the block has a form that its feature can't have")
            width = layout.row_type(forms).itemsize + OVERHEAD
            if os.fstat(file.fileno()).st_size != (size := start + count * width):
                raise ValueError("the block has the wrong size")
            if (mapping := mapped(file, size, is_random)) is None:
                raise OSError("the block can't be mapped")
        self._mapping, self.forms, self.rows = mapping, ints(forms), Rows(memoryview(mapping)[start:], width)

    @property
    def is_whole(self) -> bool:
        """Whether the file still has all its bytes. Ask before each use of `rows`."""
        return self._mapping.size() >= len(self._mapping)
