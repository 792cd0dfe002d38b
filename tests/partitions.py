"""Runs the `exchange` of every stage as a cluster would, but in this process, so that tests need no Ray.

    with in_partitions(3):
        assert records_of(dataset.shuffle(seed=1)) == expected

Every function and helper stage is pickled for each partition, and gets stats of its own.
"""

import pickle
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from unittest.mock import patch

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import ordered
from tfrtool.engine.flow import WHOLE_KEY, Partition
from tfrtool.engine.stage_stats import StageStats


def _size(chunks):
    return sum(map(len, chunks))


def _keys(chunks):
    return [bytes(key) for chunk in chunks for key in chunk.keys]


def _cut(chunks, cuts):
    """The lists of chunks between the positions in `cuts`."""
    starts = list(accumulate(map(len, chunks), initial=0))
    return [
        [
            chunk.slice(max(low - start, 0), min(high - start, len(chunk)))
            for chunk, start in zip(chunks, starts, strict=False)
            if max(low, start) < min(high, start + len(chunk))
        ]
        for low, high in pairwise([0, *cuts, starts[-1]])
    ]


def _even_cuts(chunks, count):
    return [_size(chunks) * number // count for number in range(1, count)]


def _sent(value):
    return pickle.loads(pickle.dumps(value))


def _without_results(chunks, partition):
    return (chunk.replace(result=None) for chunk in chunks)


def _results(kind, chunks, partition):
    return (chunk.result[kind] for chunk in chunks if kind in chunk.result)


class _Flow:
    """A `Flow` whose partitions are lists. `make` computes them, when they are first needed."""

    def __init__(self, context, count, reports, make):
        self.job, self.stats, self.memory = context.job, context.stats, context.memory
        self.other_names = context.other_names
        self._context, self._count, self._reports, self._make = context, count, reports, make

    def _with(self, make):
        return _Flow(self._context, self._count, self._reports, make)

    def _take(self):
        make, self._make = self._make, None
        assert make, "a flow can be used only once"
        return make()

    def _parts(self):
        return [list(filter(len, chunks)) for chunks in self._take()]

    def _finished(self, finish, parts, positions, *others):
        results, start, kinds, names = [], 0, dict(self.stats.kinds), set(self.stats.names)
        for chunks, *rest in zip(parts, *others, strict=True):
            stats = StageStats(kinds)
            stats.names |= names

            def through(stage, chunks, quiet=False):
                return self._context.through(_sent(stage), chunks, quiet)

            def report(value):
                self._reports.append(_sent(value))

            partition = Partition(self.job, stats, self.memory, through, report, start if positions else None)
            results.append(list(_sent(finish)(iter(chunks), *map(iter, rest), partition)))
            self.stats.merge(stats)
            start += _size(chunks)
        return results

    def through(self, stage, quiet=False):
        return self._with(lambda: [list(self._context.through(_sent(stage), part, quiet)) for part in self._parts()])

    def each(self, finish, positions=False):
        return self._with(lambda: self._finished(finish, self._parts(), positions))

    def _in_order(self):
        return list(ordered([chunk for part in self._parts() for chunk in part], self.job, self.memory))

    def sorted(self, together=0, memory=None):
        chunks = self._in_order()
        cuts = _even_cuts(chunks, self._count)
        if together and chunks:
            prefixes = [key[:together] for key in _keys(chunks)]
            cuts = [prefixes.index(prefixes[cut]) for cut in cuts]
        return self._with(lambda: _cut(chunks, cuts))

    def beside(self, rows, finish, memory=None):
        batches, parts = rows._in_order(), self._parts()
        positions = [int.from_bytes(key[:8]) for key in _keys(batches)]
        cuts = [sum(position < end for position in positions) for end in accumulate(map(_size, parts[:-1]))]
        return self._with(lambda: self._finished(finish, parts, True, _cut(batches, cuts)))

    def _beside_keys(self, all_rows, finish):
        all_batches, parts = [rows._in_order() for rows in all_rows], self._parts()
        laters = [_keys(chunk for part in parts[number:] for chunk in part) for number in range(1, len(parts))]
        beside = [
            _cut(batches, [sum(not later or key < later[0] for key in _keys(batches)) for later in laters])
            for batches in all_batches
        ]
        return self._with(lambda: self._finished(finish, parts, True, *beside))

    def beside_keys(self, rows, finish, memory=None):
        return self._beside_keys([rows], finish)

    def sorted_beside_results(self, finish, count):
        parts = self._parts()
        own = self._with(lambda: parts).each(_without_results).sorted(WHOLE_KEY)
        all_rows = [self._with(lambda: parts).each(partial(_results, kind)) for kind in range(count)]
        return own._beside_keys(all_rows, finish)

    def shared(self, value):
        return partial(_sent, value)

    def twice(self, hold=False):
        parts = self._parts()
        return self._with(lambda: parts), self._with(lambda: parts)

    def followed_by(self, other):
        return self._with(lambda: self._take() + other._take())

    def in_one_partition(self):
        return self._with(lambda: [[chunk for part in self._take() for chunk in part]])

    def collect(self):
        return iter([item for part in self._take() for item in part])

    def reports(self):
        reports = self._reports.copy()
        self._reports.clear()
        return reports


@contextmanager
def in_partitions(count):
    """Within the block, each `exchange` that runs in this process cuts its flows into `count` partitions."""

    def exchanged(stage, context):
        chunks = [Chunk.with_frames(chunk, chunk.frames) for chunk in context.upstream]
        yield from stage.exchange(_Flow(context, count, [], lambda: _cut(chunks, _even_cuts(chunks, count)))).collect()

    with patch("tfrtool.engine.flow.exchanged", exchanged):
        yield
