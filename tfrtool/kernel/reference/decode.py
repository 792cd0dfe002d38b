"""What records hold: their types, tallies, columns and keys."""

import re
import struct
from collections.abc import Iterable, Iterator
from itertools import accumulate

from tfrtool.kernel.messages import message_class
from tfrtool.kernel.reference.wire import Feature, Record, list_kind, read, read_all
from tfrtool.kernel.values import (
    BYTES,
    FLOAT,
    HEADER,
    INT64,
    NONE,
    Column,
    Content,
    FeatureStats,
    Payload,
    Rows,
    Trait,
    ints,
)


def _quirks(record: Record) -> int:
    """The encodings that TensorFlow's parser reads in its own way."""
    if not record.traits & Trait.KINDS:
        return 0
    message = message_class("SequenceExample" if record.traits & Trait.LISTS else "Example", "pieces")
    parsed = message.FromString(record.payload)
    features = [entry.value for entry in (parsed.context if record.traits & Trait.LISTS else parsed.features).feature]
    if record.traits & Trait.LISTS:
        features += [step for entry in parsed.feature_lists.feature_list for step in entry.value.feature]
    traits = 0
    for feature in features:
        kinds = [pieces for pieces in (feature.bytes_list, feature.float_list, feature.int64_list) if pieces]
        if len(kinds) > 1:
            traits |= Trait.TWO_KINDS
        elif kinds and len(kinds[0]) > 1:
            traits |= Trait.RUNS
        elif kinds and not feature.bytes_list:
            runs = message_class("BytesList").FromString(kinds[0][0]).value
            numbers = message_class("FloatList" if feature.float_list else "Int64List")
            packed = message_class("BytesList")(value=runs).SerializeToString()
            loose = len(numbers.FromString(kinds[0][0]).value) > len(numbers.FromString(packed).value)
            traits |= Trait.RUNS if len(runs) + loose > 1 else 0
    return traits


def classify(frames: Rows, expected: int) -> tuple[memoryview, memoryview]:
    """A byte a record of what it is taken for (EXAMPLE, SEQUENCE or RAW), and a byte of its traits."""
    records = [read(frame[HEADER:-4], expected) for frame in frames]
    return memoryview(bytes(r.type for r in records)), memoryview(bytes(r.traits | _quirks(r) for r in records))


def is_utf8(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return True


def _content(value: bytes) -> int:
    encoding = 0 if is_utf8(value) else Content.NOT_UTF8
    if value.startswith(b"\xff\xd8\xff"):
        return Content.JPEG | encoding
    if value.startswith(b"\x89PNG\r\n\x1a\n"):
        return Content.PNG | encoding
    if re.match(rb"\x08[\x01-\x21]\x12.", value, re.DOTALL):  # A TensorProto's dtype, then its shape.
        return Content.TENSOR | encoding
    return (Content.BINARY if encoding or 0 in value[:64] else Content.TEXT if value else 0) | encoding


def _varint_size(number: int) -> int:
    return max(1, ((number % 2**64).bit_length() + 6) // 7)


def _encoded_size(feature: Feature) -> int:
    if feature.kind == BYTES:
        return sum(1 + _varint_size(len(value)) + len(value) for value in feature.values)
    return 4 * len(feature.values) if feature.kind == FLOAT else sum(map(_varint_size, feature.values))


def _all_features(record: Record) -> Iterator[tuple[str, bool, int, Feature]]:
    for name, feature in record.features.items():
        yield name, False, 0, feature
    for name, steps in record.lists.items():
        kind = list_kind(steps)
        for step in steps or [Feature()]:
            yield name, True, len(steps), step if step.kind else Feature(kind)


def feature_stats(frames: Rows, expected: int) -> tuple[list[FeatureStats], int]:
    """A tally for each name, section and kind, and the number of SequenceExamples.

    A step of no kind counts as an empty one of its list's kind.
    """
    found: dict[tuple[str, bool, int], list[tuple[int, int, Feature]]] = {}
    sequences = 0
    for row, record in enumerate(read_all(frames, expected)):
        sequences += record.type == Payload.SEQUENCE
        for name, is_list, steps, feature in _all_features(record):
            found.setdefault((name, is_list, feature.kind), []).append((row, steps, feature))
    all_stats = []
    for key, uses in found.items():
        rows, step_counts, features = zip(*uses, strict=True)
        counts = [len(feature.values) for feature in features]
        contents = 0
        for value in (value for feature in features if feature.kind == BYTES for value in feature.values):
            contents |= _content(value)
        sizes = (sum(counts), sum(map(_encoded_size, features)), min(counts), max(counts))
        all_stats.append(
            FeatureStats(*key, rows[0], len(set(rows)), *sizes, min(step_counts), max(step_counts), contents)
        )
    return all_stats, sequences


def _offsets(lengths: Iterable[int]) -> memoryview:
    return ints(accumulate(lengths, initial=0))


def _column(name: str, is_list: bool, kind: int, rows: dict[int, list[Feature]]) -> Column:
    features = [feature if feature.kind == kind else Feature() for steps in rows.values() for feature in steps]
    values = [value for feature in features for value in feature.values]
    return Column(
        name,
        kind,
        ints(rows),
        _offsets(len(feature.values) for feature in features),
        b"".join(values) if kind == BYTES else struct.pack(f"<{len(values)}{'I' if kind == FLOAT else 'q'}", *values),
        _offsets(map(len, values)) if kind == BYTES else None,
        _offsets(map(len, rows.values())) if is_list else None,
        bytes(feature.kind != NONE for feature in features) if is_list else None,
    )


def decode(frames: Rows, expected: int, names: Iterable[str] | None) -> list[Column]:
    """A column for each name, section and kind: of the given names, or of all."""
    wanted = None if names is None else set(names)
    found: dict[tuple[str, bool, int], dict[int, list[Feature]]] = {}
    for row, record in enumerate(read_all(frames, expected)):
        for name, feature in record.features.items():
            found.setdefault((name, False, feature.kind), {})[row] = [feature]
        for name, steps in record.lists.items():
            for kind in sorted({step.kind for step in steps} - {NONE}) or [NONE]:
                found.setdefault((name, True, kind), {})[row] = steps
    return [_column(*key, rows) for key, rows in found.items() if wanted is None or key[0] in wanted]


def feature_stats_and_decode(frames: Rows, expected: int) -> tuple[tuple[list[FeatureStats], int], list[Column]]:
    """Both, for the price of parsing once."""
    return feature_stats(frames, expected), decode(frames, expected, None)


def _sortable(kind: int, value: int | bytes) -> bytes:
    if isinstance(value, bytes):
        return value.replace(b"\0", b"\0\1") + b"\0\0"
    if kind == INT64:
        return (value + 2**63).to_bytes(8)
    magnitude = value & 0x7FFFFFFF
    bits = 0x7FC00000 if magnitude > 0x7F800000 else value if magnitude else 0  # One NaN, one zero.
    return (bits ^ 0xFFFFFFFF if bits >> 31 else bits | 1 << 31).to_bytes(4)


def keys(frames: Rows, expected: int, name: str, descending: bool) -> tuple[Rows, list[int]]:
    """A feature's values as bytes that sort as the values do, and for each kind the first row with it, or -1.

    A key is a kind byte and a sortable form for each value, then 0x00. A record with no value has the key
    0xff, which sorts last, and counts as kind NONE. `split --by` hashes these bytes, so they must never change.
    """
    result, firsts = [], [-1] * 4
    for row, record in enumerate(read_all(frames, expected)):
        features = [record.features[name]] if name in record.features else record.lists.get(name, [])
        for kind in [feature.kind for feature in features if feature.values] or [NONE]:
            firsts[kind] = row if firsts[kind] < 0 else firsts[kind]
        key = b"".join(bytes([f.kind]) + _sortable(f.kind, value) for f in features for value in f.values)
        result.append(bytes(byte ^ 255 * descending for byte in key + b"\0") if key else b"\xff")
    return Rows.of(result), firsts
