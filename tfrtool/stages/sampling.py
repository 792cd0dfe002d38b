"""Stages that keep a random sample of the elements. The kept elements stay in their order."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import ordered
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties, at_least
from tfrtool.engine.stage_stats import StageStats
from tfrtool.engine.version_event import filtered
from tfrtool.errors import UsageError
from tfrtool.features.ragged import ranks_in
from tfrtool.kernel.values import Rows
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


def _key_words(chunk: Chunk) -> Any:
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


def _first_of_each_hash(chunks: Iterable[Chunk], count: int) -> Iterator[Chunk]:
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
