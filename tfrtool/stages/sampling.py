"""Stages that keep a random sample of the elements. The kept elements stay in their order."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk, Part
from tfrtool.engine.flow import Flow, Partition
from tfrtool.engine.stage import Mode, Resources, Stage, StreamProperties, at_least
from tfrtool.engine.stage_stats import StageStats
from tfrtool.engine.version_event import filtered
from tfrtool.errors import UsageError
from tfrtool.features.ragged import ranks_in
from tfrtool.kernel.values import Rows
from tfrtool.stages.finishing import nothing, with_starts, without_keys
from tfrtool.stages.keys import HashAndDraw, KeyAtRandom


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


def _keys_of_words(*columns: Any) -> Rows:
    """Join these columns of uint64 into keys. This reverses `_key_words`."""
    words = np.column_stack(columns).astype(">u8")
    return Rows(words.view(np.uint8).ravel(), 8 * words.shape[1])


def keys_with_positions(chunk: Part, start: int) -> Rows:
    """Return the chunk's keys, each followed by its element's position as a uint64. The first is at `start`."""
    return _keys_of_words(_key_words(chunk), np.arange(start, start + len(chunk), dtype=np.uint64))


def _with_positions(chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
    for start, chunk in with_starts(chunks, partition):
        yield chunk.replace(keys=keys_with_positions(chunk, start))


def _keyed_by_position(chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
    return (chunk.replace(keys=_keys_of_words(_key_words(chunk)[:, -1])) for chunk in chunks)


def _in_original_order(flow: Flow) -> Flow:
    """Sort elements back into stream order, by the positions that `_with_positions` added, and remove their keys."""
    return flow.each(_keyed_by_position).sorted().each(without_keys)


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

    def exchange(self, flow: Flow) -> Flow:
        if not self.count:
            return flow.each(nothing)
        flow = flow.through(KeyAtRandom())
        if 48 * self.count < flow.memory:  # `_candidates` holds a few 8-byte keys for each sampled element.
            flow = flow.each(self._candidates)
        by_draw = flow.each(_with_positions, positions=True).sorted()
        return _in_original_order(by_draw.each(self._lowest, positions=True))

    def _candidates(self, chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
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

    def _lowest(self, chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
        """Yield those of the first `count` elements of the flow, sorted by random keys, that are in the partition."""
        for start, chunk in with_starts(chunks, partition):
            if start >= self.count:
                return
            yield chunk.slice(0, self.count - start)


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

    def exchange(self, flow: Flow) -> Flow:
        candidates = flow.through(self.key).each(self._candidates).each(_with_positions, positions=True)
        return _in_original_order(candidates.sorted(together=16).each(partial(_first_of_each_hash, self.count)))

    def _candidates(self, chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
        """Drop elements that can't be in the sample, because their value has had `count` others with lower keys.

        The lowest keys are remembered only while they fit in memory. Without later ones, fewer elements are dropped.
        """
        lowest = np.zeros(0, "S24")  # Sorted, with at most `count` keys of each value.
        new: list[Any] = []
        for chunk in chunks:
            assert chunk.keys is not None
            keys = chunk.keys.array("S24")
            beaten_by = lowest.searchsorted(keys) - _starts_of_values(lowest, keys)
            yield chunk.take(kept := np.flatnonzero(beaten_by < self.count))
            if 8 * lowest.nbytes < partition.memory:
                new.append(keys[kept])
            if sum(map(len, new)) > len(lowest):
                lowest, new = np.sort(np.concatenate([lowest, *new])), []
                ranks = np.arange(len(lowest)) - _starts_of_values(lowest, lowest)
                lowest = lowest[ranks < self.count]


def _starts_of_values(sorted_keys: Any, keys: Any) -> Any:
    """For each of `keys`, the index at which the sorted keys of its value start. The first 16 bytes hash the value."""
    return sorted_keys.searchsorted(keys.astype("S16"))


def _first_of_each_hash(count: int, chunks: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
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
