"""Gets a stage ready to run on any few records, and makes the checks that the end of a whole run would make."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from tfrtool.engine.lookahead import parseable_start
from tfrtool.engine.stage import Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.job import Job, Silent
from tfrtool.loader.selection.editing import InThisThread, Step
from tfrtool.loader.selection.examples import Examples
from tfrtool.types.schema_stats import names_in


def after_looking(stage: Stage, examples: Examples, job: Job) -> Stage:
    """A record-by-record stage that has learnt what it needs to know from the first examples."""

    def look(stage: Stage) -> Stage:
        context = InThisThread(stage, examples.chunks(), job, StageStats())
        return stage.for_any_chunk(cast(StageContext, context)).replace(settings=stage.settings)

    stage.prepare()
    if examples and (stage.looks_ahead or stage.texts_or_lists) and not stage.runs_python:
        if stage.learns_types:  # The first look only tells it its types.
            stage = look(stage)
        stage = look(stage)
    return stage.for_holding().replace(looks_ahead=False, texts_or_lists=frozenset())


def checked_names(step: Step, examples: Examples, other_names: Callable[[], set[str]]) -> set[str]:
    """Fail if a stage was given a misspelt name. Otherwise return the names that have ruled that out.

    This reads only until the stage is content, which is usually after one record.
    """
    stage, stats, quiet = step.stage, StageStats(), Job(step.job.options._replace(reporter=Silent()))
    for chunk in examples.chunks():
        stats.names |= names_in(parseable_start(chunk, chunk.size))
        if stage.runs_python or not stage.is_by_record or stage.is_noop:
            stats.elements += len(chunk)
        else:
            for _ in step.outputs([chunk], stats):
                pass
        try:
            stage.conclude(stats, set, quiet)
        except Error:
            continue
        if stats.elements:
            return stats.names
    stats.names |= other_names() if examples else set()
    stage.conclude(stats, set, step.job)
    return stats.names
