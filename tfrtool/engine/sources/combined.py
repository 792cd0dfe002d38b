"""The source that gives the elements of several plans, one plan after another. `mixed` builds on it.

Each plan runs as it would alone, with its files numbered from 0, so its seeded shuffles and samples choose the same
records wherever it stands in the list. Its records get their place in the whole job as they leave it.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial, reduce

import numpy as np

from tfrtool.chunks.chunk import RECORD_BITS, Chunk
from tfrtool.engine.flow import Flow, Flows, Partition
from tfrtool.engine.plan import Plan, Source, SourceReader, combined_properties
from tfrtool.engine.runner import Execution
from tfrtool.engine.stage import Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, UsageError
from tfrtool.job import InputRule, Job, Options, Silent
from tfrtool.kernel.values import Rows
from tfrtool.types.feature_type import Types, stored_names_of
from tfrtool.types.merging import common_types
from tfrtool.types.sidecars import require_same_classes

ID_OFFSET = 1 << 62  # Keeps the IDs derived here apart from those that `repeat` and `map` derive.


class Combined(Source):
    """The elements of each plan in turn. They may be windows or batches, if all plans nest them equally deep."""

    name = "concat"
    keeps_elements = True  # False if the elements are not those of the plans, but are made from them.

    def __init__(self, plans: Sequence[Plan]) -> None:
        if not plans:
            raise UsageError(f"{self.name} needs at least one dataset")
        depth, *other_depths = {plan.properties.depth for plan in plans}
        if other_depths:
            raise UsageError(f"{self.name} needs datasets that are batched alike; batch after it, or unbatch before it")
        self.plans = plans
        self.label = f"{self.name} " + ", ".join(f"({plan.label})" for plan in plans)
        self.properties = combined_properties(plans, any(plan.properties.endless for plan in plans), depth)
        self.is_foreign = any(plan.source.is_foreign for plan in plans)

    def describe(self) -> list[object]:
        return ["concat"]

    def types(self, options: Options) -> Types:
        return self.types_from([with_options(plan, options).types() for plan in self.plans], options)

    def types_from(self, stated: Sequence[Types], options: Options) -> Types:
        """The types that fit all the plans' records. A feature that some plans lack is optional."""
        plans = [with_options(plan, options) for plan in self.plans]
        everything = {name: type_ for types in stated for name, type_ in types.items()}
        completed = []
        for plan, types in zip(plans, stated, strict=True):
            others = {name: type_ for name, type_ in everything.items() if name not in types}
            lacking = _lacking(plan, others) if types and others else []
            completed.append({**types, **{name: others[name]._replace(is_optional=True) for name in lacking}})
        return common_types(completed, options.reporter.note)

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return CombinedReader(self.plans, job, repeated, lossy)


def shared_options(plans: Sequence[Plan], verb: str) -> Options:
    """The options to run all plans with. Those that change what a plan gives must be the same in each."""
    first = plans[0].options
    for name in ("seed", "epoch", "verify", "skip_errors", "engine"):
        if any(getattr(plan.options, name) != getattr(first, name) for plan in plans):
            raise UsageError(f"the datasets to {verb} run as one job, so they can't differ in the option `{name}`")
    return first._replace(schema=None, partial=False)  # These two describe only the plan that they were given to.


def with_options(plan: Plan, options: Options) -> Plan:
    """The plan with another plan's options. It keeps its own schema, and may still lack shards if it could before."""
    partial = options.partial or plan.options.partial
    return plan._replace(options=options._replace(schema=plan.options.schema, partial=partial))


def _lacking(plan: Plan, types: Types) -> list[str]:
    """Which of some features a plan lacks. It states no type for them, but it might still have them without one."""
    if not plan.source.is_separable:
        return []
    with Job(plan.options._replace(reporter=Silent())) as job:
        if not (names := plan.source.open(job, repeated=False, lossy=True).names()):
            return []
    present = names | stored_names_of(plan.source_types())
    stored = stored_names_of(types)
    for stage in plan.stages:
        present = stage.names_after(present) | (set() if stage.is_projection else set(filter(stage.changes, stored)))
    return [name for name, type_ in types.items() if present.isdisjoint(type_.stored_names(name))]


def _stated_types(plan: Plan) -> Types:
    """The plan's types. A sidecar that is broken states none, and stops only the jobs that need it."""
    with suppress(Error):
        return plan._replace(options=plan.options._replace(reporter=Silent())).types()
    return {}


def require_same_classes_in(plans: Sequence[Plan], options: Options) -> None:
    """Refuse to make one stream of plans in which a label's number stands for different classes."""
    if options.input_rule is InputRule.ONE_SPLIT and options.schema is None:
        require_same_classes((f"({plan.label})", _stated_types(with_options(plan, options))) for plan in plans)


class InnerJob(Job):
    """One plan's view of a job: it has its own list of paths and memory limit, and shares the threads and reports."""

    def __init__(self, outer: Job, memory: int, plan: Plan) -> None:
        vars(self).update(vars(outer))
        self.outer, self.paths = outer, []
        self.options = with_options(plan, outer.options).options._replace(memory=memory)

    def skip(self, reason: str, records: int = 1, size: int = 0) -> None:
        self.outer.skip(reason, records, size)


def side_of(job: Job, plan: Plan) -> InnerJob:
    """The job for a plan that is read side by side with others. Their files are numbered in one list."""
    side = InnerJob(job, job.options.memory, plan)
    side.paths = job.paths
    return side


def _placed(number: int, first_file: int, chunks: Iterable[Chunk], job: Job) -> Iterator[Chunk]:
    for chunk in filter(len, chunks):
        derived = chunk.with_derived_ids(ID_OFFSET + number).explicit_origins()
        assert derived is not None
        origins = derived.array(np.int64).reshape(-1, 3).copy()
        origins[:, 1] += first_file << RECORD_BITS
        yield chunk.replace(origins=Rows(origins, 24), paths=job.paths, keys=None, total=None)


def _placed_in_partition(number: int, first_file: int, chunks: Iterable[Chunk], part: Partition) -> Iterator[Chunk]:
    return _placed(number, first_file, chunks, part.job)


class CombinedReader(SourceReader):
    gives_all_plans = True  # False if only the first plan's records reach the job's output.

    def __init__(self, plans: Sequence[Plan], job: Job, repeated: bool, lossy: bool) -> None:
        self.job = job
        holding = sum(plan.holds_memory for plan in plans)
        memory = job.options.memory // max(1, holding)
        self._executions = [
            Execution(with_options(plan, job.options), InnerJob(job, memory, plan), lossy, repeated) for plan in plans
        ]
        self.inputs = [item for execution in self._executions for item in execution.reader.inputs]
        if self.gives_all_plans:
            require_same_classes_in(plans, job.options)
        self._first_files = []  # For each plan, the number that its first file has in the whole job.
        for execution in self._executions:
            self._first_files.append(len(job.paths))
            job.paths.extend(execution.job.paths)
            job.has_one_shot_input |= execution.job.has_one_shot_input
        self.is_cheap_to_replay = all(
            execution.reader.is_cheap_to_replay and not execution.stages for execution in self._executions
        )

    def chunks(self, epoch: int) -> Generator[Chunk]:
        for number in range(len(self._executions)):
            yield from self.chunks_of(number, epoch)

    def chunks_of(self, number: int, epoch: int) -> Generator[Chunk]:
        """The output of one plan, with the whole job's file numbers, and with IDs that no other plan's records have."""
        execution = self._executions[number]
        with closing(execution.stream(len(execution.stages), epoch)) as chunks:
            yield from _placed(number, self._first_files[number], chunks, self.job)

    def flow(self, flow_of: Flows) -> Flow | None:
        flows = [self.flow_of_plan(number, flow_of) for number in range(len(self._executions))]
        return reduce(lambda first, later: first.followed_by(later), flows)

    def flow_of_plan(self, number: int, flow_of: Flows) -> Flow:
        """What `chunks_of` gives, as a flow."""
        flow = flow_of(self._executions[number], Stage(), StageStats())
        return flow.each(partial(_placed_in_partition, number, self._first_files[number]))

    def types_of_plans(self) -> list[Types]:
        return [execution.types() for execution in self._executions]

    def types_in_advance(self, epoch: int, stops_early: bool) -> list[Types]:
        return [execution.types_in_advance(epoch, stops_early) for execution in self._executions]

    def names(self) -> set[str]:
        return set().union(*(execution.names_before(len(execution.stages)) for execution in self._executions))

    def conclude(self) -> None:
        for execution in self._executions:
            execution.conclude()
            self.job.why_not_in_place = self.job.why_not_in_place or execution.job.why_not_in_place
