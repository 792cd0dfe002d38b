"""`Examples`, a sequence whose elements can be fetched by index, and the simplest such sequences.

Indices come and go as arrays of int64. A sequence never changes once it is made, and any thread may use it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import RECORD_BITS, Chunk
from tfrtool.containers.shard_set import ShardSet
from tfrtool.job import CHUNK_BYTES
from tfrtool.kernel.values import Rows

SCAN = 1 << 16  # The most examples to handle at once in a pass over all of them.


class Held(NamedTuple):
    """A lease, which keeps shards in the cache, and the window of a shuffled order that it is for."""

    lease: object
    order: object = None
    window: int = 0


Leases = dict[tuple[int, ...], Held]  # There is a slot for each stream of each part that is read side by side.


def digest(*parts: object) -> str:
    """A hash of some arrays, and of the `repr` of anything else."""
    hashed = blake2b(digest_size=16)
    for part in parts:
        hashed.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
        hashed.update(b"\0")
    return hashed.hexdigest()


def derived_ids(ids: Any, numbers: Any) -> Any:
    """The IDs that `Chunk.with_derived_ids` gives to records that have these."""
    return kernel.scramble(Rows(np.ascontiguousarray(ids), 8), 1).array(np.int64) + numbers


class Backing(NamedTuple):
    """The files that some examples come from."""

    paths: Sequence[str]
    shard_sets: tuple[tuple[int, ShardSet], ...] = ()  # Each with the number that its first file has in `paths`.
    is_private: bool = False  # True if the examples may differ in another run, as the results of a function may.
    held_bytes: int = 0  # The mean memory that one exploded record takes, or 0 if no record gives several examples.
    is_as_stored: bool = False  # True if each example is a record of `shard_sets` that no step has changed.

    def cached_sizes(self) -> Any:
        """The bytes that each file takes in the cache, which are 0 for a file that is read in place."""
        sizes = np.zeros(len(self.paths), np.int64)
        for first, shards in self.shard_sets:
            sizes[first : first + len(shards.inputs)] = shards.cache_bytes
        return sizes

    @property
    def is_cached(self) -> bool:
        return any(shards.is_cached.any() for _, shards in self.shard_sets)

    def lease(self, files: Any) -> object:
        """Fetch these files into the cache, and keep them there for as long as the result is kept."""
        return [
            shards.lease((files[(files >= first) & (files < first + len(shards.inputs))] - first).tolist())
            for first, shards in self.shard_sets
        ]


class Examples:
    """A sequence of examples. `count` is None if it has no end."""

    count: int | None
    backing: Backing
    is_ascending = False  # True if the examples are in the order of their stored records.

    def __len__(self) -> int:
        assert self.count is not None, "the sequence has no end"
        return self.count

    def __bool__(self) -> bool:
        return self.count != 0

    @property
    def key(self) -> str:
        """For a finite sequence, a hash that identifies its examples and their order, but not their random IDs."""
        raise NotImplementedError

    def key_between(self, start: int, stop: int) -> str:
        """A hash that identifies at least the examples from `start` up to `stop`. The sequence may be endless."""
        return self.key

    def fetch(self, indices: Any) -> Chunk:
        """The examples at one or more indices, in that order."""
        raise NotImplementedError

    def ids(self, indices: Any) -> tuple[Any, Any]:
        """The first two numbers of those examples' origins: the random ID and the record ID. This reads no file."""
        raise NotImplementedError

    def chunks(self, leases: Leases | None = None) -> Iterator[Chunk]:
        """All the examples of a finite sequence. The chunks start with one example, and grow to the usual size.

        With `leases`, a shard stays open while it is read, and the next one is fetched meanwhile.
        """
        start, step = 0, 1
        while start < len(self):
            indices = np.arange(start, min(start + step, len(self)))
            if leases is not None:
                self.lease(indices, leases, ())
            yield (chunk := self.fetch(indices))
            start += step
            step = max(1, min(4 * step, SCAN, step * CHUNK_BYTES // chunk.size))

    def cover(self) -> Examples:
        """A finite sequence that has the same kinds of records, and that depends as little as it can on the epoch."""
        return self

    def random_picks(self) -> tuple[Examples, Any]:
        """If the examples were picked at random from another sequence, it and the indices. Otherwise these and None."""
        return self, None

    def each_part(self, change: Callable[[Examples], Examples], is_random: bool = False) -> Examples:
        """Apply a change that treats each example on its own. A sequence with parts has each of them changed.

        `change` gets only finite sequences. `is_random` says that it depends on their examples' random IDs.
        """
        return change(self)

    def shuffled_parts(self, shuffle: Callable[[Examples, int], Examples], salt: int) -> Examples:
        """The sequence in a random order, given a function that shuffles a finite sequence with a salt."""
        return shuffle(self, salt)

    def weight(self) -> float:
        """A measure of the number of examples, to tell what share of them a change has kept."""
        return len(self)

    @cached_property
    def file_bounds(self) -> Any:
        """For an ascending sequence, the index at which each file's examples start, followed by their total."""
        first_ids = np.arange(len(self.backing.paths) + 1) << RECORD_BITS
        low, high = np.zeros_like(first_ids), np.full_like(first_ids, len(self))
        while len(unsettled := np.flatnonzero(low < high)):  # A binary search for all files at once.
            middle = (low[unsettled] + high[unsettled]) // 2
            is_before = self.ids(middle)[1] < first_ids[unsettled]
            low[unsettled[is_before]] = middle[is_before] + 1
            high[unsettled[~is_before]] = middle[~is_before]
        return low

    def room(self) -> int:
        """The bytes that the cache needs, so that reading the examples in their order fetches no shard twice."""
        sizes = self.backing.cached_sizes()
        if not sizes.any():
            return 0
        if not self.is_ascending:
            return self.whole_room()
        return int(np.sort(sizes[np.diff(self.file_bounds) > 0])[-4:].sum())  # Three leased, and one between them.

    def whole_room(self) -> int:
        """The bytes that the cache needs to hold all the shards of a finite sequence."""
        if not self.backing.is_cached:
            return 0
        is_used = np.zeros(len(self.backing.paths), bool)
        for indices in in_steps(len(self)):
            is_used[self.ids(indices)[1] >> RECORD_BITS] = True
        return int(self.backing.cached_sizes()[is_used].sum())

    def lease(self, indices: Any, leases: Leases, slot: tuple[int, ...]) -> None:
        """Keep in the cache the shards that a reader needs now and next, once it has come to these indices."""
        if self.is_ascending and self.backing.is_cached:
            bounds = self.file_bounds
            last = int(bounds.searchsorted(indices.max(), "right")) - 1
            wanted = np.array([indices.min(), indices.max(), min(bounds[last + 1], len(self) - 1)])
            leases[slot] = Held(self.backing.lease(np.unique(bounds.searchsorted(wanted, "right") - 1)))


def in_steps(count: int) -> Iterator[Any]:
    """The indices from 0 to `count`, in arrays that take little memory."""
    return (np.arange(start, min(start + SCAN, count)) for start in range(0, count, SCAN))


class Stored(Examples):
    """The records of some shards."""

    is_ascending = True

    def __init__(self, shards: ShardSet) -> None:
        self._shards, self.count = shards, len(shards)
        self.backing = Backing([item.path for item in shards.inputs], ((0, shards),), is_as_stored=True)

    @property
    def key(self) -> str:
        return digest(self._shards.version, self.backing.paths)

    def fetch(self, indices: Any) -> Chunk:
        return self._shards.take(indices)

    def ids(self, indices: Any) -> tuple[Any, Any]:
        record_ids = self._shards.record_ids(indices)
        return record_ids, record_ids


class Reindexed(Examples):
    """The base of the finite sequences whose examples are those of another, at other indices."""

    def __init__(self, inner: Examples, count: int) -> None:
        self.inner, self.count, self.backing = inner, count, inner.backing

    def inner_indices(self, indices: Any) -> Any:
        raise NotImplementedError

    def fetch(self, indices: Any) -> Chunk:
        return self.inner.fetch(self.inner_indices(indices))

    def ids(self, indices: Any) -> tuple[Any, Any]:
        return self.inner.ids(self.inner_indices(indices))


class Sliced(Reindexed):
    """The examples of another sequence at the indices in a range."""

    def __init__(self, inner: Examples, kept: range) -> None:
        super().__init__(inner, len(kept))
        self._kept, self.is_ascending = kept, inner.is_ascending

    @property
    def key(self) -> str:
        return digest(self.inner.key_between(self._kept.start, self._kept.stop), self._kept)

    def inner_indices(self, indices: Any) -> Any:
        return self._kept.start + indices * self._kept.step


class Picked(Reindexed):
    """The examples of another sequence at the indices in an array.

    `is_random` says that other epochs or rounds may pick others, so that it is best to do any counting on `inner`.
    """

    def __init__(self, inner: Examples, indices: Any, is_random: bool = False) -> None:
        if is_random and (earlier := inner.random_picks())[1] is not None:
            inner, indices = earlier[0], earlier[1][indices]
        super().__init__(inner, len(indices))
        self._indices, self._is_random = indices, is_random
        self.is_ascending = inner.is_ascending and bool((indices[1:] >= indices[:-1]).all())

    @property
    def key(self) -> str:
        return digest(self.inner.key, self._indices)

    def inner_indices(self, indices: Any) -> Any:
        return self._indices[indices]

    def random_picks(self) -> tuple[Examples, Any]:
        return (self.inner, self._indices) if self._is_random else (self, None)

    def cover(self) -> Examples:
        return self.inner.cover() if self._is_random else self


def in_stored_order(examples: Examples) -> tuple[Examples, Any]:
    """A finite sequence sorted by its stored records, and the indices that sort it, or None if it was sorted."""
    if examples.is_ascending:
        return examples, None
    record_ids = np.concatenate([np.empty(0, np.int64), *(examples.ids(at)[1] for at in in_steps(len(examples)))])
    order = np.argsort(record_ids, kind="stable")
    ascending = Picked(examples, order)
    ascending.is_ascending = True
    return ascending, order


def one_for_one(examples: Examples, change: Callable[[Examples], Examples]) -> Examples:
    """Apply a change that gives one example for each, to each part, and before any random picks."""

    def before_picks(part: Examples) -> Examples:
        base, picks = part.random_picks()
        return change(base) if picks is None else Picked(change(base), picks, is_random=True)

    return examples.each_part(before_picks)


class Renumbered(Examples):
    """Examples with new random IDs, as in a later round of a repeat or in an input of a concat.

    An input also gets the `paths` of the whole concat, in which its first file has the number `first_file`.
    """

    def __init__(self, inner: Examples, number: int, paths: Sequence[str] = (), first_file: int = 0) -> None:
        self._inner, self._number, self._shift = inner, number, first_file << RECORD_BITS
        self.count, self.is_ascending = inner.count, inner.is_ascending
        shard_sets = tuple((first_file + first, shards) for first, shards in inner.backing.shard_sets)
        self.backing = inner.backing._replace(paths=paths or inner.backing.paths, shard_sets=shard_sets)

    @property
    def key(self) -> str:
        return self._inner.key

    def fetch(self, indices: Any) -> Chunk:
        chunk = self._inner.fetch(indices)
        old = chunk.explicit_origins()
        assert old is not None
        origins = old.array(np.int64).reshape(-1, 3).copy()
        origins[:, 0] = derived_ids(origins[:, 0], self._number)
        origins[:, 1] += self._shift
        return chunk.replace(origins=Rows(origins, 24), paths=self.backing.paths)

    def ids(self, indices: Any) -> tuple[Any, Any]:
        ids, record_ids = self._inner.ids(indices)
        return derived_ids(ids, self._number), record_ids + self._shift
