"""What a stage declares, and what the engine gives it to work with."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple, Protocol, Self

from tfrtool.errors import DataError, Error, Location, UsageError
from tfrtool.features.coding import columns_of
from tfrtool.features.kernel_errors import kind_clash
from tfrtool.features.schema_stats import names_in
from tfrtool.job import Job
from tfrtool.kernel.values import Column
from tfrtool.records.chunk import Chunk
from tfrtool.wording import nearest


class Mode(Enum):
    RECORD = "record by record"  # Has `apply`, and runs on any chunk on any worker.
    COUNTING = "running count"  # This and the rest have `stream`.
    SEQUENTIAL = "sequential"
    EXCHANGE = "exchange"  # Gives nothing until it has seen everything.


class StreamProperties(NamedTuple):
    """What is known of a stream before it runs."""

    depth: int = 0  # Levels of windows and batches.
    endless: bool = False
    by_file: bool = True  # Whether each element comes from one file, and each file's elements lie together.


class StageStats:
    """What a stage found in one chunk or, merged in order, in all of them."""

    def __init__(self, kinds: dict[str, tuple[int, Location]] | None = None) -> None:
        self.elements = 0
        self.names: set[str] = set()  # All that the stage looked for and found, and maybe others.
        self.kinds = dict(kinds or {})  # Of features that must keep one, with the first record of it.
        self.notes: dict[str, str] = {}  # By topic: only the first of each is told.
        self.deferred_warnings: dict[
            str, str
        ] = {}  # Warnings that wait for the end, when a misspelt name is ruled out.
        self.preferred_chunk_bytes = 0  # Where that depends on the records.
        self.count = 0  # For the stage's own use.
        self.skipped: list[str] = []
        self.error: DataError | None = None  # Set by a stage that returns what came before a failure.

    def see_kind(self, name: str, kind: int, chunk: Chunk, row: int) -> None:
        earlier_kind, earlier = self.kinds.setdefault(name, (kind, chunk.location(row)))
        if kind != earlier_kind:
            raise chunk.error(row, kind_clash(name, kind, earlier_kind, earlier))

    def see_names(self, wanted: Collection[str], found: Collection[str], chunk: Chunk) -> None:
        """Where one that is wanted was not found, all the chunk's names are kept, to suggest another."""
        self.names.update(found if set(found).issuperset(wanted) else names_in(chunk))

    def columns(self, chunk: Chunk, name: str) -> list[Column]:
        """Decode one feature, and note whether it was there."""
        columns = columns_of(chunk, [name])
        self.see_names([name], [column.name for column in columns], chunk)
        return columns

    def agrees_with(self, later: StageStats) -> bool:
        return all(self.kinds.get(name, found)[0] == found[0] for name, found in later.kinds.items())

    def merge(self, later: StageStats) -> None:
        self.elements += later.elements
        self.count += later.count
        self.kinds = later.kinds | self.kinds
        if len(self.names) < 100_000:  # Past that, they would only serve suggestions.
            self.names |= later.names
        self.names.update(name for name in later.kinds if not name.startswith("\0"))
        self.deferred_warnings = later.deferred_warnings | self.deferred_warnings


class StageContext(Protocol):
    """The chunks that reach a stage. None of them is empty."""

    job: Job
    stats: StageStats
    memory: int  # For each thing that the stage `holds`.

    def __iter__(self) -> Iterator[Chunk]: ...

    def again(self, round_number: int) -> Generator[Chunk]:
        """All that comes before the stage, run anew with other random choices."""

    def check_names(self) -> None:
        """Fail now on a name that no record has had, for a stream that will not come to an end."""

    def twice(self) -> tuple[Iterable[Chunk], Iterable[Chunk]]:
        """The same chunks for two passes, from the inputs where that is cheap and otherwise from a spool."""

    def through(self, stage: Stage, chunks: Iterable[Chunk], quiet: bool = False) -> Generator[Chunk]:
        """Run a record-by-record stage as a part of this one. `quiet` leaves skipped records uncounted."""


class Stage:
    """A description, never changed by a run. The optimiser and the runner go by the declarations alone."""

    mode = Mode.RECORD
    label = ""  # As `--explain` and messages show it.
    reads: frozenset[str] | None = frozenset()  # The features that it decodes. None is all of them.
    needs: tuple[str, ...] = ()  # Those that some record must have, or the name is taken for a mistake.
    is_noop = False
    one_for_one = False  # Each element gives one, which depends on no other.
    filters = False  # It keeps or drops elements, untouched and each on its own merits.
    orders = False  # It gives every element, untouched, in an order that leaving out others would not change.
    carries = False  # It holds or copies records whole, so smaller ones make it cheaper.
    narrows = False  # All that it does is remove features.
    is_per_file = False  # Though not record by record, it treats each file on its own.
    is_random = False
    runs_python = False
    in_workers = False
    picklable = True  # It can be sent to a worker process, and its result back.
    holds = 0  # How many shares of the job's memory it takes.
    preferred_chunk_bytes = 0  # For a stage that is faster on larger chunks than usual.
    max_elements: int | None = None  # In a chunk, for a stage whose output can be far larger than its input.
    seed: int | None = None
    suffix: str | None = None  # For a stage that renders records as another format: that of its files.
    is_binary = False
    is_styled = False  # What it renders is safe on a terminal as it is.

    # The plan and the runner set these, on a copy.
    ordinal = 0  # Among the plan's stages of its class, which keeps their random choices apart.
    fused = False  # It shares a trip to a worker with the stage before it.
    salt = 0
    lossy = False  # No record is written, so unknown fields may be dropped.
    skip_errors = False

    def replace(self, **changes: Any) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        """The stream's shape after it. Raises a UsageError for a stream that it can't take."""
        return before

    def changes(self, name: str) -> bool:
        """Whether it may add, alter or remove this feature."""
        return False

    def names_after(self, names: set[str]) -> set[str]:
        """Features known to be in its output, given some of its input."""
        return {name for name in names if not self.changes(name)}

    def for_remote(self) -> Self:
        """For a task on another machine, which is itself a worker process."""
        return self

    def prepare(self) -> None:
        """Called before any work, where `apply` will run."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        raise NotImplementedError

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        raise NotImplementedError

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        """Called at the end, before any output is committed. `other_names` looks past the records it saw."""
        self.check_names(stats, other_names)
        for message in stats.deferred_warnings.values():
            job.warn(message)

    def check_names(self, stats: StageStats, other_names: Callable[[], set[str]]) -> None:
        for name in self.needs if stats.elements else ():
            if name not in stats.names and name not in (names := stats.names | other_names()):
                raise Error(f"{self.label}: no record has a feature {name!r}{self.advice(name, names)}")

    def advice(self, missing: str, names: set[str]) -> str:
        if "," in missing and names.issuperset(missing.split(",")):
            return """; it takes one, which --set can make, as in 'key = str(a) + "/" + str(b)'"""
        return nearest(missing, names)


def at_least(least: int, what: str, value: int) -> int:
    if not least <= value < 1 << 62:
        raise UsageError(f"{what} must be {'at least ' + str(least) if value < least else 'smaller'}, not {value}")
    return value
