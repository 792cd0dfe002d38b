"""Parses a chunk of protobuf messages, and makes a chunk of records that have their fields as features."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk, concat
from tfrtool.errors import DataError
from tfrtool.features.columns import frames_of, with_columns
from tfrtool.features.narrowing import NumberError, Rounding
from tfrtool.features.ragged import offsets_of, positions_in
from tfrtool.kernel.messages import message_class
from tfrtool.kernel.values import Payload, Rows, Trait
from tfrtool.protos.events import EVENT, Events, add_events, event_traits
from tfrtool.protos.fields import has_steps
from tfrtool.protos.flattening import Flattener, Places
from tfrtool.protos.parsing import MessageError, Messages, picked, traits_of
from tfrtool.types.feature_type import Types

_RANKING_LIST = message_class("ExampleList").DESCRIPTOR


@contextmanager
def message_errors(chunk: Chunk, label: str) -> Iterator[None]:
    """Re-raise an error from parsing or flattening as a DataError about a record of the chunk."""
    try:
        yield
    except (MessageError, NumberError) as error:
        raise chunk.error(error.row, f"{label}: {error.message}", skippable=isinstance(error, MessageError)) from None


@contextmanager
def blaming_parents(parents: Any) -> Iterator[None]:
    """Re-raise an error about a flattened record as one about the message that it came from."""
    try:
        yield
    except (MessageError, NumberError) as error:
        error.row = int(parents[error.row])
        raise
    except DataError as error:
        if error.element is not None:
            error.element = int(parents[error.element])
        raise


def known_messages(payloads: Rows) -> list[Messages]:
    """Divide payloads into runs of TensorBoard events and runs of TF-Ranking's ExampleListWithContext."""
    traits = event_traits(payloads)
    is_event, rows = traits != Trait.MALFORMED, np.arange(len(payloads))
    others = rows[~is_event]
    if len(wrong := others[traits_of(_RANKING_LIST, picked(payloads, others)) != 0]):
        raise MessageError(
            int(wrong[0]), "not a TensorBoard event or a TF-Ranking list; name its message type with --proto"
        )
    runs = []
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(is_event)) + 1), len(rows)]):
        descriptor, has_unknown = EVENT if is_event[start] else _RANKING_LIST, traits[start:end] == Trait.UNKNOWN
        runs.append(Messages(descriptor, payloads.slice(start, end), rows[start:end], has_unknown))
    return runs


def messages_in(chunk: Chunk, message_type: Any | None) -> list[Messages]:
    """Check each record as a message of this class or, without one, as an event or a ranking list."""
    payloads = kernel.unframe(chunk.frames, b"")
    if message_type is None:
        return known_messages(payloads)
    return [Messages.checked(message_type.DESCRIPTOR, payloads, np.arange(len(payloads)))]


class Flattening(NamedTuple):
    """How to flatten the messages of a chunk. `Flattener` describes the first three settings."""

    types: Types
    float32: tuple[str, ...]
    wanted: Collection[str] | None = None
    splits_events: bool = True  # Whether an event gives a record for each summary value, or one with all of them.

    def records(self, chunk: Chunk, runs: list[Messages]) -> tuple[Chunk, Any]:
        """The flattened records, and for each the row of its message. Each has the origin of its message."""
        parts = [self._of_one_type(chunk, run.descriptor, run.payloads, run.rows) for run in runs]
        return concat([records for records, _ in parts]), np.concatenate([parents for _, parents in parts])

    def _of_one_type(self, chunk: Chunk, descriptor: Any, payloads: Rows, rows: Any) -> tuple[Chunk, Any]:
        if descriptor is EVENT:
            return self._of_events(chunk, Events(payloads), rows)
        flattener = Flattener(self.types, Rounding(self.float32), self.wanted)
        # The message's type alone decides between an Example and a SequenceExample, so that a file has only one.
        payload = Payload.SEQUENCE if has_steps(descriptor) else Payload.EXAMPLE
        with blaming_parents(rows):
            flattener.add_messages("", descriptor, payloads, Places.in_records(np.arange(len(rows))))
            return _encoded(flattener, chunk, rows, payload), rows

    def _of_events(self, chunk: Chunk, events: Events, rows: Any) -> tuple[Chunk, Any]:
        # A histogram is a sketch, and its outer limits are the largest float64, standing for infinity.
        flattener = Flattener({}, Rounding((*self.float32, "histo/*")), self.wanted)
        copies, value_rows = np.ones(len(rows), np.int64), events.value_events
        if self.splits_events:
            counts = np.bincount(events.value_events, minlength=len(rows))
            copies = np.maximum(counts, 1)
            rows, value_rows = rows.repeat(copies), positions_in(offsets_of(copies)[:-1], counts)
        with blaming_parents(rows):
            add_events(flattener, events, copies, value_rows)
            return _encoded(flattener, chunk, rows, Payload.EXAMPLE), rows


def _encoded(flattener: Flattener, chunk: Chunk, parents: Any, payload: Payload) -> Chunk:
    """Encode the collected columns as a record for each of `parents`, which are rows of the chunk."""
    origins = kernel.gather([chunk.element_origins()], parents)
    empty = chunk.replace(frames=frames_of([], len(parents)), origins=origins, keys=None, total=None, payload=payload)
    return with_columns(empty, flattener.columns(), [], False).replace(payload=Payload.LIKELY_EXAMPLE)
