"""The unit of work: some whole frames, and where they came from."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tfrtool import kernel
from tfrtool.errors import DataError, Location
from tfrtool.job import BYTES_IN_FLIGHT
from tfrtool.kernel.values import Buffer, Payload, Rows, ints

RECORD_BITS = 40  # A record's place is its file's number above these bits, and its own number in them.
NO_OFFSET = 1 << 62
HUGE = BYTES_IN_FLIGHT // 2


class ContiguousOrigin(NamedTuple):
    """The origin of frames that still lie as they did in their file."""

    record_id: int  # Of the first.
    shift: int  # What turns an offset in the chunk into one in the file.


class Chunk:
    """Its elements are records or, after a window or batch, groups of them. Never changed once made.

    frames    The records. Once a sink has rendered them, their lines of text.
    origins   A Run, or three uint64 a record: the identity that randomness is drawn from, place and offset.
    groups    Offsets of each level of grouping, the outermost first.
    keys      Bytes for each element, for a stage that orders or divides them.
    total     How many elements the whole stream has, where that is known.
    stalled   Whether its pipe had nothing more to give, so that nobody should wait for more.
    made      What a plan's last stage made of it for Python: arrays, dicts, a partial result.
    """

    __slots__ = ("frames", "groups", "keys", "origins", "paths", "payload", "result", "stalled", "total")

    def __init__(
        self,
        frames: Rows,
        origins: ContiguousOrigin | Rows | None,
        paths: Sequence[str],
        payload: Payload,
        groups: tuple[Buffer, ...] = (),
        keys: Rows | None = None,
        total: int | None = None,
        stalled: bool = False,
        result: Any = None,
    ) -> None:
        self.frames, self.origins, self.paths, self.payload = frames, origins, paths, payload
        self.groups, self.keys, self.total, self.stalled, self.result = groups, keys, total, stalled, result

    def __len__(self) -> int:
        return len(self.groups[0]) - 1 if self.groups else len(self.frames)

    def must_drain(self) -> bool:
        """Nothing is read past a stalled pipe, or past a huge record, until all before it is done."""
        return self.stalled or self.frames.size > HUGE

    def replace(self, **changes: Any) -> Chunk:
        return Chunk(**{name: getattr(self, name) for name in self.__slots__} | changes)

    def with_frames(self, frames: Rows, **changes: Any) -> Chunk:
        """The same records, written anew."""
        return self.replace(frames=frames, origins=self.explicit_origins(), **changes)

    def explicit_origins(self) -> Rows | None:
        return (
            kernel.origins(self.frames.offsets, *self.origins)
            if isinstance(self.origins, ContiguousOrigin)
            else self.origins
        )

    def record_bounds(self) -> Buffer:
        """For grouped elements, their offsets among the records."""
        bounds = self.groups[0]
        for level in self.groups[1:]:
            bounds = level[bounds]
        return bounds

    def element_origins(self) -> Rows:
        """A group's origin is that of its first record."""
        origins = self.explicit_origins()
        assert origins is not None, "origins were dropped before their last use"
        return kernel.gather([origins], self.record_bounds()[:-1]) if self.groups else origins

    def source(self, row: int) -> tuple[int, int]:
        """A record's place, and its offset."""
        if isinstance(self.origins, ContiguousOrigin):
            return self.origins.record_id + row, self.frames.offsets[row] + self.origins.shift
        assert self.origins is not None, "origins were dropped before their last use"
        _, record_id, offset = memoryview(self.origins[row]).cast("q")
        return record_id, offset

    def file_of(self, row: int) -> int:
        return self.source(row)[0] >> RECORD_BITS

    def location(self, row: int) -> Location:
        record_id, offset = self.source(row)
        file, record = divmod(record_id, 1 << RECORD_BITS)
        return Location(self.paths[file], record, offset if offset < NO_OFFSET else None)

    def error(self, row: int, message: str, skippable: bool = False) -> DataError:
        error = DataError(self.location(row), message)
        error.element = int(self.record_bounds().searchsorted(row, "right")) - 1 if self.groups else row
        error.skippable = skippable
        return error

    @contextmanager
    def attributing_errors_to(self, element: int) -> Iterator[None]:
        """For work on one element's members: an error there is that element's."""
        try:
            yield
        except DataError as error:
            error.element = element
            raise

    def slice(self, start: int, stop: int) -> Chunk:
        stop = min(stop, len(self))
        keys, groups = self.keys and self.keys.slice(start, stop), []
        for level in self.groups:
            groups.append(level[start : stop + 1] - level[start])
            start, stop = int(level[start]), int(level[stop])
        origins = self.origins
        if isinstance(origins, ContiguousOrigin):
            origins = ContiguousOrigin(origins.record_id + start, origins.shift)
        elif origins is not None:
            origins = origins.slice(start, stop)
        return self.replace(frames=self.frames.slice(start, stop), origins=origins, groups=tuple(groups), keys=keys)

    def pieces(self, size: int) -> Iterator[Chunk]:
        """Ungrouped records in slices of at most `size` bytes, or of one larger record."""
        start = 0
        while start < len(self):
            stop = start + max(1, self.frames.fitting(size, start))
            yield self if stop - start == len(self) else self.slice(start, stop)
            start = stop

    def take(self, indexes: Buffer) -> Chunk:
        return gather([self], indexes)

    def grouped(self, offsets: Buffer) -> Chunk:
        """Its elements as the members of groups."""
        return self.replace(groups=(offsets, *self.groups), keys=None, total=None)

    def members(self) -> Chunk:
        """The inverse of `grouped`."""
        return self.replace(groups=self.groups[1:], keys=None, total=None)

    def with_derived_ids(self, numbers: Buffer) -> Chunk:
        """The same records under new identities, which depend on the old ones and on a number for each."""
        import numpy as np

        listed = self.explicit_origins()
        assert listed is not None, "origins were dropped before their last use"
        origins = np.frombuffer(listed.joined, np.int64).reshape(-1, 3).copy()
        origins[:, 0] = np.frombuffer(kernel.scramble(listed, 1).data, np.int64) + numbers
        return self.replace(origins=Rows(origins, 24))


def gather(parts: Sequence[Chunk], indexes: Buffer) -> Chunk:
    """Copy elements out of chunks of one shape. An index is `part << 32 | element`."""
    first = parts[0]

    def picked(rows: list[Any]) -> Rows | None:
        return None if rows[0] is None else kernel.gather(rows, indexes)

    keys, groups = picked([part.keys for part in parts]), []
    for depth in range(len(first.groups)):
        indexes, offsets = _members([part.groups[depth] for part in parts], indexes)
        groups.append(offsets)
    origins = picked([part.explicit_origins() for part in parts])
    frames = picked([part.frames for part in parts])
    # Among files of different types, each record has to speak for itself.
    payload = first.payload if all(part.payload == first.payload for part in parts) else Payload.LIKELY_EXAMPLE
    return first.replace(
        frames=frames, payload=payload, origins=origins, groups=tuple(groups), keys=keys, stalled=parts[-1].stalled
    )


def concat(parts: Sequence[Chunk]) -> Chunk:
    if len(parts) == 1:
        return parts[0]
    return gather(parts, kernel.all_indexes(ints(map(len, parts))))


def coalesce(chunks: Iterable[Chunk], is_enough: Callable[[int, int], bool]) -> Generator[list[Chunk]]:
    """Runs of chunks with enough elements or bytes. A stall, an error or the end cuts a run short."""
    run: list[Chunk] = []
    count = size = 0
    try:
        for chunk in chunks:
            run.append(chunk)
            count, size = count + len(chunk), size + chunk.frames.size
            if is_enough(count, size) or chunk.stalled:
                ready, run, count, size = run, [], 0, 0
                yield ready
    except Exception:
        if run:
            yield run
        raise
    if run:
        yield run


def equal_runs(keys: Rows) -> list[int]:
    """The offsets of the runs of rows that are equal, where equal rows lie together."""
    return [*kernel.distinct(keys)[1], len(keys)]


def _members(levels: list[Buffer], indexes: Buffer) -> tuple[Buffer, Buffer]:
    """For the picked groups: the indexes of their members, and their offsets among those."""
    import numpy as np

    picked = np.frombuffer(indexes, np.int64)
    rows = [Rows(level, 8) for level in levels]
    starts, ends = (np.frombuffer(kernel.gather(rows, at).data, np.int64) for at in (picked, picked + 1))
    offsets = np.concatenate([[0], np.cumsum(ends - starts)])
    return np.repeat((picked >> 32 << 32) + starts - offsets[:-1], ends - starts) + np.arange(offsets[-1]), offsets
