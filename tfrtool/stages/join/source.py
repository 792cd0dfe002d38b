"""The source that joins two plans by key: the left one's records, in their order, with the right one's features.

The right side is read first. If it fits in memory, it becomes a hash table, and the left side streams past it.
Otherwise both sides go through the external sort. The output is the same either way.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from copy import copy
from functools import cached_property, partial

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import ExternalSort
from tfrtool.engine.plan import Plan, Source, SourceReader, combined_properties, require_finite
from tfrtool.engine.runner import Execution
from tfrtool.engine.sources.combined import Combined, InnerJob, with_options
from tfrtool.engine.stage import RunSettings
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.job import Job, Options
from tfrtool.stages.join.hash_join import HashJoin, KeyLeftSide
from tfrtool.stages.join.padded_keys import HASH
from tfrtool.stages.join.sort_join import AddMatches, with_matches
from tfrtool.stages.join.table import JoinTable, KeyRightSide, RightSide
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


class RightReader:
    """Reads the right side of a join, holding up to `memory` bytes of it. Making one only finds the inputs."""

    def __init__(self, join: Merged, job: Job, memory: int, lossy: bool, repeated: bool = False) -> None:
        self._stage, self._memory, self._job = join.stage, memory, InnerJob(job, memory, join.right)
        own, default = join.right.options._asdict(), Options()._asdict()
        chosen = {name: own[name] for name in ("seed", "epoch", "verify", "skip_errors") if own[name] != default[name]}
        self._job.options = self._job.options._replace(**chosen)
        keying = KeyRightSide(join.stage.needs, join.stage.only_filters, join.right.source.is_foreign)
        plan = with_options(join.right, self._job.options).then(keying)
        self.execution = Execution(plan, self._job, lossy, repeated)
        self.inputs = self.execution.reader.inputs
        job.has_one_shot_input |= self._job.has_one_shot_input
        job.why_not_in_place = "a join"

    def read(self) -> tuple[RightSide, JoinTable | ExternalSort[Chunk]]:
        """Read all the records. Return them as a hash table if they fit in memory, and otherwise in a sort."""
        sort, names, largest = ExternalSort[Chunk](self._job, self._memory), set[str](), 0
        trimmed = [np.zeros(0, HASH)]
        with closing(self.execution):
            for chunk in self.execution.chunks():
                chunk_names, chunk_trimmed = chunk.result
                names |= chunk_names
                trimmed += chunk_trimmed
                largest = max(largest, int(np.diff(chunk.frames.offsets).max()))
                sort.add(chunk.replace(result=None))
        self.execution.conclude()
        keys = self._stage.needs
        kinds = self.execution.stage_stats[-1].kinds
        found = RightSide(kinds, frozenset(names.difference(keys)), largest, np.sort(np.concatenate(trimmed)))
        if (parts := sort.take_unsorted()) is None:
            return found, sort
        return found, JoinTable(parts, () if self._stage.only_filters else keys)

    def hash_join(self) -> HashJoin:
        """Read all the records, and return the stage that joins to them, for a job on Ray."""
        found, table = self.read()
        if not isinstance(table, JoinTable):
            raise self.too_large("--engine ray")
        return self._stage.against(found).replace(table=lambda: table)

    def too_large(self, what: str) -> Error:
        return Error(
            f"with {what}, the right side of a join must fit in memory, and it takes more than "
            f"{size_text(self._memory)}; raise --memory, or join without {what}"
        )


class _MergedReader(SourceReader):
    def __init__(self, source: Merged, job: Job, repeated: bool, lossy: bool) -> None:
        self._source, self._job = source, job
        self._settings = RunSettings(lossy=lossy, skip_errors=job.options.skip_errors)
        left_job = InnerJob(job, source.share, source.left)
        left_job.paths = job.paths  # The output's records are located in the left side's files.
        self._left = Execution(with_options(source.left, job.options), left_job, lossy, repeated)
        left_inputs = self._left.reader.inputs
        job.has_one_shot_input |= left_job.has_one_shot_input
        self._right = RightReader(source, job, source.share, lossy, repeated)
        self.inputs = [*left_inputs, *self._right.inputs]
        self._stats, self._found = StageStats(), RightSide()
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
        self._stats = StageStats()
        with closing(self._left.stream(len(self._left.stages), epoch)) as left:
            if isinstance(right, JoinTable):
                outcome = self._stats
                yield from self._through(self._source.stage.replace(table=lambda: right), left, outcome)
            else:
                outcome = StageStats()
                yield from self._sort_join(left, right, outcome)
        self.conclude()  # A misspelt key must be reported as that, and not as a lack of matches.
        self._source.stage.tell_unmatched(outcome, self._job)

    def _through(self, stage: KeyLeftSide, chunks: Iterable[Chunk], stats: StageStats) -> Generator[Chunk]:
        stage = stage.against(self._found).replace(settings=self._settings)
        return self._left.through([stage], [stats], chunks, quiet=False)

    def _sort_join(self, left: Iterable[Chunk], right: ExternalSort[Chunk], outcome: StageStats) -> Generator[Chunk]:
        source, join = self._source, self._source.stage
        if source.properties.endless:
            raise self._right.too_large("an endless repeat")
        self._held = None  # A sort can be read only once, so another pass reads the right side again.
        with (
            closing(self._through(KeyLeftSide(join.needs, join.how), left, self._stats)) as keyed,
            closing(with_matches(join.against(self._found), keyed, right, self._job, source.share)) as paired,
        ):
            yield from self._through(AddMatches(join.needs, join.how), paired, outcome)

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
