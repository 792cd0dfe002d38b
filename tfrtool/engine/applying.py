"""One chunk's way through some record-by-record stages, on a thread or in a worker process."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from tfrtool.errors import DataError
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Stage
from tfrtool.stages.stats import StageStats


class Outcome(NamedTuple):
    chunks: list[Chunk]  # All that came before the error, if there is one.
    stage_stats: list[StageStats]
    error: DataError | None
    seconds: float


def _apply(stage: Stage, chunk: Chunk, stats: StageStats, results: list[Chunk]) -> None:
    """What comes before a bad element still gets through, so that no result depends on where chunks end."""
    while len(chunk) and not stats.error:
        kinds = dict(stats.kinds)
        try:
            results.append(stage.apply(chunk, stats))
            stats.elements += len(chunk)
            return
        except DataError as error:
            if error.element is None:
                raise
            stats.kinds = kinds
            _apply(stage, chunk.slice(0, error.element), stats, results)
            if not stats.error and stage.settings.skip_errors and error.skippable:
                stats.skipped += [str(error)] * len(chunk.slice(error.element, error.element + 1).frames)
            else:
                stats.error = stats.error or error
            chunk = chunk.slice(error.element + 1, len(chunk))


def apply_stages(stages: Sequence[Stage], chunk: Chunk, earlier: Sequence[StageStats] = ()) -> Outcome:
    """With the `earlier` logs, a kind that differs from theirs is an error too."""
    started = time.perf_counter()
    stage_stats = [StageStats(stats.kinds) for stats in earlier] or [StageStats() for _ in stages]
    chunks, error = [chunk], None
    for stage, stats in zip(stages, stage_stats, strict=True):
        results: list[Chunk] = []
        for piece in chunks:
            _apply(stage, piece, stats, results)
        chunks, error = results, stats.error or error
    return Outcome([chunk for chunk in chunks if len(chunk)], stage_stats, error, time.perf_counter() - started)


def prepare(stages: Sequence[Stage]) -> None:
    for stage in stages:
        stage.prepare()
