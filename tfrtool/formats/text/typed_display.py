"""Shows a record's features as their types describe them: arrays in their shape, booleans, and class names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import DataError
from tfrtool.formats.text.display import Feature, Record, show_bytes
from tfrtool.types.decoding import decode_leniently
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.views.type_text import number_label

_INNER_ROOM = 40  # The terminal columns that one text may take inside a nested list.


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _count(value: Any) -> int:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return int(value.size)
    return sum(map(_count, value)) if _is_list(value) else 1


class _Nested:
    """The values of nested lists as text, made only as they are read.

    Each value carries the brackets that open or close next to it, as in `[1`, `2]`, `[3`, `4]`. A line can therefore be
    joined and cut short like any flat list.
    """

    def __init__(self, items: Any, show: Callable[[Any], str]) -> None:
        self._items, self._show, self._count = items, show, _count(items)

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:
        """Whether there is anything to show, which a list of empty lists has."""
        return bool(self._items if isinstance(self._items, list) else self._count)

    def __iter__(self) -> Iterator[str]:
        for item in self._items:
            yield from self._texts(item, "", "")

    def _texts(self, item: Any, before: str, after: str) -> Iterator[str]:
        if not _is_list(item):
            yield before + self._show(item) + after
        elif not len(item) or (isinstance(item, np.ndarray) and not item.size):
            yield f"{before}[]{after}"
        else:
            for at, inner in enumerate(item):
                yield from self._texts(inner, "" if at else before + "[", "]" + after if at == len(item) - 1 else "")


def _feature(value: Any, type_: FeatureType, full: bool) -> Feature:
    """One decoded value for display. In its type, the sizes that vary are this record's, as far as they are known."""
    is_file = type_.encoding in ("image", "audio")
    holds_bytes = is_file or type_.dtype in ("text", "bytes")
    items = value if _is_list(value) else [value[()] if isinstance(value, np.ndarray) else value]
    if isinstance(value, np.ndarray) and not is_file and value.ndim == len(type_.shape):
        type_ = type_.with_shape(value.shape)
    elif type_.sequence_axes:
        type_ = type_._replace(shape=(len(items), *type_.shape[1:]))

    def show(item: Any) -> str:
        if holds_bytes:
            return show_bytes(item, None if full else _INNER_ROOM).plain
        if "float" in type_.dtype and not type_.encoding:  # It is stored as float32, so further digits are noise.
            return str(np.float16(item) if type_.dtype == "float16" else np.float32(item))
        return number_label(item, type_)

    if holds_bytes and not any(map(_is_list, items)):
        return Feature("bytes", list(items), type_)
    kind = "bytes" if holds_bytes else "int64" if type_._replace(encoding=None).kind == "int64" else "float"
    return Feature(kind, _Nested(items, show), type_)


def typed_values(chunk: Chunk, record: Record, types: Types, warn: Callable[[DataError], None]) -> dict[str, Any]:
    """Decode the typed features that a record has. `chunk` holds just that record. Images and audio stay bytes.

    A feature that contradicts its type is left out, and `warn` is called with the error.
    """
    names = {*record.features, *(record.lists or ())}
    present = {name: type_ for name, type_ in types.items() if type_.stored_names(name)[0] in names}
    values = {name: decoded.value(0) for name, decoded in decode_leniently(chunk, present, warn).items()}
    return {name: value for name, value in values.items() if value is not None}


def with_typed_values(record: Record, values: dict[str, Any], types: Types, full: bool) -> Record:
    """The record with the results of `typed_values` in place of the stored features that hold them."""
    features, lists = dict(record.features), dict(record.lists or {})
    for name, value in values.items():
        section: dict[str, Any] = lists if types[name].is_feature_list else features
        for stored in types[name].stored_names(name):
            section.pop(stored, None)
        section[name] = _feature(value, types[name], full)
    return Record(dict(sorted(features.items())), None if record.lists is None else dict(sorted(lists.items())))
