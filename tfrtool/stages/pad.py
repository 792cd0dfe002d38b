"""Stages that pad or clip features and feature lists to a common length.

A record may lack a feature, and nothing in a record marks a feature as a scalar. So `Pad` and `PadGroups` first inspect
the start of the stream. There they learn each feature's kind, whether it always has exactly one value, and, for a
feature list, how many values a step has.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrtool.chunks.chunk import Chunk, coalesce
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties, at_least
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, Location, UsageError
from tfrtool.features.arrow import TYPES, is_feature_list, kind_of, lengths_of, lists, resized
from tfrtool.features.columns import columns_of
from tfrtool.kernel.values import BYTES, FLOAT, KIND_NAMES
from tfrtool.stages.arrow_columns import arrays_of, with_arrays
from tfrtool.stages.schema_stats import schema_stats_of
from tfrtool.types.feature_type import FeatureType, Types, size_of, with_size_features
from tfrtool.types.merging import common_type
from tfrtool.types.schema_stats import SchemaStats
from tfrtool.types.storing import converted
from tfrtool.wording import nearest

Value = int | float | bytes | str | None

PEEK_RECORDS, PEEK_BYTES = 10_000, 1 << 24  # How much of the start of the stream is inspected, at most.
MAX_LENGTH = 1 << 27


class _Layout(NamedTuple):
    """What the first records of the stream show about one feature or feature list."""

    kind: int
    step_width: int | None  # The values in each step of a feature list, or 0 if that varies. None for a feature.
    is_scalar: bool  # True for a feature that had exactly one value wherever it appeared.
    first: Location  # The first record that had this kind.


def _peek(chunks: Iterator[Chunk], context: StageContext) -> tuple[dict[str, _Layout], Iterator[Chunk]]:
    """Inspect the first records. Return each feature's layout, and the whole stream, including those records."""
    has_peeked = False
    # Clearing `stalled` keeps a slow pipe from changing which records are inspected.
    unstalled = (chunk.replace(stalled=False) for chunk in chunks)
    batches = coalesce(unstalled, lambda count, size: has_peeked or count > PEEK_RECORDS or size > PEEK_BYTES)
    start = next(batches, [])
    has_peeked = True  # From here on, each chunk is passed on as it arrives.
    pieces, bytes_left, records_left = [], PEEK_BYTES, PEEK_RECORDS
    for chunk in start:
        minimum = 1 if bytes_left == PEEK_BYTES else 0  # The first record is inspected however large it is.
        fitting = min(records_left, max(chunk.frames.fitting(max(bytes_left, 0)), minimum))
        pieces.append(chunk.replace(groups=()).slice(0, fitting))
        bytes_left, records_left = bytes_left - chunk.frames.size, records_left - fitting
    schema_stats, layouts = schema_stats_of(pieces, context, quiet=True), {}
    for key, kinds in schema_stats.features.items():
        if (feature := schema_stats.column(key)).kind:
            step_width = None
            if feature.is_list:
                step_width = feature.most if feature.least == feature.most else 0
            is_scalar = not feature.is_list and feature.least == feature.most == 1
            layouts[feature.name] = _Layout(feature.kind, step_width, is_scalar, kinds[feature.kind][1])
    return layouts, chain(start, chain.from_iterable(batches))


def _padding(name: str, layout: _Layout, value: Value, is_strict: bool) -> Any:
    """Make the Arrow array that the feature `name` is padded with: one value or, for a feature list, one step.

    Unless `is_strict`, a value meant for features of another kind is replaced by the default: a bytes feature gets
    empty bytes in place of a number, and a numeric feature gets 0 in place of text.
    """
    try:
        if layout.kind == BYTES:
            is_number = isinstance(value, int | float) or (isinstance(value, str) and _number(value) is not None)
            one: Any = b"" if value is None or (is_number and not is_strict) else value
            one = one if isinstance(one, bytes) else str(one).encode()
        else:
            one = _number(value) if isinstance(value, str | bytes) else value or 0
            if one is None or (layout.kind != FLOAT and one != int(one)):
                raise ValueError
            one = float(one) if layout.kind == FLOAT else int(one)
        values = pa.array([one] * (1 if layout.step_width is None else layout.step_width), TYPES[layout.kind])
    except (TypeError, ValueError, OverflowError):
        if not is_strict and isinstance(value, str | bytes) and _number(value) is None:
            return _padding(name, layout, None, True)
        raise Error(f"{name!r} is {KIND_NAMES[layout.kind]}, and can't be padded with {value!r}") from None
    return values if layout.step_width is None else lists(np.array([0, len(values)]), values)


def _number(text: str | bytes) -> int | float | None:
    """Parse text as an int, or else as a float. Return None if it is not a number."""
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return None


class _Resize(Stage):
    """Pads or clips the features in `layouts` to the lengths that `target_lengths` gives for each record.

    `target_lengths` is called with the chunk, a feature's name, and the current lengths of all the features.
    `expected_length` is about how many values or steps of a feature one padded element has, or 0 if unknown. It is used
    to limit the number of elements in a chunk, since padding can make them far larger.
    """

    def __init__(
        self,
        layouts: dict[str, _Layout],
        value: Value,
        target_lengths: Callable[[Chunk, str, dict[str, Any]], Any],
        expected_length: int,
    ) -> None:
        self.layouts, self.target_lengths = layouts, target_lengths
        self.paddings = {name: _padding(name, layout, value, len(layouts) == 1) for name, layout in layouts.items()}
        values_each = expected_length * sum(layout.step_width or 1 for layout in layouts.values())
        self.resources = Resources(max_elements=max(1, (1 << 19) // max(1, values_each)))

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        stats.kinds = {name: (layout.kind, layout.first) for name, layout in self.layouts.items()} | stats.kinds
        absent = pa.nulls(len(chunk.frames), pa.large_list(pa.null()))
        arrays = dict.fromkeys(self.layouts, absent) | arrays_of(chunk, self.layouts, stats)
        lengths = {name: lengths_of(array) for name, array in arrays.items()}
        for name, array in arrays.items():
            if kind_of(array) and is_feature_list(array) != (self.layouts[name].step_width is not None):
                row = array.is_valid().index(True).as_py()
                raise chunk.error(row, f"{name!r} is a feature in some records and a feature list in others")
            arrays[name] = resized(array, self.target_lengths(chunk, name, lengths), self.paddings[name])
        return with_arrays(chunk, arrays, self.settings.lossy) if arrays else chunk


def _checked_length(length: int) -> int:
    if (length := at_least(0, "the length to pad to", length)) > MAX_LENGTH:
        raise UsageError(f"a length of {length:,} is over the limit of {MAX_LENGTH:,} for padding")
    return length


def _layouts_for(names: Sequence[str], layouts: dict[str, _Layout], label: str) -> dict[str, _Layout]:
    """Return the layouts of the named features. Fail if the first records of the stream lack one of them."""
    for name in names:
        if name not in layouts:
            raise Error(f"{label}: none of the first records has a feature {name!r}{nearest(name, layouts)}")
    return {name: layouts[name] for name in names}


def _can_hold(type_: FeatureType, value: Value) -> bool:
    """Whether the value that a feature of this type is padded with is one of its dtype."""
    if type_.dtype == "text" and isinstance(value, bytes):
        return value == value.decode(errors="replace").encode()
    number = _number(value) if isinstance(value, str | bytes) else value
    if type_.kind == "bytes" or not number:
        return True
    try:
        converted(number, "int64" if type_.dtype == "uint64" and number < 0 else type_.dtype)
    except ValueError:
        return False
    return True


def _padded_type(type_: FeatureType, value: Value, lengths: Sequence[int] | None) -> FeatureType | None:
    """The type of a feature that is padded or clipped to one of `lengths`, which count stored values or steps.

    None stands for the length that the feature has in another record. Padding is not a class unless `value` says so.
    """
    if type_.encoding or type_.is_ragged or not _can_hold(type_, value):
        return None
    number = _number(value) if isinstance(value, str | bytes) else value
    if number is None or not -1 <= number < (type_.class_count or len(type_.classes)):
        type_ = type_._replace(classes=(), class_count=None)
    if lengths is None:
        return type_ if None not in type_.shape[1:] or type_.is_feature_list else None
    type_, width = type_._replace(dataset=None), 1 if type_.is_feature_list else size_of(type_.shape[1:])
    if not width or any(length % width for length in lengths):
        return None
    first = lengths[0] // width if len(lengths) == 1 else None
    padded = type_.with_shape((first, *type_.shape[1:]))._replace(is_optional=False)
    return padded if padded.shape[-1] == 4 else padded._replace(box_format=None)


def _is_single(type_: FeatureType) -> bool:
    """Whether a record has one stored value of this type."""
    return not type_.shape or bool(type_.encoding and not type_.sequence_axes and not type_.has_stored_shape)


def _has_lists(types: Types) -> bool:
    return not all(map(_is_single, types.values()))


class Pad(Stage):
    """Pads the feature or feature list `name` with `value`, or clips it, so that it has `length` values or steps.

    The stage first holds the start of the stream, to learn the feature's kind. After that it holds one chunk at a time.
    """

    mode = Mode.ONE_FOR_ONE
    looks_ahead = True

    def __init__(self, name: str, length: int, value: Value) -> None:
        self.name, self.length, self.value = name, _checked_length(length), value
        self.label = f"pad {name}={length}" if value is None else f"pad {name}={length}:{value!s}"
        self.reads = frozenset([name])

    def changes(self, name: str) -> bool:
        return name == self.name

    def types_after(self, types: Types) -> Types:
        after = dict(super().types_after(types))
        if (type_ := types.get(self.name)) and (padded := _padded_type(type_, self.value, [self.length])):
            after[self.name] = padded
        return after

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        layouts, chunks = _peek(context.upstream, context)
        if (first := next(chunks, None)) is None:
            return
        yield from context.through(self._resize(layouts), chain([first], chunks))

    def for_any_chunk(self, context: StageContext) -> Stage:
        return self._resize(_peek(context.upstream, context)[0])

    def _resize(self, layouts: dict[str, _Layout]) -> Stage:
        return _Resize(_layouts_for([self.name], layouts, self.label), self.value, self._target_lengths, self.length)

    def _target_lengths(self, chunk: Chunk, name: str, lengths: dict[str, Any]) -> Any:
        return np.full(len(chunk), self.length)


class _CheckScalars(Stage):
    """Fails if a feature that is not in `known_lists` has several values in a record, or is a feature list.

    Such a feature was a scalar or absent in the first records, so it is not being padded, and batches would be uneven.
    """

    def __init__(self, known_lists: set[str]) -> None:
        self.lists = known_lists

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        features = (feature for kinds in SchemaStats(chunk).features.values() for feature, _ in kinds.values())
        new_lists = {f.name for f in features if f.kind and (f.is_list or f.most > 1)} - self.lists
        if not new_lists:
            return chunk
        for column in columns_of(chunk, new_lists):
            rows = column.row_array
            if column.steps is None:
                rows = rows[column.lengths > 1]
            if len(rows):
                message = f"{column.name!r} is a list here, but not in the first records, so it is not being padded"
                raise chunk.error(int(rows[0]), f"{message}; name the features to pad with `batch --pad-features`")
        return chunk


class PadGroups(Stage):
    """Pads the records of each batch with `value`, so that a feature has the same length throughout the batch.

    With `boundaries`, the length is one less than the upper boundary of the batch's bucket, and `by` is the feature
    whose length chose the bucket. Otherwise it is `length`, or else the longest in the batch. A longer feature is an
    error, and is never clipped. `names` are the features to pad, by default those that are not scalars. `size` is the
    most records that a batch has.

    The stage first holds the start of the stream, to learn which features are scalars. After that it holds one chunk at
    a time.
    """

    mode, reads, wants_types = Mode.SEQUENTIAL, None, True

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
        if boundaries:
            self.label = "pad to the boundary"
        elif length is None:
            self.label = "pad to the longest"
        else:
            self.label = f"pad to {length}"

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        assert before.depth == 1, "groups are joined before they are batched and padded"
        return before

    def changes(self, name: str) -> bool:
        return True

    def names_after(self, names: set[str]) -> set[str]:
        return names

    def types_after(self, types: Types) -> Types:
        """A feature that the records' own lengths may or may not have padded gets a type that fits either way."""
        lengths = [boundary - 1 for boundary in self.boundaries] or (None if self.length is None else [self.length])
        after, unchanged = {}, set()
        has_lists = _has_lists(types)
        for name, type_ in types.items():
            stored = set(type_.stored_names(name))
            is_named = not stored.isdisjoint([*self.names, self.by])
            is_even = not type_.is_optional and (_is_single(type_) or (None not in type_.shape and not type_.is_ragged))
            is_left_out = not is_named and (self.names or (_is_single(type_) and (self.by or has_lists)))
            if is_left_out or (lengths is None and is_even):
                new: FeatureType | None = type_
                unchanged.add(name)
            else:
                new = _padded_type(type_, self.value, lengths)
                if new and not is_named and new != type_:
                    new = common_type([new, type_])
            if new:
                after[name] = new
        return with_size_features(after, lambda size: size if size in unchanged else None)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        layouts, chunks = _peek(context.upstream, context)
        known_lists = {name for name, layout in layouts.items() if not layout.is_scalar}
        sequences = {name for name in known_lists if layouts[name].step_width is not None}
        is_fixed = self.length is not None or self.boundaries
        if self.names:
            chosen = set(self.names)
        elif is_fixed and sequences:
            # A fixed length is meant for a SequenceExample's feature lists, not for the features in its context.
            chosen = set(sequences)
        else:
            chosen = set(known_lists)
        if self.by:
            chosen |= {self.by} & layouts.keys()
        elif is_fixed and not chosen:  # Every feature looked like a scalar, so the length can only be meant for those.
            types = self.settings.types
            singles = {name for name in types if _is_single(types[name])} if _has_lists(types) else set()
            chosen = set(layouts) - singles
        if (first := next(chunks, None)) is None:
            return
        expected_length = self.size * (self.length or max(self.boundaries, default=0))
        to_pad = _layouts_for(sorted(chosen), layouts, self.label)
        resize = _Resize(to_pad, self.value, self._target_lengths, expected_length)
        chunks = chain([first], chunks)
        if not self.names:
            chunks = context.through(_CheckScalars(known_lists | chosen), chunks)
        yield from context.through(resize, chunks)

    def _target_lengths(self, chunk: Chunk, name: str, lengths: dict[str, Any]) -> Any:
        """Return, for each record, the length to pad the feature `name` to. Fail if the feature is already longer."""
        offsets = chunk.groups[0]
        if self.boundaries:
            own = lengths.get(self.by or "", np.zeros(len(chunk.frames), np.int64))
            too_long = np.flatnonzero(own >= self.boundaries[-1])
            if len(too_long):
                row = too_long[0]
                message = f"{self.by!r} has length {own[row]}, at or past the last boundary, {self.boundaries[-1]}"
                raise chunk.error(int(row), f"{message}; add a boundary, or clip it with --pad")
            wanted = np.array(self.boundaries)[np.searchsorted(self.boundaries, own, "right")] - 1
        elif self.length is not None:
            wanted = np.full(len(chunk.frames), self.length)
        else:
            return np.repeat(np.maximum.reduceat(lengths[name], offsets[:-1]), np.diff(offsets))
        too_long = np.flatnonzero(lengths[name] > wanted)
        if len(too_long):
            row = too_long[0]
            message = f"{name!r} has length {lengths[name][row]:,}, more than the {wanted[row]:,} to pad to"
            raise chunk.error(int(row), f"{message}; clip it with --pad, or leave it out of `batch --pad-features`")
        return wanted
