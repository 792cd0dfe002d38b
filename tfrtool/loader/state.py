"""A loader's position in an epoch, and its form as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrtool.errors import UsageError

VERSION = 1


class Mark(NamedTuple):
    """Where a window starts in a rank's files, for a plan in which a record may give any number of elements."""

    rank: int
    window: int
    record_id: int  # Of the stored record that gave the window's first element.
    skip: int  # How many of that record's elements belong to earlier windows.


@dataclass
class Position:
    """How far a pass over an epoch has come. It will give the rank's batches `range(batch, stop, step)`."""

    epoch: int
    batch: int = 0
    mark: Mark | None = None
    stop: int | None = None  # Only a DataLoader's workers, which divide the batches, change `stop` and `step`.
    step: int = 1


def to_json(position: Position, identity: Mapping[str, Any]) -> dict[str, Any]:
    """`identity` holds what must be equal in the loader that resumes."""
    mark = None if position.mark is None else list(position.mark)
    return {"version": VERSION, "epoch": position.epoch, "batch": position.batch, "mark": mark, **identity}


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and 0 <= value < 1 << 63


def from_json(state: Any, identity: Mapping[str, Any]) -> Position:
    """Raises a UsageError for anything but the state of a loader with this `identity`."""
    malformed = UsageError("this is not a state that this version of Loader.state_dict() gives")
    if not isinstance(state, Mapping) or state.get("version") != VERSION or not {*identity, "mark"} <= state.keys():
        raise malformed
    for key, value in identity.items():
        if state[key] != value and key == "dataset":
            raise UsageError("can't resume: the state is from other input files, or a dataset with other steps")
        if state[key] != value:
            raise UsageError(f"can't resume: the state was saved with {key}={state[key]!r}, and now it is {value!r}")
    mark = state["mark"]
    if not (_is_count(state.get("epoch")) and _is_count(state.get("batch"))):
        raise malformed
    if mark is not None and not (isinstance(mark, list | tuple) and len(mark) == 4 and all(map(_is_count, mark))):
        raise malformed
    return Position(state["epoch"], state["batch"], None if mark is None else Mark(*mark))
