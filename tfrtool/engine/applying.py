"""Applies record-by-record stages to one chunk. This is the task that runs on a thread or in a worker process."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError
from tfrtool.kernel.values import Payload


class Outcome(NamedTuple):
    """The result of one task: the output chunks, what each stage saw, and the error that ended it, if any."""

    chunks: list[Chunk]  # All that came before the error, if there is one.
    stage_stats: list[StageStats]
    error: DataError | None
    seconds: float


def _applied(stage: Stage, chunk: Chunk, stats: StageStats) -> Chunk:
    if chunk.payload in (Payload.RAW, Payload.LIKELY_RAW) and stage.for_fields():
        from tfrtool.engine.message_fields import apply_to_fields, holds_messages

        if holds_messages(chunk, stage):
            return apply_to_fields(stage, chunk, stats)
    return stage.apply(chunk, stats)


def _apply(stage: Stage, chunk: Chunk, stats: StageStats, results: list[Chunk]) -> None:
    """Apply one stage to a chunk, and add its output to `results`.

    If the stage fails on an element, apply it again to the elements before that one, and then skip the element or stop.
    The output is therefore the same wherever the chunk boundaries fall.
    """
    while len(chunk) and not stats.error:
        kinds = dict(stats.kinds)
        try:
            results.append(_applied(stage, chunk, stats))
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
    """Apply the stages to one chunk, in order.

    Given what the stages saw in `earlier` chunks, a feature whose kind differs from those chunks is an error too.
    """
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
    """Let the stages load their functions. This is sent to a worker first, so that a broken function fails early."""
    for stage in stages:
        stage.prepare()
