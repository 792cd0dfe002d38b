"""The stage that keeps each key in one part of a split, and still divides each class in the wanted shares.

Every key starts in the part that its hash gives it. A first pass sorts the labels by key, counts each class in each
part, and keeps a bounded number of keys: those with the largest shares of each class. `Search` moves some of these to
even out the counts. The second pass needs only the hash and the list of moved keys.

Up to ten keys in three parts are tried in every way. With more, the search can miss a split where a class has few keys.
The result doesn't depend on the records' order.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.flow import WHOLE_KEY, Flow, Partition
from tfrtool.engine.stage import Mode, Resources, Stage, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import Rows, int64s
from tfrtool.stages.balancing import TOLERANCE, Keys, Search, errors_of, may_fit
from tfrtool.stages.classes import MAX_CLASSES, Classes
from tfrtool.stages.finishing import nothing
from tfrtool.stages.keys import KeyByFeature
from tfrtool.wording import listed

# The keys that may move have about this many entries for each class, or in all if that is more. A key counts as at
# least four. Chance leaves a class of n keys about sqrt(n) keys off, so 256 keys can make up for all that matters.
_ENTRIES_PER_CLASS, _ENTRIES, _LEAST_ENTRIES = 1 << 10, 1 << 17, 4


class _Labels(KeyByFeature):
    """Stores each element's label, under the key that the element already has, as `KeyedRows` in the `result`."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        labels = super().apply(chunk, stats).keys
        stats.deferred_warnings.clear()  # Having no label is a class like any other, as for an image without objects.
        assert chunk.keys is not None and labels is not None
        return chunk.replace(result=KeyedRows(chunk.keys, labels))


def _joined(batches: Sequence[Keys]) -> Keys:
    return Keys(*map(np.concatenate, zip(*batches, strict=True)))


def _width(classes: Classes) -> int:
    """Count the classes and the helper classes.

    Where a record may have a class several times, the class gets a helper that counts such a record once.
    """
    return len(classes.totals) * (2 if classes.has_repeats else 1) + 1


def _whole_keys(batches: Iterable[KeyedRows], classes: Classes) -> Iterator[Keys]:
    """Count the classes of each key, in labels that are sorted by key. No key is divided between two results."""
    width = _width(classes)
    last = Keys(np.zeros(0, np.uint64), *np.zeros((3, 0), np.int64))  # The next batch may go on with this key.
    for batch in batches:
        draws = np.append(last.draws, batch.keys.array(np.uint64))
        is_first = np.append(True, draws[1:] != draws[:-1])
        owners = (is_first.cumsum() - 1)[len(last.draws) :]
        rows, codes = classes.codes(batch.values)
        if classes.has_repeats:
            once_rows, once_codes = np.divmod(np.unique(rows * width + codes), width)
            rows, codes = np.append(rows, once_rows), np.append(codes, once_codes + len(classes.totals))
        cells = np.concatenate([last.classes, owners[rows] * width + codes, owners * width + width - 1])
        cells, counts = np.unique(cells, return_counts=True)
        counts[cells.searchsorted(last.classes)] += last.counts - 1
        keys = Keys(draws[is_first], np.bincount(cells // width), cells % width, counts)
        yield keys.take(np.arange(len(keys.draws) - 1))
        last = keys.take(np.array([len(keys.draws) - 1]))
    yield last


def _weightiest(keys: Keys, totals: Any) -> Keys:
    """Keep the keys that matter most. Each key competes in the class of which it has the largest share."""
    shares = keys.counts / np.append(totals, np.inf)[keys.classes.clip(max=len(totals))]  # 0 for a helper class.
    starts = offsets_of(keys.lengths)[:-1]
    largest = np.maximum.reduceat(shares, starts)
    codes = np.minimum.reduceat(np.where(shares == largest.repeat(keys.lengths), keys.classes, len(totals)), starts)
    order = np.lexsort((-largest, codes))  # Ties stay in the order of the sort by key, which is random.
    spent = offsets_of(np.maximum(keys.lengths[order], _LEAST_ENTRIES))[:-1]
    spent -= spent[codes[order].searchsorted(codes[order])]
    return keys.take(np.sort(order[spent < max(_ENTRIES_PER_CLASS, _ENTRIES // len(totals))]))


class _Census:
    """What the search needs to know of some keys: their counts in each class and part, and the weightiest of them."""

    def __init__(self, classes: Classes, parts: int) -> None:
        self.counts = np.zeros((_width(classes), parts), np.int64)
        # For each class, the least and the most that one key has of it.
        self.smallest, self.largest = np.full(len(self.counts), 2**62), np.zeros(len(self.counts), np.int64)
        self._totals = classes.totals
        self._held: list[Keys] = []

    def add(self, keys: Keys, parts: Any) -> None:
        np.add.at(self.counts, (keys.classes, parts.repeat(keys.lengths)), keys.counts)
        np.minimum.at(self.smallest, keys.classes, keys.counts)
        np.maximum.at(self.largest, keys.classes, keys.counts)
        self._hold(keys)

    def merge(self, later: "_Census") -> None:
        self.counts += later.counts
        self.smallest = np.minimum(self.smallest, later.smallest)
        self.largest = np.maximum(self.largest, later.largest)
        for keys in later._held:
            self._hold(keys)

    def _hold(self, keys: Keys) -> None:
        self._held.append(keys)
        if sum(len(keys.counts) for keys in self._held[1:]) > len(self._held[0].counts):
            self._held = [self.weightiest()]

    def weightiest(self) -> Keys:
        return _weightiest(_joined(self._held), self._totals)


class StratifyKeys(Stage):
    """Gives each record the number of its part as its key, an int64, and keeps the records' order.

    `draw` is the stage that gives 8 random bytes, the same for records that must stay together. `bounds` turn those
    into a first choice of part. The stage warns of the classes that end more than 2 points from their shares.
    """

    mode = Mode.EXCHANGE
    resources = Resources(memory_shares=1)
    random_name = "stratify"

    def __init__(self, draw: Stage, key: FeatureKey, fractions: dict[str, float], bounds: list[int]) -> None:
        self.draw, self.labels, self.fractions, self.bounds = draw, _Labels(key), fractions, bounds
        self.label = f"{draw.label if draw.needs else 'split'}, stratified by {key}"
        self.needs = (*draw.needs, *self.labels.needs)
        self.reads = frozenset(self.needs)

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.labels.properties_after(before)

    def exchange(self, flow: Flow) -> Flow:
        """Choose the parts in a first pass over the records, and give those of the second their parts."""
        first, second = flow.twice()
        by_key = first.through(self.draw).through(self.labels).each(self._finding_classes).sorted(WHOLE_KEY)
        classes = Classes(self.labels.needs)
        for found in flow.reports():
            classes.merge(found)
            self._require_few(classes)
        if not classes.totals.any():
            return second.each(nothing)
        classes.finish()
        census = _Census(classes, len(self.fractions))
        for counted in by_key.each(partial(self._counted, classes)).collect():
            census.merge(counted)
        draws, parts = self._placed(census, classes, flow.stats)
        return second.through(self.draw, quiet=True).each(partial(self._with_parts, draws, parts))

    def _finding_classes(self, chunks: Iterable[Chunk], partition: Partition) -> Iterator[KeyedRows]:
        """Yield the labels under their records' keys, and report their `Classes`."""
        classes = Classes(self.labels.needs)
        for chunk in chunks:
            classes.add(chunk.result.values)
            self._require_few(classes)
            yield chunk.result
        partition.report(classes)

    def _require_few(self, classes: Classes) -> None:
        if classes.are_too_many:
            raise Error(
                f"{self.label}: there are more than {MAX_CLASSES:,} classes, or 16 MB of them; "
                "stratify by a coarser class, which --set can compute"
            )

    def _counted(self, classes: Classes, by_key: Iterable[KeyedRows], partition: Partition) -> Iterator[_Census]:
        census = _Census(classes, len(self.fractions))
        for keys in filter(lambda keys: len(keys.draws), _whole_keys(by_key, classes)):
            census.add(keys, self._first_choice(keys.draws))
        yield census

    def _with_parts(self, draws: Any, parts: Any, chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
        for chunk in chunks:
            assert chunk.keys is not None
            found = chunk.keys.array(np.uint64)
            at = draws.searchsorted(found).clip(max=len(draws) - 1)
            yield chunk.replace(keys=Rows(np.where(draws[at] == found, parts[at], self._first_choice(found)), 8))

    def _first_choice(self, draws: Any) -> Any:
        last_used = np.flatnonzero(list(self.fractions.values()))[-1]
        return int64s(kernel.bucket(draws, self.bounds[:last_used]))

    def _placed(self, census: _Census, classes: Classes, stats: StageStats) -> tuple[Any, Any]:
        """Return the draws of the keys that were free to move, in ascending order, and their parts."""
        fractions = np.array(list(self.fractions.values()))
        keys, used = census.weightiest(), np.flatnonzero(fractions)
        parts, counts = used.searchsorted(self._first_choice(keys.draws)), census.counts[:, used]
        hopeful = may_fit(counts.sum(axis=1), census.smallest, census.largest, fractions[used])
        Search(keys, parts, counts, fractions[used], hopeful, len(classes.totals)).run()
        self._warn_of_misses(counts[: len(classes.totals)], classes, stats)
        order = keys.draws.argsort()
        return keys.draws[order], used[parts[order]]

    def _warn_of_misses(self, counts: Any, classes: Classes, stats: StageStats) -> None:
        names, fractions = zip(*(part for part in self.fractions.items() if part[1]), strict=True)
        errors = abs(errors_of(counts, np.array(fractions)))
        missed = np.flatnonzero(errors.max(axis=1) > TOLERANCE)

        def described(code: int) -> str:
            part, total = errors[code].argmax(), counts[code].sum()
            share = f"{counts[code, part]:,} of {total:,} in {names[part]}, not {100 * fractions[part]:g}%"
            return f"{classes.text(code)} ({share})"

        if len(missed):
            commonest_first = missed[np.argsort(-classes.totals[missed], kind="stable")]
            stats.deferred_warnings["shares"] = (
                f"{self.label}: found no way to bring {len(missed):,} of {np.count_nonzero(classes.totals):,} classes "
                f"within 2 points of the fractions with these {'keys' if self.draw.needs else 'records'}: "
                f"{listed(map(described, commonest_first))}"
            )
