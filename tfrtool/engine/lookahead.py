"""Helps a stage to look at the start of its input before it passes anything on.

The start is a fixed number of bytes, so that what the stage learns doesn't depend on where files and chunks end.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from typing import Any

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.plan import SourceReader
from tfrtool.engine.stage import Stage
from tfrtool.errors import Error
from tfrtool.kernel.values import FLOAT, INT64, Payload, uint8s

LOOKAHEAD_BYTES = 16 * 10**6


def parseable_rows(records: Chunk) -> Any:
    """Return the rows of the records that are Examples or SequenceExamples."""
    import numpy as np

    return np.flatnonzero(uint8s(kernel.classify(records.frames, records.payload)[0]) != Payload.RAW)


def parseable_start(chunk: Chunk, size: int) -> Chunk:
    """Return the records that start in a chunk's first `size` bytes, taken out of any groups.

    Records that don't parse are left out, since the stage reports or skips them when it reaches them.
    """
    records = chunk.replace(groups=(), keys=None).slice(0, chunk.frames.fitting(size - 1) + 1)
    return records.take(parseable_rows(records))


def lists_at_start(chunks: Iterable[Chunk], names: Collection[str]) -> frozenset[str]:
    """Return those of the features that have several values, or none, in a record at the start.

    The search ends at any damage, and as soon as each feature has turned out to be a list or numbers.
    """
    lists: set[str] = set()
    open_names, room = set(names), LOOKAHEAD_BYTES
    with suppress(Error):
        for chunk in chunks if names else ():
            records = parseable_start(chunk, room)
            for feature in kernel.feature_stats(records.frames, records.payload)[0]:
                if feature.name in names and feature.kind and not feature.least == feature.most == 1:
                    lists.add(feature.name)
                if feature.name in lists or feature.kind in (INT64, FLOAT):
                    open_names.discard(feature.name)
            if (room := room - chunk.frames.size) <= 0 or not open_names:
                break
    return frozenset(lists)


def knowing_lists(stages: Sequence[Stage], reader: SourceReader, epoch: int) -> tuple[Stage, ...]:
    """Return the stages, after telling each which of its `texts_or_lists` are lists in the source's first records.

    Where the source can't tell, because it is a pipe or a stage changes the feature, the stage looks ahead itself.
    """
    told: list[Stage] = []
    for stage in stages:
        names = stage.texts_or_lists - stage.settings.types.keys()
        stored = {name for name in names if reader.is_cheap_to_replay and not any(s.changes(name) for s in told)}
        if stored:
            with closing(reader.chunks(epoch)) as chunks:
                stage = stage.replace(known_lists=lists_at_start(chunks, stored))
        if names != stored:
            stage = stage.replace(looks_ahead=True, fused=False)
        told.append(stage.replace(fused=False) if told and told[-1].looks_ahead else stage)
    return tuple(told)
