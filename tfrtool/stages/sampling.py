"""Stages that keep some elements, at random or the first of each kind, in their order."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.errors import UsageError
from tfrtool.kernel.values import Rows
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Behaviour, Mode, Resources, Stage, StageContext, StreamProperties, at_least
from tfrtool.stages.external_sort import ordered
from tfrtool.stages.keys import HashByFeature, KeyAtRandom, KeyByContent
from tfrtool.stages.stats import StageStats


class Sample(Stage):
    behaviour = Behaviour.FILTER
    random_name = "sample"

    def __init__(self, fraction: float, seed: int | None) -> None:
        if not 0 <= fraction <= 1:
            raise UsageError(f"the fraction to sample must be from 0 to 1, not {fraction:g}")
        self.fraction, self.seed = fraction, seed
        self.label, self.is_noop = f"sample {fraction:g}", fraction == 1

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        draws = np.frombuffer(kernel.scramble(chunk.element_origins(), self.settings.salt).data, np.uint64)
        return chunk.take(np.flatnonzero(draws >> np.uint64(11) < self.fraction * 2**53))


def _words(chunk: Chunk) -> Any:
    """Keys of one width, as rows of numbers that sort as the keys do."""
    assert chunk.keys is not None
    return np.frombuffer(chunk.keys.joined, ">u8").reshape(len(chunk), -1)


def _keyed(chunk: Chunk, *columns: Any) -> Chunk:
    words = np.column_stack(columns).astype(">u8")
    return chunk.replace(keys=Rows(words.view(np.uint8).ravel(), 8 * words.shape[1]))


def _numbered(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Each key gets its element's position as a last word."""
    start = 0
    for chunk in chunks:
        yield _keyed(chunk, _words(chunk), np.arange(start, start := start + len(chunk), dtype=np.uint64))


def _in_first_order(chunks: Iterable[Chunk], context: StageContext) -> Iterator[Chunk]:
    by_position = (_keyed(chunk, _words(chunk)[:, -1]) for chunk in chunks if len(chunk))
    return (chunk.replace(keys=None) for chunk in ordered(by_position, context.job, context.memory))


class SampleN(Stage):
    """The elements with the lowest random keys."""

    mode = Mode.EXCHANGE
    resources = Resources(memory_shares=3)
    random_name = "sample-n"

    def __init__(self, count: int, seed: int | None) -> None:
        self.count, self.seed, self.label = (at_least(0, "the size of a sample", count), seed, f"sample-n {count}")

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        chunks = _numbered(context.through(KeyAtRandom(), context.upstream if self.count else ()))
        if 48 * self.count < context.memory:
            chunks = self._candidates(chunks)
        return _in_first_order(self._lowest(ordered(chunks, context.job, context.memory)), context)

    def _candidates(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Leaves out what enough others have beaten already, which soon is nearly everything."""
        draws: list[Any] = []
        bound, held = np.uint64(2**64 - 1), 0
        for chunk in chunks:
            fresh = _words(chunk)[:, 0].astype(np.uint64)
            draws.append(fresh[fresh <= bound])
            if (held := held + len(draws[-1])) >= 2 * self.count:
                draws = [np.partition(np.concatenate(draws), self.count - 1)[: self.count].copy()]
                bound, held = draws[0].max(), self.count
            yield chunk.take(np.flatnonzero(fresh <= bound))

    def _lowest(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        left = self.count
        for chunk in chunks:
            yield chunk.slice(0, left)
            if (left := left - len(chunk)) <= 0:
                return


class Unique(Stage):
    """The first element of each content or key, told apart by a hash of 128 bits."""

    mode = Mode.EXCHANGE
    resources = Resources(memory_shares=2)

    def __init__(self, name: str | None) -> None:
        self.key = KeyByContent() if name is None else HashByFeature(name)
        self.label = "unique" if name is None else f"unique-by {name}"
        self.reads, self.needs = self.key.reads, self.key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        chunks = ordered(_numbered(context.through(self.key, context.upstream)), context.job, context.memory)
        return _in_first_order(_firsts(chunks), context)


def _firsts(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    last = None
    for chunk in chunks:
        hashes = _words(chunk)[:, :-1]
        is_new = np.concatenate([[last is None or (hashes[0] != last).any()], (hashes[1:] != hashes[:-1]).any(1)])
        last = hashes[-1]
        yield chunk.take(np.flatnonzero(is_new))
