"""The base class of all stages: what a stage tells the engine about itself, and what the engine gives it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, Self

from tfrtool.arguments import integer
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError, Error, Location, UsageError
from tfrtool.features.kernel_errors import kind_clash
from tfrtool.job import Job
from tfrtool.types.feature_type import NO_TYPES, Types, with_size_features
from tfrtool.wording import listed, nearest

# A job that may stop early, or never, takes the types of a map's results from this many records, or bytes of them.
SAMPLE_RECORDS, SAMPLE_BYTES = 10_000, 64 * 10**6


class Mode(Enum):
    """What a stage does to the stream. The optimiser, the loader and Ray all decide from this what they may do with it.

    In the first four modes, what an element becomes depends on no other element.
    """

    # The stage implements `apply`.
    ONE_FOR_ONE = auto()  # Each element gives exactly one, as with `rename`.
    FILTER = auto()  # Each element is kept unchanged or dropped, as with `where`.
    RECORD = auto()  # Each element gives any number, as with `map`. This is true of every stage that has `apply`.

    # The stage implements `stream`.
    ITEMS = auto()  # Each element gives one for each of its items, as with `explode`. They may fill many chunks.
    PER_FILE = auto()  # It needs each file's elements in order, and keeps no state from one file to the next.
    COUNTING = auto()  # It keeps or drops each element by its position alone, as `take` does.
    SEQUENTIAL = auto()  # It needs all the elements in order, as `window` does.

    # The stage implements `exchange`. With `stream` instead, Ray runs it in a single task.
    EXCHANGE = auto()  # It brings elements together by key, and gives nothing until it has seen all, as `group` does.
    REORDER = auto()  # An exchange that only sorts the elements, each by a key of its own, as `shuffle` does.


class Placement(Enum):
    """Where the runner may call a stage's `apply`."""

    ANYWHERE = auto()  # On the job's threads, or in a worker process together with a neighbouring stage.
    THREADS = auto()  # On the job's threads only, because the stage or its result can't be pickled.
    CALLER = auto()  # It calls a user's function, on the thread that runs the job.
    WORKERS = auto()  # It calls a user's function, in worker processes.


class Resources(NamedTuple):
    """What a stage asks of the runner."""

    memory_shares: int = 0  # `--memory` is divided among the stages in proportion to their shares.
    preferred_chunk_bytes: int = 0  # For a stage that is faster on larger chunks than usual.
    max_elements: int | None = None  # A limit for each chunk, if the output can be far larger than the input.


class RunSettings(NamedTuple):
    """What the runner tells a stage about the job that it is part of."""

    salt: int = 0  # The number that a random stage hashes together with each record's ID.
    lossy: bool = False  # True if no records are written, so that unknown protobuf fields may be dropped.
    skip_errors: bool = False
    types: Types = NO_TYPES  # Of the stage's input, if it sets `needs_types` or `wants_types`.
    float32: tuple[str, ...] = ()  # The features that may be rounded to float32, for `narrowing.Rounding`.
    proto: Any = None  # The `PortableType` of the protobuf message that each raw record holds, if the user named it.


class StreamProperties(NamedTuple):
    """What is known about a stream of elements before it runs."""

    depth: int = 0  # How deeply windows and batches are nested: 0 for plain records, 1 for batches of records.
    endless: bool = False
    by_file: bool = True  # True if each element comes from one input file, and each file's elements lie together.
    is_shard: bool = False  # True if only one reader's share is left of the elements, or of some source's.


class StageContext(Protocol):
    """What the runner gives to `Stage.stream`: the stage's input, and ways to run work on the job's threads."""

    upstream: Iterator[Chunk]  # The input. No chunk is empty.
    job: Job
    stats: StageStats
    memory: int  # The bytes that the stage may hold for each of its `memory_shares`.

    def again(self, round_number: int) -> Generator[Chunk]:
        """Run the source and all earlier stages once more. Each round number gives other random choices."""

    def settle(self, stage: "Stage") -> None:
        """Replace a stage that `learns_types` with one that knows them, and give the later stages their types."""

    def check_names(self) -> None:
        """Fail now if a stage needs a feature that no record has had. An endless stream would never check."""

    def other_names(self) -> set[str]:
        """Feature names that are in the stage's input, judging by the start of the source."""

    def exchanged(self) -> Iterator[Chunk]:
        """Run the stage's `exchange` on its input."""

    def twice(self, chunks: Iterable[Chunk] | None = None) -> tuple[Iterable[Chunk], Iterable[Chunk]]:
        """The input, for two passes. The second reads the files again if that is cheap, or else a temporary copy.

        A stage that has already taken chunks from `upstream` passes its whole input, including those, as `chunks`.
        """

    def through(self, stage: "Stage", chunks: Iterable[Chunk], quiet: bool = False) -> Generator[Chunk]:
        """Apply a record-by-record helper stage to the chunks, in parallel, and give the results in order.

        With `quiet`, skipped records are not counted, because another pass has counted them.
        """


class Stage:
    """One step of a pipeline, such as a filter or a sort.

    A stage is a description that running never changes, so several threads and jobs can share it. A subclass sets the
    attributes that apply to it, and implements `apply` or `stream`. The engine knows a stage by these attributes alone.
    """

    mode = Mode.RECORD
    label = ""  # How `--explain` and messages show the stage.
    needs: tuple[str, ...] = ()  # Features that some record must have. Otherwise the name is reported as a mistake.
    may_lack: tuple[str, ...] = ()  # Features that no record need have. One is a mistake only beside a near name.
    side_files: tuple[str, ...] = ()  # Paths that the stage reads, such as a vocabulary. No output may replace one.
    rejects: str | None = None  # The path for the records that the stage removes. It gives them to `job.rejects`.
    flattens_messages = False  # True if the stage turns other protobuf messages into Examples.

    # Set by a stage of one of the first three modes that has to read ahead, such as to learn a feature's kind. It then
    # implements `stream`. To run on Ray, it also implements `after_looking_at`.
    looks_ahead = False
    # The features that the stage takes as single texts, unless the runner finds that they are `known_lists`.
    texts_or_lists: frozenset[str] = frozenset()
    known_lists: frozenset[str] = frozenset()

    # For the optimiser.
    reads: frozenset[str] | None = frozenset()  # The features that the stage decodes. None means all of them.
    is_projection = False  # True if the stage only removes features.
    buffers_records = False  # True if it holds or copies whole records, so that a projection should go before it.
    is_noop = False

    # For the loader, which has to know which example lies at each position.
    picks_elements = False  # True if it gives only elements of its input, unchanged, though its mode doesn't say so.
    keeps_all_elements = False  # True if it also gives each of them once.
    kept_positions: slice | None = None  # The positions that a counting stage keeps, with no negative number.
    leaves_apart = False  # True if it gives each record's shared part and then its items, as input for `put_together`.

    # For the runner.
    placement = Placement.ANYWHERE
    resources = Resources()
    random_name = ""  # Set by a stage that makes random choices. Seeded orders depend on it, so it must never change.
    seed: int | None = None  # None means the job's seed.
    repeats = False  # True if the stage calls `context.again` for several rounds, so that a pipe must be copied.
    needs_common_order = False  # True if other jobs must see the same input, so that their seeds may not decide it.

    needs_types = False  # Set this to be given `settings.types`. A broken sidecar is then an error.
    wants_types = False  # The same for a stage that also works without types. A broken sidecar is then a warning.

    may_learn_types = False  # True if `learns_types` may hold once the stage has been given its types.

    stops_early = False  # True if the stage, or whoever takes its output, may need only the start of its input.
    most_elements: int | None = None  # How many elements such a stage takes at most, if that is known.

    # Set by the plan, the optimiser and the runner, on a copy of the stage.
    ordinal = 0  # How many earlier stages have the same `random_name`. It keeps their random choices apart.
    fused = False  # True if the stage runs in one task with the stage before it.
    keeps_origins = True  # False if nothing later needs the records' origins, so that the stage need not hold them.
    keeps_file_version = False  # True if a filter must keep the event that states a TensorBoard file's version.
    settings = RunSettings()

    @property
    def is_parallel(self) -> bool:
        """Whether the runner calls `apply`, on several chunks at once, and not `stream`."""
        return self.mode in (Mode.ONE_FOR_ONE, Mode.FILTER, Mode.RECORD) and not self.looks_ahead

    @property
    def is_by_record(self) -> bool:
        """Whether what an element becomes depends on no other, so that a loader's ranks can divide the elements."""
        return self.is_noop or self.mode in (Mode.ONE_FOR_ONE, Mode.FILTER, Mode.RECORD, Mode.ITEMS)

    @property
    def takes_any_part(self) -> bool:
        """Whether Ray may cut the stage's input anywhere, and run the stage on each part."""
        return self.is_by_record

    @property
    def is_per_file(self) -> bool:
        """Whether each input file can go through the stage on its own, as on Ray and with `--skip-existing`."""
        if self.looks_ahead and not self.is_noop:
            return type(self).after_looking_at is not Stage.after_looking_at
        return self.is_by_record or self.mode is Mode.PER_FILE

    @property
    def is_exchange(self) -> bool:
        """Whether the stage gives nothing until it has seen all its input."""
        return self.mode in (Mode.EXCHANGE, Mode.REORDER)

    @property
    def has_exchange(self) -> bool:
        return type(self).exchange is not Stage.exchange

    @property
    def only_picks(self) -> bool:
        """Whether the stage's output is some or all of its input's elements, unchanged and in any order."""
        return self.picks_elements or self.mode in (Mode.FILTER, Mode.COUNTING, Mode.REORDER)

    @property
    def only_reorders(self) -> bool:
        return self.keeps_all_elements or self.mode is Mode.REORDER

    @property
    def gives_items(self) -> bool:
        """Whether each element gives any number, whose IDs are derived from its own and from their position."""
        return self.mode is Mode.ITEMS or self.flattens_messages

    @property
    def can_take_any_chunk(self) -> bool:
        """Whether the stage doesn't look ahead, or has a way to do that in `for_any_chunk`."""
        return not self.looks_ahead or self.is_per_file or type(self).for_any_chunk is not Stage.for_any_chunk

    @property
    def runs_python(self) -> bool:
        return self.placement in (Placement.CALLER, Placement.WORKERS)

    @property
    def asks_for_types(self) -> bool:
        """Whether the stage has yet to be given `settings.types`."""
        return self.needs_types or self.wants_types

    @property
    def learns_types(self) -> bool:
        """Whether the types of the stage's output are known only once it has run, as those of a user's function are."""
        return False

    def replace(self, **changes: Any) -> Self:
        """A copy with some attributes changed."""
        if unknown := [name for name in changes if not hasattr(self, name)]:
            raise AttributeError(f"{type(self).__name__} has no attribute {unknown[0]!r}")
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        """The properties of the stage's output, given its input's. Raises a UsageError for an input it can't take."""
        return before

    def changes(self, name: str) -> bool:
        """Whether the stage may add, alter or remove the feature of this name."""
        return False

    def names_after(self, names: set[str]) -> set[str]:
        """Features that are known to be in the stage's output, given some that are in its input."""
        return {name for name in names if not self.changes(name)}

    def types_after(self, types: Types) -> Types:
        """The types of the features in the stage's output. By default, a feature that may change loses its type."""
        unchanged = {
            name: type_
            for name, type_ in types.items()
            if not any(map(self.changes, [name, *type_.stored_names(name)]))
        }
        return with_size_features(unchanged, lambda name: None if self.changes(name) else name)

    def describe(self) -> list[object]:
        """All that decides the stage's output. A subclass adds what its label leaves out or cuts short.

        Saved loader states hold a hash of this, so it must never change.
        """
        return [self.label, self.seed]

    def after_looking_at(self, chunks: Iterable[Chunk]) -> Self:
        """For a stage that `looks_ahead`: a copy that has learnt enough from the first chunks to need only `apply`."""
        raise NotImplementedError

    def for_any_chunk(self, context: StageContext) -> "Stage":
        """For a stage that `looks_ahead`: a stage whose `apply` does the same, to any chunks in any order."""
        return self.after_looking_at(context.upstream)

    def for_holding(self) -> "Stage":
        """For a stage that `gives_items`: the version whose output takes least memory. It may set `leaves_apart`."""
        return self

    def put_together(self, parts: Sequence[Chunk], firsts: Any, positions: Any, counts: Any) -> Chunk:
        """For a stage that `leaves_apart`: make the usual output for some items from chunks that it gave.

        For each item, the arrays have the `gather` index of its record's first row, its position in that record, and
        the number of that record's items.
        """
        raise NotImplementedError

    def for_fields(self) -> Self | None:
        """For a stage that only filters records or gives them keys: the version to apply to the fields of messages.

        The runner gives it the fields in `reads` as features, and passes the messages on as they are.
        """
        return None

    def before(self, later: Sequence["Stage"], is_endless: bool) -> Self:
        """For a stage that `learns_types`: a copy that will know them in time for the `later` stages."""
        raise NotImplementedError

    def providing(self, later: Sequence["Stage"]) -> Sequence["Stage"]:
        """This stage and the `later` ones, changed so that those get a value that only this one has, like `_item`."""
        return (self, *later)

    def after_running(self, stats: StageStats) -> Self:
        """A copy whose `types_after` takes in what the stage saw in a run."""
        return self

    def for_remote(self) -> Self:
        """The version of the stage to send to a Ray task, which may run on another machine."""
        return self

    def prepare(self) -> None:
        """Load whatever `apply` needs. Called before any data is read, so that a failure to load comes first."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        """Transform one chunk. Several threads call this at once, each with its own `stats`.

        For a bad record, raise `chunk.error(row, message)`. The runner then applies the stage to the records before it.
        """
        raise NotImplementedError

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        """Transform the whole stream, `context.upstream`. This runs on one thread."""
        return context.exchanged()

    def exchange(self, flow: Any) -> Any:
        """Transform the whole stream from one `Flow` to another, in place of `stream`, so that Ray can divide it."""
        raise NotImplementedError

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        """Make the final checks and give the final warnings. Called before any output is committed.

        `other_names` gives feature names from records that the stage never saw, such as those past a `take`.
        """
        self.check_names(stats, other_names)
        for message in stats.deferred_warnings.values():
            job.warn(message)

    def check_names(self, stats: StageStats, other_names: Callable[[], set[str]]) -> None:
        """Fail if the stage saw records, and one of the names that it was given is a mistake."""
        if not stats.elements or stats.names.issuperset([*self.needs, *self.may_lack]):
            return
        from tfrtool.features.misspelling import near_names

        names = stats.names | other_names()
        for name in self.needs:
            if name not in names:
                raise Error(self.describe_unknown(name) + self.advice(name, names))
        for name in self.may_lack:
            if name not in names and (near := near_names(name, self.not_named(names))):
                advice = self.if_name_is_right(name, names)
                raise Error(f"{self.describe_unknown(name)}; nearest: {listed(map(repr, near))}{advice}")

    def describe_unknown(self, name: str) -> str:
        """The start of the error about a name that no record has."""
        return f"{self.label}: no record has a feature {name!r}"

    def not_named(self, names: set[str]) -> set[str]:
        """Those of the data's features that a name in `may_lack` could be a misspelling of."""
        return names

    def if_name_is_right(self, name: str, names: set[str]) -> str:
        """The end of the error about a name in `may_lack`: what to do if it is not misspelt."""
        return ""

    def clash_between(self, stats: StageStats, later: StageStats) -> DataError | None:
        """The error for a feature that has another kind in some later records, or None if there is no such feature."""
        for name, (kind, location) in later.kinds.items():
            if (earlier := stats.kinds.get(name, (kind, location)))[0] != kind:
                return DataError(location, self.describe_clash(name, kind, *earlier))
        return None

    def describe_clash(self, name: str, kind: int, earlier_kind: int, earlier: Location) -> str:
        """The error for an entry of `StageStats.kinds` that differs from the one in an earlier record."""
        return kind_clash(name, kind, earlier_kind, earlier)

    def advice(self, missing: str, names: set[str]) -> str:
        """The end of the error about a missing feature: a guess at what the user meant."""
        if "," in missing and names.issuperset(missing.split(",")):
            return """; this takes one feature, and --set can combine several, as in 'key = str(a) + "/" + str(b)'"""
        return nearest(missing, names)


def given_types(stages: Sequence[Stage], types: Types) -> tuple[Stage, ...]:
    """The stages, with the types of its input given to each that asks. `types` are those of the first one's input.

    The stages after one that `learns_types` go on asking, and the runner gives them their types.
    """
    typed: list[Stage] = []
    for stage in stages:
        if stage.asks_for_types:
            stage = stage.replace(settings=stage.settings._replace(types=types), needs_types=False, wants_types=False)
        typed.append(stage)
        if stage.learns_types:
            break
        types = stage.types_after(types)
    return (*typed, *stages[len(typed) :])


def with_settled(stages: Sequence[Stage], index: int, settled: Stage) -> tuple[Stage, ...]:
    """The stages, where the one at `index` has learnt its types, and has passed them on to the later ones."""
    later = given_types(stages[index + 1 :], settled.types_after(settled.settings.types))
    return (*stages[:index], settled, *later)


def at_least(least: int, what: str, value: int) -> int:
    value = integer(what, value)
    if not least <= value < 1 << 62:
        raise UsageError(f"{what} must be {'at least ' + str(least) if value < least else 'smaller'}, not {value}")
    return value
