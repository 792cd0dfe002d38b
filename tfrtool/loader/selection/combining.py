"""Sequences that are made of several others: by `concat`, `repeat` and `mix`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import count as counting
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import PART_SHIFT, Chunk, gather
from tfrtool.containers.base import ForkSafeLock
from tfrtool.errors import Error
from tfrtool.features.ragged import offsets_of
from tfrtool.job import salt_of
from tfrtool.loader.order import Schedule
from tfrtool.loader.selection.examples import SCAN, Backing, Examples, Leases, Picked, Sliced, digest

LEAST_STRETCH = 1024  # An endless slice or mix is made in stretches of at least this many examples.
MOST_EMPTY_ROUNDS = 1000  # An endless sequence is taken to have no more examples after this many in a row.

Shuffle = Callable[[Examples, int], Examples]


def joint_backing(parts: Sequence[Examples]) -> Backing:
    """The backing of sequences that number their files in one list."""
    shard_sets = dict(pair for part in parts for pair in part.backing.shard_sets)
    is_private = any(part.backing.is_private for part in parts)
    held_bytes = max(part.backing.held_bytes for part in parts)
    is_as_stored = all(part.backing.is_as_stored for part in parts)
    return Backing(parts[0].backing.paths, tuple(shard_sets.items()), is_private, held_bytes, is_as_stored)


class Composite(Examples):
    """The base of the sequences that take each example from one of their numbered parts."""

    def part(self, number: int) -> Examples:
        raise NotImplementedError

    def locate(self, indices: Any) -> tuple[Any, Any]:
        """For each index, the number of its part, and its index in that part."""
        raise NotImplementedError

    def _by_part(self, indices: Any) -> Iterator[tuple[int, Any, Any]]:
        """For each part that the indices fall in: its number, which of the indices those are, and their own there."""
        numbers, inner = self.locate(indices)
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            yield int(numbers[rows[0]]), rows, inner[rows]

    def fetch(self, indices: Any) -> Chunk:
        chunks: list[Chunk] = []
        picks = np.empty_like(indices)
        for number, rows, inner in self._by_part(indices):
            picks[rows] = len(chunks) << PART_SHIFT | np.arange(len(rows))
            chunks.append(self.part(number).fetch(inner))
        return chunks[0] if len(chunks) == 1 else gather(chunks, picks)

    def ids(self, indices: Any) -> tuple[Any, Any]:
        ids, record_ids = np.empty_like(indices), np.empty_like(indices)
        for number, rows, inner in self._by_part(indices):
            ids[rows], record_ids[rows] = self.part(number).ids(inner)
        return ids, record_ids


class Concat(Composite):
    """The examples of the inputs of a concat, one after another. Only the last may be endless."""

    def __init__(self, parts: Sequence[Examples]) -> None:
        self._parts, self.backing = parts, joint_backing(parts)
        self._starts = offsets_of([len(part) for part in parts[:-1]])
        self.count = None if parts[-1].count is None else int(self._starts[-1]) + len(parts[-1])
        self.is_ascending = all(part.is_ascending for part in parts)

    @property
    def key(self) -> str:
        return digest("concat", [part.key for part in self._parts])

    def key_between(self, start: int, stop: int) -> str:
        before = int(self._starts[-1])
        last = self._parts[-1].key_between(max(0, start - before), max(0, stop - before))
        return digest("concat", [part.key for part in self._parts[:-1]], last)

    def part(self, number: int) -> Examples:
        return self._parts[number]

    def locate(self, indices: Any) -> tuple[Any, Any]:
        numbers = self._starts.searchsorted(indices, "right") - 1
        return numbers, indices - self._starts[numbers]

    def cover(self) -> Examples:
        return Concat([part.cover() for part in self._parts])

    def each_part(self, change: Callable[[Examples], Examples], is_random: bool = False) -> Examples:
        return Concat([part.each_part(change, is_random) for part in self._parts])

    def shuffled_parts(self, shuffle: Shuffle, salt: int) -> Examples:
        if self.count is not None:
            return shuffle(self, salt)
        parts = Concat(self._parts[:-1] or [Sliced(self._parts[-1].cover(), range(0))]), self._parts[-1]
        return Concat([part.shuffled_parts(shuffle, salt_of(salt, number)) for number, part in enumerate(parts)])

    def weight(self) -> float:
        return self._parts[-1].weight() if self.count is None else self.count

    def room(self) -> int:
        return super().room() if self.is_ascending else max(part.room() for part in self._parts)

    def lease(self, indices: Any, leases: Leases, slot: tuple[int, ...]) -> None:
        if self.is_ascending:
            super().lease(indices, leases, slot)
            return
        *_, (number, _, inner) = self._by_part(indices)
        self.part(number).lease(inner, leases, slot)


class Rounds(Composite):
    """Finite sequences one after another, each made when it is needed: `rounds` of them or, if that is None, for ever.

    `is_uniform` says that all have the same number of examples, so that earlier ones need not be made to find a later
    one. An endless sequence needs a `cover`, unless its first round will do.
    """

    def __init__(
        self,
        make: Callable[[int], Examples],
        rounds: int | None,
        is_uniform: bool,
        cover: Callable[[], Examples] | None = None,
    ) -> None:
        self._make, self._rounds, self._is_uniform = lru_cache(4)(make), rounds, is_uniform
        self._first, self._lock = self._make(0), ForkSafeLock()
        self._cover = cover or self._first.cover
        self.backing, self._starts = self._first.backing, np.array([0, len(self._first)])
        if is_uniform and not self._first:
            self.count = 0
        elif rounds is None:
            self.count = None
        elif is_uniform:
            self.count = rounds * len(self._first)
        else:
            self._starts = offsets_of([len(self._make(number)) for number in range(rounds)])
            self.count = int(self._starts[-1])

    @property
    def key(self) -> str:
        return self.key_between(0, len(self))

    def key_between(self, start: int, stop: int) -> str:
        stop = stop if self.count is None else min(stop, self.count)
        if start >= stop:
            return digest("rounds")
        (first, last), (skipped, _) = self.locate(np.array([start, stop - 1]))
        return digest("rounds", start - int(skipped), [self.part(number).key for number in range(first, last + 1)])

    def part(self, number: int) -> Examples:
        with self._lock:
            return self._make(number)

    def locate(self, indices: Any) -> tuple[Any, Any]:
        if self._is_uniform:
            numbers, inner = np.divmod(indices, len(self._first))
            return numbers, inner
        starts = self._starts_past(int(indices.max()))
        numbers = starts.searchsorted(indices, "right") - 1
        return numbers, indices - starts[numbers]

    def _starts_past(self, index: int) -> Any:
        """The index at which each round starts, up to the first that starts after `index`."""
        with self._lock:
            if index >= self._starts[-1]:
                starts = self._starts.tolist()
                while index >= starts[-1]:
                    starts.append(starts[-1] + len(self._make(len(starts) - 1)))
                    if len(starts) > MOST_EMPTY_ROUNDS and starts[-1] == starts[-MOST_EMPTY_ROUNDS]:
                        raise Error("the dataset is repeated for ever, but its steps leave no records")
                self._starts = np.array(starts)
            return self._starts

    def cover(self) -> Examples:
        return self._cover()

    def each_part(self, change: Callable[[Examples], Examples], is_random: bool = False) -> Examples:
        return Rounds(
            lambda number: self.part(number).each_part(change, is_random),
            self._rounds,
            self._is_uniform and not is_random,
            None if self._cover == self._first.cover else lambda: self._cover().each_part(change, is_random),
        )

    def shuffled_parts(self, shuffle: Shuffle, salt: int) -> Examples:
        def make(number: int) -> Examples:
            return self.part(number).shuffled_parts(shuffle, salt_of(salt, number))

        return Rounds(make, self._rounds, self._is_uniform, self._cover)

    def weight(self) -> float:
        return self._first.weight()

    def room(self) -> int:
        """One round of an endless sequence counts as an epoch. Otherwise later rounds need the shards again."""
        return self._first.room() if self.count is None else self.cover().whole_room()

    def lease(self, indices: Any, leases: Leases, slot: tuple[int, ...]) -> None:
        *_, (number, _, inner) = self._by_part(indices)
        self.part(number).lease(inner, leases, slot)


def sliced(examples: Examples, kept: slice) -> Examples:
    """The examples that a slice with no negative numbers keeps."""
    if examples.count is not None or kept.stop is not None:
        return Sliced(examples, range(kept.stop if examples.count is None else examples.count)[kept])
    step = kept.step or 1
    size = max(LEAST_STRETCH, len(examples.cover()))  # Each is shuffled on its own, so it must reach all the records.

    def make(number: int) -> Examples:
        start = (kept.start or 0) + number * size * step
        return Sliced(examples, range(start, start + size * step, step))

    return Rounds(make, None, False, examples.cover)


def mixed_as_drawn(parts: Sequence[Examples], choices: Callable[[int, int], Any]) -> Examples:
    """The mix in the order of the plain dataset. `choices(start, count)` gives each of those positions' input."""
    taken = [np.zeros(len(parts), np.int64)]  # How many examples of each input come before each stretch of positions.

    def choices_in(number: int) -> Any:
        """The first stretches are short, so that a filter has little to count before the first batch."""
        start = int(taken[number].sum())
        return choices(start, min(SCAN, start + LEAST_STRETCH))

    def stretch(number: int) -> Examples:
        while len(taken) <= number + 1:
            taken.append(taken[-1] + np.bincount(choices_in(len(taken) - 1), minlength=len(parts)))
        ranges = map(range, taken[number].tolist(), taken[number + 1].tolist())
        return _dealt(list(map(Sliced, parts, ranges)), choices_in(number))

    if all(part.count is None for part in parts):
        return Rounds(stretch, None, False, lambda: Concat([part.cover() for part in parts]))
    chosen = np.concatenate(list(_until_one_ends(parts, choices)))
    used = np.bincount(chosen, minlength=len(parts)).tolist()
    finite = [Sliced(part, range(n)) if part.count is None else part for part, n in zip(parts, used, strict=True)]
    return _dealt(finite, chosen)


def _until_one_ends(parts: Sequence[Examples], choices: Callable[[int, int], Any]) -> Iterator[Any]:
    """The choices before the first one of an input that has no example left."""
    left = {number: part.count for number, part in enumerate(parts) if part.count is not None}
    for start in counting(0, SCAN):
        chosen, end = choices(start, SCAN), SCAN
        for number in left:
            places = np.flatnonzero(chosen == number)
            if len(places) > left[number]:
                end = min(end, places[left[number]])
            left[number] -= len(places)
        yield chosen[:end]
        if end < SCAN:
            return


def _dealt(parts: Sequence[Examples], chosen: Any) -> Examples:
    """For each choice, the next example of the part that it names."""
    indices = np.empty(len(chosen), np.int64)
    for number, start in enumerate(offsets_of([len(part) for part in parts[:-1]])):
        places = np.flatnonzero(chosen == number)
        indices[places] = start + np.arange(len(places))
    return Picked(Concat(parts), indices, is_random=True)


class ShuffledMix(Composite):
    """A mix whose inputs are each shuffled, and which follows its weights by a `Schedule`."""

    def __init__(
        self, inputs: Sequence[Examples], weights: Sequence[float], streams: int, shuffle: Shuffle, salt: int
    ) -> None:
        self._inputs, self._weights, self._shuffle, self._salt = inputs, weights, shuffle, salt
        self._schedule, self.backing = Schedule(weights, streams), joint_backing(inputs)
        self._shuffled = cache(lambda number: inputs[number].shuffled_parts(shuffle, salt_of(salt, number)))
        self.count = self._schedule.count([part.count for part in inputs])

    @property
    def key(self) -> str:
        return self.key_between(0, len(self))

    def key_between(self, start: int, stop: int) -> str:
        return digest(self._weights, self._schedule.streams, [part.key_between(0, stop) for part in self._parts()])

    def part(self, number: int) -> Examples:
        return self._shuffled(number)

    def _parts(self) -> Iterator[Examples]:
        return map(self.part, range(len(self._inputs)))

    def locate(self, indices: Any) -> tuple[Any, Any]:
        return self._schedule.locate(indices)

    def cover(self) -> Examples:
        return Concat([part.cover() for part in self._inputs])

    def each_part(self, change: Callable[[Examples], Examples], is_random: bool = False) -> Examples:
        """Change each input. One that keeps half of its examples gets half of its weight, as it would after the mix."""
        changed = [part.each_part(change, is_random) for part in self._inputs]
        shares = [new.weight() / max(old.weight(), 1e-300) for old, new in zip(self._inputs, changed, strict=True)]
        kept = [number for number, share in enumerate(shares) if share]
        if not (self and kept):
            return Sliced(self.cover().each_part(change, is_random), range(0))
        inputs, weights = [changed[n] for n in kept], [self._weights[n] * shares[n] for n in kept]
        return ShuffledMix(inputs, weights, self._schedule.streams, self._shuffle, self._salt)

    def shuffled_parts(self, shuffle: Shuffle, salt: int) -> Examples:
        return self

    def weight(self) -> float:
        return sum(self._weights)

    def room(self) -> int:
        return sum(part.room() for part in self._parts())

    def lease(self, indices: Any, leases: Leases, slot: tuple[int, ...]) -> None:
        for number, _, inner in self._by_part(indices):
            self.part(number).lease(inner, leases, (*slot, number))
