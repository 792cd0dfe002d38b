"""The source that joins two plans by key: the left one's records, in their order, with the right one's features.

The right side is read first. If it fits in memory, it becomes a hash table, and the left side streams past it.
Otherwise both sides go through the external sort. The output is the same either way.

The table takes the size of the right side's records plus about 90 bytes for each, or only about 65 bytes for each in a
semi or anti join.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from copy import copy
from functools import cached_property, partial

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import ExternalSort
from tfrtool.engine.flow import WHOLE_KEY, Flow, Flows, local_flow
from tfrtool.engine.plan import Plan, Source, SourceReader, combined_properties, require_finite
from tfrtool.engine.runner import Execution
from tfrtool.engine.sources.combined import Combined, InnerJob, with_options
from tfrtool.engine.stage import RunSettings, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.job import Job, Options
from tfrtool.stages.join.hash_join import HashJoin, KeyLeftSide
from tfrtool.stages.join.sort_join import joined_by_sorting
from tfrtool.stages.join.table import JoinTable, KeyRightSide, RightSide, right_side_from
from tfrtool.types.feature_type import Types
from tfrtool.wording import size_text


def merged(left: Plan, right: Plan, keys: Sequence[str], how: str) -> Plan:
    """The plan that joins two plans of plain records on the features `keys`. It runs with the left plan's options."""
    return Plan(Merged(left, right, keys, how), (), left.options._replace(schema=None, partial=False))


class Merged(Combined):
    """A join by key. `how` is inner, left, semi or anti. A joined record keeps its ID from the left plan."""

    name, keeps_elements = "join", False
    share = 0  # The bytes for each of the `memory_shares`.

    def __init__(self, left: Plan, right: Plan, keys: Sequence[str], how: str) -> None:
        self.stage = HashJoin(keys, how)
        require_finite(right.properties, "reading the right side of a join")
        super().__init__([left, right])
        self.label = f"{self.stage.label} ({left.label}), ({right.label})"
        self.properties = combined_properties(self.plans, left.properties.endless)
        self.memory_shares = 1 + left.holds_memory + right.holds_memory

    @property
    def left(self) -> Plan:
        return self.plans[0]

    @property
    def right(self) -> Plan:
        return self.plans[1]

    def describe(self) -> list[object]:
        return [self.stage.label]

    def with_memory(self, share: int) -> Source:
        source = copy(self)
        source.share = share
        return source

    def types(self, options: Options) -> Types:
        if self.stage.only_filters:  # The right side's sidecar is not needed, so it may be broken.
            return with_options(self.left, options).types()
        return super().types(options)

    def types_from(self, stated: Sequence[Types], options: Options) -> Types:
        types, right = stated
        if self.stage.only_filters:
            return types
        added = {
            name: type_._replace(is_optional=True) if self.stage.how == "left" else type_
            for name, type_ in right.items()
            if name not in self.stage.needs
        }
        return {**added, **types}

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return _MergedReader(self, job, repeated, lossy)


class _RightReader:
    """Reads the right side of a join, holding up to `memory` bytes of it. Making one only finds the inputs."""

    def __init__(self, join: Merged, job: Job, memory: int, lossy: bool, repeated: bool) -> None:
        self._stage, self._memory, self._job = join.stage, memory, InnerJob(job, memory, join.right)
        own, default = join.right.options._asdict(), Options()._asdict()
        chosen = {name: own[name] for name in ("seed", "epoch", "verify", "skip_errors") if own[name] != default[name]}
        self._job.options = self._job.options._replace(**chosen)
        keying = KeyRightSide(join.stage.needs, join.stage.only_filters, join.right.source.is_foreign)
        plan = with_options(join.right, self._job.options).then(keying)
        self.execution = Execution(plan, self._job, lossy, repeated)
        self.inputs, self.paths = self.execution.reader.inputs, self._job.paths
        job.has_one_shot_input |= self._job.has_one_shot_input
        job.why_not_in_place = "a join"

    def read(self) -> tuple[RightSide, JoinTable | ExternalSort[Chunk]]:
        """Read all the records. Return them as a hash table if they fit in memory, and otherwise in a sort."""
        sort = ExternalSort[Chunk](self._job, self._memory)
        with closing(self.execution):
            for chunk in self.execution.chunks():
                sort.add(chunk)
        found, parts = self._found(), sort.take_unsorted()
        return found, sort if parts is None else self._table(parts)

    def read_on_cluster(self, flow_of: Flows) -> tuple[RightSide, JoinTable | Flow]:
        """As `read`, in a cluster's tasks. The records come to this process only if they fit in memory."""
        flow = flow_of(self.execution, Stage(), StageStats())  # This has already run, as its files are not the job's.
        found = self._found()
        if found.weight > self._memory:
            return found, flow.sorted(WHOLE_KEY, self._memory // 3)
        return found, self._table([part.replace(paths=self.paths) for part in flow.collect()])

    def _found(self) -> RightSide:
        self.execution.conclude()
        return right_side_from(self.execution.stage_stats[-1], self._stage.needs)

    def _table(self, parts: Sequence[Chunk]) -> JoinTable:
        return JoinTable(parts, () if self._stage.only_filters else self._stage.needs)


class _MergedReader(SourceReader):
    def __init__(self, source: Merged, job: Job, repeated: bool, lossy: bool) -> None:
        self._source, self._job = source, job
        self._settings = RunSettings(lossy=lossy, skip_errors=job.options.skip_errors)
        left_job = InnerJob(job, source.share, source.left)
        left_job.paths = job.paths  # The output's records are located in the left side's files.
        self._left = Execution(with_options(source.left, job.options), left_job, lossy, repeated)
        left_inputs = self._left.reader.inputs
        job.has_one_shot_input |= left_job.has_one_shot_input
        self._right = _RightReader(source, job, source.share, lossy, repeated)
        self.inputs = [*left_inputs, *self._right.inputs]
        self._stats, self._found = StageStats(), RightSide()
        self._is_on_cluster = False
        self._held: JoinTable | ExternalSort[Chunk] | None = None

    def _right_side(self) -> JoinTable | ExternalSort[Chunk]:
        if self._held is None:
            self._found, self._held = self._right.read()
        return self._held

    @cached_property
    def is_cheap_to_replay(self) -> bool:  # type: ignore[override]  # Only the right side's size can tell.
        sides = self._left, self._right.execution
        runs_python = any(stage.runs_python for stage in self._right.execution.stages)
        has_pipe = any(item.size is None for item in self.inputs) or not all(side.reader.inputs for side in sides)
        is_plain = self._left.reader.is_cheap_to_replay and not (self._left.stages or runs_python or has_pipe)
        return is_plain and not self._settings.skip_errors and isinstance(self._right_side(), JoinTable)

    def chunks(self, epoch: int) -> Generator[Chunk]:
        right = self._right_side()
        self._stats, join = StageStats(), self._source.stage.against(self._found)
        with closing(self._left.stream(len(self._left.stages), epoch)) as left:
            if isinstance(right, JoinTable):
                yield from self._through(join.replace(table=lambda: right), left)
            else:
                yield from self._sort_join(join, left, right)
        self.conclude()  # A misspelt key must be reported as that, and not as a lack of matches.
        join.tell_unmatched(self._stats, self._job)

    def flow(self, flow_of: Flows) -> Flow:
        self._found, right = self._right.read_on_cluster(flow_of)
        self._is_on_cluster, join = True, self._source.stage.against(self._found)
        left = flow_of(self._left, join.replace(settings=self._settings), self._stats)
        if isinstance(right, JoinTable):
            return left.through(join.replace(table=left.shared(right)))
        return joined_by_sorting(join, left, right, self._right.paths)

    def _through(self, stage: Stage, chunks: Iterable[Chunk], quiet: bool = False) -> Generator[Chunk]:
        return self._left.through([stage.replace(settings=self._settings)], [self._stats], chunks, quiet)

    def _sort_join(self, join: KeyLeftSide, left: Iterable[Chunk], right: ExternalSort[Chunk]) -> Generator[Chunk]:
        if self._source.properties.endless:
            raise Error(
                "with an endless repeat, the right side of a join must fit in memory, and it takes more than "
                f"{size_text(self._source.share)}; raise --memory, or join without an endless repeat"
            )
        self._held = None  # A sort can be read only once, so another pass reads the right side again.
        right.shrink(self._source.share // 3)
        job = InnerJob(self._job, self._source.share, self._source.left)
        job.paths, job.cleanup = self._job.paths, self._job.cleanup.enter_context(ExitStack())
        flow = partial(local_flow, job=job, stats=self._stats, memory=self._source.share, through=self._through)
        left_flow, right_flow = flow(left), flow(right.drain())
        yield from joined_by_sorting(join, left_flow, right_flow, self._right.paths).collect()
        job.cleanup.close()  # This frees the temporary files before any further pass.

    def types_of_plans(self) -> list[Types]:
        return [self._left.types(), self._right.execution.types()]

    def types_in_advance(self, epoch: int, stops_early: bool) -> list[Types]:
        self._right_side()
        return [self._left.types_in_advance(epoch, stops_early), self._right.execution.types()]

    def names(self) -> set[str]:
        return self._left.names_before(len(self._left.stages)) | self._found.names

    def conclude(self) -> None:
        self._left.conclude()
        self._source.stage.check_names(self._stats, partial(self._left.names_before, len(self._left.stages)))
        if self._is_on_cluster:
            self._source.stage.tell_unmatched(self._stats, self._job)
