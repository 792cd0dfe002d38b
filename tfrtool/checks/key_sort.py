"""Where a check keeps the rows that it must sort across all files, such as the hashes of keys."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing
from functools import reduce
from typing import Any

from tfrtool.chunks.external_sort import ExternalSort
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.chunks.spool import Spool
from tfrtool.engine.flow import Flow, local_flow
from tfrtool.engine.stage_stats import StageStats
from tfrtool.job import Job


class KeptRows:
    """Keeps the rows of one file in a task on a cluster, until it is known that the file need not be read again."""

    def __init__(self, spool: Spool[KeyedRows] | None = None) -> None:
        self._spool, self._positions = spool, list[int]()

    def __reduce__(self) -> tuple[Any, ...]:
        """No rows travel with a check. In a task, the check finds an empty `KeptRows` in the place of its sort."""
        return KeptRows, ()

    def for_file(self, job: Job) -> KeptRows:
        self._spool = self._spool or job.cleanup.enter_context(closing(Spool[KeyedRows](job)))
        return KeptRows(self._spool)

    def add(self, rows: KeyedRows) -> None:
        assert self._spool
        self._positions.append(self._spool.add(rows))

    def take(self) -> Iterator[KeyedRows]:
        assert self._spool
        return map(self._spool.take, self._positions)


class KeySort(KeptRows):
    """Sorts the rows of all files. Several threads may add rows. On a cluster, they come as `flows` instead."""

    def __init__(self, job: Job, memory: int) -> None:
        self._job, self.memory, self._lock = job, memory, threading.Lock()
        self._sort = ExternalSort[KeyedRows](job, memory)
        self.flows: list[Flow] = []

    def for_file(self, job: Job) -> KeptRows:
        return self

    def add(self, rows: KeyedRows) -> None:
        with self._lock:
            self._sort.add(rows)

    def sorted(self, together: int) -> Flow:
        """All the rows, as `Flow.sorted` gives them. Call this once."""
        if self.flows:
            return reduce(lambda first, second: first.followed_by(second), self.flows).sorted(together)
        return local_flow(self._sort.drain(), self._job, self.memory, StageStats())
