"""The plan: a description of a job as a source, a list of stages and options. Making one reads no data."""

from collections.abc import Generator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, Self

from tfrtool.catalog.wholeness import OwnOutput
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Placement, Stage, StreamProperties, given_types
from tfrtool.errors import Error, FileError, UsageError
from tfrtool.job import InputRule, Job, Options
from tfrtool.redaction import redacted
from tfrtool.storage.inputs import Input
from tfrtool.types.feature_type import Types

if TYPE_CHECKING:
    from tfrtool.engine.flow import Flow, Flows


class SourceReader:
    """A source that has been opened for one job. It has found its input files, and can produce their records."""

    inputs: Sequence[Input] = ()
    is_cheap_to_replay = False  # True if a second pass should call `chunks` again, instead of keeping a copy.

    def chunks(self, epoch: int) -> Generator[Chunk]:
        """The records, in chunks. A source that shuffles its files gives another order for each `epoch`."""
        raise NotImplementedError

    def flow(self, flow_of: "Flows") -> "Flow | None":
        """For a source that combines `plans`: what `chunks` gives, made from their flows, so that Ray can divide it.

        With None, one task opens the source again, and reads all of it.
        """
        return None

    def names(self) -> set[str]:
        """Feature names from the first records, to rule out a misspelling. Empty if reading would use up the input."""
        return set()

    def types_of_plans(self) -> list[Types]:
        """For a source that combines `plans`: the types of each one's output, once the job has read all it needs."""
        raise NotImplementedError

    def types_in_advance(self, epoch: int, stops_early: bool) -> list[Types]:
        """The same before `chunks(epoch)` is called. Each plan runs until it knows its types."""
        raise NotImplementedError

    def conclude(self) -> None:
        """Make the final checks. Called once the job has read all that it needs, before any output is committed."""


class Source:
    """A description of where a plan's records come from: files, another format, or Python objects."""

    label = ""  # How `--explain` and messages show the source.
    properties = StreamProperties()
    is_foreign = False  # True if the input files are of another format, such as CSV.
    memory_shares = 0  # The source's part of `--memory`, counted like that of a stage.
    plans: Sequence["Plan"] = ()  # The plans whose output the source combines, as `concat` and a join do.
    patterns: Sequence[str] = ()  # The paths and globs that name its input files, as the user gave them.
    is_once = False  # True if it reads an iterator, so that only one job can run it.
    is_random = False  # True if a seed decides the order of its records.
    seed: int | None = None  # None means the job's seed.
    is_separable = False  # True only for record files in their given order, which can be divided among tasks or ranks.

    def describe(self) -> list[object]:
        """All that decides the source's records, apart from its input files and its `plans`.

        Saved loader states hold a hash of this, so it must never change.
        """
        return [self.label]

    def named_inputs(self, job: Job) -> list[Input]:
        """Find the files that `patterns` name, in this source or in those of its `plans`. This reads no records."""
        if self.patterns:
            return list(self.open(job, repeated=False, lossy=True).inputs)
        return [item for plan in self.plans for item in plan.source.named_inputs(job)]

    def with_memory(self, share: int) -> "Source":
        """The source, allowed to hold `share` bytes for each of its `memory_shares`."""
        return self

    def followed_by(self, stages: Sequence[Stage]) -> "Source":
        """The source for a job with these stages. It need not read the values of features that they never use."""
        return self

    def changed(self, **attributes: object) -> Self:
        """A copy with other values for some attributes, such as `plans` or `seed`."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **attributes)
        return copy

    def leaving_out(self, own_output: OwnOutput) -> "Source":
        """The source without the files that `own_output` picks, which the job wrote in an earlier run."""
        return self

    def types(self, options: Options) -> Types:
        """The types of the records' features, as far as files beside the data state them."""
        return {}

    def types_from(self, stated: Sequence[Types], options: Options) -> Types:
        """For a source that combines `plans`: the types of its records, given those of each plan's output."""
        raise NotImplementedError

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        """Find the inputs, and fail if one is missing.

        With `repeated`, `chunks` will be called more than once, so the reader must keep a copy of a pipe. With `lossy`,
        no records are written, so unknown protobuf fields may be dropped.
        """
        raise NotImplementedError


class Plan(NamedTuple):
    """A source, the stages that its records go through in order, and the options to run them with."""

    source: Source
    stages: tuple[Stage, ...] = ()
    options: Options = Options()

    def all_properties(self) -> list[StreamProperties]:
        """The stream's properties before each stage, and after the last. Raises a UsageError if a stage can't run."""
        found = [self.source.properties]
        for stage in self.stages:
            if stage.is_exchange:
                require_finite(found[-1], stage.label)
            found.append(stage.properties_after(found[-1]))
        return found

    @property
    def properties(self) -> StreamProperties:
        """The properties of the plan's output."""
        return self.all_properties()[-1]

    @property
    def holds_memory(self) -> bool:
        """Whether the source or a stage takes a share of `--memory`."""
        return bool(self.source.memory_shares or any(stage.resources.memory_shares for stage in self.stages))

    @property
    def is_copy(self) -> bool:
        """Whether the plan gives the records of its files as they are, with the types that are stated beside them."""
        return self.source.is_separable and not self.stages and self.options.schema is None

    def source_types(self) -> Types:
        """The types that the `schema` option states, or else those that the source finds. This reads sidecar files."""
        if self.options.schema is None:
            return self.source.types(self.options)
        from tfrtool.types.sidecars import types_in

        return types_in(self.options.schema, self.options.reporter.note)

    def types(self) -> Types:
        """The types of the features in the plan's output. Raises an Error if a sidecar file is broken."""
        return reduce(lambda types, stage: stage.types_after(types), self.stages, self.source_types())

    def with_types(self) -> "Plan":
        """The plan with the types of its input given to each stage that asks for them."""
        if not any(stage.needs_types or stage.wants_types for stage in self.stages) or self.source_learns_types:
            return self
        try:
            types = self.source_types()
        except Error as error:
            if self.options.schema is not None or any(stage.needs_types for stage in self.stages):
                raise
            if not isinstance(error, FileError):  # If an input is missing, reading it will say so.
                if self.options.input_rule is not InputRule.ANY:
                    raise
                self.options.reporter.warn(f"{error}; showing the records without types")
            types = {}
        return self._replace(stages=given_types(self.stages, types))

    @property
    def learns_types(self) -> bool:
        """Whether a run of the plan may know more types than `types` does, because it has seen a stage's results."""
        may_learn = any(stage.may_learn_types for stage in self.stages)
        return self.source_learns_types or (may_learn and any(s.learns_types for s in self.with_types().stages))

    @property
    def source_learns_types(self) -> bool:
        """Whether the source combines a plan that `learns_types`. The runner then gives the stages their types."""
        return self.options.schema is None and any(plan.learns_types for plan in self.source.plans)

    @property
    def label(self) -> str:
        return redacted("; ".join([self.source.label, *(stage.label for stage in self.stages)]))

    def describe(self) -> list[object]:
        """All that decides the plan's elements, apart from its input files."""
        parts = [self.options.seed, self.options.skip_errors, *self.source.describe()]
        parts += [plan.describe() for plan in self.source.plans]
        return parts + [part for stage in self.stages for part in stage.describe()]

    def sources(self) -> list[Source]:
        """The plan's source, and those of all the plans inside it."""
        return [self.source, *(source for plan in self.source.plans for source in plan.sources())]

    def rejects(self) -> list[tuple[str, "Plan"]]:
        """The `rejects` of each stage, here or in a plan inside, together with the plan of that stage's input."""
        inner = [found for plan in self.source.plans for found in plan.rejects()]
        own = [(stage.rejects, self.stages[:index]) for index, stage in enumerate(self.stages) if stage.rejects]
        return inner + [(path, self._replace(stages=before)) for path, before in own]

    def searching_once(self) -> "Plan":
        """The plan for one run, which searches for its files once, however often their types or names are asked for."""
        return self._replace(options=self.options.searching_once())

    def reading(self, rule: InputRule) -> "Plan":
        """The plan with another rule for its record files, for a job that asks less of them than most do."""
        return self._replace(options=self.options._replace(input_rule=rule))

    def then(self, stage: Stage) -> "Plan":
        """A plan with one more stage at the end. Raises a UsageError at once if the stage can't follow the others."""
        ordinal = sum(earlier.random_name == stage.random_name for earlier in self.stages)
        plan = self._replace(stages=(*self.stages, stage.replace(ordinal=ordinal)))
        plan.all_properties()
        return plan

    def lines(self) -> list[str]:
        """The plan as `--explain` prints it: a line for the source, then one for each stage."""
        labels = [redacted(f"+ {stage.label}" if stage.fused else stage.label) for stage in self.stages]
        width = min(48, max(map(len, labels), default=0))
        rows = (f"{label:{width}}  [{_how_it_runs(stage)}]" for label, stage in zip(labels, self.stages, strict=True))
        return [redacted(self.source.label), *rows]


def _how_it_runs(stage: Stage) -> str:
    if stage.is_parallel:
        facts = ["record by record"]
    elif stage.is_exchange:
        facts = ["exchange"]
    else:
        facts = ["running count" if stage.mode is Mode.COUNTING else "sequential"]
    if stage.placement is Placement.WORKERS:
        facts.append("in worker processes")
    if stage.reads is None:
        facts.append("decodes all")
    elif stage.reads:
        facts.append(f"decodes {', '.join(sorted(stage.reads))}")
    return "; ".join(facts)


def combined_properties(plans: Sequence[Plan], endless: bool, depth: int = 0) -> StreamProperties:
    """The properties of a source that combines the output of these plans."""
    return StreamProperties(depth, endless, by_file=False, is_shard=any(plan.properties.is_shard for plan in plans))


def require_finite(properties: StreamProperties, what: str) -> None:
    """Refuse to start `what`, which needs the whole stream, on a stream that never ends."""
    if properties.endless:
        raise UsageError(f"{what} would never end after a repeat for ever; add --take N, or repeat N times")
