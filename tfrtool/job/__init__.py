"""What the parts of one run share: its options, its threads, and someone to tell."""

from __future__ import annotations

import os
import warnings
from collections.abc import Hashable
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

from tfrtool.errors import DataWarning, UsageError
from tfrtool.job.threads import Threads
from tfrtool.wording import counted, size_text

CHUNK_BYTES, BYTES_IN_FLIGHT = 1 << 20, 1 << 27

# The command line sets these unless the user has, in a spelling that lets worker processes take them back.
# NumPy would start a thread for each core, which spins beside ours. A worker would start with the current folder
# on its path, where a user's `select.py` hides Python's.
OUR_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "01", "PYTHONSAFEPATH": "01"}


class Reporter:
    """Hears what a job has to say. This one speaks through `warnings`; the command line has its own."""

    def warn(self, message: str) -> None:
        warnings.warn(message, DataWarning, stacklevel=2)

    def note(self, message: str) -> None:
        self.warn(message)

    def expect(self, size: int | None) -> None:
        """So many more bytes will be read, or an unknown number."""

    def advance(self, size: int) -> None:
        """So many bytes were read. Called from any thread."""


class Options(NamedTuple):
    jobs: int | None = None
    memory: int = 10**9
    tmp_dir: str | None = None
    seed: int = 0
    verify: bool = True
    skip_errors: bool = False
    fix_bits: bool = False
    rules: tuple[str, ...] | None = None  # The optimiser's; None is all of them.
    engine: str = "local"
    address: str | None = None  # Of a Ray cluster.
    reporter: Reporter = Reporter()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def salt_of(*facts: int | str) -> int:
    """64 bits fixed by the facts, the same on every machine and in every release."""
    from hashlib import blake2b

    return int.from_bytes(blake2b("/".join(map(str, facts)).encode(), digest_size=8).digest(), "little")


class Job:
    def __init__(self, options: Options) -> None:
        if options.engine != "local":
            raise UsageError("this job can't run on Ray; leave out --engine")
        self.options = options
        self.threads = Threads(options.jobs or usable_cores())
        self.chunk_bytes = int(os.environ.get("TFRTOOL_CHUNK_BYTES") or CHUNK_BYTES)
        self.paths: list[str] = []  # The inputs, by the number that records' origins hold.
        self.skipped_records = self.skipped_bytes = 0
        self.first_skipped = ""
        self.why_not_in_place = ""  # Set by a stage that doubts its result: then no input is replaced by it.
        self.cleanup = ExitStack()  # Runs once the threads have stopped.
        self._said: set[Hashable] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        try:
            self.threads.close()
        finally:
            self.cleanup.__exit__(*failure)

    @property
    def has_spare_cores(self) -> bool:
        """Whether a core for each file would leave some idle."""
        return self.threads.count > max(1, len(self.paths))

    def prefer_chunks(self, size: int) -> None:
        """Read larger chunks from now on, as far as the cap on memory allows. A size set for a test stays."""
        if self.chunk_bytes >= CHUNK_BYTES:
            self.chunk_bytes = max(self.chunk_bytes, min(size, BYTES_IN_FLIGHT // self.threads.cap))

    def warn(self, message: str, topic: Hashable = None) -> None:
        """Warn once for each topic, which is the message itself unless given."""
        if self._is_new(topic or message):
            self.options.reporter.warn(message)

    def note(self, message: str, topic: Hashable = None) -> None:
        if self._is_new(topic or message):
            self.options.reporter.note(message)

    def _is_new(self, topic: Hashable) -> bool:
        known = topic in self._said
        self._said.add(topic)
        return not known

    def skip(self, reason: str, records: int = 1, size: int = 0) -> None:
        self.skipped_records += records
        self.skipped_bytes += size
        self.first_skipped = self.first_skipped or reason

    def tell_skipped(self) -> None:
        if self.skipped_records:
            size = f" ({size_text(self.skipped_bytes)} of damage)" if self.skipped_bytes else ""
            first = self.first_skipped.partition("; ")[0]
            self.warn(f"skipped {counted(self.skipped_records, 'bad record')}{size}, starting with {first}")
