"""The stage that packs short sequences into records of a fixed length, so that training computes on little padding.

A *row* is an output record, and a *segment* is one input record's part of a row. docs/specification.md defines which
row each record goes to.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk, coalesce, concat
from tfrtool.engine.stage import Mode, Stage, StageContext, StreamProperties, at_least
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.features.columns import columns_of, frames_of
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.job import Job
from tfrtool.kernel.values import BYTES, FLOAT, INT64, Column, Payload, Rows, ints
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.schema_stats import names_in
from tfrtool.wording import counted, listed, nearest

OPEN_ROWS = 128  # The packed records depend on this number, so it must never change.
MAX_LENGTH = 1 << 24
_VALUES_PER_CHUNK = 1 << 18  # Rows are encoded about this many values at a time.


class _Sequences(NamedTuple):
    """One feature of a chunk's records."""

    values: Any  # Of all the records, end to end.
    offsets: Any  # Where each record's values start, and where the last ones end.


class _Placed(NamedTuple):
    """A chunk's records and their places. Each array has an entry for each segment."""

    features: list[_Sequences]
    records: Any  # The record's index in the chunk.
    origins: Any
    rows: Any  # Counted from the start of the stream.
    segments: Any  # Counted from 1 within the row.
    starts: Any  # For each feature: where the record's values start in the row.
    lengths: Any  # For each feature: how many values it has after cutting.
    is_cut: Any
    skipped: Any  # How many of the record's values are in earlier rows.


def _outputs_of(name: str) -> tuple[str, str, str]:
    return name, f"{name}_segment_ids", f"{name}_positions"


class _ReadSequences(Stage):
    """Checks that each record can be packed, and stores a `_Sequences` for each feature in the chunk's `result`."""

    def __init__(self, lengths: Mapping[str, int], cut: bool, split: bool) -> None:
        self.lengths, self.cut, self.split = lengths, cut, split

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        features = [self._read(chunk, name, stats) for name in self.lengths]
        if self.split:
            self._require_equal_lengths(chunk, features)
        stats.names |= names_in(chunk)
        return chunk.replace(result=features)

    def _require_equal_lengths(self, chunk: Chunk, features: list[_Sequences]) -> None:
        lengths = np.column_stack([np.diff(feature.offsets) for feature in features])
        if len(rows := np.flatnonzero(lengths.min(axis=1) < lengths.max(axis=1))):
            found = ", ".join(f"{name!r} has {n:,}" for name, n in zip(self.lengths, lengths[rows[0]], strict=True))
            message = f"features that are split together need the same number of values, but {found}"
            raise chunk.error(int(rows[0]), message, skippable=True)

    def _read(self, chunk: Chunk, name: str, stats: StageStats) -> _Sequences:
        columns = [column for column in columns_of(chunk, [name]) if column.kind]
        is_present = np.zeros(len(chunk), bool)
        for column in columns:
            rows = column.row_array
            if column.steps is not None or column.kind == BYTES:
                found = "holds bytes" if column.steps is None else "is a feature list"
                raise chunk.error(int(rows[0]), f"{name!r} {found}, and only a list of numbers can be packed")
            stats.see_kind(name, column.kind, chunk, int(rows[0]))
            is_present[rows] = True
        if not is_present.all():
            row = int(is_present.argmin())
            names = names_in(chunk.slice(row, row + 1)) - {name}
            # A misspelt name must not let `skip_errors` drop every record. `Pack.needs` catches that.
            stats.elements, stats.names = stats.elements + 1, stats.names | names
            raise chunk.error(row, f"there is no {name!r} to pack{nearest(name, names)}", skippable=True)
        (column,) = columns
        offsets = column.offset_array
        lengths, limit = np.diff(offsets), self.lengths[name]
        if not (self.cut or self.split) and lengths.max() > limit:
            row = int((lengths > limit).argmax())
            message = f"{name!r} has {lengths[row]:,} values, more than the {limit:,} to pack into"
            advice = "--pack-split (split=True in Python) carries it on, and --pack-cut (cut=True) keeps its start"
            raise chunk.error(row, f"{message}; {advice}", skippable=True)
        return _Sequences(column.value_array, offsets)


class Packer:
    """Gives each record a place in a row, and holds the records until their rows have been encoded."""

    def __init__(self, lengths: Mapping[str, int], context: StageContext) -> None:
        self.lengths, self.stats, self.paths = lengths, context.stats, context.job.paths
        self.limits = np.array(list(lengths.values()), np.int64)
        self.held: list[_Placed] = []
        self.used: Any = ints([])  # The kernel's account of the open rows.
        self.opened = self.encoded = 0  # Numbers of rows.

    @property
    def closed(self) -> int:
        """The number of rows that can take no more records."""
        return max(0, self.opened - OPEN_ROWS)

    def fill(self) -> list[int]:
        """How full the open rows are. That is all that decides where later records go."""
        without_counters = np.asarray(self.used).reshape(-1, len(self.limits) + 1)[:, :-1]
        return list(without_counters.ravel().tolist())

    def start_at(self, fill: Sequence[int]) -> None:
        """Go on from where another packer had this `fill`, and give only the rows that it had not yet started."""
        rows = np.array(fill, np.int64).reshape(-1, len(self.limits))
        self.used = np.column_stack([rows, np.ones(len(rows), np.int64)]).ravel()
        self.opened = self.encoded = len(rows)

    def place(self, chunk: Chunk) -> None:
        whole = np.column_stack([np.diff(feature.offsets) for feature in chunk.result])
        records = np.flatnonzero(whole.any(axis=1))
        self.stats.tallies["empty"] += len(chunk) - len(records)
        if len(records):
            origins = chunk.element_origins().array(np.int64).reshape(-1, 3)[records]
            self.held.append(self._placed(chunk.result, records, origins, whole[records]))
            self.opened = max(self.opened, int(self.held[-1].rows.max()) + 1)

    def _placed(self, features: list[_Sequences], records: Any, origins: Any, whole: Any) -> _Placed:
        """Choose rows by first fit. `whole` has the number of values of each record and feature."""
        lengths = np.minimum(whole, self.limits)
        # One more feature, of length 1 and without a real limit, counts the segments of each row.
        with_counter = np.column_stack([lengths, np.ones(len(records), np.int64)]).ravel()
        rows, starts, self.used = kernel.first_fit(with_counter, np.append(self.limits, 1 << 62), self.used, OPEN_ROWS)
        rows, starts = np.asarray(rows) + self.closed, np.asarray(starts).reshape(len(records), -1)
        is_cut, skipped = (lengths < whole).any(axis=1), np.zeros(len(records), np.int64)
        return _Placed(features, records, origins, rows, starts[:, -1] + 1, starts, lengths, is_cut, skipped)

    def rows_before(self, end: int, stalled: bool = False) -> Iterator[Chunk]:
        """Encode the rows that come before row number `end`, except for those already given."""
        step = max(1, _VALUES_PER_CHUNK // int(self.limits.sum()))
        while self.encoded < end:
            first, self.encoded = self.encoded, min(end, self.encoded + step)
            chunk = self._encode(first, self.encoded - first)
            self.held = [placed for placed in self.held if placed.rows.max() >= self.encoded]
            yield chunk.replace(stalled=stalled and self.encoded == end)

    def _encode(self, first: int, count: int) -> Chunk:
        parts = [(held, np.flatnonzero((first <= held.rows) & (held.rows < first + count))) for held in self.held]
        parts = [(placed, chosen) for placed, chosen in parts if len(chosen)]
        origins = np.empty((count, 3), np.int64)
        for placed, chosen in parts:
            openers = chosen[placed.segments[chosen] == 1]
            origins[placed.rows[openers] - first] = placed.origins[openers]
            started = int((placed.skipped[chosen] == 0).sum())
            self.stats.tallies.update(records=started, cut=int(placed.is_cut[chosen].sum()))
        self.stats.tallies["rows"] += count
        columns = []
        for index, (name, length) in enumerate(self.lengths.items()):
            values = np.zeros(count * length, parts[0][0].features[index].values.dtype)
            segment_ids, positions = np.zeros((2, count * length), np.int64)
            for placed, chosen in parts:
                feature, lengths = placed.features[index], placed.lengths[chosen, index]
                ranks = ranks_in(offsets_of(lengths))
                sources = np.repeat(feature.offsets[placed.records[chosen]] + placed.skipped[chosen], lengths) + ranks
                starts = (placed.rows[chosen] - first) * length + placed.starts[chosen, index]
                targets = np.repeat(starts, lengths) + ranks
                values[targets], positions[targets] = feature.values[sources], ranks
                segment_ids[targets] = np.repeat(placed.segments[chosen], lengths)
                self.stats.tallies[f"values of {name}"] += len(ranks)
            for output, array in zip(_outputs_of(name), (values, segment_ids, positions), strict=True):
                kind = FLOAT if array.dtype == np.float32 else INT64
                columns.append(Column(output, kind, np.arange(count), np.arange(count + 1) * length, array))
        return Chunk(frames_of(columns, count), Rows(origins, 24), self.paths, Payload.LIKELY_EXAMPLE)


class _SplittingPacker(Packer):
    """Lays the records end to end, and starts a new row wherever one is full. All features have the same lengths."""

    def __init__(self, lengths: Mapping[str, int], context: StageContext) -> None:
        super().__init__(lengths, context)
        self.length = int(self.limits[0])
        self.filled = 0  # The number of values so far.
        self.open_segments = 0  # The number of segments in the row that is not yet full.

    @property
    def closed(self) -> int:
        return self.filled // self.length

    def fill(self) -> list[int]:
        return [self.filled % self.length]

    def start_at(self, fill: Sequence[int]) -> None:
        self.filled = sum(fill)
        self.opened = self.encoded = min(1, self.filled)

    def _placed(self, features: list[_Sequences], records: Any, origins: Any, whole: Any) -> _Placed:
        bounds = self.filled + offsets_of(whole[:, 0])  # Places are counted in values, from the start of the stream.
        first_rows = bounds[:-1] // self.length
        row_counts = (bounds[1:] - 1) // self.length - first_rows + 1
        owners, numbers = np.repeat(np.arange(len(records)), row_counts), ranks_in(offsets_of(row_counts))
        rows = first_rows[owners] + numbers
        starts = np.maximum(bounds[owners], rows * self.length)
        lengths = np.minimum(bounds[owners + 1], (rows + 1) * self.length) - starts
        segments = np.arange(len(rows)) - rows.searchsorted(rows) + 1
        segments[rows == self.closed] += self.open_segments
        self.filled = int(bounds[-1])
        self.open_segments = int(segments[-1]) if self.filled % self.length else 0
        # A record can start several rows, which random stages must tell apart.
        origins = origins[owners]
        origins[:, 0] = kernel.scramble(Rows(origins, 24), 1).array(np.int64) + numbers
        in_rows, lengths = (np.tile(one[:, None], len(features)) for one in (starts % self.length, lengths))
        is_cut, skipped = np.zeros(len(rows), bool), starts - bounds[owners]
        return _Placed(features, records[owners], origins, rows, segments, in_rows, lengths, is_cut, skipped)


class Pack(Stage):
    """Packs the features named in `lengths` into rows of those lengths, by first fit, and leaves out other features.

    A longer sequence is an error or, with `cut`, loses its end. With `split`, the sequences are laid end to end,
    and one that doesn't fit goes on in the next row. The stage holds the records of `OPEN_ROWS` rows and a few chunks.
    `stats.count` is the number of passes that have ended.
    """

    mode, reads, wants_types = Mode.SEQUENTIAL, None, True

    on_start: Callable[[Packer], None] | None = None  # Lets a loader restore and follow the packer's position.

    def __init__(self, lengths: Mapping[str, int], cut: bool, split: bool) -> None:
        self.lengths = {name: at_least(1, "the length to pack into", length) for name, length in lengths.items()}
        self.cut, self.split, self.needs = cut, split, tuple(lengths)
        self.label = "pack " + ",".join(f"{name}={length}" for name, length in self.lengths.items())
        self.label += ", cutting longer sequences" if cut else ""
        self.label += ", splitting sequences" if split else ""
        if cut and split:
            raise UsageError("pack can cut a long sequence or split it, but not both")
        if split and len(set(self.lengths.values())) > 1:
            raise UsageError("features that are split together must be packed into the same length")
        if not lengths:
            raise UsageError("pack needs at least one feature and its length")
        for name, length in self.lengths.items():
            if length > MAX_LENGTH:
                raise UsageError(f"the length to pack into must be at most {MAX_LENGTH:,}, not {length:,}")
            for added in _outputs_of(name)[1:]:
                if added in lengths:
                    raise UsageError(f"packing {name!r} adds {added!r}, so rename the feature that has that name")

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=False)

    def changes(self, name: str) -> bool:
        return True

    def names_after(self, names: set[str]) -> set[str]:
        return {output for name in self.lengths for output in _outputs_of(name)}

    def types_after(self, types: Types) -> Types:
        """A packed feature keeps its dtype. It is no longer a class label, because the padding is not class 0."""
        after = {}
        for name, length in self.lengths.items():
            if name in types and types[name].kind != "bytes":
                after[name] = FeatureType(types[name].dtype, (length,))
            after |= dict.fromkeys(_outputs_of(name)[1:], FeatureType("int64", (length,)))
        return after

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        for name, type_ in self.settings.types.items():
            if name in self.lengths and len(type_.shape) > 1:
                raise UsageError(f"{name!r} has the type {type_}, and only a list of numbers can be packed")
        packer = (_SplittingPacker if self.split else Packer)(self.lengths, context)
        if self.on_start:
            self.on_start(packer)
        # Encoding has a cost for each chunk that is held, so small chunks are joined.
        joined = map(concat, coalesce(context.upstream, lambda _, size: size >= context.job.chunk_bytes // 4))
        try:
            for chunk in context.through(_ReadSequences(self.lengths, self.cut, self.split), joined):
                self._warn_of_other_features(context)
                packer.place(chunk)
                yield from packer.rows_before(packer.closed, chunk.stalled)
            yield from packer.rows_before(packer.opened)
        finally:
            context.stats.count += 1

    def _warn_of_other_features(self, context: StageContext) -> None:
        """Warn at once, not at the end, because a training loop may never reach the end."""
        if others := sorted(context.stats.names - self.lengths.keys()):
            message = f"pack: leaving out the features that are not packed: {listed(map(repr, others))}"
            context.job.warn(f"{message}; use --select or --drop first, or pack them too")
            context.job.why_not_in_place = "a --pack that leaves out features"

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        """Report how full the rows are, and how many records were cut or had nothing to pack."""
        super().conclude(stats, other_names, job)
        if not stats.count:  # An endless repeat also calls this, part of the way through.
            return
        tallies = stats.tallies
        if (rows := tallies["rows"]) and job.options.reports_fill:
            shares = (f"{n} {tallies[f'values of {n}'] / (rows * size):.1%} full" for n, size in self.lengths.items())
            packed = f"{counted(tallies['records'], 'record')} into {rows:,}"
            job.note(f"packed {packed}: {', '.join(shares)}", (self.label, "filled"))
        if tallies["cut"]:
            job.warn(f"pack: cut {counted(tallies['cut'], 'record')} to fit", (self.label, "cut"))
        if tallies["empty"]:
            job.warn(f"pack: left out {counted(tallies['empty'], 'record')} with no values", (self.label, "empty"))
