"""Works out the types of the records that a user's function returns.

Each record gives some `Evidence`. Evidence is only ever added up, so the types don't depend on how the records were
divided into chunks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError
from tfrtool.kernel.values import Column
from tfrtool.types.codecs import decode_item, fits
from tfrtool.types.decoding import Decoder, column_values, columns_by_name
from tfrtool.types.feature_type import FeatureType, Types, names_to_decode, stored_names_of
from tfrtool.types.merging import are_stored_alike, common_type

Columns = Mapping[str, list[Column]]


class Fits(NamedTuple):
    """A type that a feature has in some results. It is None for results that fit no type."""

    name: str
    type: FeatureType | None


class Given(NamedTuple):
    """The function was given a record with this typed feature, and returned something for it."""

    name: str


class EqualSteps(NamedTuple):
    """In some results, these features have as many steps as each other, and those in `others` have not."""

    names: frozenset[str]
    others: frozenset[str]


class Evidence(NamedTuple):
    """What some results show about their types."""

    facts: set[Any]
    counts: Counter[str]  # By feature, how many of the results have it.
    results: int

    @staticmethod
    def in_stats(stats: StageStats) -> Evidence:
        return Evidence(set(stats.sightings), stats.tallies.copy(), stats.count)

    @staticmethod
    def total(parts: Iterable[Evidence]) -> Evidence:
        stats = StageStats()
        for part in parts:
            part.add_to(stats)
        return Evidence.in_stats(stats)

    def add_to(self, stats: StageStats) -> None:
        stats.sightings |= self.facts
        stats.tallies.update(self.counts)
        stats.count += self.results

    def types(self, before: Types) -> Types:
        """The types that all the results fit. `before` has those of the records that the function was given."""
        found: dict[str, list[FeatureType | None]] = {}
        for fact in self.facts:
            if isinstance(fact, Fits):
                found.setdefault(fact.name, []).append(fact.type)
        types = {}
        for name in [*before, *sorted(found.keys() - before.keys())]:
            if name not in found:
                if Given(name) not in self.facts:  # The function has not removed it, as it never had it.
                    types[name] = before[name]
            elif type_ := _common_type(found[name]):
                may_be_left_out = type_.shape[:1] == (None,) and (type_.sequence_axes or not type_.encoding)
                is_lacking = self.counts[name] < self.results and not may_be_left_out
                types[name] = type_._replace(is_optional=True) if is_lacking else type_
        types |= {name: types[name]._replace(dataset=None) for name in self._out_of_step(types)}
        for name, type_ in types.items():
            if type_.dataset and type_ != before.get(name):  # The number of steps may be the same only by chance.
                types[name] = type_.with_shape((None, *type_.named_shape[1:]))
        return types

    def flattened(self, types: Types) -> list[str]:
        """The features that the function returned as arrays of several axes, but whose types are flat lists."""
        known = [fact for fact in self.facts if isinstance(fact, Fits) and fact.type and fact.name in types]
        return sorted({name for name, type_ in known if type_ and len(type_.shape) > len(types[name].shape)})

    def _out_of_step(self, types: Types) -> list[str]:
        """In each RLDS Dataset, the features outside the largest group that always have equal numbers of steps."""
        splits = [fact for fact in self.facts if isinstance(fact, EqualSteps)]
        out_of_step: list[str] = []
        for names in _by_dataset(types).values():
            in_step = [set(names).difference(*(fact.others for fact in splits if name in fact.names)) for name in names]
            out_of_step += set(names) - max(in_step, key=len)
        return out_of_step


def _common_type(types: Collection[FeatureType | None]) -> FeatureType | None:
    """One type for arrays that each have one of these."""
    known = [type_ for type_ in types if type_]
    if len(known) < len(types) or not are_stored_alike(known):
        return None
    if common := common_type(known):
        return common
    first = known[0]
    if (
        first.is_ragged
        or first.is_feature_list
        or first.has_stored_shape
        or first.encoding not in (None, "raw", "zlib")
    ):
        return None
    # The number of stored values no longer tells the shape, but the dtype still holds.
    axes = first.sequence_axes if first.encoding else 0
    return FeatureType(first.dtype, (None,) * (axes + 1), first.encoding, sequence_axes=axes)


def _by_dataset(types: Types) -> dict[str, list[str]]:
    """The names of the features that each RLDS Dataset has in every record."""
    names: dict[str, list[str]] = {}
    for name, type_ in types.items():
        if type_.dataset and not type_.is_optional:
            names.setdefault(type_.dataset, []).append(name)
    return names


def compare_steps(types: Types, steps: Mapping[str, object]) -> Iterable[EqualSteps]:
    """The facts about features of one RLDS Dataset whose numbers of steps differ."""
    for names in _by_dataset(types).values():
        groups: dict[object, set[str]] = {}
        for name in filter(steps.__contains__, names):
            groups.setdefault(steps[name], set()).add(name)
        if len(groups) > 1:
            compared = frozenset().union(*groups.values())
            yield from (EqualSteps(frozenset(group), compared - group) for group in groups.values())


def given_in(parents: Chunk, types: Types) -> set[Given]:
    columns = columns_by_name(parents, stored_names_of(types))
    return {Given(name) for name, type_ in types.items() if type_.stored_names(name)[0] in columns}


def _values(columns: Columns, name: str) -> set[Any]:
    return {value for column in columns.get(name, ()) for value in column_values(column)}


def _types_of_values(type_: FeatureType, values: set[bytes], given: set[bytes]) -> set[FeatureType]:
    """Check the texts, images or audio files that the function has changed. Raises a ValueError if one doesn't fit."""
    types = {type_} if values & given or not values else set()
    for value in values - given:
        if type_.encoding is None:
            value.decode()
        else:
            decode_item(value, type_)
        is_stated_image = type_.encoding == "image" and type_.file_format
        types.add(type_._replace(file_format=(image_format(value) or "").lower()) if is_stated_image else type_)
    return types


def evidence_of_shapes(result: Any, types: Types) -> Evidence:
    """Find the arrays in one result whose shapes contradict their types, which their flat values would hide."""
    features = result if isinstance(result, dict) else {}
    if isinstance(features.get("context"), dict):
        features = features["context"]
    shapes = {name: getattr(features.get(name), "shape", ()) for name in types}
    misfits = [name for name, shape in shapes.items() if len(shape) > 1 and not fits(shape, types[name].shape)]
    return Evidence({Fits(name, None) for name in misfits}, Counter(), 0)


def evidence_of(results: Chunk, parents: Chunk, types: Types) -> Evidence:
    """Check stored values against the types that they had before. `parents` has the record that each was made from."""
    columns = columns_by_name(results, names_to_decode(types))
    facts: set[Any] = given_in(parents, types)
    counts, steps = Counter[str](), {}
    for name, type_ in types.items():
        if (stored := type_.stored_names(name)[0]) not in columns:
            steps[name] = bytes(8 * (len(results) + 1))
            continue
        fitting: Collection[FeatureType | None] = [None]
        with suppress(DataError, ValueError):
            decoded = Decoder(results, name, type_._replace(is_optional=True), columns).decode(decodes_media=False)
            counts[name], steps[name] = int(decoded.present.sum()), np.asarray(decoded.levels[0], np.int64).tobytes()
            if type_.encoding in ("image", "audio") or (type_.dtype == "text" and not type_.encoding):
                given = _values(columns_by_name(parents, [stored]), stored)
                fitting = _types_of_values(type_, _values(columns, stored), given)
            else:
                fitting = [type_]
        facts.update(Fits(name, found) for found in fitting)
    facts.update(compare_steps(types, steps))
    return Evidence(facts, counts, len(results))
