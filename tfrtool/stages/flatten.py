"""The stages that turn protobuf messages into features: a whole payload, or a message inside a bytes feature."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.features.columns import with_columns
from tfrtool.features.narrowing import Rounding
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.kernel.values import BYTES, KIND_NAMES, Column, Payload, Rows
from tfrtool.protos.fields import has_steps
from tfrtool.protos.flattening import Flattener, Places
from tfrtool.protos.parsing import Messages
from tfrtool.protos.proto_types import PortableType
from tfrtool.protos.records import Flattening, message_errors, messages_in
from tfrtool.types.feature_type import Types


def _check_fields(stage: Stage, messages: Messages, chunk: Chunk, stats: StageStats) -> None:
    """Fail if a message has fields that its type doesn't define, or only warn if no records are written."""
    if not messages.has_unknown.any():
        return
    row = int(messages.rows[messages.has_unknown.argmax()])
    problem = f"{stage.label}: the message has fields that {messages.descriptor.name} doesn't define"
    advice = "check that the definition is the right one, and is up to date"
    if not stage.settings.lossy:
        raise chunk.error(row, f"{problem}, which would be lost; {advice}")
    stats.warn(f"{chunk.location(row)}: {problem}, which are left out; {advice}", stage.label)


class FlattenProto(Stage):
    """Replaces each payload with a record that has the message's fields as features. It holds one chunk at a time.

    Without a `proto`, each payload must be a TF-Ranking list or a TensorBoard event. An event gives a record for each
    of its summary values. `float32` names the doubles to store as float32.
    """

    reads = None
    flattens_messages = True

    def __init__(self, proto: Any = None, float32: tuple[str, ...] = ()) -> None:
        self.type = None if proto is None else PortableType.of(proto)
        self.label = f"flatten-proto {self.type.name}" if self.type else "flatten-proto"
        self.types = self.type.types(float32) if self.type else {}

    def changes(self, name: str) -> bool:
        return True

    def types_after(self, types: Types) -> Types:
        return self.types

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        with message_errors(chunk, self.label):
            runs = messages_in(chunk, self.type.load() if self.type else None)
            for messages in runs:
                _check_fields(self, messages, chunk, stats)
            records, parents = Flattening(self.types, self.settings.float32).records(chunk, runs)
        positions_in_message = ranks_in(offsets_of(np.bincount(parents)))
        return records.with_derived_ids(positions_in_message)

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        if before.depth:
            raise UsageError("flatten-proto works on single records, so put it before any window or batch")
        return before


class DecodeMessage(Stage):
    """Replaces the bytes feature `name` with the fields of the message that it holds, as features named `name/a/b`.

    The values of several messages in one feature lie end to end. In a feature list, each step's messages give one
    step of the new feature lists. The new features have no types, since only the data says how many messages there
    are. The stage holds one chunk at a time.
    """

    mode = Mode.ONE_FOR_ONE

    def __init__(self, name: str, proto: Any) -> None:
        self.name, self.type = name, PortableType.of(proto)
        self.label, self.reads, self.needs = f"decode {name}={self.type.name}", frozenset([name]), (name,)

    def changes(self, name: str) -> bool:
        return name == self.name or name.startswith(f"{self.name}/")

    def _fields_in(self, column: Column, chunk: Chunk, stats: StageStats) -> list[Column]:
        """The columns of the messages in one column of bytes."""
        if column.steps is None:
            lists = Places.in_records(column.row_array)
        else:
            lists = Places.as_steps(column.row_array.repeat(np.diff(column.step_array)))
        places = lists._replace(is_packed=column.lengths > 1).repeat(column.lengths)
        messages = Messages.checked(self.type.load().DESCRIPTOR, Rows(column.values, column.ends), places.rows)
        _check_fields(self, messages, chunk, stats)
        flattener = Flattener({}, Rounding(self.settings.float32))
        flattener.add_messages(f"{self.name}/", messages.descriptor, messages.payloads, places)
        return flattener.columns()

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        columns = []
        for column in stats.columns(chunk, self.name):
            if column.kind == BYTES:
                with message_errors(chunk, self.label):
                    columns += self._fields_in(column, chunk, stats)
            elif column.kind:
                problem = f"{self.label}: the feature is {KIND_NAMES[column.kind]}, not bytes"
                raise chunk.error(int(column.row_array[0]), problem, skippable=True)
        if has_steps(self.type.load().DESCRIPTOR):
            chunk = chunk.replace(payload=Payload.SEQUENCE)
        return with_columns(chunk, columns, [self.name], self.settings.lossy)
