"""What one pass over a shard finds out, in the form in which the cache keeps it for `shard_set.ShardSet`."""

from __future__ import annotations

import json
import zlib
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from tfrtool.chunks.chunk import NO_OFFSET, RECORD_BITS
from tfrtool.containers import TFRECORD, scan
from tfrtool.containers.shards import FilePool, Shard
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.containers.tfrecord.seeking import Layout
from tfrtool.job import Job
from tfrtool.kernel.values import Payload
from tfrtool.storage.cache import CacheWriter
from tfrtool.storage.inputs import Input


class Summary(NamedTuple):
    records: int  # The sound ones.
    size: int  # Of their frames.
    payload: int
    has_offsets: bool = True  # Whether errors can name a record's byte offset. In an ArrayRecord file they can't.
    is_copied: bool = False  # Whether the records are read from a copy in the cache, and not from the shard itself.
    damage: str = ""  # The first that was skipped.
    skipped_records: int = 0
    skipped_bytes: int = 0


class ShardIndex(NamedTuple):
    """Where a shard's sound records lie in the file from which they are read, which is the shard or its copy.

    `bounds` has the offsets that cut that file into pieces, each a frame or a damaged range. It is empty for an
    ArrayRecord file, which knows its own. `places` is empty unless damage was skipped. It then has a row for each sound
    record: the number of its piece, and its record number and offset in the shard.
    """

    summary: Summary
    bounds: Any
    places: Any

    def save(self, file: CacheWriter) -> None:
        """Write a line with the checksum of the rest, a line of JSON, and the numbers of the two arrays."""
        header = json.dumps([self.summary, len(self.bounds)]).encode()
        body = b"".join([header, b"\n", np.concatenate([self.bounds, self.places.ravel()]).data])
        file.write(b"%d\n%b" % (zlib.crc32(body), body))

    @staticmethod
    def load(path: str) -> ShardIndex:
        """Read what `save` wrote. A damaged file raises ValueError."""
        with open(path, "rb") as file:
            checksum, header, data = int(file.readline()), file.readline(), file.read()
        if zlib.crc32(data, zlib.crc32(header)) != checksum:
            raise ValueError("the index fails its checksum")
        summary, bounds = json.loads(header)
        numbers = np.frombuffer(data, np.int64)
        return ShardIndex(Summary(*summary), numbers[:bounds], numbers[bounds:].reshape(-1, 3))

    def rows_of(self, records: range) -> range:
        """Which of the sound records have these record numbers in the shard."""
        if not len(self.places):
            return range(self.summary.records)[records.start : records.stop]
        return range(*self.places[:, 1].searchsorted([records.start, records.stop]).tolist())


_NO_PLACES = np.empty((0, 3), np.int64)


def index_by_headers(item: Input, number: int, job: Job) -> ShardIndex:
    """Index an uncompressed TFRecord file from its index file or its headers, without checking its records."""
    layout = Layout(item, number, job)
    shard = Shard(item, number, job, FilePool(1), layout=layout)
    summary = Summary(shard.count(), item.size or 0, shard.payload)
    return ShardIndex(summary, np.array(layout.offsets.known), _NO_PLACES)


def index_by_reading(item: Input, number: int, job: Job, is_copied: bool, copy: CacheWriter | None) -> ShardIndex:
    """Index a shard of any kind by reading all of it, and write its sound frames to `copy`.

    Damage raises a DataError, unless the job skips errors. `is_copied` says that the index is for the copy.
    """
    item, payload = item.copy(), Payload.LIKELY_EXAMPLE
    sizes, origins, damages = [np.empty(0, np.int64)], [np.empty((0, 2), np.int64)], []
    with closing(scan(item, number, job)) as events:
        for event in events:
            if isinstance(event, Damage):
                if not job.options.skip_errors:
                    raise event.error()
                damages.append(event)
                continue
            payload, offsets = event.payload, np.asarray(event.frames.offsets)
            sizes.append(np.diff(offsets))
            if job.options.skip_errors and (rows := event.explicit_origins()):
                origins.append(rows.array("int64").reshape(-1, 3)[:, 1:])
            if copy:
                copy.write(memoryview(event.frames.data)[offsets[0] : offsets[-1]])
    frame_sizes, has_offsets = np.concatenate(sizes), item.container == TFRECORD.name
    is_copied |= any(damage.cause == "mixed-compression" for damage in damages)
    losses = [damage for damage in damages if damage.size or damage.cause != "mixed-compression"]
    summary = Summary(
        records=len(frame_sizes),
        size=int(frame_sizes.sum()),
        payload=payload,
        has_offsets=has_offsets,
        is_copied=is_copied,
        damage=str(losses[0].error()) if losses else "",
        skipped_records=sum(damage.records for damage in losses),
        skipped_bytes=sum(damage.size for damage in losses),
    )
    bounds = np.append(0, frame_sizes.cumsum()) if is_copied or has_offsets else np.empty(0, np.int64)
    if not damages:
        return ShardIndex(summary, bounds, _NO_PLACES)
    record_ids, starts = np.concatenate(origins).T
    records = record_ids % (1 << RECORD_BITS)
    if is_copied:
        pieces = np.arange(len(records))
    elif has_offsets:
        bounds = np.unique(np.concatenate([[0, item.size or 0], starts, starts + frame_sizes]))
        pieces = bounds.searchsorted(starts)
    else:
        pieces = records
    return ShardIndex(summary, bounds, np.column_stack([pieces, records, np.minimum(starts, NO_OFFSET)]))
