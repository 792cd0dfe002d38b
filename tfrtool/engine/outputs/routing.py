"""Which file each element goes to. Destinations nest: inputs hold parts, parts hold shards."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Protocol

from tfrtool import kernel
from tfrtool.job import Job
from tfrtool.job.threads import Backlog
from tfrtool.kernel.values import Buffer, Rows, ints
from tfrtool.records.chunk import Chunk, equal_runs

OVERFLOW_MEMORY = 64 * 10**6
DEALT_BYTES = 1 << 22  # Each destination has a cost in each chunk.


class Destination(Protocol):
    def write(self, chunk: Chunk) -> None: ...

    def close(self) -> None: ...


class Series:
    """One file after another. `room` says how many of a chunk's elements the open file still takes."""

    def __init__(
        self, open_file: Callable[[int], Destination], room: Callable[[Chunk, int, int, int], int], least: int
    ) -> None:
        """`room` also gets the file's number, and the elements and bytes that it has."""
        self._open_file, self._room, self._least = open_file, room, least
        self._file = open_file(0)
        self.files, self._count, self._size = 1, 0, 0

    def write(self, chunk: Chunk) -> None:
        while len(chunk):
            if room := self._room(chunk, self.files - 1, self._count, self._size):
                piece, chunk = chunk.slice(0, room), chunk.slice(min(room, len(chunk)), len(chunk))
                self._file.write(piece)
                self._count, self._size = self._count + len(piece), self._size + piece.frames.size
            else:
                self._next()

    def _next(self) -> None:
        self._file.close()
        self._file = self._open_file(self.files)
        self.files, self._count, self._size = self.files + 1, 0, 0

    def close(self) -> None:
        while self.files < self._least:
            self._next()
        self._file.close()


class Fanout:
    """Deals elements out by a code. The first `width` destinations are open together.

    The elements of the others wait in an exchange, so that they can be written one destination at a time.
    """

    def __init__(
        self,
        codes: Callable[[Chunk], Buffer],
        count: Callable[[], int],
        open_one: Callable[[int], Destination],
        width: int,
        job: Job,
    ) -> None:
        from tfrtool.stages.external_sort import ExternalSort

        self._codes, self._count, self._open_one, self._width = codes, count, open_one, width
        self._open: list[Destination] = []
        self._backlog = Backlog(job.threads)
        job.prefer_chunks(DEALT_BYTES)
        self._overflow = ExternalSort(job, min(job.options.memory, OVERFLOW_MEMORY))

    def write(self, chunk: Chunk) -> None:
        keyed = chunk.replace(keys=Rows(self._codes(chunk), 8))
        self._backlog.add(partial(self._sorted, keyed), self._deal)

    def _sorted(self, chunk: Chunk) -> tuple[Chunk, memoryview]:
        assert chunk.keys is not None
        order, starts = kernel.partition(chunk.keys.joined, self._width)
        return chunk.replace(origins=None, keys=chunk.keys if starts[-2] < starts[-1] else None).take(order), starts

    def _deal(self, dealt: tuple[Chunk, memoryview]) -> None:
        chunk, starts = dealt
        for code, (start, stop) in enumerate(pairwise(starts)):
            if start < stop and code == self._width:
                self._overflow.add(chunk.slice(start, stop))
            elif start < stop:
                self._open += map(self._open_one, range(len(self._open), code + 1))
                self._open[code].write(chunk.slice(start, stop))

    def close(self) -> None:
        self._backlog.finish()
        for destination in self._open:
            destination.close()
        waiting = InTurn(_code_runs, self._open_one, range(len(self._open), self._count()))
        for chunk in self._overflow.drain():
            waiting.write(chunk)
        waiting.close()


def _code_runs(chunk: Chunk) -> list[tuple[int, Chunk]]:
    keys = chunk.keys
    assert keys is not None
    return [(int.from_bytes(keys[a], "little"), chunk.slice(a, b)) for a, b in pairwise(equal_runs(keys))]


def file_runs(chunk: Chunk) -> list[tuple[int, Chunk]]:
    runs = []
    while len(chunk):
        file = chunk.file_of(0)
        end = bisect_left(range(len(chunk)), True, key=lambda row: chunk.file_of(row) != file)
        runs.append((file, chunk.slice(0, end)))
        chunk = chunk.slice(end, len(chunk))
    return runs


class InTurn:
    """Destinations whose elements come together, so one is open at a time. Those that get none are made too."""

    def __init__(
        self,
        runs: Callable[[Chunk], list[tuple[int, Chunk]]],
        open_one: Callable[[int], Destination],
        codes: Iterable[int],
    ) -> None:
        self._runs, self._open_one, self._unused = runs, open_one, dict.fromkeys(codes)
        self._current: Destination | None = None

    def write(self, chunk: Chunk) -> None:
        for code, piece in self._runs(chunk):
            if code in self._unused:
                self._turn_to(code)
            assert self._current
            self._current.write(piece)

    def _turn_to(self, code: int) -> None:
        if self._current:
            self._current.close()
        del self._unused[code]
        self._current = self._open_one(code)

    def close(self) -> None:
        for code in list(self._unused):
            self._turn_to(code)
        if self._current:
            self._current.close()


class RoundRobin:
    """Codes from 0 to `count` - 1, over and over."""

    def __init__(self, count: int) -> None:
        self._count, self._next, self._cycle = count, 0, bytes(ints(range(count)))

    def __call__(self, chunk: Chunk) -> Buffer:
        start, stop = 8 * self._next, 8 * (self._next + len(chunk))
        if len(self._cycle) < stop:
            self._cycle *= stop // len(self._cycle) + 1
        self._next = (self._next + len(chunk)) % self._count
        return memoryview(self._cycle)[start:stop]
