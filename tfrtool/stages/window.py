"""Groups of consecutive elements: windows, and batches, which are windows that don't overlap."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.errors import UsageError
from tfrtool.features.coding import columns_of
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.kernel.values import Payload, Rows
from tfrtool.records.chunk import RECORD_BITS, Chunk, coalesce, concat
from tfrtool.stages.base import Behaviour, Mode, Stage, StageContext, StreamProperties, at_least
from tfrtool.stages.keys import KeyByFeature
from tfrtool.stages.stats import StageStats

MOST_REMEMBERED = 1_000_000


def key_codes(keys: Rows | None) -> Any:
    """A number for each key, the same for equal ones."""
    assert keys is not None
    return np.frombuffer(kernel.distinct(keys)[0], np.int64)


class _Windows(NamedTuple):
    chunk: Chunk
    starts: Any
    counts: Any
    stride: int

    def gathered(self) -> Chunk:
        offsets = offsets_of(self.counts)
        if self.stride == 1 and np.array_equal(self.starts - self.starts[0], offsets[:-1]):
            return self.chunk.slice(int(self.starts[0]), int(self.starts[0] + offsets[-1])).grouped(offsets)
        return self.chunk.take(np.repeat(self.starts, self.counts) + self.stride * ranks_in(offsets)).grouped(offsets)


class _Runs:
    """Finds where a key or the file changes, and warns when a key comes back."""

    def __init__(self, stage: "Window", context: StageContext) -> None:
        self.stage, self.job = stage, context.job
        self.last: tuple[bytes | None, int | None] | None = None
        self.seen: set[int] | None = set()

    def starts(self, chunk: Chunk) -> Any:
        """The elements that open a run, which the very first does."""
        changed, files = np.zeros(len(chunk), bool), None
        if self.stage.per_file:
            files = np.frombuffer(chunk.element_origins().joined, np.int64)[1::3] >> RECORD_BITS
            changed[1:] |= files[1:] != files[:-1]
        if chunk.keys:
            changed[1:] |= np.diff(key_codes(chunk.keys)) != 0
        first, last = (
            (chunk.keys[at] if chunk.keys else None, None if files is None else files[at]) for at in (0, len(chunk) - 1)
        )
        changed[0], self.last = first != self.last, last
        starts = np.flatnonzero(changed)
        if chunk.keys and self.seen is not None and len(self.seen) < MOST_REMEMBERED:
            self._remember(chunk, starts, files)
        return starts

    def _remember(self, chunk: Chunk, starts: Any, files: Any) -> None:
        assert chunk.keys and self.seen is not None and self.stage.key
        hashes = np.frombuffer(kernel.fingerprint(kernel.gather([chunk.keys], starts)).data, np.int64)[::2]
        fresh = (hashes if files is None else hashes + files[starts]).tolist()
        if len(set(fresh)) == len(fresh) and self.seen.isdisjoint(fresh):
            self.seen.update(fresh)
            return
        for element, key in zip(starts, fresh, strict=True):
            if key in self.seen:
                location, name = chunk.slice(int(element), len(chunk)).location(0), self.stage.key.name
                advice = f"to keep its records together, use --sort-by {name}, with any other keys after a comma"
                self.job.warn(f"{location}: a value of {name!r} comes back; {advice}")
                break
            self.seen.add(key)
        self.seen = None


class _WithoutStrays(Stage):
    """Where errors are skipped, a payload that is no Example must go now, or its whole group would go later."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if chunk.payload not in (Payload.RAW, Payload.LIKELY_RAW):
            columns_of(chunk, ())
        return chunk


class Window(Stage):
    """As `tf.data.Dataset.window`, over each run of one key or file where those are asked for."""

    mode = Mode.SEQUENTIAL
    behaviour = Behaviour.BUFFERS_RECORDS

    def __init__(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        by: str | None = None,
        per_file: bool = False,
        noun: str = "window",
    ) -> None:
        self.size, self.stride = at_least(1, f"the {noun} size", size), at_least(1, "the stride", stride)
        self.shift = at_least(1, "the shift", size if shift is None else shift)
        self.span = at_least(1, "the size times the stride", (size - 1) * stride + 1)
        self.drop_remainder, self.per_file = drop_remainder, per_file
        self.is_per_file = per_file
        self.key = None if by is None else KeyByFeature(by)
        if self.key:
            self.reads, self.needs = self.key.reads, self.key.needs
        self.label = f"{noun} {size}" + f":{self.shift}:{stride}" * (noun == "window")
        self.label += f" by {by}" * bool(self.key) + " per file" * per_file + ", drop remainder" * drop_remainder

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        if self.per_file and not before.by_file:
            raise UsageError("windows for each file need each file's records together, not shuffled or interleaved")
        before = self.key.properties_after(before) if self.key else before
        return before._replace(depth=before.depth + 1, by_file=self.per_file)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        return context.job.threads.map(_Windows.gathered, self._windows(context), lambda w: w.chunk.must_drain())

    def _windows(self, context: StageContext) -> Iterator[_Windows]:
        runs = _Runs(self, context) if self.key or self.per_file else None
        held: list[Chunk] = []  # From the start of the next window on.
        gap = 0  # How far past the elements seen so far the next window starts.
        chunks = (
            context.through(self.key or _WithoutStrays(), context.upstream)
            if self.key or self.settings.skip_errors
            else context.upstream
        )
        for fresh in coalesce(chunks, lambda count, _: count >= sum(map(len, held))):
            old = sum(map(len, held))
            chunk = concat(held + fresh)
            opens = runs.starts(chunk.slice(old, len(chunk))) + old if runs else np.zeros(0, np.int64)
            firsts, ends = np.concatenate([[gap], opens]), np.concatenate([opens, [len(chunk)]])
            counts = self._counts(ends - firsts, whole=self.drop_remainder)
            counts[-1] = self._counts(ends[-1] - firsts[-1], whole=True)  # More may follow in the last run.
            yield from self._cut(chunk, firsts, ends, counts, context)
            following = int(firsts[-1]) + int(counts[-1]) * self.shift
            held[:] = [chunk.slice(following, len(chunk))] if following < len(chunk) else []
            gap = max(0, following - len(chunk))
        for chunk in held:
            ends = np.array([len(chunk)])
            yield from self._cut(chunk, ends * 0, ends, self._counts(ends, whole=self.drop_remainder), context)

    def _counts(self, lengths: Any, whole: bool) -> Any:
        return np.maximum(0, (lengths - (self.span if whole else 1)) // self.shift + 1)

    def _cut(self, chunk: Chunk, firsts: Any, ends: Any, counts: Any, context: StageContext) -> Iterator[_Windows]:
        """Windows that overlap can be far larger than their chunk, so they come a few at a time."""
        starts = np.repeat(firsts, counts) + self.shift * ranks_in(offsets_of(counts))
        sizes = np.minimum(self.size, (np.repeat(ends, counts) - starts - 1) // self.stride + 1)
        chunk = chunk.with_frames(chunk.frames, keys=None)
        room = max(len(chunk), context.job.chunk_bytes * len(chunk) // chunk.frames.size)
        step = max(1, room // int(sizes.max(initial=1)))
        for at in range(0, len(starts), step):
            yield _Windows(chunk, starts[at : at + step], sizes[at : at + step], self.stride)
