"""Runs two plans and compares their records: side by side, or in any order."""

from __future__ import annotations

from collections import Counter
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from tfrtool.checks.difference import differences
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import Execution, running
from tfrtool.job import Job
from tfrtool.kernel.values import Rows
from tfrtool.records.chunk import Chunk
from tfrtool.records.cursor import Cursor, any_must_drain, zip_chunks
from tfrtool.stages.external_sort import ExternalSort
from tfrtool.stages.keys import content_hashes


class Instance(NamedTuple):
    """One difference to show: the record from each input, or None for the input that lacks it."""

    a: Chunk | None
    b: Chunk | None
    features: list[str]


class Comparison:
    """The result of `diff`: counts of the differences, and up to `shown` examples. Pairs hold A's figure, then B's."""

    def __init__(self, shown: int) -> None:
        self.shown = shown
        self.records, self.only, self.differing = [0, 0], [0, 0], 0
        self.features: Counter[str] = Counter()
        self.instances: list[Instance] = []

    @property
    def is_equal(self) -> bool:
        return not (self.differing or any(self.only))

    @property
    def room(self) -> int:
        """How many more examples may be kept."""
        return self.shown - len(self.instances)

    def add_lone(self, side: int, chunk: Chunk, row: int) -> None:
        """Keep, as an example, a record that only one input has. `side` is 0 for A and 1 for B."""
        record = chunk.take(np.array([row]))
        self.instances.append(Instance(None, record, []) if side else Instance(record, None, []))


def _side_by_side(streams: list[Any], job: Job, tolerance: float, result: Comparison) -> None:
    """Compare the first record of A with the first of B, and so on. Records past the shorter input are extra."""
    cursors = list(map(Cursor, streams))
    compared = job.threads.map(
        lambda pair: (pair, differences(pair[0], pair[1], tolerance)), zip_chunks(cursors), any_must_drain
    )
    for (a, b), found in compared:
        result.records = [count + len(a) for count in result.records]
        rows = np.unique(np.concatenate(list(found.values()))) if found else np.zeros(0, np.int64)
        result.differing += len(rows)
        result.features.update({name: len(at) for name, at in found.items()})
        for row in rows[: result.room, None]:
            result.instances.append(
                Instance(a.take(row), b.take(row), [name for name in found if row[0] in found[name]])
            )
    for side, cursor in enumerate(cursors):
        while count := cursor.fill():
            rest = cursor.take(count)
            result.records[side] += count
            result.only[side] += count
            for row in range(min(count, result.room)):
                result.add_lone(side, rest, row)


def _in_any_order(streams: list[Any], job: Job, result: Comparison) -> None:
    """Compare which records the inputs have, and how often, whatever their order.

    The records of both are sorted together by a hash of their content, so equal records become neighbours. Each group
    of equal records has a balance: its count in A minus its count in B. A balance other than zero is a difference.
    """
    exchange = ExternalSort(job, job.options.memory // 2)
    for side, stream in enumerate(streams):
        for chunk, hashes in job.threads.map(lambda chunk: (chunk, content_hashes(chunk)), stream, Chunk.must_drain):
            result.records[side] += len(chunk)
            keys = np.column_stack([np.frombuffer(hashes.joined, np.int64).reshape(-1, 2), np.full(len(chunk), side)])
            exchange.add(chunk.replace(keys=Rows(keys, 24)))
    carried: tuple[Any, int, list[Chunk | None]] | None = None  # The last content: its hash, balance and records.

    def settle(balance: int, records: list[Chunk | None]) -> None:
        side = 1 if balance < 0 else 0
        result.only[side] += abs(balance)
        if balance and result.room and (record := records[side]):
            result.add_lone(side, record, 0)

    for chunk in exchange.drain():
        assert chunk.keys is not None
        keys = np.frombuffer(chunk.keys.joined, np.int64).reshape(-1, 3)
        starts = np.flatnonzero(np.concatenate([[True], (keys[1:, :2] != keys[:-1, :2]).any(1)]))
        balances, ends = np.add.reduceat(1 - 2 * keys[:, 2], starts), np.append(starts[1:], len(chunk))

        def records(run: int, chunk: Chunk = chunk, starts: Any = starts, ends: Any = ends) -> list[Chunk | None]:
            """The first and last of a group of equal records. A's copies sort first, and B's last."""
            return [chunk.slice(int(at), int(at) + 1) for at in (starts[run], ends[run] - 1)]

        first = records(0)
        if carried and (carried[0] == keys[0, :2]).all():
            balances[0] += carried[1]
            first[0] = carried[2][0]
        elif carried:
            settle(*carried[1:])
        uneven = np.flatnonzero(balances[:-1])
        for run in uneven[: (count := result.room)]:
            settle(int(balances[run]), records(run) if run else first)
        rest = balances[uneven[count:]]
        result.only = [result.only[0] + int(rest[rest > 0].sum()), result.only[1] - int(rest[rest < 0].sum())]
        carried = keys[-1, :2], int(balances[-1]), records(-1) if len(starts) > 1 else first
    if carried:
        settle(*carried[1:])


def compare(a: Plan, b: Plan, ignore_order: bool, tolerance: float, shown: int) -> Comparison:
    """Run both plans in one job and compare their records. Floats within `tolerance` of each other count as equal."""
    require_finite(a.properties, "diff")
    result = Comparison(shown)
    with running(a, lossy=False) as left, closing(Execution(b, left.job, lossy=False)) as right:
        streams = [left.chunks(), right.chunks()]
        if ignore_order:
            _in_any_order(streams, left.job, result)
        else:
            _side_by_side(streams, left.job, tolerance, result)
        right.conclude()
    return result
