"""Looks at the start of a dataset, to learn what a loader without a spec gives, and to check the names in a spec.

The start depends only on the dataset, so every rank learns the same.
"""

from __future__ import annotations

import copy
from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.limits import Take
from tfrtool.engine.lookahead import LOOKAHEAD_BYTES, parseable_start
from tfrtool.engine.plan import Plan
from tfrtool.engine.repeating import Repeat
from tfrtool.engine.runner import running
from tfrtool.engine.sources.combined import Combined
from tfrtool.engine.stage import Mode, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, FileError
from tfrtool.job import Job, Reporter
from tfrtool.kernel.values import KIND_NAMES, Content, FeatureStats
from tfrtool.types.feature import Feature
from tfrtool.types.feature_type import Types
from tfrtool.types.schema_stats import names_in

FIRST_RECORDS = 1000
LEAST_EQUAL_LISTS = 100  # Fewer lists may have the same length by chance.


class Start(NamedTuple):
    """What the first records of a dataset show."""

    types: Types  # With those that a map's results have.
    records: int
    features: dict[str, list[FeatureStats]]  # By name, with an entry for each kind in each chunk.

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
            if is_fixed and (most == 1 or self.records >= LEAST_EQUAL_LISTS):
                shape = [] if most == 1 else [most]
            readings[name] = Feature(KIND_NAMES[kinds.pop()], shape)
        return readings


class _Quiet(Reporter):
    def warn(self, message: str) -> None:
        """The loader gives the same warnings when it reads these records."""


class _NoteTypes(Stage):
    """Puts the types of its input in each chunk's `result`."""

    label, reads, needs_types = "the loader", None, True

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk.replace(result=self.settings.types)


def _shortened(plan: Plan, records: int | None) -> Plan:
    """The plan on the first records of each input, or on all. Steps that repeat or pick by position are left out."""
    source, limit = plan.source, records
    if isinstance(source, Combined):
        source, limit = copy.copy(source), None
        source.plans = [_shortened(inner, records) for inner in source.plans]
        source.properties = source.properties._replace(endless=False)
    stages = [stage for stage in plan.stages if stage.mode is not Mode.COUNTING and not isinstance(stage, Repeat)]
    first = [] if limit is None else [Take(limit)]
    return Plan(source, (*first, *stages), plan.options)


def _chunks(plan: Plan, records: int | None, last: Stage | None = None) -> Generator[Chunk]:
    """Run the shortened plan, up to any fault in its records. The loader reports that when it gets there."""
    options = plan.options._replace(jobs=1, epoch=0, engine="local", reporter=_Quiet())
    short = _shortened(plan, records)._replace(options=options)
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
    with Job(plan.options._replace(reporter=_Quiet())) as job:
        return all(item.size is not None for item in plan.source.named_inputs(job))


def start_of(plan: Plan) -> Start:
    """Look at the results of the first `FIRST_RECORDS` records of each input, up to `LOOKAHEAD_BYTES` for each."""
    types, records, features = plan.types(), 0, dict[str, list[FeatureStats]]()
    room = LOOKAHEAD_BYTES * max(1, len(plan.source.plans))
    with closing(_chunks(plan, FIRST_RECORDS, _NoteTypes() if plan.learns_types else None)) as chunks:
        for chunk in chunks:
            start = parseable_start(chunk, room)
            types, records = chunk.result if plan.learns_types else types, records + len(start)
            for stats in kernel.feature_stats(start.frames, start.payload)[0]:
                features.setdefault(stats.name, []).append(stats)
            if (room := room - chunk.frames.size) <= 0:
                break
    return Start(types, records, features)


def all_names(plan: Plan, enough: set[str]) -> set[str]:
    """The feature names in all records. The search ends once it has found those that are `enough`."""
    names: set[str] = set()
    with closing(_chunks(plan, None)) as chunks:
        for chunk in chunks:
            names |= names_in(parseable_start(chunk, chunk.frames.size))
            if names >= enough:
                break
    return names
