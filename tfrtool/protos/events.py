"""Flattens TensorBoard events, whose features are named for people rather than by their paths."""

from __future__ import annotations

import math
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfrtool.kernel.messages import message_class
from tfrtool.protos.flattening import Flattener, MessageError, Places, is_set, objects
from tfrtool.protos.messages import scalar_of, starts_like_event

MAIN_FEATURES = frozenset(["step", "tag", "scalar", "wall_time_us", "file_version"])


def event_of(payload: bytes) -> Any:
    """Parse a TensorBoard event. Return None for any other payload."""
    if not starts_like_event(payload):
        return None
    try:
        event = message_class("Event", "events").FromString(payload)
    except DecodeError:
        return None
    return event if math.isfinite(event.wall_time) else None


def summary_values(events: Any) -> tuple[Any, Any]:
    """The summary values of all the events, and how many each event has."""
    lists = list(map(attrgetter("summary.value"), events))
    return objects(chain.from_iterable(lists)), np.fromiter(map(len, lists), np.int64, len(lists))


def add_events(flattener: Flattener, events: Any, values: Any, value_rows: Any) -> None:
    """Add an event for each record, and the summary values that go to the records in `value_rows`.

    The time becomes `wall_time_us`, in microseconds, because a float32 would be wrong by up to a minute. Empty strings
    are left out, because TensorBoard treats them as unset.
    """
    records, places = Places.in_records(np.arange(len(events))), Places.in_records(value_rows)
    flattener.add_messages("", events, records, left_out=["summary", "wall_time"])
    seconds = np.fromiter(map(attrgetter("wall_time"), events), np.float64)
    flattener.add("wall_time_us", np.rint(seconds * 1e6).astype(np.int64), records)
    flattener.add_messages("", values, places, left_out=["simple_value"])
    flattener.remove_empty_bytes()
    is_simple = is_set(values, message_class("SummaryValue", "events").DESCRIPTOR.fields_by_name["simple_value"])
    simple_values = np.fromiter(map(attrgetter("simple_value"), values[is_simple]), np.float32)
    flattener.add("scalar", simple_values, places.take(is_simple))
    if flattener.wants("scalar") or flattener.wants("image"):
        _add_tensors(flattener, values[~is_simple], value_rows[~is_simple])


def _add_tensors(flattener: Flattener, values: Any, rows: Any) -> None:
    """Add the number, or the images, that each summary value holds as a tensor."""
    numbers, number_rows, images, image_rows = [], [], [], []
    for value, row in zip(values, rows.tolist(), strict=True):
        if not value.tensor:
            continue
        try:
            tensor = message_class("Tensor", "others").FromString(value.tensor)
        except DecodeError:
            raise MessageError(row, "a summary value has a tensor that is not valid") from None
        if (number := scalar_of(tensor)) is not None:
            numbers.append(float(number))
            number_rows.append(row)
        elif value.metadata.plugin_data.plugin_name == b"images":
            files = tensor.string_val[2:]  # The tensor holds a width, a height, then the images.
            images += files
            image_rows += [row] * len(files)
    if flattener.wants("scalar"):
        flattener.add("scalar", np.array(numbers), Places.in_records(np.array(number_rows)))
    flattener.add("image/encoded_image_string", objects(images), Places.in_records(np.array(image_rows)))
