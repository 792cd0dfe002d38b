"""Reads TensorBoard events, many at once, both to show them and to flatten them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.features.ragged import offsets_of, positions_in, ranks_in
from tfrtool.kernel.messages import message_class
from tfrtool.kernel.values import Rows, Trait, int64s, uint8s
from tfrtool.protos.flattening import Flattener, Places
from tfrtool.protos.parsing import Fields, MessageError, Values, picked, sizes_of, stored_dtype, traits_of
from tfrtool.types.feature_type import DTYPES_BY_NUMBER
from tfrtool.types.tensors import from_stored, storage_of

MAIN_FEATURES = frozenset(["step", "tag", "scalar", "wall_time_us", "file_version"])
EVENT = message_class("Event", "events").DESCRIPTOR
_TENSOR = message_class("Tensor", "others").DESCRIPTOR


def event_traits(payloads: Rows) -> Any:
    """Like `traits_of`. A payload is also malformed unless it starts with a time between the years 2001 and 2286."""
    data, starts = uint8s(payloads.data), int64s(payloads.offsets)[:-1]
    rows = np.flatnonzero(sizes_of(payloads) >= 11)
    rows = rows[data[starts[rows]] == 9]  # The tag of `wall_time`.
    traits = np.full(len(payloads), Trait.MALFORMED, np.uint8)
    if len(rows):
        double_at_each_byte = np.ndarray(len(data) - 7, "<f8", data, strides=(1,))
        seconds = double_at_each_byte[starts[rows] + 1]
        rows = rows[(seconds > 1e9) & (seconds < 1e10)]
        traits[rows] = traits_of(EVENT, picked(payloads, rows))
    return traits


class Events:
    """Valid events and their summary values. `value_events` gives the position of each value's event."""

    def __init__(self, payloads: Rows) -> None:
        self.fields = Fields(EVENT, payloads)
        self.values, self.value_events = self.fields.inner("summary").listed("value")

    def simple_values(self) -> tuple[Any, Any]:
        """The positions of the values that are a plain float, and those floats."""
        simple = self.values["simple_value"]
        return simple.owners, simple.items.array("float32")


class Tensors:
    """The tensors of the summary values that have no plain float.

    `positions` gives the value that has each tensor, and `malformed` the values whose tensors can't be parsed.
    """

    def __init__(self, values: Fields) -> None:
        tensors = values["tensor"]
        is_malformed = traits_of(_TENSOR, tensors.items) == Trait.MALFORMED
        is_used = ~values.has("simple_value")[tensors.owners]
        kept = np.flatnonzero(is_used & ~is_malformed)
        self.positions, self.malformed = tensors.owners[kept], tensors.owners[is_used & is_malformed]
        self.fields = Fields(_TENSOR, picked(tensors.items, kept))

    def scalars(self) -> Iterator[tuple[Any, Any]]:
        """For each dtype, yield the indexes of the tensors that are a single number, and those numbers."""
        dims, dim_tensors = self.fields.inner("tensor_shape").listed("dim")
        dtypes = self.fields.numbers("dtype").copy()
        dtypes[dim_tensors[dims.numbers("size") != 1]] = 0  # No dtype has this number.
        contents = self.fields.each("tensor_content")
        sizes = sizes_of(contents)
        for number in np.unique(dtypes).tolist():
            dtype = DTYPES_BY_NUMBER.get(number)
            if dtype is None or dtype == "bytes" or dtype.startswith("complex"):
                continue
            field, stored = storage_of(dtype)
            listed, numbers = self.fields[field], np.zeros(len(dtypes), stored)
            numbers[listed.owners] = listed.items.array(stored_dtype(listed.field))[listed.offsets[:-1]]
            has_content = (dtypes == number) & (sizes == stored.itemsize)
            numbers[has_content] = picked(contents, np.flatnonzero(has_content)).array(stored)
            indexes = np.flatnonzero(has_content | (dtypes == number) & (sizes == 0))
            yield indexes, from_stored(numbers[indexes], dtype)


def _copy_events(fields: Fields, copies: Any) -> None:
    """Make each event's fields, none of which is repeated, appear as often as `copies` says."""
    starts = offsets_of(copies)
    if starts[-1] == fields.count:
        return
    fields.count = int(starts[-1])
    for name, (field, owners, _, items) in fields.present.items():
        copied = kernel.gather([items], np.arange(len(owners)).repeat(copies[owners]))
        new_owners = positions_in(starts[owners], copies[owners])
        fields.present[name] = Values(field, new_owners, np.arange(len(copied) + 1), copied)


def add_events(flattener: Flattener, events: Events, copies: Any, value_rows: Any) -> None:
    """Add each event to as many records as `copies` says, and the summary values to the records in `value_rows`.

    The time becomes `wall_time_us`, in microseconds, because a float32 would be wrong by up to a minute. Empty strings
    are left out, because TensorBoard treats them as unset. This uses up `events.fields`.
    """
    fields = events.fields
    fields.present.pop("summary", None)
    _copy_events(fields, copies)
    records, places = Places.in_records(np.arange(fields.count)), Places.in_records(value_rows)
    seconds = fields.numbers("wall_time")
    if len(wrong := np.flatnonzero(~np.isfinite(seconds))):
        raise MessageError(int(wrong[0]), "the event's time is not a number")
    flattener.add_fields(fields, records, left_out=["wall_time"])
    flattener.add("wall_time_us", np.rint(seconds * 1e6).astype(np.int64), records)
    flattener.add_fields(events.values, places, left_out=["simple_value"])
    flattener.remove_empty_bytes()
    positions, floats = events.simple_values()
    flattener.add("scalar", floats, places.take(positions))
    if "tensor" in events.values.present and (flattener.wants("scalar") or flattener.wants("image")):
        _add_tensors(flattener, events.values, places)


def _add_tensors(flattener: Flattener, values: Fields, places: Places) -> None:
    """Add the number, or the images, that each summary value holds as a tensor."""
    tensors = Tensors(values)
    if len(tensors.malformed):
        raise MessageError(int(places.rows[tensors.malformed[0]]), "a summary value has a tensor that is not valid")
    numbers, is_number = np.zeros(tensors.fields.count), np.zeros(tensors.fields.count, bool)
    for indexes, found in tensors.scalars():
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN would warn.
            numbers[indexes], is_number[indexes] = found, True
    if flattener.wants("scalar"):
        flattener.add("scalar", numbers[is_number], places.take(tensors.positions[is_number]))
    strings = tensors.fields["string_val"]
    if not len(strings.items):
        return
    plugins = values.inner("metadata").inner("plugin_data").each("plugin_name")
    codes, firsts = map(int64s, kernel.distinct(plugins))
    has_images = np.array([plugins[first] == b"images" for first in firsts])[codes[tensors.positions]] & ~is_number
    owners = strings.item_owners
    files = np.flatnonzero(has_images[owners] & (ranks_in(strings.offsets) >= 2))  # A width and a height come first.
    file_places = Places.in_records(places.rows[tensors.positions[owners[files]]])
    flattener.add("image/encoded_image_string", picked(strings.items, files), file_places)
