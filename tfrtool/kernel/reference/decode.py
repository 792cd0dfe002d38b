"""Parses records to get their message types, feature statistics, columns of values and sort keys."""

import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from tfrtool.kernel.messages import message_class
from tfrtool.kernel.reference.wire import Feature, Record, list_kind, read, read_all
from tfrtool.kernel.values import (
    BYTES,
    FLOAT,
    HEADER,
    INT64,
    NONE,
    Buffer,
    Column,
    Content,
    FeatureStats,
    Payload,
    Rows,
    Trait,
    ints,
    is_utf8,
)


def _ambiguous_encoding_traits(record: Record) -> int:
    """Return the flags for encodings in this record that TensorFlow's parser and protobuf read differently.

    `Trait.RUNS` marks a Feature whose values are split into several pieces. `Trait.TWO_KINDS` marks a Feature that
    holds lists of more than one kind.
    """
    if not record.traits & Trait.KINDS:
        return 0
    message = message_class("SequenceExample" if record.traits & Trait.LISTS else "Example", "unmerged")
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
            # Parsing a list of numbers as a BytesList gives one value for each packed run of numbers.
            runs = message_class("BytesList").FromString(kinds[0][0]).value
            numbers = message_class("FloatList" if feature.float_list else "Int64List")
            packed = message_class("BytesList")(value=runs).SerializeToString()
            has_unpacked = len(numbers.FromString(kinds[0][0]).value) > len(numbers.FromString(packed).value)
            if len(runs) > 1 or (runs and has_unpacked):
                traits |= Trait.RUNS
    return traits


def classify(frames: Rows, expected: int) -> tuple[memoryview, memoryview]:
    """Detect each record's message type, and note anything unusual in its encoding.

    Return two buffers with one byte for each record: the type (`Payload.EXAMPLE`, `SEQUENCE` or `RAW`), and the
    record's `Trait` flags. A payload that does not parse is reported as RAW and raises no error.
    """
    records = [read(frame[HEADER:-4], expected) for frame in frames]
    return memoryview(bytes(r.type for r in records)), memoryview(
        bytes(r.traits | _ambiguous_encoding_traits(r) for r in records)
    )


def _content_flags(value: bytes) -> int:
    """Guess what a bytes value holds (text, an image, compressed data and so on), as `Content` flags."""
    if is_utf8(value) and not re.search(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]", value):
        return Content.TEXT if value else 0
    if value.startswith(b"\xff\xd8\xff"):
        return Content.JPEG | Content.NOT_TEXT
    if value.startswith(b"\x89PNG\r\n\x1a\n"):
        return Content.PNG | Content.NOT_TEXT
    if value.startswith(b"\x1f\x8b\x08"):
        return Content.GZIP | Content.NOT_TEXT
    if re.match(rb"\x78[\x01\x5e\x9c\xda].{6}", value, re.DOTALL):  # The second byte gives the compression level.
        return Content.ZLIB | Content.NOT_TEXT
    # A serialised TensorProto starts with its dtype field, followed by its shape field.
    if re.match(rb"\x08[\x01-\x21]\x12.", value, re.DOTALL):
        return Content.TENSOR | Content.NOT_TEXT
    return Content.BINARY | Content.NOT_TEXT


def _varint_size(number: int) -> int:
    return max(1, ((number % 2**64).bit_length() + 6) // 7)


def _encoded_size(feature: Feature) -> int:
    if feature.kind == BYTES:
        return sum(1 + _varint_size(len(value)) + len(value) for value in feature.values)
    return 4 * len(feature.values) if feature.kind == FLOAT else sum(map(_varint_size, feature.values))


def _delimited_size(size: int) -> int:
    """Return the encoded size of a length-delimited field whose contents take `size` bytes."""
    return 1 + _varint_size(size) + size


def _stored_size(feature: Feature) -> int:
    """Return the encoded size of a field that holds this Feature, in protobuf's usual encoding."""
    size = _encoded_size(feature)
    if feature.kind != BYTES and feature.values:
        size = _delimited_size(size)
    return _delimited_size(_delimited_size(size) if feature.kind else 0)


def _stored_sizes(record: Record) -> Iterator[tuple[tuple[str, bool, int], int]]:
    """Yield (name, is a feature list, kind) and a size in bytes, for each part of a record's map entries.

    A feature list's name, and the tags around its steps, count towards the list's first kind.
    """

    def entry_size(name: str, value_size: int) -> int:
        return _delimited_size(_delimited_size(len(name.encode())) + value_size)

    for name, feature in record.features.items():
        yield (name, False, feature.kind), entry_size(name, _stored_size(feature))
    for name, steps in record.lists.items():
        kind, steps_size = list_kind(steps), sum(map(_stored_size, steps))
        yield (name, True, kind), entry_size(name, _delimited_size(steps_size)) - steps_size
        for step in steps:
            yield (name, True, step.kind or kind), _stored_size(step)


def _all_features(record: Record) -> Iterator[tuple[str, bool, int, Feature]]:
    """Yield (name, is a feature list, number of steps, Feature) for each feature and each step of a record.

    A feature list with no steps yields one empty Feature, so that its name is still counted.
    """
    for name, feature in record.features.items():
        yield name, False, 0, feature
    for name, steps in record.lists.items():
        kind = list_kind(steps)
        for step in steps or [Feature()]:
            yield name, True, len(steps), step if step.kind else Feature(kind)


def feature_stats(frames: Rows, expected: int) -> tuple[list[FeatureStats], int]:
    """Summarise the features of the records. Return a list of `FeatureStats` and the number of SequenceExamples.

    Each combination of name and kind gets its own entry, and feature lists are counted apart from plain features. In a
    feature list, a step that has no kind counts as an empty step of the list's kind.
    """
    groups: dict[tuple[str, bool, int], list[tuple[int, int, Feature]]] = {}
    stored: Counter[tuple[str, bool, int]] = Counter()
    sequences = 0
    for row, record in enumerate(read_all(frames, expected)):
        if record.type == Payload.SEQUENCE:
            sequences += 1
        for name, is_list, steps, feature in _all_features(record):
            groups.setdefault((name, is_list, feature.kind), []).append((row, steps, feature))
        for key, size in _stored_sizes(record):
            stored[key] += size
    all_stats = []
    for key, occurrences in groups.items():
        rows, step_counts, features = zip(*occurrences, strict=True)
        counts = [len(feature.values) for feature in features]
        contents = 0
        for value in (value for feature in features if feature.kind == BYTES for value in feature.values):
            contents |= _content_flags(value)
        sizes = (sum(counts), sum(map(_encoded_size, features)), min(counts), max(counts))
        all_stats.append(
            FeatureStats(
                *key, rows[0], len(set(rows)), *sizes, min(step_counts), max(step_counts), contents, stored[key]
            )
        )
    return all_stats, sequences


def _offsets(lengths: Iterable[int]) -> memoryview:
    return ints(accumulate(lengths, initial=0))


def _column(name: str, is_list: bool, kind: int, rows: dict[int, list[Feature]]) -> Column:
    """Build the `Column` of one name and kind. Steps of any other kind become empty steps.

    `rows` maps a record's index to its steps or, for a plain feature, to a list of that one feature.
    """
    features = [feature if feature.kind == kind else Feature() for steps in rows.values() for feature in steps]
    values = [value for feature in features for value in feature.values]
    if kind == BYTES:
        packed = b"".join(values)
    else:
        packed = struct.pack(f"<{len(values)}{'I' if kind == FLOAT else 'q'}", *values)
    return Column(
        name,
        kind,
        ints(rows),
        _offsets(len(feature.values) for feature in features),
        packed,
        _offsets(map(len, values)) if kind == BYTES else None,
        _offsets(map(len, rows.values())) if is_list else None,
        bytes(feature.kind != NONE for feature in features) if is_list else None,
    )


def decode(frames: Rows, expected: int, names: Iterable[str] | None) -> list[Column]:
    """Parse records into columns of values, for the features in `names`, or for all features if `names` is None.

    Each combination of name and kind gets its own `Column`, and feature lists are kept apart from plain features.
    """
    wanted = None if names is None else set(names)
    groups: dict[tuple[str, bool, int], dict[int, list[Feature]]] = {}
    for row, record in enumerate(read_all(frames, expected)):
        for name, feature in record.features.items():
            groups.setdefault((name, False, feature.kind), {})[row] = [feature]
        for name, steps in record.lists.items():
            for kind in sorted({step.kind for step in steps} - {NONE}) or [NONE]:
                groups.setdefault((name, True, kind), {})[row] = steps
    return [_column(*key, rows) for key, rows in groups.items() if wanted is None or key[0] in wanted]


def decode_frame(frame: Buffer, expected: int, wanted: Iterable[tuple[str, int]]) -> list[Any]:
    """Parse one record, and return the values of each feature in `wanted`, which holds pairs of name and kind.

    The values are a bytearray of int64 or float32, or a list of bytes. They are None if the record has no such feature
    of that kind. Feature lists are left out. For one record, the C++ version is much faster than `decode`.
    """
    columns = decode(Rows.of([bytes(frame)]), expected, None)
    found: dict[tuple[str, int], Any] = {
        (c.name, c.kind): list(Rows(c.values, c.ends)) if c.kind == BYTES else bytearray(c.values)
        for c in columns
        if c.kind and c.steps is None
    }
    return [found.get(pair) for pair in wanted]


def feature_stats_and_decode(frames: Rows, expected: int) -> tuple[tuple[list[FeatureStats], int], list[Column]]:
    """Return the results of both `feature_stats` and `decode`. The C++ version parses each record only once."""
    return feature_stats(frames, expected), decode(frames, expected, None)


def _sortable_bytes(kind: int, value: int | bytes) -> bytes:
    """Encode one value as bytes whose byte order is the order of the values. A float is given as its bit pattern."""
    if isinstance(value, bytes):
        return value.replace(b"\0", b"\0\1") + b"\0\0"
    if kind == INT64:
        return (value + 2**63).to_bytes(8)
    magnitude = value & 0x7FFFFFFF
    if magnitude > 0x7F800000:  # All NaNs get the same key.
        bits = 0x7FC00000
    elif magnitude == 0:  # So do 0.0 and -0.0.
        bits = 0
    else:
        bits = value
    return (bits ^ 0xFFFFFFFF if bits >> 31 else bits | 1 << 31).to_bytes(4)


def keys(frames: Rows, expected: int, name: str, descending: bool) -> tuple[Rows, list[int]]:
    """Make a sort key for each record from the feature `name`. Comparing keys as bytes compares the values.

    Return the keys, and a list that gives for each kind the first record with values of that kind, or -1.

    For each value, a key holds the kind as one byte and then the value in an order-preserving encoding. The key ends
    with 0x00, and `descending` inverts all its bits. A record with no values counts as kind NONE and gets the key 0xff,
    which sorts last in both directions.

    `split --by` hashes these keys, so changing the encoding would change users' splits.
    """
    result, first_rows = [], [-1] * 4
    inversion = 0xFF if descending else 0
    for row, record in enumerate(read_all(frames, expected)):
        features = [record.features[name]] if name in record.features else record.lists.get(name, [])
        for kind in [feature.kind for feature in features if feature.values] or [NONE]:
            if first_rows[kind] < 0:
                first_rows[kind] = row
        key = b"".join(bytes([f.kind]) + _sortable_bytes(f.kind, value) for f in features for value in f.values)
        result.append(bytes(byte ^ inversion for byte in key + b"\0") if key else b"\xff")
    return Rows.of(result), first_rows
