"""For stages that work on Arrow columns: the way there and back."""

from collections.abc import Collection, Mapping
from typing import Any

from tfrtool.features.arrow import int64s, one_kind_columns, to_array, to_column
from tfrtool.features.coding import with_columns
from tfrtool.records.chunk import Chunk
from tfrtool.stages.stats import StageStats


def arrays_of(chunk: Chunk, names: Collection[str], stats: StageStats) -> dict[str, Any]:
    """An array for each of the names that some record has. Each must keep its kind from chunk to chunk."""
    found, arrays = one_kind_columns(chunk, names), {}
    for (name, _), columns in found.items():
        first = int(int64s(columns[0].rows)[0])
        if name in arrays:
            raise chunk.error(first, f"{name!r} is both a feature and a feature list")
        if columns[0].kind:
            stats.see_kind(name, columns[0].kind, chunk, first)
        arrays[name] = to_array(columns, len(chunk.frames))
    stats.see_names(names, arrays, chunk)
    return arrays


def with_arrays(chunk: Chunk, arrays: Mapping[str, Any], lossy: bool) -> Chunk:
    """The records with these features replaced. A null removes one."""
    return with_columns(chunk, [to_column(name, array) for name, array in arrays.items()], arrays, lossy)
