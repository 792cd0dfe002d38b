"""Reduces records to totals for each key, such as counts, extremes and sums, and merges the totals of equal keys.

`aggregate` computes its results from them. A feature whose type has a shape gets totals for each position in it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk, concat
from tfrtool.engine.stage import Resources
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.expressions.values import Value, flat
from tfrtool.features.arrow import kind_of, lengths_of, lists
from tfrtool.features.columns import columns_of, rewritten
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import BYTES, Column, Payload, int64s
from tfrtool.stages import exact_sums
from tfrtool.stages.array_values import flat_values, has_real_numbers
from tfrtool.stages.arrow_columns import arrays_of
from tfrtool.stages.keys import KeyByFeature
from tfrtool.stages.ranked_values import counted_values
from tfrtool.types.decoding import decode_features
from tfrtool.types.feature_type import FeatureType, Types, shape_text
from tfrtool.types.unsigned import is_uint64

MAX_POSITIONS = 1 << 16  # The most values that one result may have.

_STATE = "\0state"  # The feature in which a partial record stores its totals.
_SIGN = np.int64(-(2**63))  # With this bit flipped, uint64 values compare as int64 in their own order.


class _Field(NamedTuple):
    """One kind of total that is kept for each position."""

    dtype: Any
    start: float
    merge: Any  # The ufunc that merges two totals.
    measures: tuple[str, ...]  # Those that need it. The extremes of floats tell whether a sum is finite.


_FIELDS = {
    "values": _Field("i8", 0, np.add, ("sum", "mean", "std", "min", "max", "median", "distinct")),
    "min": _Field("f8", np.inf, np.minimum, ("sum", "mean", "std", "min")),
    "max": _Field("f8", -np.inf, np.maximum, ("sum", "mean", "std", "max")),
    "int_min": _Field("i8", 2**63 - 1, np.minimum, ("min",)),
    "int_max": _Field("i8", -(2**63), np.maximum, ("max",)),
    "sums": _Field(("u4", exact_sums.DIGITS), 0, np.add, ("sum", "mean", "std")),
    "squares": _Field(("u4", exact_sums.SQUARE_DIGITS), 0, np.add, ("std",)),
}


def unsigned(flipped: Any) -> Any:
    """Restore uint64 values from the form in which totals hold them."""
    return (flipped ^ _SIGN).view(np.uint64)


class Operand(NamedTuple):
    """The values that a measure is computed from: a feature's decoded arrays or, with no `type`, its stored ones."""

    name: str
    type: FeatureType | None
    is_unsigned: bool

    @classmethod
    def of(cls, measure: str, name: str, types: Types) -> Operand:
        type_ = types.get(name)
        if type_ and has_real_numbers(type_) and measure != "distinct":
            decoded = cls(name, type_, type_.dtype == "uint64")
            if decoded.shape or type_.encoding or type_.is_ragged:
                return decoded
        return cls(name, None, is_uint64(types, name))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a result: the sizes after the last one that varies. The other axes are summarised."""
        sizes = takewhile(bool, reversed(self.type.shape if self.type else ()))
        return tuple(filter(None, sizes))[::-1]

    @property
    def positions(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float64(self) -> bool:
        """Whether the values have more digits than a float32. Without an encoding, they are stored as float32."""
        return self.type is not None and self.type.dtype == "float64" and bool(self.type.encoding)


class Totals(NamedTuple):
    """The totals of some keys. Each array has a row for each key."""

    keys: Chunk  # A record for each key, which holds its features.
    arrays: dict[tuple[Operand | None, str], Any]  # By operand and field. The count of records has no operand.

    def of(self, operand: Operand) -> dict[str, Any]:
        """Return an operand's totals by field, with an entry for each position of each key."""
        found = {field: array for (owner, field), array in self.arrays.items() if owner == operand}
        return {field: array.reshape(-1, *array.shape[2:]) for field, array in found.items()}

    def slice(self, start: int, stop: int) -> Totals:
        return Totals(self.keys.slice(start, stop), {name: array[start:stop] for name, array in self.arrays.items()})


class PartialTotals(KeyByFeature):
    """Reduces a chunk to one partial record for each key, which holds the key and its totals within that chunk.

    The chunk's `result` has the `counted_values` of the operands in `ranked`, by their place in that list.
    """

    def __init__(self, key: FeatureKey, measures: Sequence[tuple[str, Operand]]) -> None:
        super().__init__(key)
        self.operands = list(dict.fromkeys(operand for _, operand in measures))
        self.ranked = list(dict.fromkeys(operand for how, operand in measures if how in ("median", "distinct")))
        self.numeric = {operand for measure, operand in measures if measure != "distinct"}
        for operand in self.operands:
            if operand.positions > MAX_POSITIONS:
                raise UsageError(
                    f"{operand.name!r} would give results of the shape {shape_text(operand.shape)}, and the limit is "
                    f"{MAX_POSITIONS:,} values; --set a smaller feature first, such as its mean() or a slice of it"
                )
        # Partial records are sorted, so they hold no more than is needed. This maps each total to its name in `dtype`.
        needed = ((operand, name) for how, operand in measures for name in _FIELDS if how in _FIELDS[name].measures)
        self.fields = {total: str(at) for at, total in enumerate(dict.fromkeys(needed))}
        layout = [(at, _FIELDS[name].dtype, (operand.positions,)) for (operand, name), at in self.fields.items()]
        self.dtype = np.dtype([("count", "i8"), *layout])
        if any(operand.type and operand.type.encoding == "zlib" for operand in self.operands):
            self.resources = Resources(max_elements=256)  # They can inflate to many times a chunk's size.

    def for_fields(self) -> None:
        """Unlike other stages that give keys, this one replaces the records."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        chunk = super().apply(chunk, stats)
        assert chunk.keys is not None
        codes, firsts = map(int64s, kernel.distinct(chunk.keys))
        states = np.zeros(len(firsts), self.dtype)
        states["count"] = np.bincount(codes)
        for (_, name), at in self.fields.items():
            if _FIELDS[name].start:
                states[at] = _FIELDS[name].start
        # A zero byte puts the values of the key MISSING before those of a longer key that starts with the same byte.
        to_rank, mark = {}, b"\0" if len(self.key.names) > 1 else b""
        for operand, array in self._arrays(chunk, stats):
            if operand.is_unsigned and pa.types.is_integer(array.type.value_type):
                array = lists(offsets_of(lengths_of(array)), pa.array(array.flatten().to_numpy() ^ _SIGN))
            self._add(states, operand, codes, array)
            if operand in self.ranked and len(array.flatten()):
                to_rank[self.ranked.index(operand)] = counted_values(chunk.keys, mark, array, operand.positions)
        rows = np.arange(len(firsts) + 1)
        state = Column(_STATE, BYTES, rows[:-1], rows, states.view(np.uint8), rows * self.dtype.itemsize)
        kept = {name: name for name in self.key.names}
        partials, _ = rewritten(chunk.take(firsts), kept, False, [state], lossy=True)
        return partials.replace(payload=Payload.LIKELY_EXAMPLE, result=to_rank)

    def _arrays(self, chunk: Chunk, stats: StageStats) -> Iterator[tuple[Operand, Any]]:
        """Yield each operand that has values, with an Arrow array of each record's list of them."""
        stored = {operand.name: operand for operand in self.operands if not operand.type}
        for name, array in arrays_of(chunk, stored, stats).items():
            if kind_of(array) == BYTES and stored[name] in self.numeric:
                raise chunk.error(array.is_valid().index(True).as_py(), f"{name!r} is bytes, which can only be counted")
            if kind_of(array):
                yield stored[name], flat(Value(array, name)).array
        types = {found.name: found.type._replace(is_optional=True) for found in self.operands if found.type}
        decoded = decode_features(chunk, types) if types else {}
        for operand in self.operands:
            if operand.type:
                name = operand.name
                stats.see_names([name], [name] if decoded[name].present.any() else [], chunk)
                values, offsets = flat_values(decoded[name])
                if len(values):
                    yield operand, lists(offsets, pa.array(self._numbers(operand, values, offsets, chunk)))

    def _numbers(self, operand: Operand, values: Any, offsets: Any, chunk: Chunk) -> Any:
        """Convert decoded values to int64, float32 or float64. A uint64 keeps its 64 bits."""
        if values.dtype.kind in "biu":
            return values.astype(np.int64, copy=False)
        if not operand.is_float64:
            return values.astype(np.float32, copy=False)
        is_too_large = np.isfinite(values) & (np.abs(values) > np.finfo(np.float32).max)
        if (operand, "sums") in self.fields and is_too_large.any():
            at = int(is_too_large.argmax())
            row = int(offsets.searchsorted(at, "right")) - 1
            raise chunk.error(row, f"{operand.name!r} has the value {values[at]}, and sums take none beyond 3.4e38")
        return values

    def _add(self, states: Any, operand: Operand, codes: Any, array: Any) -> None:
        """Add the values of an operand to the totals in `states`. `codes` numbers each record's key."""
        totals = {name: states[at] for (owner, name), at in self.fields.items() if owner == operand}
        positions, count = operand.positions, len(states) * operand.positions
        cells = np.repeat(codes, lengths_of(array) // positions)  # For each value, the index of its key and position.
        if positions > 1:
            cells = (cells[:, None] * positions + np.arange(positions)).ravel()
        totals["values"][:] = np.bincount(cells, minlength=count).reshape(-1, positions)
        if operand not in self.numeric:
            return
        values = array.flatten().to_numpy()
        is_float = values.dtype.kind == "f"
        for name in totals.keys() & (("min", "max") if is_float else ("int_min", "int_max")):
            extremes = totals[name].flatten()
            with np.errstate(all="ignore"):
                _FIELDS[name].merge.at(extremes, cells, values.astype(extremes.dtype, copy=False))
            totals[name][:] = extremes.reshape(-1, positions)
        if operand.is_unsigned and not is_float:
            values = unsigned(values)
        for name, add_up in (("sums", exact_sums.sums_of), ("squares", exact_sums.squares_of)):
            if name in totals:
                totals[name][:] = add_up(values, cells, count).reshape(totals[name].shape)

    def _totals_in(self, partials: Chunk) -> Totals:
        (state,) = columns_of(partials, [_STATE])
        states = state.value_array.view(self.dtype)
        arrays: dict[tuple[Operand | None, str], Any] = {(None, "values"): states["count"]}
        for total, at in self.fields.items():
            arrays[total] = exact_sums.widened(states[at]) if total[1] in ("sums", "squares") else states[at]
        return Totals(partials, arrays)

    def merged(self, partials: Iterable[Chunk]) -> Iterator[Totals]:
        """Given partial records that are sorted by key, yield the whole totals of each key, for some keys at a time."""
        held: Totals | None = None  # Those of the latest key, which may continue in the next chunk.
        for chunk in filter(len, partials):
            keys, arrays = self._totals_in(chunk)
            if held:
                keys = concat([held.keys, keys])
                arrays = {total: np.concatenate([held.arrays[total], array]) for total, array in arrays.items()}
            assert keys.keys is not None
            starts = int64s(kernel.distinct(keys.keys)[1])
            with np.errstate(all="ignore"):
                arrays = {total: _FIELDS[total[1]].merge.reduceat(array, starts) for total, array in arrays.items()}
            totals, last = Totals(keys.take(starts), arrays), len(starts) - 1
            held = totals.slice(last, last + 1)
            if last:
                yield totals.slice(0, last)
        if held:
            yield held
