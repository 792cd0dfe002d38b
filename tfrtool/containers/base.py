"""What every container must be able to do."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, Protocol

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.containers.tfrecord.scanner import Tally
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.job.threads import stop_if_abandoned
from tfrtool.kernel.values import Payload, Rows
from tfrtool.storage.inputs import Input
from tfrtool.storage.reader import Reader
from tfrtool.storage.staging import Target

if TYPE_CHECKING:
    from tfrtool.containers.tfrecord.writer import OutputBacklog, Writer

_CANNOT_SEEK = "this file can only be read from its start"


class Layout(Protocol):
    """What is known about where one file's records lie. It lasts while the file is closed, and can be pickled."""

    @property
    def records(self) -> int | None:
        """The number of records, once that has been found."""

    def open(self) -> OpenFile:
        """Open the file. It closes when the last reference to the result is gone."""


class OpenFile(Protocol):
    """A container's side of `shards.Shard`, whose methods of the same names describe these.

    A file in which one can't seek has only `count` and `read`.
    """

    def count(self, enough: int) -> int: ...

    def read(self, records: range, payload: Callable[[], Payload]) -> Iterator[Chunk]:
        """`payload` gives the records' type. That may cost a read, so call it only if there are records to give."""

    def take(self, records: Any) -> tuple[Rows, Any]:
        raise UsageError(_CANNOT_SEEK)

    def frame(self, record: int) -> bytes:
        raise UsageError(_CANNOT_SEEK)

    def first_frames(self) -> Rows:
        """Some records from the start, to guess their type from. Damage there must not be an error."""
        raise UsageError(_CANNOT_SEEK)


class ForkSafeLock:
    """A lock that is free in a forked or unpickled copy, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self._by_process: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return ForkSafeLock, ()

    def __enter__(self) -> None:
        while not self._by_process[os.getpid()].acquire(True, 0.1):  # Its holder may be downloading a shard.
            stop_if_abandoned()

    def __exit__(self, *failure: object) -> None:
        self._by_process[os.getpid()].release()


class Container(Protocol):
    """One way of laying out records in a file. It keeps no state, so any thread may call it.

    In each method, `number` is the input's index in `job.paths`, and `payload` is the type of the records, or None to
    guess it from the first ones.
    """

    name: str  # As `ls` shows it.

    def scan(
        self, reader: Reader, number: int, job: Job, payload: Payload | None, tally: Tally | None
    ) -> Generator[Chunk | Damage]:
        """Read a file in order, giving a `Chunk` for each batch of valid records and a `Damage` for each bad range."""

    def layout(self, item: Input, number: int, job: Job) -> Layout | None:
        """Prepare to fetch records by number. None means that this file can only be read from its start."""

    def open_writer(
        self, target: Target, compression: str | None, level: int | None, backlog: OutputBacklog, job: Job
    ) -> Writer:
        """Start an output. The Writer takes whole frames. A `compression` of None means the container's default."""
