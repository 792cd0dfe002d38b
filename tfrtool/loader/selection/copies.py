"""The fallback for any finite plan whose examples can't be found by index: run it once, and keep its output."""

from __future__ import annotations

import json
from itertools import pairwise
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import running
from tfrtool.features.ragged import offsets_of, positions_in
from tfrtool.kernel.values import Payload, Rows
from tfrtool.loader.selection.examples import Backing, Examples
from tfrtool.loader.selection.passes import joined
from tfrtool.storage.cache import Cache, CacheWriter


def _write(plan: Plan, file: CacheWriter) -> None:
    """Write the frames of the plan's output, then some arrays of int64, and then JSON and its length.

    The arrays are the frames' offsets, their origins, and the bounds of each level of groups.
    """
    sizes, origins, payloads = [], [], set()
    levels: list[list[Any]] = [[] for _ in range(plan.properties.depth)]
    with running(plan) as execution:
        for chunk in filter(len, execution.chunks()):
            file.write(chunk.frames.joined)
            sizes.append(np.diff(chunk.frames.offsets))
            origins.append(chunk.replace(groups=()).element_origins().array(np.int64).copy())
            payloads.add(chunk.payload)
            for level, bounds in zip(levels, chunk.groups, strict=True):
                level.append(np.diff(bounds))
    arrays = [offsets_of(joined(sizes)), joined(origins), *(offsets_of(joined(level)) for level in levels)]
    for array in arrays:
        file.write(array.tobytes())
    about = {
        "paths": execution.job.paths,
        "payload": payloads.pop() if len(payloads) == 1 else Payload.LIKELY_EXAMPLE,
        "ends": np.cumsum([arrays[0][-1], *(array.nbytes for array in arrays)]).tolist(),
    }
    text = json.dumps(about).encode()
    file.write(text + len(text).to_bytes(8, "little"))


class Copy(Examples):
    """A plan's output, read from a file in the cache. The examples keep their origins, and may be groups of records.

    `key` must identify the output. A copy that `is_private` serves this process alone, and is deleted after use.
    """

    def __init__(self, plan: Plan, cache: Cache, key: str, is_private: bool) -> None:
        self._key = key
        self._lease = cache.file(None if is_private else [key], lambda file: _write(plan, file))
        data = np.memmap(self._lease.path, np.uint8, "r")
        about = json.loads(data[-8 - int.from_bytes(data[-8:], "little") : -8].tobytes())
        offsets, origins, *self._levels = (
            np.frombuffer(data[start:end].tobytes(), np.int64) for start, end in pairwise(about["ends"])
        )
        self._frames, self._origins = Rows(data, offsets), origins.reshape(-1, 3)
        self._payload, self.backing = Payload(about["payload"]), Backing(about["paths"], is_private=is_private)
        self.count = len([*self._levels, offsets][0]) - 1

    @property
    def key(self) -> str:
        return self._key

    def fetch(self, indices: Any) -> Chunk:
        groups = []
        for bounds in self._levels:
            sizes = bounds[indices + 1] - bounds[indices]
            groups.append(offsets_of(sizes))
            indices = positions_in(bounds[indices], sizes)
        frames = kernel.gather([self._frames], np.ascontiguousarray(indices))
        return Chunk(frames, Rows(self._origins[indices], 24), self.backing.paths, self._payload, tuple(groups))

    def ids(self, indices: Any) -> tuple[Any, Any]:
        for bounds in self._levels:
            indices = bounds[indices]
        return self._origins[indices, 0], self._origins[indices, 1]
