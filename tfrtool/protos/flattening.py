"""Turns protobuf messages into columns named `a/b`, one field at a time for all the messages of a chunk.

A field becomes a feature that is named by its path. The fields of a repeated message become feature lists with a step
for each item, so that values of the same item stay together even if an item lacks a field or has several values in it.

A step is one flat list, so the items of a repeated message inside it lie end to end. Such items are called *packed*.
To keep their lists aligned, each gives exactly one value for each field: the field's default if it is unset, and for a
repeated field its number of items, in a feature of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import accumulate, chain
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message_factory import GetMessageClass

from tfrtool import kernel
from tfrtool.features.narrowing import TOO_LARGE_FOR_INT64, NumberError, Rounding
from tfrtool.features.ragged import offsets_of, positions_in
from tfrtool.kernel.values import BYTES, FLOAT, INT64, Column, Payload, Rows
from tfrtool.protos.fields import LENGTHS, dtype_of, is_example, is_map, is_repeated, named_fields, oneof_names
from tfrtool.types.feature_type import Types

_KINDS = {"O": BYTES, "f": FLOAT, "i": INT64}  # By NumPy's letter for a dtype.


class MessageError(Exception):
    """A message that can't be parsed or flattened, and may be skipped. `row` is the number of its record."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(row, message)
        self.row, self.message = row, message


def objects(items: Iterable[Any]) -> Any:
    return np.fromiter(items, object)


class Places(NamedTuple):
    """Where each of a series of messages, or of values, belongs in the output. The series is in the output's order."""

    rows: Any  # Its record.
    lists: Any  # The list that takes its values: the number of its step in the chunk, or else its record again.
    is_packed: Any  # Whether it is one of several items whose values lie end to end in that list.
    step_rows: Any = None  # In feature lists, the record of every step, also of those that are not in the series.

    @classmethod
    def in_records(cls, rows: Any) -> Places:
        return cls(rows, rows, np.zeros(len(rows), bool))

    @classmethod
    def as_steps(cls, rows: Any) -> Places:
        """The places of items that are a step each."""
        return cls(rows, np.arange(len(rows)), np.zeros(len(rows), bool), rows)

    def take(self, indexes: Any) -> Places:
        return Places(self.rows[indexes], self.lists[indexes], self.is_packed[indexes], self.step_rows)

    def repeat(self, counts: Any) -> Places:
        return self.take(np.arange(len(counts)).repeat(counts))

    def with_packed_neighbours(self, indexes: Any) -> Any:
        """These indexes, and those of all packed items in the same records, in ascending order."""
        neighbours = _positions_of(np.unique(self.rows[indexes]), self.rows)[0]
        return np.union1d(indexes, neighbours[self.is_packed[neighbours]])


def _positions_of(wanted: Any, rows: Any) -> tuple[Any, Any]:
    """The positions in `rows` that hold one of `wanted`, and how many hold each. Both arrays must be sorted."""
    starts = rows.searchsorted(wanted)
    counts = rows.searchsorted(wanted, "right") - starts
    return positions_in(starts, counts), counts


def _as_bytes(texts: Iterable[str | bytes]) -> Any:
    """Protobuf gives a proto2 string as bytes if it is not UTF-8, and otherwise as text."""
    return objects(text.encode() if isinstance(text, str) else text for text in texts)


def _read(messages: Any, field: Any) -> Iterable[Any]:
    """The value of a field in each message, which is its default where it is unset."""
    if field.is_extension:
        return map(itemgetter(field), map(attrgetter("Extensions"), messages))
    return map(attrgetter(field.name), messages)


def is_set(messages: Any, field: Any) -> Any:
    """A mask of the messages that have a field that is not repeated. One that can't be unset is in all of them."""
    if not field.has_presence:
        return np.ones(len(messages), bool)
    test = methodcaller("HasExtension", field) if field.is_extension else methodcaller("HasField", field.name)
    return np.fromiter(map(test, messages), bool, len(messages))


class Flattener:
    """Collects the columns of a chunk's messages. Its methods raise MessageError or NumberError for a bad record.

    A field whose feature is in `types` is stored as that type says. Any other is stored so that it can be read without
    a type: an enum as its name, a double as a float32 if `rounding` allows that, and a uint64 only if it fits an int64.
    Given `wanted`, fields that lead to none of those features are not read.
    """

    def __init__(self, types: Types, rounding: Rounding, wanted: Collection[str] | None = None) -> None:
        self._types, self._rounding = types, rounding
        self._wanted_paths = None
        if wanted is not None:
            paths = (name.removesuffix(LENGTHS).split("/") for name in wanted)
            self._wanted_paths = {path for parts in paths for path in accumulate(parts, "{}/{}".format)}
        self._parts: dict[tuple[str, int], list[tuple[Any, Places]]] = defaultdict(list)  # By name and kind.

    def wants(self, name: str) -> bool:
        return self._wanted_paths is None or name in self._wanted_paths

    def add_messages(self, prefix: str, messages: Any, places: Places, left_out: Collection[str] = ()) -> None:
        """Add the fields of an object array of messages of one type, with `prefix` before their names."""
        if not len(messages):
            return
        descriptor = messages[0].DESCRIPTOR
        if is_example(descriptor):
            self._add_examples(prefix, messages, places)
            return
        packed = np.flatnonzero(places.is_packed)
        for oneof in oneof_names(descriptor):
            if self.wants(prefix + oneof):
                members = map(methodcaller("WhichOneof", oneof), messages[packed])
                self.add(prefix + oneof, _as_bytes(member or "" for member in members), places.take(packed))
        for own_name, field in named_fields(descriptor).items():
            name = prefix + own_name
            if own_name in left_out or not self.wants(name):
                continue
            if is_map(field):
                self._add_map(name, field, list(_read(messages, field)), places)
            elif is_repeated(field):
                self._add_repeated(name, field, list(_read(messages, field)), places)
            else:
                self._add_single(name, field, messages, places)

    def _add_single(self, name: str, field: Any, messages: Any, places: Places) -> None:
        has_field = is_set(messages, field)
        if field.message_type:  # Filling in a message that no item sets would never end for one that holds itself.
            kept = places.with_packed_neighbours(np.flatnonzero(has_field))
        else:
            kept = np.flatnonzero(has_field | places.is_packed)
        self._add_values(name, field, _read(messages[kept], field), places.take(kept))

    def _add_repeated(self, name: str, field: Any, lists: list[Any], places: Places) -> None:
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        self._add_lengths(name, np.flatnonzero(lengths), lengths[lengths > 0], places)
        inner = places.repeat(lengths)
        if field.message_type and places.step_rows is None:
            inner = Places.as_steps(inner.rows)
        elif field.message_type:
            inner = inner._replace(is_packed=np.ones(len(inner.rows), bool))
        self._add_values(name, field, chain.from_iterable(lists), inner)

    def _add_lengths(self, name: str, owners: Any, lengths: Any, places: Places) -> None:
        """Add how many items each packed message has in a repeated field. `owners` are the messages that have any."""
        kept = places.with_packed_neighbours(owners)
        counts = np.zeros(len(kept), np.int64)
        counts[kept.searchsorted(owners)] = lengths
        is_packed = places.is_packed[kept]
        self.add(name + LENGTHS, counts[is_packed], places.take(kept[is_packed]))

    def _add_map(self, name: str, field: Any, maps: list[Any], places: Places) -> None:
        value_field = field.message_type.fields_by_name["value"]
        default = GetMessageClass(value_field.message_type)() if value_field.message_type else value_field.default_value
        owners = defaultdict(list)  # For each key, the messages that have it.
        for owner, entries in enumerate(maps):
            for key in entries:
                owners[key].append(owner)
        for key, having in owners.items():
            if self.wants(f"{name}/{key}"):
                kept = places.with_packed_neighbours(np.array(having))
                values = [maps[owner].get(key, default) for owner in kept]
                self._add_values(f"{name}/{key}", value_field, values, places.take(kept))

    def _add_examples(self, prefix: str, examples: Any, places: Places) -> None:
        """Add the Examples' features under their own names, without the path of the fields that hold them."""
        frames = kernel.frame(Rows.of(map(methodcaller("SerializeToString"), examples)))
        rows_by_name: dict[str, Any] = {}
        for column in kernel.decode(frames, Payload.EXAMPLE, None):
            name, has_values = prefix + column.name, column.lengths > 0
            if not (self.wants(name) and has_values.any()):
                continue
            owners, lengths = column.row_array[has_values], column.lengths[has_values]
            earlier_rows = rows_by_name.get(name, owners[:0])
            if len(clashes := np.intersect1d(earlier_rows, places.rows[owners])):
                raise MessageError(int(clashes[0]), f"{name!r} has values of different kinds")
            rows_by_name[name] = np.append(earlier_rows, places.rows[owners])
            self._add_lengths(name, owners, lengths, places)
            is_bytes = column.kind == BYTES
            values = objects(kernel.to_bytes(Rows(column.values, column.ends))) if is_bytes else column.value_array
            self.add(name, values, places.take(owners.repeat(lengths)))

    def _add_values(self, name: str, field: Any, values: Iterable[Any], places: Places) -> None:
        if field.message_type:
            self.add_messages(f"{name}/", objects(values), places)
        elif field.enum_type and not (name in self._types and self._types[name].classes):
            numbers, picks = np.unique(np.fromiter(values, np.int64), return_inverse=True)
            known = field.enum_type.values_by_number
            self.add(name, _as_bytes(known[n].name if n in known else str(n) for n in numbers.tolist())[picks], places)
        elif (dtype := dtype_of(field)) == "text":
            self.add(name, _as_bytes(values), places)
        elif dtype == "uint64":
            numbers = np.fromiter(values, np.uint64).view(np.int64)
            if name not in self._types and (numbers < 0).any():
                raise MessageError(int(places.rows[(numbers < 0).argmax()]), TOO_LARGE_FOR_INT64.format(name=name))
            self.add(name, numbers, places)
        elif dtype == "bytes":
            self.add(name, objects(values), places)
        else:
            self.add(name, np.fromiter(values, dtype if "float" in dtype else np.int64), places)

    def add(self, name: str, values: Any, places: Places) -> None:
        """Add values to a feature: an array of int64, of floats, or of bytes objects."""
        if len(values):
            self._parts[name, _KINDS[values.dtype.kind]].append((values, places))

    def remove_empty_bytes(self) -> None:
        """Take out all empty bytes values that have been added so far."""
        for name, kind in [key for key in self._parts if key[1] == BYTES]:
            for values, places in self._parts.pop((name, kind)):
                kept = np.flatnonzero(values.astype(bool))
                self.add(name, values[kept], places.take(kept))

    def columns(self) -> list[Column]:
        """A column for each feature. A record in which a feature has no value lacks that feature."""
        return [self._column(name, kind, *_joined(name, parts)) for (name, kind), parts in self._parts.items()]

    def _column(self, name: str, kind: int, values: Any, places: Places) -> Column:
        rows = lists = np.unique(places.rows)
        steps = None
        if places.step_rows is not None:
            lists, step_counts = _positions_of(rows, places.step_rows)
            steps = offsets_of(step_counts)
        offsets = np.append(places.lists.searchsorted(lists), len(values))
        if name in self._types and self._types[name].encoding:
            data = values.astype("<f8").view(np.uint8)
            if steps is None:
                return Column(name, BYTES, rows, offsets, data, 8 * np.arange(len(values) + 1))
            # A step of an encoded feature list is one bytes value, however many numbers it has.
            return Column(name, BYTES, rows, np.arange(len(offsets)), data, 8 * offsets, steps)
        if kind == BYTES:
            joined = Rows.of(values)
            return Column(name, kind, rows, offsets, joined.data, joined.offsets, steps)
        if kind == FLOAT:
            values = self._as_float32(name, values, places)
        return Column(name, kind, rows, offsets, values, None, steps)

    def _as_float32(self, name: str, values: Any, places: Places) -> Any:
        try:
            self._rounding.check_array(name, values)
        except NumberError as loss:
            raise NumberError(int(places.rows[loss.row]), loss.message) from None
        with np.errstate(over="ignore"):
            return values.astype(np.float32)


def _joined(name: str, parts: list[tuple[Any, Places]]) -> tuple[Any, Places]:
    """Merge the values that several fields gave to one feature, in the order of their lists."""
    first = parts[0][1]
    if len(parts) == 1:
        return parts[0]
    for _, places in parts:
        if places.step_rows is not first.step_rows:  # A map's key with a slash in it can spell another field's path.
            raise MessageError(int(places.rows[0]), f"two fields would be named {name!r}")
    rows = np.concatenate([places.rows for _, places in parts])
    lists = np.concatenate([places.lists for _, places in parts])
    order = lists.argsort(kind="stable")
    merged = Places(rows, lists, np.zeros(len(rows), bool), first.step_rows)
    return np.concatenate([values for values, _ in parts])[order], merged.take(order)
