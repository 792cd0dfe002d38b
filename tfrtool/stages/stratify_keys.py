"""The stage that keeps each key in one part of a split, and still divides each class in the wanted shares.

Every key starts in the part that its hash gives it. A first pass sorts the labels by key, counts each class in each
part, and keeps a bounded number of keys: those with the largest shares of each class. `Search` moves some of these to
even out the counts. The second pass needs only the hash and the list of moved keys.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import ExternalSort
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import Rows, int64s
from tfrtool.stages.balancing import TOLERANCE, Keys, Search, errors_of, may_fit
from tfrtool.stages.classes import MAX_CLASSES, Classes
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

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        return self.assigned(*context.twice(), context)

    def assigned(self, first: Iterable[Chunk], second: Iterable[Chunk], context: StageContext) -> Iterator[Chunk]:
        """Choose the parts in a first pass over the records, and yield those of the second with their parts."""
        classes, by_key = Classes(self.labels.needs), ExternalSort[KeyedRows](context.job, context.memory)
        for chunk in filter(len, context.through(self.labels, context.through(self.draw, first))):
            classes.add(chunk.result.values)
            if classes.are_too_many:
                raise Error(
                    f"{self.label}: there are more than {MAX_CLASSES:,} classes, or 16 MB of them; "
                    "stratify by a coarser class, which --set can compute"
                )
            by_key.add(chunk.result)
        if not by_key.total:
            return
        classes.finish()
        draws, parts = self._placed(_whole_keys(by_key.drain(), classes), classes, context.stats)
        for chunk in context.through(self.draw, second, quiet=True):
            assert chunk.keys is not None
            found = chunk.keys.array(np.uint64)
            at = draws.searchsorted(found).clip(max=len(draws) - 1)
            yield chunk.replace(keys=Rows(np.where(draws[at] == found, parts[at], self._first_choice(found)), 8))

    def _first_choice(self, draws: Any) -> Any:
        last_used = np.flatnonzero(list(self.fractions.values()))[-1]
        return int64s(kernel.bucket(draws, self.bounds[:last_used]))

    def _placed(self, batches: Iterable[Keys], classes: Classes, stats: StageStats) -> tuple[Any, Any]:
        """Return the draws of the keys that were free to move, in ascending order, and their parts."""
        fractions = np.array(list(self.fractions.values()))
        counts = np.zeros((_width(classes), len(fractions)), np.int64)
        smallest, largest = np.full(len(counts), 2**62), np.zeros(len(counts), np.int64)
        held: list[Keys] = []
        for keys in filter(lambda keys: len(keys.draws), batches):
            np.add.at(counts, (keys.classes, self._first_choice(keys.draws).repeat(keys.lengths)), keys.counts)
            np.minimum.at(smallest, keys.classes, keys.counts)
            np.maximum.at(largest, keys.classes, keys.counts)
            held.append(keys)
            if sum(len(keys.counts) for keys in held[1:]) > len(held[0].counts):
                held = [_weightiest(_joined(held), classes.totals)]
        keys = _weightiest(_joined(held), classes.totals)
        used = np.flatnonzero(fractions)
        parts, counts = used.searchsorted(self._first_choice(keys.draws)), counts[:, used]
        hopeful = may_fit(counts.sum(axis=1), smallest, largest, fractions[used])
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
