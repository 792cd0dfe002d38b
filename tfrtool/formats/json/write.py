"""The encoders that turn each record into a line of JSON.

Keys are sorted, and values are written so that `from-json` gets the same record back:

- A float is the shortest text that reads back as the same float32, always with a `.` or an `e`. A whole number below
  10**16 is exact. The special values are "NaN", "Infinity" and "-Infinity".
- Text that spells one of those three has its capital letter written as a JSON escape, which tells it from the float.
- Bytes, and raw records, are a string if they are UTF-8, and otherwise an object with the key "base64".
- An empty list has spaces in it that show its kind: one for bytes, two for float, three for int64, none for no kind.

A group that can't be stored as one record, such as a batch of windows, is an array of its members.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Placement, Resources, Stage, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.kernel.values import PROTO, UNWRAPPED, Payload, Rows
from tfrtool.run.output.format import NO_TYPES_WARNING
from tfrtool.run.output.unknown_fields import first_with_unknown_fields, refuse_unknown_fields
from tfrtool.stages.schema_stats import CHUNK_BYTES_PER_FEATURE
from tfrtool.stages.stacking import Stack, are_stackable, stacked
from tfrtool.types.feature_type import Types

if TYPE_CHECKING:
    from tfrtool.protos.messages import Named


def note_oddities(chunk: Chunk, stats: StageStats, raw: int, unknown: int) -> None:
    """Tell the user about a record that is not an Example (row `raw`) or has unknown fields (row `unknown`), if any.

    A row of -1 means that there is no such record.
    """
    if raw >= 0 and chunk.payload != Payload.RAW:
        advice = "such records print as they are, unless --proto names their message"
        stats.notes["raw"] = f"{chunk.location(raw)} is no Example or SequenceExample; {advice}"
    if unknown >= 0:
        stats.notes["unknown"] = (
            f"{chunk.location(unknown)} has fields that are not shown, as its type doesn't define them; "
            "--type raw shows its bytes"
        )


def _json_line(value: object) -> bytes:
    import json

    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode() + b"\n"


def _with_known_messages(chunk: Chunk, lines: Rows, raw: int) -> tuple[Rows, int]:
    """Replace the JSON lines of well-known messages, such as TensorBoard events, with lines that name their fields.

    `raw` is the first row that is not an Example. Also returns the first row that is still not recognised, or -1.
    """
    payloads = kernel.unframe(chunk.frames, b"")
    if payloads[raw][:1] not in (b"\x09", b"\x0a", b"\x12"):
        return lines, raw
    from tfrtool.protos.messages import recognised

    if not recognised(payloads.slice(raw, raw + 1))[
        0
    ]:  # Try one record of the chunk first, so that other raw files print fast.
        return lines, raw
    known = recognised(payloads)
    shown = Rows.of(_json_line(message) if message else line for message, line in zip(known, lines, strict=True))
    return shown, next((row for row, message in enumerate(known) if not message), -1)


class NamedJson(Stage):
    """Encodes each record as a line of JSON, parsed as the protobuf message that `--proto` names."""

    label = "print jsonl"
    placement = Placement.THREADS

    def __init__(self, named: Named, is_camel_case: bool) -> None:
        self.named, self.is_camel_case = named, is_camel_case

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        if before.depth:
            raise UsageError("--proto shows single records, not windows or batches")
        return before

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        lines = []
        for row, payload in enumerate(kernel.unframe(chunk.frames, b"")):
            try:
                lines.append(_json_line(self.named.as_json(payload, self.is_camel_case)))
                if not (stats.notes and self.settings.lossy) and self.named.has_unknown_fields(payload):
                    if not self.settings.lossy:
                        raise chunk.error(
                            row, "the message has fields that --proto doesn't define, which would be lost"
                        )
                    note_oddities(chunk, stats, -1, row)
            except ValueError as error:
                raise chunk.error(row, str(error), skippable=True) from None
        return chunk.with_frames(Rows.of(lines))


class Json(Stage):
    """Encodes each element as a line of JSON. A group that can't be one record becomes an array of its members.

    Records print as they are stored. A summary, such as a group's sum, shows its uint64 values, raw numbers and
    numerals as numbers.
    """

    reads = None

    def __init__(self, style: int, is_summary: bool = False) -> None:
        self.wants_types = is_summary
        self.style, self.label = style, "print proto-json" if style == PROTO else "print jsonl"

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(depth=0)

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if not chunk.groups:
            return self._records(chunk, stats, is_stacked=False)
        if (stackable := are_stackable(chunk)).all():
            return self._records(stacked(chunk), stats, is_stacked=True)
        lines = Rows.of(self._line(chunk, at, stats, stackable[at]) for at in range(len(chunk)))
        return chunk.replace(frames=lines, origins=chunk.element_origins(), groups=())

    def _records(self, chunk: Chunk, stats: StageStats, is_stacked: bool) -> Chunk:
        """Encode a chunk that has no groups. `is_stacked` says that each of its records was made from a group."""
        if self.settings.types and self.style != PROTO and not is_stacked and (raw := self._raw_numbers()):
            return self._with_types(chunk, stats, raw)
        return self._as_stored(chunk, stats)

    def _raw_numbers(self) -> Types:
        """The types in which a summary's raw numbers print as other numbers do: in a list, unless that is unwrapped."""
        from tfrtool.types.unsigned import raw_key_dtype

        types = self.settings.types
        return {
            name: type_._replace(shape=() if self.style == UNWRAPPED else (None,), is_optional=True)
            for name, type_ in types.items()
            if raw_key_dtype(types, name) and not type_.shape
        }

    def _with_types(self, chunk: Chunk, stats: StageStats, types: Types) -> Chunk:
        from tfrtool.features.columns import with_columns
        from tfrtool.formats.json.typed import with_typed_features

        stored = [stored for name, type_ in types.items() for stored in type_.stored_names(name)]
        untyped = self._as_stored(with_columns(chunk, [], stored, lossy=True), stats)
        note_oddities(chunk, stats, -1, first_with_unknown_fields(chunk))
        return chunk.with_frames(with_typed_features(untyped.frames, chunk, types))

    def _as_stored(self, chunk: Chunk, stats: StageStats) -> Chunk:
        exact = []
        if self.settings.types:
            from tfrtool.types.numerals import exact_names

            exact = exact_names(self.settings.types)
        with kernel_errors(chunk):
            lines, raw, unknown = kernel.to_json(chunk.frames, chunk.payload, self.style, exact)
        if unknown >= 0 and not self.settings.lossy:
            refuse_unknown_fields(chunk)
        if raw >= 0 and chunk.payload == Payload.LIKELY_RAW and self.style != PROTO:
            lines, raw = _with_known_messages(chunk, lines, raw)
        note_oddities(chunk, stats, raw, unknown)
        return chunk.with_frames(lines)

    def _line(self, chunk: Chunk, at: int, stats: StageStats, stackable: bool) -> bytes:
        group = chunk.slice(at, at + 1)
        with chunk.attributing_errors_to(at):
            lines = self.apply(group if stackable else group.members(), stats).frames
        return lines[0] if stackable else b"[%s]\n" % bytes(lines.joined[:-1]).replace(b"\n", b",")


class TypedJson(Json):
    """Like `Json`, but a feature that has a type is written in that type."""

    needs_types = True

    def __init__(self, style: int) -> None:
        self.style, self.label = style, "print typed jsonl"

    @property
    def resources(self) -> Resources:  # type: ignore[override]
        """Small chunks if values are compressed, because those can inflate to many times a chunk's size.

        Each typed feature has a fixed cost in every chunk, so records with many of them get larger chunks.
        """
        chunk_bytes = CHUNK_BYTES_PER_FEATURE * len(self.settings.types)
        can_inflate = any(type_.encoding == "zlib" for type_ in self.settings.types.values())
        return Resources(max_elements=256 if can_inflate else None, preferred_chunk_bytes=chunk_bytes)

    def _records(self, chunk: Chunk, stats: StageStats, is_stacked: bool) -> Chunk:
        from tfrtool.types.numerals import NUMERAL

        types = Stack().types_after(self.settings.types) if is_stacked else self.settings.types
        types = {name: type_ for name, type_ in types.items() if type_ != NUMERAL}
        if not self.settings.lossy:
            refuse_unknown_fields(chunk)
        if not types:
            if not self.settings.types:
                stats.warn(NO_TYPES_WARNING, "no types")
            return self._as_stored(chunk, stats)
        return self._with_types(chunk, stats, types)
