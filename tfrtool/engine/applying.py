"""One chunk's way through some record-by-record stages, on a thread or in a worker process."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from tfrtool.errors import DataError
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Log, Stage


class Outcome(NamedTuple):
    chunks: list[Chunk]  # All that came before the error, if there is one.
    logs: list[Log]
    error: DataError | None
    seconds: float


def _apply(stage: Stage, chunk: Chunk, log: Log, results: list[Chunk]) -> None:
    """What comes before a bad element still gets through, so that no result depends on where chunks end."""
    while len(chunk) and not log.error:
        kinds = dict(log.kinds)
        try:
            results.append(stage.apply(chunk, log))
            log.elements += len(chunk)
            return
        except DataError as error:
            if error.element is None:
                raise
            log.kinds = kinds
            _apply(stage, chunk.slice(0, error.element), log, results)
            if not log.error and stage.skip_errors and error.skippable:
                log.skipped += [str(error)] * len(chunk.slice(error.element, error.element + 1).frames)
            else:
                log.error = log.error or error
            chunk = chunk.slice(error.element + 1, len(chunk))


def travel(stages: Sequence[Stage], chunk: Chunk, earlier: Sequence[Log] = ()) -> Outcome:
    """With the `earlier` logs, a kind that differs from theirs is an error too."""
    started = time.perf_counter()
    logs = [Log(log.kinds) for log in earlier] or [Log() for _ in stages]
    chunks, error = [chunk], None
    for stage, log in zip(stages, logs, strict=True):
        results: list[Chunk] = []
        for piece in chunks:
            _apply(stage, piece, log, results)
        chunks, error = results, log.error or error
    return Outcome([chunk for chunk in chunks if len(chunk)], logs, error, time.perf_counter() - started)


def prepare(stages: Sequence[Stage]) -> None:
    for stage in stages:
        stage.prepare()
