"""Finds the records that match an earlier one, for `--unique`, `dedup` and `verify` alike.

Each record gives some *entries*, whose keys are a hash and then the record's position. Sorting the entries puts those
with one hash in a *bucket*, the earliest first. A record is compared with only a few others of its bucket, so the work
is linear however many copies there are. A *match* has the position of a record and then that of the earlier one as its
key. Positions are big-endian uint64.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey, is_number, wrong_type
from tfrtool.chunks.chunk import Chunk, Part, concat
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.flow import Partition
from tfrtool.engine.stage import at_least
from tfrtool.engine.stage_stats import StageStats
from tfrtool.kernel.values import BYTES, KIND_NAMES, Rows
from tfrtool.stages.keys import KeyToMatch, has_value, joined_keys

NO_MATCH = 1 << 62  # In place of the earlier position, this makes a row that only names a record.


def keys_from(*columns: Any) -> Rows:
    """Join columns of uint64 into keys that sort as the numbers do."""
    numbers = np.empty((len(columns[0]), len(columns)), ">u8")
    for index, column in enumerate(columns):
        numbers[:, index] = column
    return Rows(numbers.view(np.uint8).ravel(), 8 * numbers.shape[1])


def numbers_in(part: Part) -> Any:
    """View keys that `keys_from` made as a matrix with a row for each. There must be at least one."""
    assert part.keys is not None
    return part.keys.array(">u8").reshape(len(part), -1)


def rows_from(*columns: Any) -> KeyedRows:
    """Rows that have these numbers as their keys, and no values."""
    keys = keys_from(*columns)
    return KeyedRows(keys, Rows(b"", np.zeros(len(keys) + 1, np.int64)))


class TextToMatch(KeyToMatch):
    """Gives each element its text as the key. Control characters separate the values, so they count as spaces."""

    def _keys(self, name: str, records: Chunk, stats: StageStats) -> Rows:
        keys = super()._keys(name, records, stats)
        if name in stats.kinds and (kind := stats.kinds[name][0]) != BYTES:
            problem = f"--near and --ngram compare texts, and {name!r} is {KIND_NAMES[kind]}"
            raise records.error(int(has_value(keys).argmax()), problem)
        return keys


class Equal:
    """The rule that records match if their keys have the same 128-bit hash. Subclasses have other rules."""

    label = ""
    hash_bytes = 16  # Entries are in one bucket if so many bytes of their keys are equal.
    compared = 1  # A record is compared with this many of the first in its bucket.

    def key_stage(self, key: FeatureKey) -> KeyToMatch:
        return KeyToMatch(key)

    def entries(self, keys: Rows, positions: Any) -> tuple[KeyedRows, Any]:
        """The entries of records with these keys and positions, and for each entry the row of its record."""
        hashes = kernel.identify(keys).array(">u8").reshape(-1, 2)
        return rows_from(*hashes.T, positions), np.arange(len(keys))

    def confirms(self, entries: KeyedRows, rows: Any, earlier: Any) -> Any:
        """A mask of the pairs of entries that match, among some that share a bucket."""
        return np.ones(len(rows), bool)


class SharedWords(Equal):
    """Texts match if they have `count` consecutive words in common."""

    hash_bytes = 8

    def __init__(self, count: int) -> None:
        self.count = at_least(1, "the number of words in an n-gram", count)
        self.label = f" ngram {self.count}"

    def key_stage(self, key: FeatureKey) -> KeyToMatch:
        return TextToMatch(key)

    def entries(self, keys: Rows, positions: Any) -> tuple[KeyedRows, Any]:
        from tfrtool.stages.similarity import ngram_hashes

        rows, hashes = ngram_hashes(keys, self.count)
        return rows_from(hashes, positions[rows]), rows


class Similar(Equal):
    """Texts match if their similarity is at least `threshold`. An entry is a MinHash band, with the text's sketch."""

    hash_bytes, compared = 8, 8

    def __init__(self, threshold: float) -> None:
        from tfrtool.stages.similarity import MinHash

        if not is_number(threshold):
            raise wrong_type("near", "a similarity, such as 0.8", threshold)
        self.minhash, self.label = MinHash(float(threshold)), f" near {float(threshold)}"

    def key_stage(self, key: FeatureKey) -> KeyToMatch:
        return TextToMatch(key)

    def entries(self, keys: Rows, positions: Any) -> tuple[KeyedRows, Any]:
        bands, sketches = self.minhash.sign(keys)
        rows = np.arange(len(keys)).repeat(self.minhash.bands)
        values = Rows(sketches[rows].ravel(), sketches.shape[1])
        return KeyedRows(keys_from(bands.ravel(), positions[rows]), values), rows

    def confirms(self, entries: KeyedRows, rows: Any, earlier: Any) -> Any:
        sketches = entries.values.array(np.uint8).reshape(len(entries), -1)
        return self.minhash.confirms(sketches[rows], sketches[earlier])


def matches_in(batches: Iterable[KeyedRows], rule: Equal, own_from: int | None = None) -> Iterator[KeyedRows]:
    """Yield the matches among sorted entries. A record has at most one for each of its entries.

    With `own_from`, the positions below that are another data set's, and only matches with that set count. If entries
    have origins, a match has both records' origins, and the value of the later one's entry.
    """
    carried: list[KeyedRows] = []  # What is needed of the last bucket, which may go on in the next batch.
    for batch in batches:
        entries = concat([*carried, batch])
        numbers = numbers_in(entries)
        positions, is_head = numbers[:, -1], _differs_from_previous(numbers[:, :-1])
        heads = np.maximum.accumulate(np.where(is_head, np.arange(len(entries)), 0))  # Each entry's bucket starts here.
        rows = np.flatnonzero(heads != np.arange(len(entries)))
        rows = rows[rows >= len(entries) - len(batch)]
        if own_from is not None:
            rows = rows[positions[rows] >= own_from]
        for turn in range(rule.compared + 1):
            # The last turn is for the entry just before, which finds a chain of edits that has drifted from the first.
            earlier = np.minimum(heads[rows] + turn, rows - 1) if turn < rule.compared else rows - 1
            is_match = rule.confirms(entries, rows, earlier)
            if own_from is not None:
                is_match &= positions[earlier] < own_from
            if is_match.any():
                yield _matches(entries, rows[is_match], earlier[is_match])
            if not len(rows := rows[~is_match & (earlier < rows - 1)]):
                break
        last_bucket = np.arange(heads[-1], len(entries))
        carried = [entries.take(np.union1d(last_bucket[: rule.compared], last_bucket[-1:]))]


def _differs_from_previous(numbers: Any) -> Any:
    """A mask of the rows of a matrix that differ from the row before. It is false for the first."""
    differs = np.zeros(len(numbers), bool)
    for column in numbers.view(np.uint64).T:  # The byte order doesn't matter, and the native one is faster.
        differs[1:] |= column[1:] != column[:-1]
    return differs


def _matches(entries: KeyedRows, rows: Any, earlier: Any) -> KeyedRows:
    positions = numbers_in(entries)[:, -1]
    matches = rows_from(positions[rows], positions[earlier])
    if entries.origins is None:
        return matches
    origins = joined_keys([kernel.gather([entries.origins], side) for side in (rows, earlier)])
    return KeyedRows(matches.keys, kernel.gather([entries.values], rows), origins)


def first_of_each(batches: Iterable[KeyedRows]) -> Iterator[KeyedRows]:
    """Keep only the first of the rows whose keys differ only in their last number.

    Of sorted entries, that is the first of each bucket. Of sorted matches, it is each record's earliest.
    """
    last = None
    for batch in batches:
        numbers = numbers_in(batch)[:, :-1]
        is_first = _differs_from_previous(numbers)
        is_first[0], last = numbers[0].tolist() != last, numbers[-1].tolist()
        if is_first.any():
            yield batch if is_first.all() else batch.take(np.flatnonzero(is_first))


def earliest_matches(matches: Iterable[KeyedRows], partition: Partition) -> Iterator[KeyedRows]:
    return first_of_each(matches)
