"""Splits each record into several: one for each item of some of its lists."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from tfrtool.kernel.reference.frames import framed
from tfrtool.kernel.reference.wire import Feature, Record, read_all, write
from tfrtool.kernel.values import INT64, ItemLayout, KernelError, Payload, Rows, ints


def _cut(record: Record, layout: ItemLayout, lengths: list[Feature] | None, row: int) -> list[Feature]:
    """Cut one feature's values into items. `lengths` has the items of the feature that `layout.lengths` refers to."""
    feature = record.features.get(layout.name, Feature())
    if layout.lengths < 0:
        if len(feature.values) % layout.width:
            raise KernelError("partial-item", row, layout.name)
        sizes = [layout.width] * (len(feature.values) // layout.width)
    elif lengths is None:
        if feature.kind:
            raise KernelError("bad-row-lengths", row, layout.name)
        sizes = []
    else:
        if any(item.kind != INT64 or length < 0 for item in lengths for length in item.values):
            raise KernelError("bad-row-lengths", row, layout.name)
        sizes = [sum(item.values) * layout.width for item in lengths]
        if sum(sizes) != len(feature.values):
            raise KernelError("bad-row-lengths", row, layout.name)
    return [Feature(feature.kind, feature.values[a:b]) for a, b in pairwise(accumulate(sizes, initial=0))]


def _items(record: Record, name: str, layouts: Sequence[ItemLayout], row: int) -> list[Record]:
    """Return a record for each item of one record."""

    def is_exploded(other: str) -> bool:
        return other == name or other.startswith(name + "/")

    present = {other for other, feature in record.features.items() if feature.kind}
    plain = {other for other in present if is_exploded(other)} - {layout.name for layout in layouts}
    cuts: dict[int, list[Feature]] = {}
    exploded: list[tuple[str | None, list[Feature]]] = []
    kept = dict(record.features)
    for index, layout in enumerate([*layouts, *(ItemLayout(other, other) for other in plain)]):
        items = _cut(record, layout, cuts.get(layout.lengths), row)
        if layout.name in present:
            cuts[index] = items
            exploded.append((layout.new_name, items))
            del kept[layout.name]
    exploded += [(other, steps) for other, steps in record.lists.items() if is_exploded(other)]
    kept_lists = {other: steps for other, steps in record.lists.items() if not is_exploded(other)}

    counts = {len(items) for _, items in exploded}
    if len(counts) > 1:
        raise KernelError("uneven-items", row)
    named = [(new_name, items) for new_name, items in exploded if new_name is not None]
    taken = set(kept)
    for new_name, _ in named:
        if new_name in taken:
            raise KernelError("name-clash", row, new_name)
        taken.add(new_name)

    message_type = Payload.SEQUENCE if kept_lists else Payload.EXAMPLE
    return [
        Record(message_type, kept | {new_name: items[at] for new_name, items in named if items[at].kind}, kept_lists)
        for at in range(max(counts, default=0))
    ]


def explode(
    frames: Rows, expected: int, name: str, layouts: Sequence[ItemLayout], first_item: int, byte_limit: int, lossy: bool
) -> tuple[Rows, memoryview, memoryview]:
    """Split each record into one record for each item of the exploded features. Its other features are repeated.

    The exploded features are the one called `name`, those whose names start with `name` and a slash, and those in
    `layouts`. An item is one value, unless the feature's layout says otherwise. An item of a feature list is a step,
    which becomes a plain feature. A result is a SequenceExample if it still has a feature list, and else an Example.

    Return the new frames, and for each frame the index of its input record and its item number. `first_item` and
    `byte_limit` bound the output as `first_step` and `byte_limit` do in `unstack`.

    Raise KernelError if a feature's values don't fit its layout, if a record's exploded features differ in their number
    of items, or if two features would get the same name. A feature that is missing, or has no kind, is not exploded.
    """

    def records() -> Iterator[tuple[bytes, int, int]]:
        for row, record in enumerate(read_all(frames, expected, lossy=lossy)):
            items = _items(record, name, layouts, row)
            for at in range(0 if row else first_item, len(items) if byte_limit else 0):
                yield framed(write(items[at]), row), row, at

    results, size = [], 0
    for result in records():
        results.append(result)
        size += len(result[0])
        if size >= byte_limit:
            break
    return Rows.of(r[0] for r in results), ints(r[1] for r in results), ints(r[2] for r in results)
