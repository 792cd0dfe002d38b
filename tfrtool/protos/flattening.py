"""Turns protobuf messages into columns named `a/b`, one field at a time for all the messages of a chunk.

A field becomes a feature that is named by its path. The fields of a repeated message become feature lists with a step
for each item, so that values of the same item stay together even if an item lacks a field or has several values in it.

A step is one flat list, so the items of a repeated message inside it lie end to end. Such items are called *packed*.
To keep their lists aligned, each gives exactly one value for each field: the field's default if it is unset, and for a
repeated field its number of items, in a feature of its own.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.features.narrowing import TOO_LARGE_FOR_INT64, NumberError, Rounding
from tfrtool.features.ragged import offsets_of, positions_in
from tfrtool.kernel.values import BYTES, FLOAT, INT64, Column, KernelError, Payload, Rows, int64s
from tfrtool.protos.fields import LENGTHS, dtype_of, is_example, is_map, is_repeated, named_fields, oneof_names
from tfrtool.protos.parsing import Fields, MessageError, Values, picked, sizes_of, stored_dtype
from tfrtool.types.feature_type import Types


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
        """The places at ascending indexes, none of which comes twice."""
        if len(indexes) == len(self.rows):
            return self
        return Places(self.rows[indexes], self.lists[indexes], self.is_packed[indexes], self.step_rows)

    def repeat(self, counts: Any) -> Places:
        return Places(
            self.rows.repeat(counts), self.lists.repeat(counts), self.is_packed.repeat(counts), self.step_rows
        )

    def with_packed_neighbours(self, indexes: Any) -> Any:
        """These ascending indexes, and those of all packed items in the same records, in ascending order."""
        if len(indexes) == len(self.rows):
            return indexes
        neighbours = _positions_of(_distinct(self.rows[indexes]), self.rows)[0]
        is_kept = self.is_packed[neighbours]
        if not is_kept.all():
            is_kept[neighbours.searchsorted(indexes)] = True
        return neighbours[is_kept]


class _Part(NamedTuple):
    """The values that one field gave to a feature."""

    values: Any  # An array of numbers, or `Rows` of bytes.
    places: Places
    offsets: Any  # The index of each place's first value and then the end, or None if each place has one value.


def _distinct(ascending: Any) -> Any:
    is_first = np.ones(len(ascending), bool)
    np.not_equal(ascending[1:], ascending[:-1], out=is_first[1:])
    return ascending[is_first]


def _counts_before(wanted: Any, ascending: Any) -> Any:
    """`ascending.searchsorted(wanted)`. Counting is faster than searching unless few numbers are wanted."""
    if not len(wanted) or 16 * len(wanted) < max(len(ascending), ascending[-1], wanted[-1]):
        return ascending.searchsorted(wanted)
    return offsets_of(np.bincount(ascending, minlength=wanted[-1]))[wanted]


def _positions_of(wanted: Any, rows: Any) -> tuple[Any, Any]:
    """The positions in `rows` that hold one of `wanted`, and how many hold each. Both arrays must be sorted."""
    starts = _counts_before(wanted, rows)
    counts = _counts_before(wanted + 1, rows) - starts
    return positions_in(starts, counts), counts


def _texts(texts: list[str], picks: Any) -> Rows:
    return kernel.gather([Rows.of(text.encode() for text in texts)], picks)


def _key_text(field: Any, key: bytes) -> str:
    """A map's key, as it is written in a feature's name."""
    if (dtype := dtype_of(field)) == "text":
        return key.decode(errors="backslashreplace")
    return str(np.frombuffer(key, stored_dtype(field)).astype(dtype)[0])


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
        self._parts: dict[tuple[str, int], list[_Part]] = defaultdict(list)  # By name and kind.
        # The inner messages that are still to be split. With recursion, every level would keep its copy of their bytes.
        self._waiting: deque[tuple[str, Any, Rows, Places]] = deque()

    def wants(self, name: str) -> bool:
        return self._wanted_paths is None or name in self._wanted_paths

    def add_messages(self, prefix: str, descriptor: Any, payloads: Rows, places: Places) -> None:
        """Add the fields of valid messages of one type, with `prefix` before their names."""
        self._waiting.append((prefix, descriptor, payloads, places))
        self._add_waiting()

    def add_fields(self, fields: Fields, places: Places, left_out: Collection[str]) -> None:
        """Like `add_messages`, for messages that are already split, and without the fields in `left_out`."""
        self._add_fields("", fields, places, left_out)
        self._add_waiting()

    def _add_waiting(self) -> None:
        while self._waiting:
            prefix, descriptor, payloads, places = self._waiting.popleft()
            if is_example(descriptor):
                self._add_examples(prefix, payloads, places)
            else:
                self._add_fields(prefix, Fields(descriptor, payloads), places, ())

    def _add_fields(self, prefix: str, fields: Fields, places: Places, left_out: Collection[str]) -> None:
        packed = np.flatnonzero(places.is_packed)
        for oneof in oneof_names(fields.descriptor):
            if len(packed) and self.wants(prefix + oneof):
                members = [field.name for field in fields.descriptor.oneofs_by_name[oneof].fields]
                picks = np.full(fields.count, len(members))
                for number, member in enumerate(members):
                    picks[fields[member].owners] = number
                self.add(prefix + oneof, _texts([*members, ""], picks[packed]), places.take(packed))
        for own_name, field in named_fields(fields.descriptor).items():
            name = prefix + own_name
            if own_name in left_out or not self.wants(name):
                continue
            if field.message_type or is_repeated(field):
                if own_name in fields.present:
                    self._add_present(name, fields[own_name], places)
            elif len(packed) or own_name in fields.present or not field.has_presence:
                is_kept = fields.has(own_name) | places.is_packed if field.has_presence else np.ones(fields.count, bool)
                self._add_single(name, fields[own_name], np.flatnonzero(is_kept), places)

    def _add_present(self, name: str, values: Values, places: Places) -> None:
        """Add a message or a repeated field to just the records that have it, or a recursive type would never end."""
        if is_map(values.field):
            self._add_map(name, values, places)
        elif is_repeated(values.field):
            self._add_repeated(name, values, places)
        else:
            self._add_single(name, values, places.with_packed_neighbours(values.owners), places)

    def _add_single(self, name: str, values: Values, kept: Any, places: Places) -> None:
        self._add_values(name, values.field, _Part(values.with_defaults(kept), places.take(kept), None))

    def _add_repeated(self, name: str, values: Values, places: Places) -> None:
        self._add_lengths(name, values.owners, values.counts, places)
        inner = places.take(values.owners)
        if not values.field.message_type:
            self._add_values(name, values.field, _Part(values.items, inner, values.offsets))
            return
        inner = inner.repeat(values.counts)
        if places.step_rows is None:
            inner = Places.as_steps(inner.rows)
        else:
            inner = inner._replace(is_packed=np.ones(len(inner.rows), bool))
        self._waiting.append((f"{name}/", values.field.message_type, values.items, inner))

    def _add_lengths(self, name: str, owners: Any, lengths: Any, places: Places) -> None:
        """Add how many items each packed message has in a repeated field. `owners` are the messages that have any."""
        if places.step_rows is None and not places.is_packed.any():
            return
        kept = places.with_packed_neighbours(owners)
        counts = np.zeros(len(kept), np.int64)
        counts[_counts_before(owners, kept)] = lengths
        is_packed = places.is_packed[kept]
        self.add(name + LENGTHS, counts[is_packed], places.take(kept[is_packed]))

    def _add_map(self, name: str, values: Values, places: Places) -> None:
        entries, entry_owners = Fields(values.field.message_type, values.items), values.item_owners
        keys, items = entries.each("key"), entries.each("value")
        codes, firsts = map(int64s, kernel.distinct(keys))
        known = np.flatnonzero(~entries.has_unknown)  # Protobuf treats any other entry as an unknown field.
        by_key = known[codes[known].argsort(kind="stable")]
        bounds = codes[by_key].searchsorted(np.arange(len(firsts) + 1))
        for first, (start, end) in zip(firsts, pairwise(bounds), strict=True):
            entry_name = f"{name}/{_key_text(entries['key'].field, keys[first])}"
            if start < end and self.wants(entry_name):
                owners = entry_owners[by_key[start:end]]
                is_last = np.append(owners[1:] != owners[:-1], True)  # A key's last entry in a message wins.
                of_key = picked(items, by_key[start:end][is_last])
                offsets = np.arange(len(of_key) + 1)
                entry = Values(entries["value"].field, owners[is_last], offsets, of_key)
                self._add_single(entry_name, entry, places.with_packed_neighbours(entry.owners), places)

    def _add_examples(self, prefix: str, examples: Rows, places: Places) -> None:
        """Add the Examples' features under their own names, without the path of the fields that hold them."""
        try:
            columns = kernel.decode(kernel.frame(examples), Payload.EXAMPLE, None)
        except KernelError as error:
            raise MessageError(int(places.rows[error.row]), "it holds an Example that is not valid") from None
        rows_by_name: dict[str, Any] = {}
        for column in columns:
            name, has_values = prefix + column.name, column.lengths > 0
            if not (self.wants(name) and has_values.any()):
                continue
            owners, lengths = column.row_array[has_values], column.lengths[has_values]
            if name in rows_by_name and len(clashes := np.intersect1d(rows_by_name[name], places.rows[owners])):
                raise MessageError(int(clashes[0]), f"{name!r} has values of different kinds")
            rows_by_name[name] = np.append(rows_by_name.get(name, owners[:0]), places.rows[owners])
            self._add_lengths(name, owners, lengths, places)
            values = Rows(column.values, column.ends) if column.kind == BYTES else column.value_array
            self.add(name, values, places.take(owners), offsets_of(lengths))

    def _add_values(self, name: str, field: Any, part: _Part) -> None:
        values, places, offsets = part
        if field.message_type:
            self._waiting.append((f"{name}/", field.message_type, values, places))
            return
        if field.enum_type and not (name in self._types and self._types[name].classes):
            picks, firsts = map(int64s, kernel.distinct(values))
            known, numbers = field.enum_type.values_by_number, values.array("int64")[firsts].tolist()
            values = _texts([known[n].name if n in known else str(n) for n in numbers], picks)
        elif dtype_of(field) == "uint64":
            values = values.array("int64")
            if name not in self._types and (values < 0).any():
                raise MessageError(_row_of((values < 0).argmax(), part), TOO_LARGE_FOR_INT64.format(name=name))
        elif values.width:
            values = values.array(stored_dtype(field))
        self.add(name, values, places, offsets)

    def add(self, name: str, values: Any, places: Places, offsets: Any = None) -> None:
        """Add values to a feature: an array of int64 or of floats, or `Rows` of bytes.

        Each place takes one value, unless `offsets` divide the values among the places.
        """
        if len(values):
            kind = BYTES if isinstance(values, Rows) else FLOAT if values.dtype.kind == "f" else INT64
            self._parts[name, kind].append(_Part(values, places, offsets))

    def remove_empty_bytes(self) -> None:
        """Take out all empty bytes values that have been added so far. Each must have a place of its own."""
        for name, kind in [key for key in self._parts if key[1] == BYTES]:
            for values, places, _ in self._parts.pop((name, kind)):
                kept = np.flatnonzero(sizes_of(values))
                self.add(name, picked(values, kept), places.take(kept))

    def columns(self) -> list[Column]:
        """A column for each feature. A record in which a feature has no value lacks that feature."""
        return [self._column(name, kind, _joined(name, parts)) for (name, kind), parts in self._parts.items()]

    def _column(self, name: str, kind: int, part: _Part) -> Column:
        values, places = part.values, part.places
        rows = lists = _distinct(places.rows)
        steps = None
        if places.step_rows is not None:
            lists, step_counts = _positions_of(rows, places.step_rows)
            steps = offsets_of(step_counts)
        offsets = np.append(_counts_before(lists, places.lists), len(places.lists))
        if part.offsets is not None:
            offsets = part.offsets[offsets]
        if name in self._types and self._types[name].encoding:
            data = values.astype("<f8", copy=False).view(np.uint8)
            if steps is None:
                return Column(name, BYTES, rows, offsets, data, 8 * np.arange(len(values) + 1))
            # A step of an encoded feature list is one bytes value, however many numbers it has.
            return Column(name, BYTES, rows, np.arange(len(offsets)), data, 8 * offsets, steps)
        if kind == BYTES:
            return Column(name, kind, rows, offsets, values.data, values.offsets, steps)
        if kind == FLOAT:
            values = self._as_float32(name, part)
        return Column(name, kind, rows, offsets, values, None, steps)

    def _as_float32(self, name: str, part: _Part) -> Any:
        try:
            self._rounding.check_array(name, part.values)
        except NumberError as loss:
            raise NumberError(_row_of(loss.row, part), loss.message) from None
        with np.errstate(over="ignore", invalid="ignore"):
            return part.values.astype(np.float32, copy=False)


def _row_of(index: int, part: _Part) -> int:
    """The record of one of a part's values."""
    return int(part.places.rows[index if part.offsets is None else part.offsets.searchsorted(index, "right") - 1])


def _joined(name: str, parts: list[_Part]) -> _Part:
    """Merge the values that several fields gave to one feature, in the order of their lists."""
    if len(parts) == 1:
        return parts[0]
    step_rows = parts[0].places.step_rows
    for _, places, _ in parts:
        if places.step_rows is not step_rows:  # A map's key with a slash in it can spell another field's path.
            raise MessageError(int(places.rows[0]), f"two fields would be named {name!r}")
    all_places = [places if offsets is None else places.repeat(np.diff(offsets)) for _, places, offsets in parts]
    rows = np.concatenate([places.rows for places in all_places])
    lists = np.concatenate([places.lists for places in all_places])
    order, all_values = lists.argsort(kind="stable"), [part.values for part in parts]
    values: Any
    if isinstance(all_values[0], Rows):
        indexes = int64s(kernel.all_indexes(np.array([len(values) for values in all_values])))
        values = kernel.gather(all_values, indexes[order])
    else:
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN would warn.
            values = np.concatenate(all_values)[order]
    return _Part(values, Places(rows[order], lists[order], np.zeros(len(rows), bool), step_rows), None)
