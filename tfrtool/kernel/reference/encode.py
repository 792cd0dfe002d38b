"""Records made from other records and from columns.

Unless `lossy` is set, these functions refuse a record with unknown fields, which they would drop.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import Any

from tfrtool.kernel.reference.frames import framed
from tfrtool.kernel.reference.rows import numbers
from tfrtool.kernel.reference.wire import Feature, Record, read, read_all, write
from tfrtool.kernel.values import BYTES, FLOAT, HEADER, NONE, Buffer, Column, KernelError, Payload, Rows, Trait, ints


def _entries(column: Column) -> Iterator[tuple[int, Any]]:
    """Each row, with its Feature or its list of steps."""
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
    """Write records anew, with the columns added. Also returns the names that the records had.

    `renames` gives a name its new one, or None to drop it. `keep_rest` says whether other names stay.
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
    """Records in one encoding for each content. Raw ones, and those with unknown fields, stay as they are."""
    result = []
    for row, frame in enumerate(frames):
        record = read(frame[HEADER:-4], expected)
        is_known = record.type != Payload.RAW and not record.traits & Trait.UNKNOWN
        record.type = Payload.EXAMPLE
        result.append(framed(write(record) if is_known else record.payload, row))
    return Rows.of(result)


def stack(
    frames: Rows, expected: int, groups: Buffer, context: Collection[str], flat: bool, lossy: bool
) -> tuple[Rows, list[str]]:
    """Make one record of each group, whose offsets are `groups`. Also returns the names that the members had.

    It is a SequenceExample with a step a member or, if `flat`, an Example with the values joined. The
    `context` features come from the first member alone.
    """
    result: list[bytes] = []
    seen: set[str] = set()
    for start, end in pairwise(numbers(groups)):
        joined = Record(Payload.EXAMPLE if flat else Payload.SEQUENCE)
        kinds: dict[str, tuple[int, int]] = {}
        for row in range(start, end):
            try:
                (record,) = read_all(frames.slice(row, row + 1), expected, lossy=lossy)
            except KernelError as kernel_error:
                raise KernelError(kernel_error.reason, row) from None
            if record.lists:
                raise KernelError("nested", row)
            seen.update(record.features)
            for name, feature in record.features.items():
                if name in context:
                    if row == start:
                        joined.features[name] = feature
                    continue
                if feature.kind and kinds.setdefault(name, (feature.kind, row))[0] != feature.kind:
                    raise KernelError("kind-clash", row, name, kinds[name][1])
                if name not in joined.lists:
                    joined.lists[name] = [Feature()] * (end - start)
                joined.lists[name][row - start] = feature
        while flat and joined.lists:
            name, steps = joined.lists.popitem()
            values = tuple(value for step in steps for value in step.values)
            joined.features[name] = Feature(kinds.get(name, (NONE,))[0], values)
        result.append(framed(write(joined), start))
    return Rows.of(result), list(seen)


def unstack(
    frames: Rows, expected: int, first_step: int, enough: int, lossy: bool
) -> tuple[Rows, memoryview, memoryview]:
    """An Example for each step of SequenceExamples, with the context; and the row and step that each came from.

    It starts at `first_step` of the first row, and stops once it has written `enough` bytes. With 0, it
    only checks the records.
    """

    def examples() -> Iterator[tuple[bytes, int, int]]:
        for row, record in enumerate(read_all(frames, expected, lossy=lossy)):
            if record.type != Payload.SEQUENCE:
                raise KernelError("not-sequence", row)
            for name in record.lists:
                if name in record.features:
                    raise KernelError("name-clash", row, name)
            count = max(map(len, record.lists.values()), default=0) if enough else 0
            for step in range(0 if row else first_step, count):
                present = {n: s[step] for n, s in record.lists.items() if step < len(s) and s[step].kind}
                yield framed(write(Record(Payload.EXAMPLE, record.features | present)), row), row, step

    made = []
    for example in examples():
        made.append(example)
        if (enough := enough - len(example[0])) <= 0:
            break
    return Rows.of(e[0] for e in made), ints(e[1] for e in made), ints(e[2] for e in made)
