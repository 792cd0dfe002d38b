"""A loader's position in an epoch, and its form as JSON."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfrtool.errors import UsageError
from tfrtool.loader.streams import check_state

VERSION = 2

_REFUSALS = {
    "dataset": (
        "the state is from other input files, or a dataset with other steps; to start its epoch again on this data, "
        "call set_epoch({epoch}) in place of load_state_dict"
    ),
    "vocabularies": "a vocabulary that lookup() reads has changed since the state was saved",
    "global_batch_size": "the state was saved with batch_size * world_size = {saved}, and now that is {now}",
}


class Position(NamedTuple):
    """How far a pass over an epoch has come, which is the same on every rank."""

    epoch: int
    batch: int = 0  # How many batches have been given.
    is_finished: bool = False
    streams: tuple[Any, ...] = ()  # With map or pack: how far the streams have come, as told by one rank or several.
    stream_count: int | None = None  # With map or pack: how many streams the pass has.
    old: dict[str, Any] | None = None  # A state that version 0.2.0 saved, until its epoch ends.
    saved: Any = None  # The states that it was loaded from, which are checked again when the ranks are certain.

    def at_end(self) -> Position:
        return Position(self.epoch, self.batch, is_finished=True)


def to_json(position: Position, identity: Mapping[str, Any]) -> dict[str, Any]:
    """`identity` holds what must be equal in the loader that resumes."""
    state = {"version": VERSION, "epoch": position.epoch, "batch": position.batch, "finished": position.is_finished}
    streams = {"stream_count": position.stream_count, "stream_states": list(position.streams)}
    return {**state, **streams, "stream_checksum": _stream_checksum(streams), **identity}


def _stream_checksum(state: Mapping[str, Any]) -> int:
    """Each kind of stream has marks of its own form, and trusts them. So a state with changed marks must be refused."""
    return zlib.crc32(json.dumps([state["stream_count"], state["stream_states"]], sort_keys=True, default=str).encode())


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and 0 <= value < 1 << 62


def _is_well_formed(state: Any, identity: Mapping[str, Any]) -> bool:
    return (
        isinstance(state, Mapping)
        and to_json(Position(0), identity).keys() <= state.keys()
        and state["version"] == VERSION
        and all(map(_is_count, [state["epoch"], state["batch"], state["stream_count"] or 0]))
        and isinstance(state["finished"], bool)
        and isinstance(state["stream_states"], list | tuple)
        and all(map(check_state, state["stream_states"]))
        and state["stream_checksum"] == _stream_checksum(state)
    )


def global_batch_size(state: Any) -> int:
    """The `batch_size * world_size` of a state of any version, or 0 if it has none."""
    if not isinstance(state, Mapping):
        return 0
    keys = ["global_batch_size"] if state.get("version") == VERSION else ["batch_size", "world_size"]
    return math.prod(state[key] if _is_count(state.get(key)) else 0 for key in keys)


def from_json(states: Sequence[Any], identity: Mapping[str, Any]) -> Position:
    """The position in the states of one or more ranks. Raises a UsageError unless all have this `identity`."""
    if not states or not all(_is_well_formed(state, identity) for state in states):
        raise UsageError("this is not a state that this version of Loader.state_dict() gives")
    for state in states:
        for key, now in identity.items():
            if state[key] != now:
                refusal = _REFUSALS.get(key, "the state was saved with {key}={saved}, and now it is {now}")
                values = {"key": key, "saved": state[key], "now": now, "epoch": state["epoch"]}
                raise UsageError("can't resume: " + refusal.format_map(values))
    places = sorted({(state["epoch"], state["batch"]) for state in states})
    if len(places) > 1:
        first, last = (f"batch {batch:,} of epoch {epoch}" for epoch, batch in (places[0], places[-1]))
        raise UsageError(f"can't resume: one state is from {first} and another from {last}; save all at the same step")
    streams = tuple(part for state in states for part in state["stream_states"])
    return Position(*places[0], any(state["finished"] for state in states), streams, states[0]["stream_count"])
