"""Reads one data set, or two to compare, for the HTML page of `report`."""

from __future__ import annotations

from collections.abc import Sequence

from tfrtool.catalog import wholeness
from tfrtool.checks.verifying import health_of
from tfrtool.engine.limits import Take
from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import results
from tfrtool.engine.sources.named import file_source
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.page import Against, Side, page
from tfrtool.page.image_survey import images_in
from tfrtool.run.reducing import statistics_of
from tfrtool.statistics.baseline import Profile, profile_of
from tfrtool.statistics.drift import compare
from tfrtool.statistics.slice_drift import slices_of
from tfrtool.storage import inputs, shard_sets
from tfrtool.storage.names import Shard
from tfrtool.views.schema_view import RAW_NOTE
from tfrtool.wording import listed


def patterns_read(plan: Plan) -> Sequence[str]:
    """The inputs of a plan, which must read files directly, since the page shows the damage in each."""
    return file_source(plan.source, "report").patterns


def _side(plan: Plan, samples: int, slice_by: str | None) -> Side:
    """Gather what the page shows about one data set: the damage in its files, its statistics and its first records."""
    plan, source = plan._replace(options=plan.options._replace(skip_errors=True)), file_source(plan.source, "report")
    catalog = wholeness.resolve(source.paths, plan.options, suffixes=source.suffixes)
    if inputs.total_size(catalog.inputs) is None:
        raise UsageError("report reads its inputs more than once, so it needs files and not a pipe")
    with Job(plan.options) as job:
        health = health_of(source, job)
    for file in health.files:
        foreign = [problem for problem in file.problems if problem.kind == "not-tfrecord"]
        if foreign and not file.records and not Shard.parse(file.path):  # In a shard, that is damage to show.
            raise UsageError(f"report needs files of records; {file.path}: {foreign[0].message}")
    health.warnings += map(str, shard_sets.gaps(catalog.inputs))
    statistics, caveat = statistics_of(plan, typed=True, summarisers=[images_in], slice_by=slice_by), ""
    if statistics.schema_stats.raw.records:
        caveat = f"There are no statistics of values, because {RAW_NOTE}."
    first = [chunk.slice(row, row + 1) for chunk in results(plan.then(Take(samples))) for row in range(len(chunk))]
    return Side(listed(source.patterns, 2), health, statistics, first, caveat, statistics.types)


def report_page(
    plan: Plan,
    samples: int,
    old: Plan | Profile | None,
    old_inputs: Sequence[str],
    drift_features: Sequence[str],
    slice_by: str | None,
) -> str:
    """Return the page's HTML. `old` is the data or baseline to compare with, which the page calls `old_inputs`."""
    sides = [_side(plan, samples, slice_by)]
    if old is None and slice_by is None:
        return page(sides, None, is_private=not samples)
    if isinstance(old, Plan):
        sides.append(_side(old, samples, slice_by))
        old = profile_of(sides[1].statistics)
    new = profile_of(sides[0].statistics)
    against = Against(listed(old_inputs, 2), compare(old, new, drift_features)) if old else None
    slices = [] if slice_by is None else slices_of(new, old, drift_features)
    return page(sides, against, is_private=not samples, slices=slices)
