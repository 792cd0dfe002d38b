"""The stages that turn protobuf messages into features: a whole payload, or a message inside a bytes feature."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError, UsageError
from tfrtool.features.columns import columns_of, frame_of, rewritten, with_columns
from tfrtool.features.narrowing import Rounding
from tfrtool.kernel.values import BYTES, KIND_NAMES, Payload, Rows, ints
from tfrtool.protos import flattening
from tfrtool.protos.messages import discard_unknown_fields
from tfrtool.protos.proto_types import PortableType


class _Flattening(Stage):
    """What both stages do for each record: report bad messages, check for unknown fields, and encode the features."""

    @contextmanager
    def errors_at(self, chunk: Chunk, row: int) -> Iterator[None]:
        """Re-raise a ValueError as an error about this record, which `skip_errors` may skip."""
        try:
            yield
        except ValueError as cause:
            raise chunk.error(row, f"{self.label}: {cause}", skippable=True) from None

    def check_fields(self, message: Any, chunk: Chunk, row: int, stats: StageStats) -> None:
        """Fail if the message has fields that its type doesn't define, or only warn if no records are written."""
        if discard_unknown_fields(message):
            problem = f"{self.label}: the message has fields that {message.DESCRIPTOR.name} doesn't define"
            advice = "check that the definition is the right one, and is up to date"
            if not self.settings.lossy:
                raise chunk.error(row, f"{problem}, which would be lost; {advice}")
            stats.warn(f"{chunk.location(row)}: {problem}, which are left out; {advice}", self.label)

    def encode(self, record: dict[str, Any], chunk: Chunk, row: int, rounding: Rounding) -> bytes:
        """Return the frame of a flattened record. A number that doesn't fit a feature is an error."""
        try:
            return frame_of(record, chunk.location(row), rounding)
        except DataError as error:
            raise chunk.error(row, f"{self.label}: {error.message}", skippable=error.skippable) from None


class FlattenProto(_Flattening):
    """Replaces each payload with a record that has the message's fields as features. It holds one chunk at a time.

    Without a `proto`, each payload must be a TF-Ranking list or a TensorBoard event. An event gives a record for each
    of its summary values.
    """

    reads = None
    flattens_messages = True

    def __init__(self, proto: Any = None, float32: tuple[str, ...] = ()) -> None:
        self.type = None if proto is None else PortableType.of(proto)
        self.label = f"flatten-proto {self.type.name}" if self.type else "flatten-proto"

    def changes(self, name: str) -> bool:
        return True

    def _records(self, payload: bytes, chunk: Chunk, row: int, stats: StageStats) -> list[dict[str, Any]]:
        if self.type:
            message = flattening.parse(self.type.load(), payload)
            self.check_fields(message, chunk, row, stats)
            return [flattening.record_of(message)]
        if (event := flattening.event_of(payload)) is not None:
            self.check_fields(event, chunk, row, stats)
            return flattening.event_records(event)
        if (ranking_list := flattening.ranking_list_of(payload)) is not None:
            return [flattening.record_of(ranking_list)]
        raise ValueError("not a TensorBoard event or a TF-Ranking list; name its message type with --proto")

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        # A TensorBoard histogram is a sketch, and its outer limits are the largest float64, standing for infinity.
        rounding = Rounding(self.settings.float32 if self.type else (*self.settings.float32, "histo/*"))
        frames: list[bytes] = []
        parents: list[int] = []  # For each output record, the index of the payload that it came from.
        numbers: list[int] = []  # For each output record, its position among that payload's records.
        for row, payload in enumerate(kernel.unframe(chunk.frames, b"")):
            with self.errors_at(chunk, row):
                records = self._records(payload, chunk, row, stats)
            frames += [self.encode(record, chunk, row, rounding) for record in records]
            parents += [row] * len(records)
            numbers += range(len(records))
        origins = kernel.gather([chunk.element_origins()], ints(parents))
        result = chunk.replace(
            frames=Rows.of(frames), origins=origins, keys=None, total=None, payload=Payload.LIKELY_EXAMPLE
        )
        return result.with_derived_ids(ints(numbers))

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        if before.depth:
            raise UsageError("flatten-proto works on single records, so put it before any window or batch")
        return before


class DecodeMessage(_Flattening):
    """Replaces the bytes feature `name` with the fields of the message that it holds, as features named `name/a/b`.

    The values of several messages in one feature are concatenated. In a feature list, each step's messages give one
    step of the new feature lists. The stage holds one chunk at a time.
    """

    mode = Mode.ONE_FOR_ONE

    def __init__(self, name: str, proto: Any) -> None:
        self.name, self.type = name, PortableType.of(proto)
        self.label, self.reads, self.needs = f"decode {name}={self.type.name}", frozenset([name]), (name,)

    def changes(self, name: str) -> bool:
        return name == self.name or name.startswith(f"{self.name}/")

    def _parsed(self, values: list[bytes], chunk: Chunk, row: int, stats: StageStats) -> list[Any]:
        with self.errors_at(chunk, row):
            messages = [flattening.parse(self.type.load(), value) for value in values]
        for message in messages:
            self.check_fields(message, chunk, row, stats)
        return messages

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        for column in stats.columns(chunk, self.name):
            if column.kind and column.kind != BYTES:
                problem = f"{self.label}: the feature is {KIND_NAMES[column.kind]}, not bytes"
                raise chunk.error(memoryview(column.rows).cast("B").cast("q")[0], problem, skippable=True)
        selected, _ = rewritten(chunk, {self.name: self.name}, False, [], self.settings.lossy)
        frames = []
        for row, record in enumerate(kernel.to_dicts(selected.frames, Payload.SEQUENCE)):
            flattened = flattening.Flattened()
            for message in self._parsed(record["context"].get(self.name, []), chunk, row, stats):
                flattened.add_message(f"{self.name}/", message)
            steps = record["feature_lists"].get(self.name, [])
            flattened.add_steps(self.name, [self._parsed(step, chunk, row, stats) for step in steps])
            frames.append(self.encode(flattened.record(is_sequence=True), chunk, row, Rounding(self.settings.float32)))
        columns = columns_of(chunk.with_frames(Rows.of(frames), payload=Payload.SEQUENCE))
        if flattening.has_steps(self.type.load().DESCRIPTOR):
            chunk = chunk.replace(payload=Payload.SEQUENCE)
        return with_columns(chunk, columns, [self.name], self.settings.lossy)
