"""Looks at the start of a dataset, to learn what a loader without a spec gives, and to check the names in a spec.

The start depends only on the dataset, so every rank learns the same.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.lookahead import LOOKAHEAD_BYTES, parseable_start
from tfrtool.engine.plan import Plan
from tfrtool.engine.repeating import Repeat
from tfrtool.engine.runner import running
from tfrtool.engine.sources.combined import Combined
from tfrtool.engine.sources.mixed import Mixed
from tfrtool.engine.stage import Mode, Stage, StageContext, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, FileError
from tfrtool.job import Job, Silent
from tfrtool.kernel.values import KIND_NAMES, Content, FeatureStats
from tfrtool.stages.pack import Pack
from tfrtool.types.feature import Feature
from tfrtool.types.feature_type import Types, stored_names_of
from tfrtool.types.schema_stats import names_in

FIRST_RECORDS = 1000
LEAST_EQUAL_LISTS = 100  # Fewer lists may have the same length by chance.


class Start(NamedTuple):
    """What the first records of a dataset show."""

    types: Types  # With those that a map's results have.
    records: int
    features: dict[str, list[FeatureStats]]  # By name, with an entry for each kind in each chunk.
    packed: frozenset[str] = frozenset()  # The features that a `pack` gives one length.

    def readings(self) -> dict[str, Feature]:
        """How to read each feature that holds plain values: with a fixed shape if it seems to have one, or as lists."""
        readings = {}
        for name, parts in self.features.items():
            kinds = {part.kind for part in parts if part.kind}
            if len(kinds) != 1 or any(part.is_list or part.contents & Content.TENSOR for part in parts):
                continue
            least, most = min(part.least for part in parts), max(part.most for part in parts)
            is_fixed = least == most > 0 and sum(part.records for part in parts) == self.records
            shape: list[int] | None = None
            if is_fixed and (most == 1 or name in self.packed or self.records >= LEAST_EQUAL_LISTS):
                shape = [] if most == 1 else [most]
            readings[name] = Feature(KIND_NAMES[kinds.pop()], shape)
        return readings


class _NoteTypes(Stage):
    """Puts the types of its input in each chunk's `result`."""

    label, reads, needs_types = "the loader", None, True

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk.replace(result=self.settings.types)


class _First(Stage):
    """Keeps the first `FIRST_RECORDS` records, or those that start in the first `LOOKAHEAD_BYTES`."""

    mode, label, stops_early = Mode.COUNTING, "the first records", True

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(endless=False)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        records, room = FIRST_RECORDS, LOOKAHEAD_BYTES
        for chunk in context.upstream:
            yield (kept := chunk.slice(0, min(records, chunk.frames.fitting(room - 1) + 1)))
            records, room = records - len(kept), room - kept.size
            if records <= 0 or room <= 0:
                return


def _simplified(plan: Plan, is_whole: bool) -> Plan:
    """The plan on all of each input's records, or on its first ones. Nothing is repeated, mixed or picked by place."""
    stages = [stage for stage in plan.stages if stage.mode is not Mode.COUNTING and not isinstance(stage, Repeat)]
    if type(plan.source) in (Combined, Mixed):
        return Plan(Combined([_simplified(inner, is_whole) for inner in plan.source.plans]), (*stages,), plan.options)
    return Plan(plan.source, (*stages,) if is_whole else (_First(), *stages), plan.options)


def _chunks(plan: Plan, is_whole: bool, last: Stage | None = None) -> Generator[Chunk]:
    """Run the simplified plan, up to any fault in its records. The loader reports that when it gets there."""
    options = plan.options._replace(jobs=1, epoch=0, engine="local", reporter=Silent())
    short = _simplified(plan, is_whole)._replace(options=options)
    try:
        with running(short.then(last.replace(stops_early=True)) if last else short) as execution:
            yield from execution.chunks()
    except FileError:  # It may strike only one rank, which would then give other arrays than the rest.
        raise
    except Error:
        return


def can_look_at(plan: Plan) -> bool:
    """Whether the plan can be run without using its input up, as that of a pipe or an iterator would be."""
    if any(source.is_once for source in plan.sources()):
        return False
    with Job(plan.options._replace(reporter=Silent())) as job:
        return all(item.size is not None for item in plan.source.named_inputs(job))


def start_of(plan: Plan) -> Start:
    """Look at what the plan makes of the first records of each input."""
    types, records, features = plan.types(), 0, dict[str, list[FeatureStats]]()
    learns_types = plan.learns_types
    with closing(_chunks(plan, False, _NoteTypes() if learns_types else None)) as chunks:
        for chunk in chunks:
            start, types = parseable_start(chunk, chunk.size), chunk.result if learns_types else types
            is_first = not records and not plan.source.plans
            if is_first and types and names_in(start.slice(0, 1)) <= stored_names_of(types):
                return Start(types, 1, {name: [] for name in stored_names_of(types)})  # There is nothing to guess.
            records += len(start)
            for stats in kernel.feature_stats(start.frames, start.payload)[0]:
                features.setdefault(stats.name, []).append(stats)
    return Start(types, records, features, _packed_in(plan))


def _packed_in(plan: Plan) -> frozenset[str]:
    own = frozenset(name for stage in plan.stages if isinstance(stage, Pack) for name in stage.lengths)
    return own.union(*map(_packed_in, plan.source.plans))


def first_element(plan: Plan) -> Chunk | None:
    """One element that is like the plan's own, or None if its first records give none."""
    with closing(_chunks(plan, False)) as chunks:
        return next((chunk.slice(0, 1) for chunk in chunks), None)


def all_names(plan: Plan, enough: set[str]) -> set[str]:
    """The feature names in all records. The search ends once it has found those that are `enough`."""
    names: set[str] = set()
    with closing(_chunks(plan, True)) as chunks:
        for chunk in chunks:
            names |= names_in(parseable_start(chunk, chunk.frames.size))
            if names >= enough:
                break
    return names
