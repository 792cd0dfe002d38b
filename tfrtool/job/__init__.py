"""The state that all parts of one running job share.

The caller's settings arrive as `Options`, from which a `Job` is made and handed to the sources, stages and sinks. The
`Job` owns the thread pool, the list of input paths and the count of skipped records, and it sends warnings and progress
to a `Reporter`. `threads` runs work on several threads and returns the results in input order. `workers` runs users'
Python functions in other processes. Nothing in this package knows the record format.
"""

import os
import warnings
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from tfrtool.errors import DataWarning, UsageError
from tfrtool.job.threads import Threads
from tfrtool.redaction import redacted
from tfrtool.wording import counted, size_text

CHUNK_BYTES, BYTES_IN_FLIGHT = 1 << 20, 1 << 27

# Environment variables that the command line sets, unless the user already has. The unusual value "01" lets a
# worker process tell them from the user's own settings, and unset them before it runs the user's code.
# OPENBLAS_NUM_THREADS: NumPy would otherwise start a busy-waiting thread on each core, competing with our threads.
# PYTHONSAFEPATH: a worker would otherwise import from the current folder, where a `select.py` hides Python's module.
OUR_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "01", "PYTHONSAFEPATH": "01"}


class Reporter:
    """Receives a job's warnings, notes and progress.

    This default issues warnings and notes as `DataWarning`, and ignores progress. The command line uses a subclass that
    prints them. `advance` may be called from any thread.
    """

    def warn(self, message: str) -> None:
        warnings.warn(redacted(message), DataWarning, stacklevel=2)

    def note(self, message: str) -> None:
        self.warn(message)

    def summarise(self, message: str) -> None:
        """Say what a job did, as a command does. Nothing is amiss, so a Python program is not warned."""

    def before_run(self, plan: Any) -> None:
        """Receive the plan that a function of the API is about to run. For --explain, the command line stops here."""

    def expect(self, size: int | None) -> None:
        """Add `size` bytes to the total that the job is expected to read. None means that the total is unknown."""

    def advance(self, size: int) -> None:
        """Report that `size` more bytes were read. This may be called from any thread."""


class Silent(Reporter):
    """For a look at the data ahead of the job that reads it. That job finds the same, and reports it."""

    def warn(self, message: str) -> None:
        pass


class InputRule(Enum):
    """What a job asks of the record files that it reads."""

    ONE_SPLIT = auto()  # They are whole, and pool no splits by accident. This is for jobs that make one stream of them.
    WHOLE = auto()  # No shard is missing, doubled or stale. This is for counting, and for jobs that keep files apart.
    ANY = auto()  # Whatever is there is read. This is for a first look, as with `head`.


class Options(NamedTuple):
    """The settings that apply to a whole job, such as its number of threads, memory limit and seed."""

    jobs: int | None = None
    memory: int = 10**9
    tmp_dir: str | None = None
    seed: int = 0
    epoch: int = 0  # Each epoch gives other random choices, even in a stage that has its own seed.
    verify: bool = True
    skip_errors: bool = False
    partial: bool = False  # Whether shards of a set may be missing.
    input_rule: InputRule = InputRule.ONE_SPLIT
    float32: tuple[str, ...] = ()  # Names or globs of the features whose numbers may be rounded to float32 at any cost.
    fix_bits: bool = False
    rules: tuple[str, ...] | None = None  # The optimiser rules to apply. None means all of them.
    engine: str = "local"
    address: str | None = None  # The address of the Ray cluster.
    schema: str | None = None  # A file that states the features' types, in place of any beside the data.
    proto: Any = None  # The `PortableType` of the protobuf message that each raw record holds.
    reporter: Reporter = Reporter()
    reports_fill: bool = True  # Whether `pack` says how full its rows are. A loader packs only a part at a time.
    searches: dict[str, Any] | None = None  # What each input pattern has given so far. See `searching_once`.

    def searching_once(self) -> "Options":
        """The options for one run, in which all that ask for an input's files share one search for them.

        Don't keep the result in a Dataset, whose next run must see the files as they are then.
        """
        return self._replace(searches={}) if self.searches is None else self


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def salt_of(*values: int | str) -> int:
    """Hash the arguments to a 64-bit integer, which is the same on every machine and in every release."""
    from hashlib import blake2b

    return int.from_bytes(blake2b("/".join(map(str, values)).encode(), digest_size=8).digest(), "little")


class Job:
    """The options, thread pool, input paths and warnings of one run on this machine.

    Use it as a context manager. On exit it waits for the pool's threads to stop, and then runs the callbacks registered
    with `cleanup`.
    """

    def __init__(self, options: Options) -> None:
        if options.engine != "local":
            raise UsageError("this job can't run on Ray; leave out --engine")
        self.options = options.searching_once()
        self.threads = Threads(options.jobs or usable_cores())
        self.chunk_bytes = int(os.environ.get("TFRTOOL_CHUNK_BYTES") or CHUNK_BYTES)
        self.paths: list[str] = []  # The input paths. A record ID refers to its file by an index into this list.
        self.skipped_records = self.skipped_bytes = 0
        self.first_skipped = ""
        # A stage whose result may be a mistake describes itself here. The output may then not overwrite an input.
        self.why_not_in_place = ""
        self.has_one_shot_input = False  # Set by a source that opens a pipe or iterator, which no later job can read.
        self.rejects: dict[str, Callable[[Any], None]] = {}  # By path, what writes a `Flow` to a stage's `rejects`.
        self.cleanup = ExitStack()  # Runs once the threads have stopped.
        self._reported_topics: set[Hashable] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        try:
            self.threads.close()
        finally:
            self.cleanup.__exit__(*failure)

    @property
    def has_spare_cores(self) -> bool:
        """Whether the job has more threads than input files, so that one thread per file would leave some idle."""
        return self.threads.count > max(1, len(self.paths))

    def prefer_chunks(self, size: int) -> None:
        """Raise the chunk size towards `size`, as far as the limit on the bytes being processed at once allows.

        A chunk size below the default, which tests set with TFRTOOL_CHUNK_BYTES, is left unchanged.
        """
        if self.chunk_bytes >= CHUNK_BYTES:
            self.chunk_bytes = max(self.chunk_bytes, min(size, BYTES_IN_FLIGHT // self.threads.cap))

    def warn(self, message: str, topic: Hashable = None) -> None:
        """Report a warning, unless one with the same `topic` was already reported. The default topic is the message."""
        if self._is_new(topic or message):
            self.options.reporter.warn(message)

    def note(self, message: str, topic: Hashable = None) -> None:
        if self._is_new(topic or message):
            self.options.reporter.note(message)

    def _is_new(self, topic: Hashable) -> bool:
        known = topic in self._reported_topics
        self._reported_topics.add(topic)
        return not known

    def skip(self, reason: str, records: int = 1, size: int = 0) -> None:
        """Count bad records, and `size` bytes of damage, as skipped. The first `reason` is kept for `tell_skipped`."""
        self.skipped_records += records
        self.skipped_bytes += size
        self.first_skipped = self.first_skipped or reason

    def tell_skipped(self) -> None:
        """If any bad records were skipped, warn with their number and the reason for the first one."""
        if self.skipped_records:
            size = f" ({size_text(self.skipped_bytes)} of damage)" if self.skipped_bytes else ""
            first = self.first_skipped.partition("; ")[0]
            self.warn(f"skipped {counted(self.skipped_records, 'bad record')}{size}, starting with this one: {first}")
