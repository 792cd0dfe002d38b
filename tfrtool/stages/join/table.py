"""The right side of a join by key: its records with their keys, and the hash table that finds them.

A join key is the 16-byte BLAKE2b hash of the key features' values, so keys of any length take the same room.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import PART_SHIFT, Chunk, gather
from tfrtool.chunks.external_sort import weight_of
from tfrtool.engine.stage import Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError, Location
from tfrtool.features.columns import rewritten
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import BYTES, Payload, Rows, int64s
from tfrtool.stages.join.padded_keys import HASH, trimmed_hashes
from tfrtool.stages.keys import is_complete, joined_keys, key_text, keys_of

NO_MATCH = -1


class RightSide(NamedTuple):
    """What a join knows about its right side once it has read all of it."""

    kinds: Mapping[str, tuple[int, Location]] = {}  # For each key feature: its kind, and the first record that has it.
    names: frozenset[str] = frozenset()  # The features that the join adds.
    largest: int = 0  # The bytes in the largest record.
    trimmed: Any = ()  # For the keys that have spaces around them: the sorted join keys of the text alone.
    weight: int = 0  # About the bytes that a hash table of it takes.


@dataclass
class _Seen:
    """The summary of some of the right side's records, from which `right_side_from` makes the `RightSide`."""

    names: set[str] = field(default_factory=set)
    largest: int = 0
    weight: int = 0
    trimmed: list[Any] = field(default_factory=list)

    def merge(self, later: _Seen) -> None:
        self.names |= later.names
        self.largest = max(self.largest, later.largest)
        self.weight += later.weight
        self.trimmed += later.trimmed


def right_side_from(stats: StageStats, keys: Sequence[str]) -> RightSide:
    """What `KeyRightSide` has found, given its statistics for all records."""
    seen: _Seen = stats.summary or _Seen()
    trimmed = np.sort(np.concatenate([np.zeros(0, HASH), *seen.trimmed]))
    return RightSide(stats.kinds, frozenset(seen.names.difference(keys)), seen.largest, trimmed, seen.weight)


def join_keys(chunk: Chunk, names: Sequence[str], stats: StageStats) -> tuple[Rows, Any]:
    """Return each record's join key, and a mask of the records that have a value for every key feature."""
    parts = [keys_of(chunk, name, stats)[0] for name in names]
    return kernel.fingerprint(joined_keys(parts)), is_complete(parts)


def _words(keys: Rows) -> Any:
    """View join keys as an array with two uint64 for each key."""
    return keys.array(np.uint64).reshape(-1, 2)


class KeyRightSide(Stage):
    """Gives the right side's records their join keys, and drops those that lack a key feature, which match nothing.

    If the join only filters, one byte stands in for each record.
    """

    reads = None

    def __init__(self, names: Sequence[str], only_filters: bool, is_imported: bool) -> None:
        self.is_imported = is_imported
        self.needs, self.only_filters, self.label = tuple(names), only_filters, "the right side of join"

    def advice(self, missing: str, names: set[str]) -> str:
        if alike := sorted(name for name in names if name.strip().casefold() == missing.casefold()):
            return f", but there is {alike[0]!r}; if that is the key, give --right-rename '{alike[0]}={missing}'"
        return f"{super().advice(missing, names)}; if it has another name there, give --right-rename OLD={missing}"

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        keys, has_key = join_keys(chunk, self.needs, stats)
        texts = [name for name in self.needs if name in stats.kinds and stats.kinds[name][0] == BYTES]
        trimmed = [trimmed_hashes(chunk, self.needs, texts)] if self.is_imported and texts else []
        chunk = chunk.replace(keys=keys)
        if self.only_filters:
            chunk = chunk.replace(frames=Rows(bytes(len(chunk)), np.arange(len(chunk) + 1)), origins=None)
            chunk = chunk.take(np.flatnonzero(has_key))
            stats.add_summary(_Seen(set(), 1, weight_of(chunk), trimmed))
            return chunk
        rows = np.flatnonzero(has_key)
        if len(rows) < len(chunk):
            chunk = chunk.take(rows)
        try:
            _, names = rewritten(chunk, {}, False, [], self.settings.lossy)
        except DataError as error:
            error.element = int(rows[error.element])
            raise
        largest = int(np.diff(chunk.frames.offsets).max(initial=0))
        stats.add_summary(_Seen(set(names), largest, weight_of(chunk), trimmed))
        # Every Example is also a valid SequenceExample, so records of both types can then share a chunk.
        return chunk.replace(payload=Payload.SEQUENCE)


class JoinTable:
    """A hash table of records by their join keys. `parts` are the chunks that hold them, which are not copied.

    The keys are sorted and cut into buckets by their leading bits. They are hashes, so each bucket holds about one.
    With `unique_by`, the names of the key features, a key that occurs twice is an error. Threads may share a table.
    """

    def __init__(self, parts: Sequence[Chunk], unique_by: Sequence[str] = ()) -> None:
        keys = [part.keys for part in parts if part.keys is not None]
        order = int64s(kernel.sort(keys))
        words = _words(kernel.gather(keys, order))
        self._parts = [part.replace(keys=None) for part in parts]
        is_repeat = np.zeros(len(order), bool)
        is_repeat[1:] = (words[1:] == words[:-1]).all(axis=1)
        if is_repeat.any():
            if unique_by:
                repeats = np.flatnonzero(is_repeat)
                earliest = repeats[order[repeats].argmin()]
                raise _repeated_key(self.records(order[earliest - 1 : earliest + 1]), unique_by)
            order, words = order[~is_repeat], words[~is_repeat]
        self._indexes, self._words = order, words
        low, high = map(int, words[[0, -1], 0].byteswap()) if len(words) else (0, 0)
        self._low = np.uint64(low)
        self._shift = np.uint64(max(0, (high - low).bit_length() - len(words).bit_length()))
        self._last_bucket = np.uint64(high - low) >> self._shift
        self._starts = offsets_of(np.bincount(self._buckets(words), minlength=1))

    def _buckets(self, words: Any) -> Any:
        """Return the bucket of each key. A key outside the table's range gets the last one, and is not found there."""
        return np.minimum((words[:, 0].byteswap() - self._low) >> self._shift, self._last_bucket).astype(np.int64)

    def find(self, keys: Rows) -> Any:
        """Return, for each key, the index of its record to pass to `records`, or NO_MATCH."""
        words, found = _words(keys), np.full(len(keys), NO_MATCH)
        buckets = self._buckets(words)
        rows, slots, ends = np.arange(len(keys)), self._starts[buckets], self._starts[buckets + 1]
        is_open = slots < ends
        while is_open.any():  # Each round tries the next slot for all the keys that are not found yet.
            rows, slots, ends = rows[is_open], slots[is_open], ends[is_open]
            is_equal = (self._words[slots, 0] == words[rows, 0]) & (self._words[slots, 1] == words[rows, 1])
            found[rows[is_equal]] = self._indexes[slots[is_equal]]
            slots += 1
            is_open = ~is_equal & (slots < ends)
        return found

    def records(self, indexes: Any) -> Chunk:
        """Copy out the records at one or more indexes that `find` gave."""
        part_numbers, rows = np.divmod(indexes, 1 << PART_SHIFT)
        used, renumbered = np.unique(part_numbers, return_inverse=True)
        return gather([self._parts[number] for number in used], renumbered << PART_SHIFT | rows)


def _repeated_key(pair: Chunk, names: Sequence[str]) -> DataError:
    """The error for two records of the right side that have the same key."""
    key = b"".join(kernel.keys(pair.frames, pair.payload, name, False)[0][0] for name in names)
    first = pair.location(0)
    return DataError(
        pair.location(1),
        f"the key {key_text(key, names)} is also in record {first.record} of {first.path}, and a join needs each "
        f"key once on its right side; remove the repeats first with --unique-by {','.join(names)}, swap the sides, or "
        "only filter with --semi",
    )
