"""Features as NumPy arrays, as a spec asks for them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.errors import UsageError
from tfrtool.features.coding import columns_of
from tfrtool.features.feature import Feature
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.features.schema_stats import names_in
from tfrtool.kernel.values import KIND_NAMES, Column, Rows
from tfrtool.records.chunk import Chunk
from tfrtool.wording import counted, nearest

_DTYPES: dict[str, Any] = {"int64": np.int64, "float": np.float32, "bytes": object}


class Ragged(NamedTuple):
    """Lists of any length: list `i` is `values[offsets[i] : offsets[i + 1]]`. `values` may be a Ragged too."""

    values: Any
    offsets: Any

    def rows(self, start: int, stop: int) -> Ragged:
        offsets = self.offsets[start : stop + 1]
        return Ragged(_between(self.values, offsets[0], offsets[-1]), offsets - offsets[0])

    def tolist(self) -> list[Any]:
        items = self.values.tolist()
        return [items[a:b] for a, b in zip(self.offsets, self.offsets[1:], strict=False)]


def _between(values: Any, start: int, stop: int) -> Any:
    return values.rows(start, stop) if isinstance(values, Ragged) else values[start:stop]


def _taken(objects: Any, codes: Any) -> Any:
    return codes._replace(values=_taken(objects, codes.values)) if isinstance(codes, Ragged) else objects.take(codes)


def _ints(buffer: Any) -> Any:
    return np.frombuffer(buffer, np.int64)


class _Reader:
    """One feature of a spec."""

    def __init__(self, name: str, feature: Feature) -> None:
        self.name, self.feature, self.dtype = name, feature, _DTYPES[feature.kind]
        self.size, self._is_fixed = math.prod(feature.row_shape), feature.shape is not None and not feature.is_padded
        self.default = None if feature.default is None else self._default()

    def _default(self) -> Any:
        feature = self.feature
        given = np.array(feature.default, object).reshape(-1)
        sorts = {"bytes": (bytes, str), "int64": (int, np.integer), "float": (int, float, np.number)}[feature.kind]
        wanted = 1 if feature.is_padded else self.size
        if feature.shape is None or len(given) != wanted or not all(isinstance(value, sorts) for value in given):
            needed = (
                "no default" if feature.shape is None else f"a default of {counted(wanted, feature.kind + ' value')}"
            )
            raise UsageError(f"the spec of {self.name!r} takes {needed}, not {feature.default!r}")
        return np.array([value.encode() if isinstance(value, str) else value for value in given], self.dtype)

    def _column(self, chunk: Chunk, columns: list[Column]) -> Column:
        """The one column that may hold values."""
        kind, is_sequence = KIND_NAMES.index(self.feature.kind), self.feature.sequence
        ours = [column for column in columns if (column.steps is not None) == is_sequence]
        for column in ours or columns:
            row = int(_ints(column.rows)[0])
            if not ours:
                what = "no feature list" if is_sequence else "a feature list; give its spec sequence=True"
                raise chunk.error(row, f"{self.name!r} is {what}", skippable=True)
            if column.kind and column.kind != kind:
                message = f"{self.name!r} is {KIND_NAMES[column.kind]}, and the spec says {self.feature.kind}"
                raise chunk.error(row, message, skippable=True)
        none, zero = np.zeros(0, np.int64), np.zeros(1, np.int64)
        return next((c for c in ours if c.kind), Column(self.name, kind, none, zero, b"", zero, zero))

    def read(self, chunk: Chunk, columns: list[Column]) -> Any:
        """An array with a row for each record where the shape is fixed, and otherwise a Ragged of rows."""
        feature, column = self.feature, self._column(chunk, columns)
        if feature.kind != "bytes":
            return self._shaped(chunk, columns, column, np.frombuffer(column.values, self.dtype), self.default)
        # Objects are slow to make and to move, so each short text gets one, and their numbers are moved.
        texts, codes = Rows(column.values, column.ends), np.arange(_ints(column.offsets)[-1])
        if texts.size < 64 * len(texts):
            numbers, firsts = kernel.distinct(texts)
            texts, codes = kernel.gather([texts], firsts), _ints(numbers)
        defaults = [] if self.default is None else self.default.tolist()
        objects = np.fromiter(kernel.to_bytes(texts) + defaults, object, len(texts) + len(defaults))
        default = None if self.default is None else np.arange(len(texts), len(objects))
        return _taken(objects, self._shaped(chunk, columns, column, codes, default))

    def _shaped(self, chunk: Chunk, columns: list[Column], column: Column, values: Any, default: Any) -> Any:
        feature, count, rows, offsets = self.feature, len(chunk.frames), _ints(column.rows), _ints(column.offsets)
        lengths = np.diff(offsets)
        if feature.sequence:
            return self._steps(chunk, columns, column, Ragged(values, offsets))
        if feature.shape is not None:
            wrong = lengths % self.size != 0 if feature.is_padded else lengths != self.size
            for at in np.flatnonzero(wrong)[:1]:
                raise self._misfit(chunk, rows[at], lengths[at], "")
        if feature.shape is None or feature.is_padded:
            return Ragged(values.reshape(-1, *feature.row_shape), _spread(lengths // self.size, rows, count))
        if len(rows) < count:
            if self.default is None:
                raise self._missing(chunk, rows)
            given, values = values, np.empty((count, self.size), values.dtype)
            values[:], values[rows] = default, given.reshape(-1, self.size)
        return values.reshape(count, *feature.row_shape)

    def _steps(self, chunk: Chunk, columns: list[Column], column: Column, steps: Ragged) -> Ragged:
        rows, bounds, count = _ints(column.rows), _ints(column.steps), len(chunk.frames)
        blanks = [(_ints(c.rows), np.diff(_ints(c.steps))) for c in columns if c.steps is not None and not c.kind]
        blank_rows, blank_steps = blanks[0] if blanks else (rows[:0], rows[:0])
        if self.feature.shape is None:
            lengths = np.concatenate([np.diff(steps.offsets), np.zeros(blank_steps.sum(), np.int64)])
            owners = np.concatenate([np.repeat(rows, np.diff(bounds)), np.repeat(blank_rows, blank_steps)])
            inner = Ragged(steps.values, offsets_of(lengths[np.argsort(owners, kind="stable")]))
            return Ragged(inner, offsets_of(np.bincount(owners, minlength=count)))
        for step in np.flatnonzero(np.diff(steps.offsets) != self.size)[:1]:
            row = rows[bounds.searchsorted(step, "right") - 1]
            raise self._misfit(chunk, row, steps.offsets[step + 1] - steps.offsets[step], " in a step")
        for row in blank_rows[blank_steps > 0][:1]:
            raise self._misfit(chunk, row, 0, " in a step")
        if len(rows) + len(blank_rows) < count and self.default is None:
            raise self._missing(chunk, np.concatenate([rows, blank_rows]))
        return Ragged(steps.values.reshape(-1, *self.feature.row_shape), _spread(np.diff(bounds), rows, count))

    def _misfit(self, chunk: Chunk, row: int, length: int, where: str) -> Exception:
        values, shape = counted(int(length), "value"), list(self.feature.shape or ())
        message = f"{self.name!r} has {values}{where}, which the shape {shape} can't hold"
        if where and not length:
            message += "; fill gaps before windowing, as with --set 'x = x if has(x) else 0.0', or give shape=None"
        return chunk.error(int(row), message, skippable=True)

    def _missing(self, chunk: Chunk, rows: Any) -> Exception:
        row = int(np.setdiff1d(np.arange(len(chunk.frames)), rows)[0])
        hint = "" if len(rows) else nearest(self.name, names_in(chunk))
        return chunk.error(row, f"{self.name!r} is missing, and its spec has no default{hint}", skippable=True)

    def element(self, found: Any, start: int, stop: int, sizes: tuple[int, ...]) -> Any:
        """The records from `start` to `stop` as one array, whose first axes have the `sizes`."""
        found, feature = _between(found, start, stop), self.feature
        if len(sizes) == 1 and self._is_fixed:
            return found
        if feature.shape is None:
            for size in reversed(sizes[1:]):
                found = Ragged(found, np.arange(0, len(found.offsets), size))
            return found if sizes else found.values
        if feature.is_padded:
            lengths = np.diff(found.offsets)
            longest = int(lengths.max()) if feature.max_length is None else feature.max_length
            filler = self.default[0] if self.default is not None else b"" if feature.kind == "bytes" else 0
            padded = np.empty((len(lengths), longest, *feature.row_shape), self.dtype)
            padded.fill(filler)
            clipped = lengths.max() > longest
            padded[np.arange(longest) < lengths[:, None]] = (
                found.values[ranks_in(found.offsets) < longest] if clipped else found.values
            )
            found = padded
        return found.reshape((*sizes, *found.shape[1:]))


def _spread(lengths: Any, rows: Any, count: int) -> Any:
    every = np.zeros(count, np.int64)
    every[rows] = lengths
    return offsets_of(every)


class Parser:
    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.readers = [_Reader(name, feature) for name, feature in features.items()]

    def read(self, chunk: Chunk) -> list[tuple[_Reader, Any]]:
        columns: dict[str, list[Column]] = {reader.name: [] for reader in self.readers}
        for column in columns_of(chunk, list(columns)):
            columns[column.name].append(column)
        return [(reader, reader.read(chunk, columns[reader.name])) for reader in self.readers]

    def __call__(self, chunk: Chunk) -> list[dict[str, Any]]:
        """A dict of arrays for each element. Each level of grouping is an axis."""
        found = self.read(chunk)
        return [
            {reader.name: reader.element(values, start, stop, sizes) for reader, values in found}
            for start, stop, sizes in (_extent(chunk, element) for element in range(len(chunk)))
        ]


def _extent(chunk: Chunk, element: int) -> tuple[int, int, tuple[int, ...]]:
    """An element's records, and the sizes of the axes that its groups make."""
    start, stop, sizes = element, element + 1, []
    for level in chunk.groups:
        bounds = level[start : stop + 1]
        sizes.append(int(bounds[1] - bounds[0]))
        if len(bounds) > 2 and (np.diff(bounds) != sizes[-1]).any():
            message = "windows of different sizes can't be one array; give them drop_remainder=True"
            raise chunk.error(int(chunk.record_bounds()[element]), message)
        start, stop = int(bounds[0]), int(bounds[-1])
    return start, stop, tuple(sizes)
