"""Writes new records from existing records and from columns of values.

Rewriting a record drops any protobuf fields that Example and SequenceExample don't define. The functions that take
`lossy` therefore raise KernelError for a record with such fields, unless `lossy` is true.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import Any

from tfrtool.kernel.reference.frames import framed
from tfrtool.kernel.reference.rows import numbers
from tfrtool.kernel.reference.wire import Feature, Record, read, read_all, write
from tfrtool.kernel.values import BYTES, FLOAT, HEADER, NONE, Buffer, Column, KernelError, Payload, Rows, Trait, ints


def _entries(column: Column) -> Iterator[tuple[int, Any]]:
    """Yield (record index, value) for each record in a column. The value is a Feature, or a feature list's steps."""
    values: list[Any]
    if column.kind == BYTES:
        values = list(Rows(column.values, column.ends))
    else:
        values = numbers(column.values, "I" if column.kind == FLOAT else "q")
    features = [Feature(column.kind, tuple(values[a:b])) for a, b in pairwise(numbers(column.offsets))]
    if column.step_has_kind is not None:
        features = [
            f if step_has_kind else Feature()
            for f, step_has_kind in zip(features, bytes(column.step_has_kind), strict=True)
        ]
    items = features if column.steps is None else [features[a:b] for a, b in pairwise(numbers(column.steps))]
    return zip(numbers(column.rows), items, strict=False)


def encode(
    frames: Rows, expected: int, renames: dict[str, str | None], keep_rest: bool, columns: Iterable[Column], lossy: bool
) -> tuple[Rows, list[str]]:
    """Rewrite records, renaming or dropping features and adding `columns` as new features.

    `renames` maps an old name to its new name, or to None to drop the feature. Features not in `renames` are kept only
    if `keep_rest` is true. Return the new frames, and all the feature names found in the input records. Raise
    KernelError if two features of a record would get the same name.
    """
    added: dict[int, list[tuple[bool, str, Any]]] = {}
    for column in columns:
        for row, item in _entries(column):
            added.setdefault(row, []).append((column.steps is not None, column.name, item))
    result: list[bytes] = []
    seen: set[str] = set()
    for row, record in enumerate(read_all(frames, expected, lossy=lossy)):
        seen.update(record.features, record.lists)
        kept = [
            (is_list, renames.get(name, name if keep_rest else None), item)
            for is_list, section in ((False, record.features), (True, record.lists))
            for name, item in section.items()
        ]
        new = Record(record.type)
        for is_list, name, item in kept + added.get(row, []):
            target: dict[str, Any] = new.lists if is_list else new.features
            if name in target:
                raise KernelError("name-clash", row, name)
            if name is not None:
                target[name] = item
        result.append(framed(write(new), row))
    return Rows.of(result), list(seen)


def canonical(frames: Rows, expected: int) -> Rows:
    """Re-encode records so that records with the same features and values have the same bytes.

    Records that are not an Example or SequenceExample, and records with unknown fields, are returned unchanged.
    """
    result = []
    for row, frame in enumerate(frames):
        record = read(frame[HEADER:-4], expected)
        is_known = record.type != Payload.RAW and not record.traits & Trait.UNKNOWN
        record.type = Payload.EXAMPLE  # So that `write` leaves out an empty `feature_lists` field.
        result.append(framed(write(record) if is_known else record.payload, row))
    return Rows.of(result)


def stack(
    frames: Rows, expected: int, groups: Buffer, context: Collection[str], flat: bool, lossy: bool
) -> tuple[Rows, list[str]]:
    """Merge each group of consecutive records into one record. `groups` holds the boundaries, as offsets.

    A group becomes a SequenceExample with one step for each of its records. If `flat` is true, the group becomes an
    Example with each feature's values concatenated. Features named in `context` are not merged: they are copied from
    the group's first record. Return the new frames, and all the feature names found in the input records.

    Raise KernelError if a record already has feature lists, or if a feature's kind differs within a group.
    """
    result: list[bytes] = []
    seen: set[str] = set()
    for start, end in pairwise(numbers(groups)):
        merged = Record(Payload.EXAMPLE if flat else Payload.SEQUENCE)
        kinds: dict[str, tuple[int, int]] = {}  # Each feature's kind, and the first record that gave it one.
        for row in range(start, end):
            try:
                (record,) = read_all(frames.slice(row, row + 1), expected, lossy=lossy)
            except KernelError as error:
                raise KernelError(error.reason, row) from None
            if record.lists:
                raise KernelError("nested", row)
            seen.update(record.features)
            for name, feature in record.features.items():
                if name in context:
                    if row == start:
                        merged.features[name] = feature
                    continue
                if feature.kind and kinds.setdefault(name, (feature.kind, row))[0] != feature.kind:
                    raise KernelError("kind-clash", row, name, kinds[name][1])
                if name not in merged.lists:
                    merged.lists[name] = [Feature()] * (end - start)
                merged.lists[name][row - start] = feature
        if flat:
            for name, steps in merged.lists.items():
                values = tuple(value for step in steps for value in step.values)
                merged.features[name] = Feature(kinds.get(name, (NONE,))[0], values)
            merged.lists.clear()
        result.append(framed(write(merged), start))
    return Rows.of(result), list(seen)


def unstack(
    frames: Rows, expected: int, first_step: int, byte_limit: int, lossy: bool
) -> tuple[Rows, memoryview, memoryview]:
    """Split SequenceExamples into one Example for each step. Each Example also gets the context features.

    Return the new frames, and for each frame the index of its input record and its step number.

    The output can be far larger than the input, so the function stops once it has written at least `byte_limit` bytes.
    To continue, pass the remaining records, with `first_step` as the step to start from in the first of them. A
    `byte_limit` of 0 writes nothing, and only checks that every record can be split.
    """

    def examples() -> Iterator[tuple[bytes, int, int]]:
        for row, record in enumerate(read_all(frames, expected, lossy=lossy)):
            if record.type != Payload.SEQUENCE:
                raise KernelError("not-sequence", row)
            for name in record.lists:
                if name in record.features:
                    raise KernelError("name-clash", row, name)
            count = max(map(len, record.lists.values()), default=0) if byte_limit else 0
            for step in range(0 if row else first_step, count):
                present = {n: s[step] for n, s in record.lists.items() if step < len(s) and s[step].kind}
                yield framed(write(Record(Payload.EXAMPLE, record.features | present)), row), row, step

    results = []
    for example in examples():
        results.append(example)
        if (byte_limit := byte_limit - len(example[0])) <= 0:
            break
    return Rows.of(e[0] for e in results), ints(e[1] for e in results), ints(e[2] for e in results)
