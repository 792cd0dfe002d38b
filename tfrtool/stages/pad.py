"""Pads and clips lists and feature lists.

A record may lack a feature, and nothing marks a feature as a scalar, so both stages first look at the start of
the stream: there they learn each feature's kind, whether it always has one value, and how wide its steps are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrtool.errors import Error, Location, UsageError
from tfrtool.features.arrow import TYPES, int64s, is_feature_list, kind_of, lengths_of, lists, resized
from tfrtool.features.coding import columns_of
from tfrtool.features.schema_stats import SchemaStats
from tfrtool.kernel.values import BYTES, FLOAT, KIND_NAMES
from tfrtool.records.chunk import Chunk, coalesce
from tfrtool.stages.base import Mode, Resources, Stage, StageContext, StreamProperties, at_least
from tfrtool.stages.columns import arrays_of, with_arrays
from tfrtool.stages.schema_stats import schema_stats_of
from tfrtool.stages.stats import StageStats
from tfrtool.wording import nearest

Value = int | float | bytes | str | None

LOOK_RECORDS, LOOK_BYTES = 10_000, 1 << 24
LONGEST = 1 << 27


class _Column(NamedTuple):
    kind: int
    step_width: int | None  # For a feature list: the values in a step of padding.
    is_scalar: bool
    first: Location


def _look(chunks: Iterator[Chunk], context: StageContext) -> tuple[dict[str, _Column], Iterator[Chunk]]:
    """What the first records hold, and the whole stream still."""
    steady = (chunk.replace(stalled=False) for chunk in chunks)
    runs = coalesce(steady, lambda count, size: is_seen or count > LOOK_RECORDS or size > LOOK_BYTES)
    is_seen = False
    start, is_seen = next(runs, []), True
    pieces, room, count = [], LOOK_BYTES, LOOK_RECORDS
    for chunk in start:
        fitting = min(count, max(chunk.frames.fitting(max(room, 0)), int(room == LOOK_BYTES)))
        pieces.append(chunk.replace(groups=()).slice(0, fitting))
        room, count = room - chunk.frames.size, count - fitting
    schema_stats, columns = schema_stats_of(pieces, context, quiet=True), {}
    for key, kinds in schema_stats.features.items():
        if (feature_stats := schema_stats.column(key)).kind:
            width = (
                (feature_stats.most if feature_stats.least == feature_stats.most else 0)
                if feature_stats.is_list
                else None
            )
            is_scalar = not feature_stats.is_list and feature_stats.least == feature_stats.most == 1
            columns[feature_stats.name] = _Column(feature_stats.kind, width, is_scalar, kinds[feature_stats.kind][1])
    return columns, chain(start, chain.from_iterable(runs))


def _filler(name: str, column: _Column, value: Value, is_strict: bool) -> Any:
    """An array of one value or step. Unless strict, a value of another kind gives way to zero or no bytes."""
    try:
        if column.kind == BYTES:
            is_number = isinstance(value, int | float) or (isinstance(value, str) and _number(value) is not None)
            one: Any = b"" if value is None or (is_number and not is_strict) else value
            one = one if isinstance(one, bytes) else str(one).encode()
        else:
            one = _number(value) if isinstance(value, str | bytes) else value or 0
            if one is None or (column.kind != FLOAT and one != int(one)):
                raise ValueError
            one = float(one) if column.kind == FLOAT else int(one)
        values = pa.array([one] * (1 if column.step_width is None else column.step_width), TYPES[column.kind])
    except (ValueError, OverflowError):
        if not is_strict and isinstance(value, str | bytes) and _number(value) is None:
            return _filler(name, column, None, True)
        raise Error(f"{name!r} is {KIND_NAMES[column.kind]}, and can't be padded with {value!r}") from None
    return values if column.step_width is None else lists(np.array([0, len(values)]), values)


def _number(text: str | bytes) -> int | float | None:
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return None


class _Fit(Stage):
    """Pads or clips features to the lengths that `wanted` gives for each record."""

    def __init__(
        self, columns: dict[str, _Column], value: Value, wanted: Callable[[Chunk, str, dict[str, Any]], Any], room: int
    ) -> None:
        """`room` is about how many values of each feature an element will have, if that is known."""
        self.columns, self.wanted = columns, wanted
        self.fillers = {name: _filler(name, column, value, len(columns) == 1) for name, column in columns.items()}
        values_each = room * sum(column.step_width or 1 for column in columns.values())
        self.resources = Resources(max_elements=max(1, (1 << 19) // max(1, values_each)))

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        stats.kinds = {name: (column.kind, column.first) for name, column in self.columns.items()} | stats.kinds
        absent = pa.nulls(len(chunk.frames), pa.large_list(pa.null()))
        arrays = dict.fromkeys(self.columns, absent) | arrays_of(chunk, self.columns, stats)
        lengths = {name: lengths_of(array) for name, array in arrays.items()}
        for name, array in arrays.items():
            if kind_of(array) and is_feature_list(array) != (self.columns[name].step_width is not None):
                row = array.is_valid().index(True).as_py()
                raise chunk.error(row, f"{name!r} is a feature in some records and a feature list in others")
            arrays[name] = resized(array, self.wanted(chunk, name, lengths), self.fillers[name])
        return with_arrays(chunk, arrays, self.settings.lossy) if arrays else chunk


def _checked_length(length: int) -> int:
    if at_least(0, "the length to pad to", length) > LONGEST:
        raise UsageError(f"a length of {length:,} is over the limit of {LONGEST:,} for padding")
    return length


def _named(names: Sequence[str], columns: dict[str, _Column], label: str) -> dict[str, _Column]:
    for name in names:
        if name not in columns:
            raise Error(f"{label}: none of the first records has a feature {name!r}{nearest(name, columns)}")
    return {name: columns[name] for name in names}


class Pad(Stage):
    mode = Mode.SEQUENTIAL

    def __init__(self, name: str, length: int, value: Value) -> None:
        self.name, self.length, self.value = name, _checked_length(length), value
        self.label, self.reads = f"pad {name}={length}" + f":{value!s}" * (value is not None), frozenset([name])

    def changes(self, name: str) -> bool:
        return name == self.name

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        columns, chunks = _look(context.upstream, context)
        for first in chunks:
            fit = _Fit(_named([self.name], columns, self.label), self.value, self._wanted, self.length)
            yield from context.through(fit, chain([first], chunks))

    def _wanted(self, chunk: Chunk, name: str, lengths: dict[str, Any]) -> Any:
        return np.full(len(chunk), self.length)


class _CheckScalars(Stage):
    """A feature that was taken for a scalar, and so is not padded, must not turn out to be a list."""

    def __init__(self, known_lists: set[str]) -> None:
        self.known_lists = known_lists

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        all_stats = (
            feature_stats for kinds in SchemaStats(chunk).features.values() for feature_stats, _ in kinds.values()
        )
        late = {t.name for t in all_stats if t.name not in self.known_lists and t.kind and (t.is_list or t.most > 1)}
        for column in columns_of(chunk, late) if late else ():
            rows = int64s(column.rows)
            for row in rows[:1] if column.steps is not None else rows[np.diff(int64s(column.offsets)) > 1][:1]:
                message = f"{column.name!r} is a list here, but not in the first records, so it is not being padded"
                raise chunk.error(int(row), f"{message}; name the features to pad with `batch --pad-features`")
        return chunk


class PadGroups(Stage):
    """Pads the members of each batch: to the longest, to `length`, or to just under their bucket's boundary.

    `by` is the feature whose length chose the bucket.
    """

    mode, reads = Mode.SEQUENTIAL, None

    def __init__(
        self,
        size: int,
        length: int | None,
        value: Value,
        names: Sequence[str] = (),
        by: str | None = None,
        boundaries: Sequence[int] = (),
    ) -> None:
        self.size, self.length, self.value = size, length and _checked_length(length), value
        self.names, self.by, self.boundaries = names, by, list(map(_checked_length, boundaries))
        self.label = f"pad to {'the boundary' if boundaries else 'the longest' if length is None else length}"

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        assert before.depth == 1, "groups are joined before they are batched and padded"
        return before

    def changes(self, name: str) -> bool:
        return True

    def names_after(self, names: set[str]) -> set[str]:
        return names

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        columns, chunks = _look(context.upstream, context)
        known_lists = {name for name, column in columns.items() if not column.is_scalar}
        sequences = {name for name in known_lists if columns[name].step_width is not None}
        # A fixed length is meant for a SequenceExample's steps, not for the lists in its context.
        is_fixed = self.length is not None or self.boundaries
        chosen = set(self.names or (sequences if is_fixed and sequences else known_lists))
        chosen |= {self.by} & columns.keys() if self.by else set() if chosen or not is_fixed else set(columns)
        for first in chunks:
            room = self.size * (self.length or max(self.boundaries, default=0))
            fit = _Fit(_named(sorted(chosen), columns, self.label), self.value, self._wanted, room)
            rest = chain([first], chunks)
            yield from context.through(
                fit, rest if self.names else context.through(_CheckScalars(known_lists | chosen), rest)
            )

    def _wanted(self, chunk: Chunk, name: str, lengths: dict[str, Any]) -> Any:
        offsets = chunk.groups[0]
        if self.boundaries:
            own = lengths.get(self.by or "", np.zeros(len(chunk.frames), np.int64))
            for row in np.flatnonzero(own >= self.boundaries[-1])[:1]:
                message = f"{self.by!r} has length {own[row]}, at or past the last boundary, {self.boundaries[-1]}"
                raise chunk.error(int(row), f"{message}; add a boundary, or clip it with --pad")
            wanted = np.array(self.boundaries)[np.searchsorted(self.boundaries, own, "right")] - 1
        elif self.length is not None:
            wanted = np.full(len(chunk.frames), self.length)
        else:
            return np.repeat(np.maximum.reduceat(lengths[name], offsets[:-1]), np.diff(offsets))
        for row in np.flatnonzero(lengths[name] > wanted)[:1]:
            message = f"{name!r} has length {lengths[name][row]:,}, more than the {wanted[row]:,} to pad to"
            raise chunk.error(int(row), f"{message}; clip it with --pad, or leave it out of `batch --pad-features`")
        return wanted
