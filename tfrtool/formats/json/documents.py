"""Finds the rows in a JSON file that is one object, such as `{"data": [...]}` or what pandas' `to_json` writes.

Any other object is one record. Where both readings are likely, `doubt_about` says so.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tfrtool.formats.json.values import is_base64

_ROW_KEYS = {"data", "rows", "records", "results", "items"}
# Keys that describe a list of rows. Any other key beside the list, such as `id`, suggests that the object is a record.
_ABOUT_ROWS = re.compile(
    r"_?(meta(data)?|info|version|schema|status|success|ok|count|total|next|previous|links|pag(e|es|ing|ination)"
    r"|limit|offset|has_?more|per_?page|total_?(count|pages|results))",
    re.IGNORECASE,
)


def _is_object(value: Any) -> bool:
    return isinstance(value, dict) and not is_base64(value)


def _is_rows(value: Any) -> bool:
    return type(value) is list and all(map(_is_object, value))


def _are_numbered(entries: dict[str, Any]) -> bool:
    return all(re.fullmatch("0|[1-9][0-9]{0,17}", key) for key in entries)


def _is_grid(document: dict[str, Any]) -> bool:
    """Whether the values are objects that all have the same keys, as a table's rows do, and its columns too."""
    values = list(document.values())
    return bool(values) and all(_is_object(value) and value.keys() == values[0].keys() for value in values)


def _with_index(rows: list[dict[str, Any]], index: Sequence[Any]) -> list[dict[str, Any]]:
    """Add pandas' index to the rows as `reset_index` does, unless it only numbers them from 0."""
    if all(type(label) is int for label in index) and sorted(index) == list(range(len(rows))):
        return rows
    name = "level_0" if any("index" in row for row in rows) else "index"
    return [{name: label, **row} for label, row in zip(index, rows, strict=True)]


def _split_rows(columns: list[Any], data: list[list[Any]], index: Any) -> list[dict[str, Any]]:
    names = list(map(str, columns))
    if len(set(names)) < len(names):
        raise ValueError("its 'columns' has a name twice")
    for number, cells in enumerate(data):
        if len(cells) != len(names):
            raise ValueError(f"row {number} of its 'data' doesn't have one value for each of its 'columns'")
    if index is not None and not (isinstance(index, list) and len(index) == len(data)):
        raise ValueError("its 'index' doesn't have one value for each row of its 'data'")
    rows = [dict(zip(names, cells, strict=True)) for cells in data]
    return rows if index is None else _with_index(rows, index)


def _grid_rows(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The rows of pandas' orients `columns` and `index`. The level whose keys are numbers is the one for rows."""
    inner = next(iter(document.values()))
    if not inner or _are_numbered(inner) == _are_numbered(document):
        return None
    if _are_numbered(document):
        return _with_index(list(document.values()), list(map(int, document)))
    rows = [{name: column[label] for name, column in document.items()} for label in inner]
    return _with_index(rows, list(map(int, inner)))


def rows_in(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The rows that an object holds, or None if it is not plainly a table. Raises a ValueError for a broken table."""
    match document:
        case {"columns": list(columns), "data": list(data), **others} if others.keys() <= {"index"}:
            if all(isinstance(cells, list) for cells in data):
                return _split_rows(columns, data, others.get("index"))
        case {"schema": {"primaryKey": ["index"], "pandas_version": _}, "data": data} if _is_rows(data):
            rows = [{name: value for name, value in row.items() if name != "index"} for row in data]
            return _with_index(rows, [row.get("index") for row in data])
    match [key for key in document if not _ABOUT_ROWS.fullmatch(key)]:
        case [key] if key.lower() in _ROW_KEYS and _is_rows(document[key]):
            return list(document[key])
    return _grid_rows(document) if _is_grid(document) else None


def doubt_about(document: dict[str, Any]) -> str | None:
    """For an object that `rows_in` doesn't read: why it may be a table all the same, and how to read it as one."""
    keys = [key for key in document if not _ABOUT_ROWS.fullmatch(key)]
    for key in keys:
        value = document[key]
        if value and _is_rows(value) and (len(keys) == 1 or key.lower() in _ROW_KEYS):
            return f"its list {key!r} may be the rows; to read those, save that list alone, as `jq '.\"{key}\"'` does"
        if _is_object(value) and key.lower() in _ROW_KEYS and len(keys) == 1 and any(map(_is_rows, value.values())):
            return f"a list inside its {key!r} may be the rows; to read those, save that list alone"
    if len(document) > 1 and _is_grid(document) and next(iter(document.values())):
        return 'its keys may name rows or columns; to read a table, save it with pandas\' to_json(orient="table")'
    return None
