"""The stage that assigns records to parts at random, so that each value of a feature is divided in exact shares."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.flow import Flow, Partition
from tfrtool.engine.stage import Mode, Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.job import Job
from tfrtool.kernel.values import Rows
from tfrtool.stages.balancing import TOLERANCE, errors_of
from tfrtool.stages.classes import Classes, items_of
from tfrtool.stages.finishing import with_starts
from tfrtool.stages.keys import HashAndDraw, KeyByFeature, joined_keys
from tfrtool.stages.sampling import keys_with_positions
from tfrtool.stages.stratify_keys import StratifyKeys

MAX_VALUES = 100_000
_MAX_LABEL_BYTES = 1 << 26  # The different labels are remembered up to this size.
_LISTS = "lists"  # In the stage's `sightings`, this says that some labels are lists.
_KEY = np.dtype("S32")  # The hash of the feature's value, a random draw, and the record's position.


def shares(counts: Any, fractions: Sequence[float]) -> Any:
    """Divide each of the counts among the parts, as a matrix with a row for each count.

    Each part first gets its share rounded down. What is left goes, one each, to the parts with the largest remainders.
    """
    exact = np.round(np.outer(counts, np.array(fractions) / sum(fractions)), 6)
    whole = np.floor(exact).astype(np.int64)
    ranks = np.argsort(np.round(whole - exact, 6), axis=1, kind="stable").argsort(axis=1)
    return whole + (ranks < (counts - whole.sum(axis=1))[:, None])


class _KeysAndLabels(HashAndDraw):
    """Gives the keys of `HashAndDraw`, and stores the labels that it hashed in the chunk's `result`."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        labels = KeyByFeature.apply(self, chunk, stats).keys
        assert labels is not None
        draws = kernel.scramble(chunk.element_origins(), self.settings.salt)
        return chunk.replace(keys=Rows(joined_keys([kernel.fingerprint(labels), draws]).joined, 24), result=labels)


class _Values:
    """Counts the records that have each value of the key. A list is one value."""

    def __init__(self, names: Sequence[str]) -> None:
        self.counts: Counter[bytes] = Counter()  # By the value's hash.
        self.has_lists = False
        self._names, self._label_bytes = names, 0
        self._labels: dict[bytes, bytes] = {}

    def add(self, labels: Rows) -> None:
        codes, firsts = kernel.distinct(labels)
        labels = kernel.gather([labels], firsts)
        self.has_lists = self.has_lists or (len(self._names) == 1 and len(items_of(labels)[0]) > len(labels))
        if len(self.counts) > MAX_VALUES:
            return
        for row, (value, count) in enumerate(zip(kernel.fingerprint(labels), np.bincount(codes).tolist(), strict=True)):
            if value not in self.counts:
                self._remember(value, labels[row])
            self.counts[value] += count

    def merge(self, later: "_Values") -> None:
        self.has_lists = self.has_lists or later.has_lists
        if len(self.counts) > MAX_VALUES:
            return
        for value, label in later._labels.items():
            if value not in self.counts:
                self._remember(value, label)
        self.counts.update(later.counts)

    def _remember(self, value: bytes, label: bytes) -> None:
        if self._label_bytes <= _MAX_LABEL_BYTES:
            self._labels[value] = label
            self._label_bytes += len(label)

    @property
    def are_too_many(self) -> bool:
        """Whether the values can't be dealt one by one, and aren't lists, whose classes might be fewer."""
        return len(self.counts) > MAX_VALUES and not self.has_lists

    def need_balancing(self, fractions: Sequence[float]) -> bool:
        """Whether the labels are lists, and dealing each different list would not give every class its shares."""
        if not self.has_lists or len(self.counts) > MAX_VALUES or self._label_bytes > _MAX_LABEL_BYTES:
            return self.has_lists
        classes, labels = Classes(self._names), Rows.of(self._labels.values())
        classes.add(labels)
        if classes.are_too_many:
            return False
        classes.finish()
        rows, codes = classes.codes(labels)
        counts = np.zeros((len(classes.totals), len(fractions)), np.int64)
        np.add.at(counts, codes, shares(np.array(list(self.counts.values())), fractions)[rows])
        errors = abs(errors_of(counts, np.array(fractions)))
        is_rounding = errors * counts.sum(axis=1, keepdims=True) < 1 - 1e-6
        is_one_hot = len(rows) == len(labels)
        return bool(((errors > TOLERANCE) & ~(is_rounding & is_one_hot)).any())


class Stratify(Stage):
    """Gives each record the number of its part as its key, an int64, and keeps the records' order.

    The first pass sorts only small keys, by the feature's value and then at random, and notes the key at which each
    part of each value ends. The second pass compares each record's key with those.

    If the labels are lists, and that would not give each class in them its shares, `for_lists` assigns the records.
    """

    mode = Mode.EXCHANGE
    resources = Resources(memory_shares=1)
    random_name = "stratify"

    def __init__(self, key: FeatureKey, fractions: Sequence[float], for_lists: StratifyKeys) -> None:
        self.key, self.fractions, self.label = HashAndDraw(key), fractions, f"split, stratified by {key}"
        self.key_and_labels, self.for_lists = _KeysAndLabels(key), for_lists
        self.reads, self.needs = self.key.reads, self.key.needs

    def exchange(self, flow: Flow) -> Flow:
        first, second = flow.twice()
        keys = first.through(self.key_and_labels).each(self._counting_values)
        keys = keys.each(_with_positions, positions=True).sorted()
        values = _Values(self.needs)
        for found in flow.reports():
            values.merge(found)
            if values.are_too_many:
                raise Error(f"{self.label}: there are more than {MAX_VALUES:,} different values; stratify by a class")
        if values.has_lists:
            flow.stats.sightings.add(_LISTS)
        if values.need_balancing(self.fractions):
            del keys
            return self.for_lists.exchange(second)
        ends = self._part_ends(keys, values.counts)
        return second.through(self.key, quiet=True).each(partial(self._dealt, ends), positions=True)

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        if _LISTS in stats.sightings:  # An empty list is usual, as for an image without objects.
            stats.deferred_warnings.pop(f"by {self.needs[0]}", None)
        super().conclude(stats, other_names, job)

    def _counting_values(self, chunks: Iterable[Chunk], partition: Partition) -> Iterator[KeyedRows]:
        """Yield the keys without their records, and report the `_Values`."""
        values = _Values(self.needs)
        for chunk in chunks:
            assert chunk.keys is not None
            values.add(chunk.result)
            if values.are_too_many:
                break
            if len(values.counts) <= MAX_VALUES:
                yield KeyedRows(chunk.keys, Rows(bytes(len(chunk)), 1))
        partition.report(values)

    def _part_ends(self, keys: Flow, counts: Counter[bytes]) -> Any:
        """For each value and each part, return the first of the sorted keys that lies beyond that part."""
        positions = shares(np.array([counts[value] for value in sorted(counts)]), self.fractions).cumsum()
        ends = np.full(len(positions), b"\xff" * _KEY.itemsize, _KEY)
        for inside, found in keys.each(partial(_keys_at, positions), positions=True).collect():
            ends[inside] = found
        return ends

    def _dealt(self, ends: Any, chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
        for start, chunk in with_starts(chunks, partition):
            parts = ends.searchsorted(keys_with_positions(chunk, start).array(_KEY), "right") % len(self.fractions)
            yield chunk.replace(keys=Rows(parts, 8))


def _with_positions(batches: Iterable[KeyedRows], partition: Partition) -> Iterator[KeyedRows]:
    for start, batch in with_starts(batches, partition):
        yield KeyedRows(keys_with_positions(batch, start), batch.values)


def _keys_at(positions: Any, batches: Iterable[KeyedRows], partition: Partition) -> Iterator[tuple[slice, Any]]:
    """Yield slices of the ascending positions, each with the keys that lie there."""
    for start, batch in with_starts(batches, partition):
        inside = slice(*positions.searchsorted([start, start + len(batch)]))
        if inside.start < inside.stop:
            yield inside, batch.keys.array(_KEY)[positions[inside] - start]
