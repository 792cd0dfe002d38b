"""Runs two plans and compares their records: side by side, or in any order."""

from __future__ import annotations

from collections import Counter
from contextlib import closing
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.cursor import Cursor, any_must_drain, zip_chunks
from tfrtool.chunks.external_sort import ExternalSort
from tfrtool.compare.abridging import abridged
from tfrtool.compare.difference import PAYLOAD, differences, json_features, kind_text
from tfrtool.compare.digest import Digest
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import Execution, running
from tfrtool.engine.sources.combined import side_of
from tfrtool.engine.stage import Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.kernel.values import Rows
from tfrtool.stages.keys import content_hashes


class Instance(NamedTuple):
    """One difference to show: the record from each input, or None for the input that lacks it.

    Large records are abridged. `removed` then says how many values or steps each feature has lost from its start.
    """

    a: Chunk | None
    b: Chunk | None
    features: list[str]
    removed: dict[str, int]

    def values(self) -> dict[str, list[Any]]:
        """For each feature that differs between a pair of records, return its JSON value in each of the two."""
        sides = [json_features(record) for record in (self.a, self.b) if record]
        return {name: [side.get(name) for side in sides] for name in self.features}

    def kinds(self) -> dict[str, list[str]]:
        """For each feature that has equal values in a pair of records and differs in kind, return its kind in each."""
        alike = [name for name, (a, b) in self.values().items() if a == b and name != PAYLOAD]
        kinds = {name: [kind_text(record, name) for record in (self.a, self.b) if record] for name in alike}
        return {name: pair for name, pair in kinds.items() if pair[0] != pair[1]}

    def as_json(self) -> dict[str, Any]:
        a, b = (record.location(0)._asdict() if record else None for record in (self.a, self.b))
        return {"a": a, "b": b, "features": self.values(), "kinds": self.kinds()}


class Comparison:
    """The result of `diff`: counts of the differences, and up to `shown` examples. Pairs hold A's figure, then B's."""

    def __init__(self, shown: int, whole_values: bool) -> None:
        self.shown, self.whole_values = shown, whole_values
        self.records, self.only, self.differing = [0, 0], [0, 0], 0
        self.features: Counter[str] = Counter()
        self.instances: list[Instance] = []
        self.changed_digests = Digest(ignore_order=True), Digest(ignore_order=True)  # Of the records that differ.

    @property
    def is_equal(self) -> bool:
        return not (self.differing or any(self.only))

    @property
    def is_reordered(self) -> bool:
        """Whether the inputs have the same records, and differ only in their order."""
        return bool(self.differing) and not any(self.only) and len(set(map(str, self.changed_digests))) == 1

    @property
    def room(self) -> int:
        """How many more examples may be kept."""
        return self.shown - len(self.instances)

    def add_lone(self, side: int, chunk: Chunk, row: int) -> None:
        """Keep, as an example, a record that only one input has. `side` is 0 for A and 1 for B."""
        (record,), _ = abridged([chunk.slice(row, row + 1)], [], self.whole_values)
        self.instances.append(Instance(None, record, [], {}) if side else Instance(record, None, [], {}))

    def add_pair(self, pair: list[Chunk], row: int, features: list[str]) -> None:
        """Keep, as an example, the two records in this row, which differ in these features."""
        (a, b), removed = abridged([chunk.slice(row, row + 1) for chunk in pair], features, self.whole_values)
        self.instances.append(Instance(a, b, features, removed))

    def as_json(self) -> dict[str, Any]:
        return {
            "same": self.is_equal,
            "reordered": self.is_reordered,
            "records": self.records,
            "changed": self.differing,
            "only_a": self.only[0],
            "only_b": self.only[1],
            "features": dict(sorted(self.features.items())),
            "first": [instance.as_json() for instance in self.instances],
        }


def _raw_floats(a: Plan, b: Plan) -> dict[str, Any]:
    """The NumPy dtype of each feature that both plans store as the raw bytes of the same kind of floats."""
    ours, theirs = (
        {
            (type_.stored_names(name)[0], type_.dtype)
            for name, type_ in plan.types().items()
            if type_.encoding == "raw" and type_.dtype.startswith("float")
        }
        for plan in (a, b)
    )
    return {name: np.dtype(dtype) for name, dtype in ours & theirs}


def _side_by_side(
    streams: list[Any], job: Job, tolerance: float, raw_floats: dict[str, Any], result: Comparison
) -> None:
    """Compare the first record of A with the first of B, and so on. Records past the shorter input are extra."""
    cursors = list(map(Cursor, streams))
    compared = job.threads.map(
        lambda pair: (pair, differences(pair[0], pair[1], tolerance, raw_floats)), zip_chunks(cursors), any_must_drain
    )
    for pair, found in compared:
        result.records = [count + len(pair[0]) for count in result.records]
        rows = np.unique(np.concatenate(list(found.values()))) if found else np.zeros(0, np.int64)
        result.differing += len(rows)
        if found:
            for side, digest in enumerate(result.changed_digests):
                digest.merge(content_hashes(pair[side].take(rows)))
        result.features.update({name: len(at) for name, at in found.items()})
        for row in rows[: result.room].tolist():
            result.add_pair(pair, row, [name for name in found if row in found[name]])
        del pair  # It may be huge, so it must not stay alive while the next one is read.
    for side, cursor in enumerate(cursors):
        while count := cursor.fill():
            rest = cursor.take(count)
            result.records[side] += count
            result.only[side] += count
            for row in range(min(count, result.room)):
                result.add_lone(side, rest, row)


class _Content(NamedTuple):
    """A group of equal records. A's copies sort first, and B's last."""

    hash: Any
    balance: int  # The count in A minus the count in B.
    first: Chunk
    last: Chunk

    def settle(self, result: Comparison) -> None:
        """Count the surplus copies as records that only one input has, and show one if there is room."""
        side = 1 if self.balance < 0 else 0
        result.only[side] += abs(self.balance)
        if self.balance and result.room:
            result.add_lone(side, self.last if side else self.first, 0)


class _Contents:
    """The groups of equal records in a sorted chunk. Each key is a 16-byte hash, and then 0 for A or 1 for B."""

    def __init__(self, chunk: Chunk) -> None:
        assert chunk.keys is not None
        keys = chunk.keys.array(np.int64).reshape(-1, 3)
        hashes, sides = keys[:, :2], keys[:, 2]
        starts = np.flatnonzero(np.concatenate([[True], (hashes[1:] != hashes[:-1]).any(axis=1)]))
        self.hashes, self.balances = hashes[starts], np.add.reduceat(np.where(sides, -1, 1), starts)
        self._chunk, self._bounds, self._first = chunk, np.append(starts, len(chunk)), chunk.slice(0, 1)

    def continue_from(self, earlier: _Content) -> None:
        """Add the first group's records from the previous chunk."""
        self.balances[0] += earlier.balance
        self._first = earlier.first

    def __getitem__(self, index: int) -> _Content:
        start, stop = map(int, self._bounds[index : index + 2])
        first = self._chunk.slice(start, start + 1) if index else self._first
        return _Content(self.hashes[index], int(self.balances[index]), first, self._chunk.slice(stop - 1, stop))


def _in_any_order(streams: list[Any], job: Job, result: Comparison) -> None:
    """Compare which records the inputs have, and how often, whatever their order.

    The records of both are sorted together by a hash of their content, so equal records become neighbours. Each group
    of equal records has a balance: its count in A minus its count in B. A balance other than zero is a difference.
    """
    exchange = ExternalSort[Chunk](job, job.options.memory // 2)
    for side, stream in enumerate(streams):
        for chunk, hashes in job.threads.map(lambda chunk: (chunk, content_hashes(chunk)), stream, Chunk.must_drain):
            result.records[side] += len(chunk)
            keys = np.column_stack([hashes.array(np.int64).reshape(-1, 2), np.full(len(chunk), side)])
            exchange.add(chunk.replace(keys=Rows(keys, 24)))
            del chunk
    carried: _Content | None = None  # The latest content, whose records may go on in the next chunk.
    for chunk in exchange.drain():
        contents = _Contents(chunk)
        if carried and (carried.hash == contents.hashes[0]).all():
            contents.continue_from(carried)
        elif carried:
            carried.settle(result)
        uneven = np.flatnonzero(contents.balances[:-1])
        shown, rest = uneven[: result.room], contents.balances[uneven[result.room :]]
        for index in shown:
            contents[index].settle(result)
        result.only[0] += int(rest[rest > 0].sum())
        result.only[1] -= int(rest[rest < 0].sum())
        carried = contents[len(contents.balances) - 1]
    if carried:
        carried.settle(result)


def _selections(execution: Execution) -> list[tuple[Stage, StageStats]]:
    pairs = zip(execution.stages, execution.stage_stats, strict=True)
    return [(stage, stats) for stage, stats in pairs if stage.is_projection]


def compare(a: Plan, b: Plan, ignore_order: bool, tolerance: float, shown: int, whole_values: bool) -> Comparison:
    """Run both plans in one job and compare their records. Floats within `tolerance` of each other count as equal.

    Up to `shown` differences are kept as examples. With `whole_values`, their differing features are not abridged.
    """
    if not tolerance >= 0:
        raise UsageError(f"--tolerance must be 0 or more, not {tolerance:g}")
    if ignore_order and tolerance:
        raise UsageError("--tolerance compares records in pairs, so in place of --ignore-order, use --sort-by FEATURE")
    for plan in (a, b):
        require_finite(plan.properties, "diff")
    result, raw_floats = Comparison(shown, whole_values), _raw_floats(a, b) if tolerance else {}
    with running(a, lossy=False) as left, closing(Execution(b, side_of(left.job, b), lossy=False)) as right:
        streams = [left.chunks(), right.chunks()]
        if ignore_order:
            _in_any_order(streams, left.job, result)
        else:
            _side_by_side(streams, left.job, tolerance, raw_floats, result)
        for (stage, ours), (other, theirs) in product(_selections(left), _selections(right)):
            if stage.label == other.label:  # A selected feature that only one input has is a difference, not an error.
                ours.count = theirs.count = ours.count + theirs.count
                ours.names = theirs.names = ours.names | theirs.names
        right.conclude()
    return result
