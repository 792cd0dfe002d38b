"""Checks records against their types, makes them loadable, and learns what their types leave open."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import accumulate
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Placement, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.features.columns import columns_of
from tfrtool.formats.tfds.conversion import converted, dataset_of, loadable_types
from tfrtool.kernel.values import BYTES, FLOAT, NONE, OVERHEAD, Content
from tfrtool.types.decoding import Decoded, decode_features
from tfrtool.types.feature_type import FeatureType, Types, stored_names_of
from tfrtool.types.schema_stats import SchemaStats

Axis = tuple[str, int]  # A feature's name, and the number of one of its sequence axes.

# TFDS parses features.json as protobuf messages, which nest at most 100 deep. Each dict or list takes two of those.
MAX_NESTING = 45

_RLDS_SCALARS = ("is_first", "is_last", "is_terminal", "reward", "discount")  # These have one value for each step.


def datasets_in(types: Types, episodes: str | None) -> frozenset[str]:
    """The names of the RLDS Datasets: those that the types state, and the one that the user named."""
    return frozenset(filter(None, [episodes, *(type_.dataset for type_ in types.values())]))


def _require_describable(chunk: Chunk, stats: SchemaStats, types: Types) -> None:
    for (name, is_list), kinds in stats.features.items():
        if is_list:
            raise chunk.error(
                min(found.first for found, _ in kinds.values()),
                f"{name!r} is a feature list of a SequenceExample, and TFDS reads only Examples; "
                "--unbatch makes an Example of each step",
            )
    for name in [*types, *(name for name, _ in stats.features)]:
        if name.count("/") + (types[name].sequence_axes if name in types else 0) > MAX_NESTING:
            raise Error(
                f"the feature {name[:40] + '…'!r} is nested too deeply: TFDS loads at most {MAX_NESTING} levels, "
                "and each slash in a name is one; --rename or --drop it"
            )


def _list_lengths(
    chunk: Chunk, decoded: Mapping[str, Decoded], types: Types, flat: list[str]
) -> Iterator[tuple[Axis, Any]]:
    """The length of every list along each sequence axis, and the number of values in each record of a flat feature."""
    for name, type_ in types.items():
        if type_.sequence_axes and decoded[name].has_axis:
            for axis in range(type_.sequence_axes):
                yield (name, axis), np.diff(decoded[name].levels[axis]).astype(np.int64)
        elif type_.sequence_axes:  # It was decoded as one array, whose first axis has become a Dataset's steps.
            lengths = np.zeros(len(chunk), np.int64)
            lengths[decoded[name].present] = list(map(len, decoded[name].items))
            yield (name, 0), lengths
    for column in columns_of(chunk, flat):
        if column.kind:
            lengths = np.zeros(len(chunk), np.int64)
            lengths[column.row_array] = column.lengths
            yield (column.name, 0), lengths


def _steps_and_widths(
    lengths: Mapping[Axis, Any], flat: Collection[str], datasets: Collection[str], texts: Collection[str]
) -> tuple[dict[str, int], dict[str, set[int]]]:
    """Count the steps of each Dataset, and the values that each of its flat features has for one step.

    If no type says how many steps a record has, it has as many as divide the length of every feature. That is
    trusted only if one of them should have a single value for each step: one of RLDS's own, or one of the `texts`.
    """
    members: dict[str, list[str]] = {}
    for name, axis in lengths:
        if not axis and (dataset := dataset_of(name, datasets)):
            members.setdefault(dataset, []).append(name)
    totals, widths = {}, {}
    for dataset, names in members.items():
        with_steps = [name for name in names if name not in flat]
        steps = np.gcd.reduce([lengths[name, 0] for name in with_steps[:1] or names])
        scalars = {f"{dataset}/{name}" for name in _RLDS_SCALARS}
        if not with_steps and scalars.union(texts).isdisjoint(names) and (steps > 1).any():
            raise Error(
                f"the number of steps in {dataset!r} is unknown, as it has no feature such as '{dataset}/is_first' "
                "with one value for each step; state the shape of one of its features with --schema"
            )
        totals[dataset] = int(steps.sum())
        for name in set(names).difference(with_steps):
            values = lengths[name, 0]
            width = values // np.maximum(steps, 1)
            widths[name] = set(np.where(width * steps == values, width, 0)[(steps > 0) | (values > 0)].tolist())
    return totals, widths


def _is_uneven(decoded: Decoded, type_: FeatureType) -> bool:
    """Whether the items that TFDS would stack have differing shapes. It decodes each step of a Dataset on its own."""
    levels = decoded.levels[1:] if type_.dataset else decoded.levels
    if not (type_.sequence_axes and type_.encoding and levels and None in type_.item_shape):
        return False
    *_, starts = accumulate(levels, lambda outer, inner: inner[outer])
    shapes = np.array([item.shape for item in decoded.items]).reshape(-1, len(type_.item_shape))
    return bool((shapes != shapes[starts[:-1].repeat(np.diff(starts))]).any())


class Surveying(Stage):
    """Stores each chunk's records as TFDS loads them, and gives a `Survey` as its summary.

    The records are checked against the types of the stage's input, and against `common`, which are those of all splits.
    A feature list, or a value that contradicts its type, is a DataError. With `is_stored`, no type is used.
    """

    label = "check types"
    placement = Placement.THREADS
    reads = None

    def __init__(self, common: Types, episodes: str | None, is_array_record: bool, is_stored: bool) -> None:
        self.common, self.episodes, self.is_array_record = common, episodes, is_array_record
        self.needs_types = not is_stored

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        given = {**self.common, **self.settings.types}
        datasets = datasets_in(given, self.episodes)
        types = loadable_types(given, datasets, self.is_array_record)
        _require_describable(chunk, found := SchemaStats(chunk), types)
        given = {name: type_._replace(class_count=types[name].class_count) for name, type_ in given.items()}
        decoded = decode_features(chunk, given)
        if (result := converted(chunk, decoded, given, types, self.is_array_record)) is not chunk:
            found = SchemaStats(result)
        typed = stored_names_of(types)
        flat = [name for name, _ in found.features if name not in typed]
        flat += [n for n, t in types.items() if not (t.sequence_axes or t.encoding) and dataset_of(n, datasets)]
        lengths = dict(_list_lengths(result, decoded, types, flat))
        hashes = {axis: blake2b(counts.tobytes()).digest() for axis, counts in lengths.items() if counts.any()}
        uneven = {name for name, type_ in types.items() if _is_uneven(decoded[name], type_)}
        texts = [column.name for column in columns_of(result, flat) if column.kind == BYTES] if datasets else []
        steps, widths = _steps_and_widths(lengths, set(flat), datasets, texts)
        payload_bytes = result.size - OVERHEAD * len(result)
        stats.add_summary(Survey(found, payload_bytes, hashes, steps, widths, uneven))
        return result


@dataclass
class Survey:
    """What some consecutive records showed. A *flat* feature is one whose type, if any, has no sequence axis."""

    stats: SchemaStats = field(default_factory=SchemaStats)
    payload_bytes: int = 0
    # A hash of the lengths of the lists along each axis. It is left out if all are empty.
    lengths: dict[Axis, bytes] = field(default_factory=dict)
    steps: dict[str, int] = field(default_factory=dict)  # The number of steps in each RLDS Dataset.
    # For each flat feature of a Dataset, how many values it has for a step. 0 is a misfit.
    widths: dict[str, set[int]] = field(default_factory=dict)
    uneven: set[str] = field(default_factory=set)  # The features that have a list of arrays of differing shapes.

    def merge(self, later: Survey) -> None:
        """Add the next records. Memory grows only with the features."""
        position = self.stats.records.to_bytes(8, "little")
        for axis, digest in later.lengths.items():
            self.lengths[axis] = blake2b(self.lengths.get(axis, b"") + position + digest).digest()
        for dataset, steps in later.steps.items():
            self.steps[dataset] = self.steps.get(dataset, 0) + steps
        for name, widths in later.widths.items():
            self.widths.setdefault(name, set()).update(widths)
        self.uneven |= later.uneven
        self.payload_bytes += later.payload_bytes
        self.stats.merge(later.stats)

    def have_equal_lengths(self, names: Collection[str], axis: int) -> bool:
        """Whether, in each record, these features are as long as each other along a sequence axis."""
        return len({self.lengths.get((name, axis)) for name in names}) <= 1

    def values_per_step(self, name: str, dataset: str) -> int | None:
        """How many values a flat feature has for each step of its Dataset, or None if that is not always the same."""
        width, *others = self.widths.get(name) or {1}
        values = sum(found.values for found, _ in self.stats.features.get((name, False), {}).values())
        return width if width and not others and values == width * self.steps.get(dataset, 0) else None

    def coverage(self, name: str) -> tuple[bool, bool]:
        """Whether every record has the stored feature, and whether any record has it as an empty list."""
        kinds = [found for kind, (found, _) in self.stats.features.get((name, False), {}).items() if kind != NONE]
        return sum(found.records for found in kinds) == self.stats.records, any(not found.least for found in kinds)

    def inferred_type(self, name: str) -> FeatureType:
        """A type that fits a stored feature in all records: a scalar, a vector of one length, or else a sequence."""
        found = self.stats.column((name, False))
        dtype = "float32" if found.kind == FLOAT else "int64"
        if found.kind in (BYTES, NONE):
            dtype = "bytes" if found.contents & Content.NOT_TEXT else "text"
        if found.records < self.stats.records or found.least != found.most or not found.most:
            return FeatureType(dtype, (None,), sequence_axes=1)
        return FeatureType(dtype, () if found.most == 1 else (found.most,))
