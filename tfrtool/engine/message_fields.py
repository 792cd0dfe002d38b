"""Lets a stage that only filters records, or gives them keys, work on the fields of other protobuf messages.

The stage gets flattened records that have just the features it reads. Its result is then carried over to the messages,
whose bytes never change.
"""

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.engine.version_event import filtered
from tfrtool.features.columns import with_columns
from tfrtool.kernel.values import INT64, OVERHEAD, Column, Payload, Rows
from tfrtool.protos.events import EVENT, MAIN_FEATURES
from tfrtool.protos.parsing import MessageError
from tfrtool.protos.records import Flattening, blaming_parents, known_messages, message_errors, messages_in


def holds_messages(chunk: Chunk, stage: Stage) -> bool:
    """Whether a chunk of raw records holds the messages that the user named, or events or ranking lists."""
    if chunk.groups:
        return False
    if stage.settings.proto and chunk.payload == Payload.RAW:
        return True
    first = chunk.frames.slice(0, 1)
    if bytes(kernel.classify(first, chunk.payload)[0])[0] != Payload.RAW:
        return False
    try:
        known_messages(kernel.unframe(first, b""))
    except MessageError:
        return False
    return True


def apply_to_fields(stage: Stage, chunk: Chunk, stats: StageStats) -> Chunk:
    """Apply a stage to a chunk of messages. A filter keeps an event if one of its summary values passes."""
    settings, is_filter = stage.settings, stage.mode is Mode.FILTER
    types = settings.proto.types(settings.float32) if settings.proto else {}
    with message_errors(chunk, stage.label):
        runs = messages_in(chunk, settings.proto.load() if settings.proto else None)
        records, parents = Flattening(types, settings.float32, stage.reads, is_filter).records(chunk, runs)
    # A field that no message sets is no misspelling.
    stats.names.update(MAIN_FEATURES if runs[0].descriptor is EVENT else types)
    if stage.reads and "_bytes" in stage.reads:
        sizes = np.diff(np.asarray(chunk.frames.offsets))[parents] - OVERHEAD
        offsets = np.arange(len(records) + 1)
        records = with_columns(records, [Column("_bytes", INT64, offsets[:-1], offsets, sizes)], ["_bytes"], False)
    for_fields = stage.replace(settings=settings._replace(types=types)).for_fields()
    assert for_fields is not None
    with blaming_parents(parents):
        result = for_fields.apply(records.replace(keys=Rows(parents, 8) if is_filter else chunk.keys), stats)
    if not is_filter:
        return chunk.replace(keys=result.keys, result=result.result)
    assert result.keys is not None
    is_kept = np.zeros(len(chunk), bool)
    is_kept[result.keys.array("int64")] = True
    return filtered(chunk, is_kept, stage)
