"""Stages that keep a random sample of the elements or remove duplicates. The kept elements stay in their order."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any, Self

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import PART_SHIFT, Chunk, Part
from tfrtool.chunks.external_sort import HELD_CHUNK_BYTES, ordered, weight_of
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties, at_least
from tfrtool.engine.stage_stats import StageStats
from tfrtool.engine.version_event import filtered
from tfrtool.errors import Error, UsageError
from tfrtool.features.ragged import ranks_in
from tfrtool.kernel.values import Rows
from tfrtool.stages.keys import HashAndDraw, KeyAtRandom, KeyByContent, KeyToMatch, has_value


class Sample(Stage):
    """Keeps each element with the probability `fraction`, decided by a hash of the seed and the element's ID.

    The stage holds one chunk at a time.
    """

    mode = Mode.FILTER
    random_name = "sample"

    def __init__(self, fraction: float, seed: int | None) -> None:
        if not 0 <= fraction <= 1:
            raise UsageError(f"the fraction to sample must be from 0 to 1, not {fraction:g}")
        self.fraction, self.seed = fraction, seed
        self.label, self.is_noop = f"sample {fraction:g}", fraction == 1

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        draws = kernel.scramble(chunk.element_origins(), self.settings.salt).array(np.uint64)
        # Compare the top 53 bits, which is as many as a float holds exactly.
        return filtered(chunk, draws >> np.uint64(11) < self.fraction * 2**53, self)


def _key_words(chunk: Part) -> Any:
    """View the chunk's keys, which must be equally long, as a matrix with a row of big-endian uint64 for each key."""
    assert chunk.keys is not None
    return chunk.keys.array(">u8").reshape(len(chunk), -1)


def _with_key_words(chunk: Chunk, *columns: Any) -> Chunk:
    """Return the chunk with new keys, made by joining these columns of uint64. This reverses `_key_words`."""
    words = np.column_stack(columns).astype(">u8")
    return chunk.replace(keys=Rows(words.view(np.uint8).ravel(), 8 * words.shape[1]))


def with_positions(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Append each element's position in the stream to its key, as a uint64, so that the order can be restored."""
    start = 0
    for chunk in chunks:
        yield _with_key_words(chunk, _key_words(chunk), np.arange(start, start + len(chunk), dtype=np.uint64))
        start += len(chunk)


def _in_original_order(chunks: Iterable[Chunk], context: StageContext) -> Iterator[Chunk]:
    """Sort elements back into stream order, by the positions that `with_positions` added, and remove their keys."""
    by_position = (_with_key_words(chunk, _key_words(chunk)[:, -1]) for chunk in chunks if len(chunk))
    return (chunk.replace(keys=None) for chunk in ordered(by_position, context.job, context.memory))


class SampleN(Stage):
    """Keeps a uniform random sample of `count` elements, or all of them if there are fewer, in their original order.

    Each element gets a random key, and those with the lowest keys are kept. The stage holds the candidates for the
    sample, and moves them to temporary files if they exceed its memory shares.
    """

    mode, picks_elements = Mode.EXCHANGE, True
    resources = Resources(memory_shares=3)
    random_name = "sample-n"

    def __init__(self, count: int, seed: int | None) -> None:
        self.count, self.seed, self.label = (at_least(0, "the size of a sample", count), seed, f"sample-n {count}")

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        chunks = with_positions(context.through(KeyAtRandom(), context.upstream if self.count else ()))
        if 48 * self.count < context.memory:  # `_candidates` holds a few 8-byte keys for each sampled element.
            chunks = self._candidates(chunks)
        return _in_original_order(self._lowest(ordered(chunks, context.job, context.memory)), context)

    def _candidates(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Drop elements that can't be in the sample, because `count` others with lower keys have already been seen.

        In a long stream, that is soon nearly every element, which leaves little to sort.
        """
        draws: list[Any] = []
        bound, held = np.uint64(2**64 - 1), 0
        for chunk in chunks:
            new_draws = _key_words(chunk)[:, 0].astype(np.uint64)
            draws.append(new_draws[new_draws <= bound])
            if (held := held + len(draws[-1])) >= 2 * self.count:
                draws = [np.partition(np.concatenate(draws), self.count - 1)[: self.count].copy()]
                bound, held = draws[0].max(), self.count
            yield chunk.take(np.flatnonzero(new_draws <= bound))

    def _lowest(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Yield the first `count` elements of chunks that are sorted by their random keys."""
        left = self.count
        for chunk in chunks:
            yield chunk.slice(0, left)
            if (left := left - len(chunk)) <= 0:
                return


class SampleNPerKey(Stage):
    """Keeps a uniform random sample of `count` elements for each value of `key`, in their original order.

    It works as `SampleN` does, with the value's hash in front of each random key.
    """

    mode, picks_elements = Mode.EXCHANGE, True
    resources = Resources(memory_shares=3)
    random_name = "sample-n-per"

    def __init__(self, count: int, key: FeatureKey, seed: int | None) -> None:
        self.count, self.key, self.seed = at_least(0, "the size of a sample", count), HashAndDraw(key), seed
        self.label, self.reads, self.needs = f"sample-n {count} per {key}", self.key.reads, self.key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        candidates = self._candidates(with_positions(context.through(self.key, context.upstream)), context.memory)
        return _in_original_order(
            _first_of_each_hash(ordered(candidates, context.job, context.memory), self.count), context
        )

    def _candidates(self, chunks: Iterable[Chunk], memory: int) -> Iterator[Chunk]:
        """Drop elements that can't be in the sample, because their value has had `count` others with lower keys.

        The lowest keys are remembered only while they fit in `memory`. Without later ones, fewer elements are dropped.
        """
        lowest = np.zeros(0, "S32")  # Sorted, with at most `count` keys of each value.
        new: list[Any] = []
        for chunk in chunks:
            assert chunk.keys is not None
            keys = chunk.keys.array("S32")
            beaten_by = lowest.searchsorted(keys) - _starts_of_values(lowest, keys)
            yield chunk.take(kept := np.flatnonzero(beaten_by < self.count))
            if 8 * lowest.nbytes < memory:
                new.append(keys[kept])
            if sum(map(len, new)) > len(lowest):
                lowest, new = np.sort(np.concatenate([lowest, *new])), []
                ranks = np.arange(len(lowest)) - _starts_of_values(lowest, lowest)
                lowest = lowest[ranks < self.count]


def _starts_of_values(sorted_keys: Any, keys: Any) -> Any:
    """For each of `keys`, the index at which the sorted keys of its value start. The first 16 bytes hash the value."""
    return sorted_keys.searchsorted(keys.astype("S16"))


class _HashesAndPositions(Stage):
    """Stores `KeyedRows` in a chunk's `result`: each element's position in the stream, by a 16-byte hash of its key.

    The positions arrive as the elements' keys, so they stay right if a bad record is skipped. An element without a key
    gets a hash of its position instead, so that it equals no other.
    """

    def __init__(self, key: Stage) -> None:
        self.key, self.reads = key, key.reads

    def for_fields(self) -> Self | None:
        return self if self.key.for_fields() else None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        assert chunk.keys is not None
        positions, keys = chunk.keys, self.key.apply(chunk, stats).keys
        assert keys is not None
        if isinstance(self.key, KeyToMatch):
            if (lacks_key := ~has_value(keys)).any():
                # A position starts with a zero byte, which no key does.
                picks = lacks_key.astype(np.int64) << PART_SHIFT | np.arange(len(chunk))
                keys = kernel.gather([keys, positions], picks)
            keys = kernel.identify(keys)
        return chunk.replace(result=KeyedRows(keys, positions))


class Unique(Stage):
    """Removes duplicates, and keeps the first of each in its original order.

    Elements are duplicates if they have the same content or, given `key`, the same values of its features. One that
    lacks a part of the key is always kept.

    Elements are compared by a 128-bit hash. A first pass sorts only the hashes and positions, to find the positions to
    keep, and a second pass picks those elements. The input is held for the second pass if it fits in one memory share.
    """

    mode, picks_elements = Mode.EXCHANGE, True
    # The shares are for the input, the sort by hash and the sort by position. Large chunks are cheaper to hold.
    resources = Resources(memory_shares=3, preferred_chunk_bytes=HELD_CHUNK_BYTES)

    def __init__(self, key: FeatureKey | None) -> None:
        self.key = KeyByContent() if key is None else KeyToMatch(key)
        self.label = "unique" if key is None else f"unique-by {key}"
        self.reads, self.needs = self.key.reads, self.key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        first_pass, second_pass = _two_passes(context)
        hashed = context.through(_HashesAndPositions(self.key), _keyed_by_position(first_pass))
        firsts = _first_of_each_hash(ordered(map(attrgetter("result"), hashed), context.job, context.memory), 1)
        kept = ordered((KeyedRows(rows.values, rows.values) for rows in firsts), context.job, context.memory)
        picks = _rows_at(second_pass, (rows.keys.array(">u8").astype(np.int64) for rows in kept))
        yield from context.job.threads.map(_picked, picks, lambda pick: pick[0].must_drain())


def _two_passes(context: StageContext) -> tuple[Iterable[Chunk], Iterable[Chunk]]:
    """Return the stage's input for two passes: from memory if it fits in one share, or else by `context.twice`."""
    held: deque[Chunk] = deque()

    def released() -> Iterator[Chunk]:
        while held:
            yield held.popleft()

    room = context.memory
    for chunk in context.upstream:
        held.append(chunk.replace(stalled=False))
        if (room := room - weight_of(chunk)) < 0:
            return context.twice(chain(released(), context.upstream))
    return held, released()


def _keyed_by_position(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    start = 0
    for chunk in chunks:
        yield _with_key_words(chunk, np.arange(start, start + len(chunk)))
        start += len(chunk)


def _rows_at(chunks: Iterable[Chunk], positions: Iterable[Any]) -> Iterator[tuple[Chunk, Any]]:
    """Yield the chunks that hold these positions of the stream, each with the numbers of its elements at them.

    The positions come in arrays, and must ascend. A chunk is yielded once for each array that has some of its elements.
    """
    unread, start, stop = iter(chunks), 0, 0
    for wanted in positions:
        while len(wanted):
            while wanted[0] >= stop:
                if (chunk := next(unread, None)) is None:
                    raise Error("an input changed while it was being read: it had fewer records the second time")
                start, stop = stop, stop + len(chunk)
            assert chunk is not None
            cut = wanted.searchsorted(stop)
            yield chunk, wanted[:cut] - start
            wanted = wanted[cut:]


def _picked(pick: tuple[Chunk, Any]) -> Chunk:
    chunk, rows = pick
    return (chunk if len(rows) == len(chunk) else chunk.take(rows)).replace(keys=None, total=None)


def _first_of_each_hash(chunks: Iterable[Part], count: int) -> Iterator[Part]:
    """Keep the first `count` elements with each hash, from chunks sorted by keys that start with a 16-byte hash."""
    last, seen = None, 0  # The latest hash, and how many elements have had it.
    for chunk in chunks:
        hashes = _key_words(chunk)[:, :2]
        starts = np.flatnonzero((hashes[1:, 0] != hashes[:-1, 0]) | (hashes[1:, 1] != hashes[:-1, 1])) + 1
        bounds = np.concatenate([[0], starts, [len(chunk)]])
        ranks = ranks_in(bounds)
        if last is not None and (hashes[0] == last).all():
            ranks[: bounds[1]] += seen
        last, seen = hashes[-1], ranks[-1] + 1
        yield chunk.take(np.flatnonzero(ranks < count))
