"""The stage that assigns records to parts at random, so that each value of a feature is divided in exact shares."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import ExternalSort
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.kernel.values import Rows
from tfrtool.stages.balancing import TOLERANCE, errors_of
from tfrtool.stages.classes import Classes, items_of
from tfrtool.stages.keys import HashAndDraw, KeyByFeature, joined_keys
from tfrtool.stages.sampling import with_positions
from tfrtool.stages.stratify_keys import StratifyKeys

MAX_VALUES = 100_000
_MAX_LABEL_BYTES = 1 << 26  # The different labels are remembered up to this size.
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
            if value not in self.counts and self._label_bytes <= _MAX_LABEL_BYTES:
                self._labels[value] = labels[row]
                self._label_bytes += len(self._labels[value])
            self.counts[value] += count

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
        self.key, self.fractions, self.label = _KeysAndLabels(key), fractions, f"split, stratified by {key}"
        self.for_lists = for_lists
        self.reads, self.needs = self.key.reads, self.key.needs

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        first, second = context.twice()
        values, keys = _Values(self.needs), ExternalSort[KeyedRows](context.job, context.memory)
        for chunk in filter(len, with_positions(context.through(self.key, first))):
            assert chunk.keys is not None
            values.add(chunk.result)
            if len(values.counts) <= MAX_VALUES:
                keys.add(KeyedRows(chunk.keys, Rows(bytes(len(chunk)), 1)))
            elif not values.has_lists:
                raise Error(f"{self.label}: there are more than {MAX_VALUES:,} different values; stratify by a class")
        if values.need_balancing(self.fractions):
            del keys
            yield from self.for_lists.assigned(*context.twice(second), context)
        else:
            yield from self._dealt(second, self._part_ends(keys.drain(), values.counts), context)
        if values.has_lists:  # An empty list is usual, as for an image without objects.
            context.stats.deferred_warnings.pop(f"by {self.needs[0]}", None)

    def _dealt(self, chunks: Iterable[Chunk], ends: Any, context: StageContext) -> Iterator[Chunk]:
        for chunk in with_positions(context.through(self.key, chunks, quiet=True)):
            assert chunk.keys is not None
            parts = ends.searchsorted(chunk.keys.array(_KEY), "right") % len(self.fractions)
            yield chunk.replace(keys=Rows(parts, 8))

    def _part_ends(self, chunks: Iterable[KeyedRows], counts: Counter[bytes]) -> Any:
        """For each value and each part, return the first key that lies beyond that part, in ascending order."""
        positions = shares(np.array([counts[value] for value in sorted(counts)]), self.fractions).cumsum()
        ends, start = np.full(len(positions), b"\xff" * _KEY.itemsize, _KEY), 0
        for chunk in chunks:
            inside = slice(*positions.searchsorted([start, start + len(chunk)]))
            ends[inside] = chunk.keys.array(_KEY)[positions[inside] - start]
            start += len(chunk)
        return ends
