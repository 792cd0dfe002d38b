"""Parses a chunk of protobuf messages, and makes a chunk of records that have their fields as features."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk, concat
from tfrtool.errors import DataError
from tfrtool.features.columns import frames_of, with_columns
from tfrtool.features.narrowing import NumberError, Rounding
from tfrtool.features.ragged import offsets_of, positions_in
from tfrtool.kernel.messages import message_class
from tfrtool.kernel.values import Payload
from tfrtool.protos.events import add_events, event_of, summary_values
from tfrtool.protos.fields import has_steps
from tfrtool.protos.flattening import Flattener, MessageError, Places, objects
from tfrtool.protos.messages import discard_unknown_fields
from tfrtool.types.feature_type import Types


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


def parse(message_type: Any, payload: bytes, row: int) -> Any:
    try:
        return message_type.FromString(payload)
    except (DecodeError, UnicodeDecodeError):
        raise MessageError(row, f"not a valid {message_type.DESCRIPTOR.full_name} message") from None


def known_message(payload: bytes) -> Any:
    """Parse a TensorBoard event or TF-Ranking's ExampleListWithContext. Return None for any other payload."""
    if (event := event_of(payload)) is not None:
        return event
    try:
        ranking_list = parse(message_class("ExampleList"), payload, 0)
    except MessageError:
        return None
    return None if discard_unknown_fields(ranking_list) else ranking_list


def messages_in(chunk: Chunk, message_type: Any | None) -> Any:
    """Parse each record as a message of this class or, without one, as an event or a ranking list."""
    payloads = kernel.to_bytes(kernel.unframe(chunk.frames, b""))
    if message_type is not None:
        return objects(parse(message_type, payload, row) for row, payload in enumerate(payloads))
    messages = objects(map(known_message, payloads))
    for row, message in enumerate(messages):
        if message is None:
            raise MessageError(row, "not a TensorBoard event or a TF-Ranking list; name its message type with --proto")
    return messages


class Flattening(NamedTuple):
    """How to flatten the messages of a chunk. `Flattener` describes the first three settings."""

    types: Types
    float32: tuple[str, ...]
    wanted: Collection[str] | None = None
    splits_events: bool = True  # Whether an event gives a record for each summary value, or one with all of them.

    def records(self, chunk: Chunk, messages: Any) -> tuple[Chunk, Any]:
        """The flattened records, and for each the row of its message. Each has the origin of its message."""
        parts, start = [], 0
        for _, run in groupby(messages, type):  # Events and ranking lists may be mixed.
            rows = np.arange(start, start + len(list(run)))
            parts.append(self._of_one_type(chunk, messages[rows], rows))
            start += len(rows)
        return concat([records for records, _ in parts]), np.concatenate([parents for _, parents in parts])

    def _of_one_type(self, chunk: Chunk, messages: Any, rows: Any) -> tuple[Chunk, Any]:
        descriptor = messages[0].DESCRIPTOR
        if descriptor is message_class("Event", "events").DESCRIPTOR:
            return self._of_events(chunk, messages, rows)
        flattener = Flattener(self.types, Rounding(self.float32), self.wanted)
        # The message's type alone decides between an Example and a SequenceExample, so that a file has only one.
        payload = Payload.SEQUENCE if has_steps(descriptor) else Payload.EXAMPLE
        with blaming_parents(rows):
            flattener.add_messages("", messages, Places.in_records(np.arange(len(rows))))
            return _encoded(flattener, chunk, rows, payload), rows

    def _of_events(self, chunk: Chunk, events: Any, rows: Any) -> tuple[Chunk, Any]:
        # A histogram is a sketch, and its outer limits are the largest float64, standing for infinity.
        flattener = Flattener({}, Rounding((*self.float32, "histo/*")), self.wanted)
        values, counts = summary_values(events)
        if self.splits_events:
            copies = np.maximum(counts, 1)
            events, rows = events.repeat(copies), rows.repeat(copies)
            value_rows = positions_in(offsets_of(copies)[:-1], counts)
        else:
            value_rows = np.arange(len(events)).repeat(counts)
        with blaming_parents(rows):
            add_events(flattener, events, values, value_rows)
            return _encoded(flattener, chunk, rows, Payload.EXAMPLE), rows


def _encoded(flattener: Flattener, chunk: Chunk, parents: Any, payload: Payload) -> Chunk:
    """Encode the collected columns as a record for each of `parents`, which are rows of the chunk."""
    origins = kernel.gather([chunk.element_origins()], parents)
    empty = chunk.replace(frames=frames_of([], len(parents)), origins=origins, keys=None, total=None, payload=payload)
    return with_columns(empty, flattener.columns(), [], False).replace(payload=Payload.LIKELY_EXAMPLE)
