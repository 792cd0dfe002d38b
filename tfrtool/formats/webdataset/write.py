"""The WebDataset encoder. Its first pass finds one layout for all records, and its second writes them."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.flow import Flow, Partition
from tfrtool.engine.stage import Mode, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.features.arrow import lengths_of, validity, values_of
from tfrtool.features.columns import columns_of
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.formats.columns import Survey, TableEncoder
from tfrtool.formats.json.typed import json_of
from tfrtool.formats.typed_columns import typed_columns
from tfrtool.formats.webdataset import tar
from tfrtool.formats.webdataset.layout import KEY, PLACEHOLDER, Layout, Member, Path
from tfrtool.formats.webdataset.samples import keys_of, shown
from tfrtool.formats.webdataset.suffixes import layout_for
from tfrtool.formats.webdataset.tar import BINARY, joined
from tfrtool.kernel.values import BYTES, INT64, Rows, int64s
from tfrtool.run.output.format import EachFile, OutputFormat
from tfrtool.types.decoding import decode_features
from tfrtool.types.feature_type import FeatureType, Types

_MEMBERS_AT_ONCE = 8192  # Each takes at least 1 kB, however small its value.
# Such a key would be unpacked outside the folder, or would be read back as another key or as none.
_UNFIT_KEY = r"^$|^[/\\]|^[A-Za-z]:[/\\]|(^|[/\\])\.\.[/\\]|\x00|/$|\.[^/]*$|^__[^/]*__/"
_NEW_KEYS = f"--drop {KEY} numbers the records instead"


def _digits(numbers: Any, width: int = 0) -> Any:
    return pc.ascii_lpad(pa.array(numbers).cast(pa.large_string()), width, "0").cast(BINARY)


def _repeated(text: str, count: int) -> Any:
    return pa.repeat(pa.scalar(text, BINARY), count)


def _keys(chunk: Chunk, first: int) -> Any:
    """Each record's own key, or else its position in the output."""
    keys = _digits(np.arange(first, first + len(chunk)), 9)
    for column in columns_of(chunk, [KEY]):
        if column.kind not in (BYTES, INT64) or column.steps is not None or (column.lengths != 1).any():
            row = column.row_array[(column.lengths != 1).argmax() if column.steps is None else 0]
            raise chunk.error(int(row), f"{KEY} must be one text or integer; {_NEW_KEYS}")
        given = values_of(column) if column.kind == BYTES else _digits(column.value_array)
        keys = pc.replace_with_mask(keys, np.isin(np.arange(len(chunk)), column.row_array), given)
    if (row := pc.index(pc.match_substring_regex(keys, _UNFIT_KEY), True).as_py()) >= 0:
        rule = "a key must be a relative path with no `..`, and with no dot in its last part"
        raise chunk.error(row, f"{KEY} is {shown(keys[row])!r}, but {rule}; {_NEW_KEYS}", skippable=True)
    return keys


@lru_cache(1024)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})
    return file.getvalue()


def _npy_files(chunk: Chunk, name: str, type_: FeatureType) -> Any:
    dtype = "float32" if type_.dtype == "bfloat16" else type_.dtype  # The format has no bfloat16.
    arrays = map(decode_features(chunk, {name: type_})[name].value, range(len(chunk)))
    files = [
        None if array is None else _npy_header(dtype, array.shape) + np.asarray(array, dtype).tobytes()
        for array in arrays
    ]
    return pa.array(files, BINARY)


def _objects(texts: dict[Path, Any]) -> Any:
    """Put the JSON of each field into nested objects. An object is null in a record that has none of its fields."""
    by_key: dict[str, dict[Path, Any]] = {}
    for path, text in texts.items():
        by_key.setdefault(path[0], {})[path[1:]] = text
    pairs = [
        joined(b",%b:" % json.dumps(key).encode(), inner[()] if () in inner else _objects(inner)).fill_null(b"")
        for key, inner in by_key.items()
    ]
    text = joined(*pairs)
    objects = joined(pc.binary_replace_slice(text, 0, 1, b"{"), b"}")
    return pc.if_else(pc.greater(pc.binary_length(text), 0), objects, None)


def _merged(fields: Any, rest: Any) -> Any:
    if not (isinstance(fields, dict) and isinstance(rest, dict)):
        return fields
    return rest | {key: _merged(value, rest.get(key)) for key, value in fields.items()}


def _json_files(chunk: Chunk, member: Member, types: Types) -> Any:
    texts = {}
    for name, array in typed_columns(chunk, {name: types[name] for name in member.fields}).items():
        text = json_of(array, types[name]._replace(classes=()))
        is_float = "float" in types[name].dtype or "complex" in types[name].dtype
        # Python's parser, which the package uses, takes NaN and Infinity as numbers if they have no quotes.
        is_unquoted = is_float and types[name].encoding not in ("image", "audio")
        texts[member.fields[name]] = pc.replace_substring(text, b'"', b"") if is_unquoted else text
    files = _objects(texts) if texts else pa.nulls(len(chunk), BINARY)
    if not member.feature:
        return files
    rests = typed_columns(chunk, {member.feature: types[member.feature]})[member.feature]
    has_both, merged = validity(files) & validity(rests), []
    for row in np.flatnonzero(has_both).tolist():
        try:
            merged.append(json.dumps(_merged(json.loads(files[row].as_py()), json.loads(rests[row].as_py()))))
        except ValueError:
            raise chunk.error(row, f"{member.feature!r} is not valid JSON", skippable=True) from None
    return pc.replace_with_mask(pc.coalesce(files, rests), has_both, pa.array(merged, BINARY))


def _members(chunk: Chunk, suffix: str, member: Member, types: Types) -> tuple[Any, Any, Any]:
    """The row, the name after the key, and the content of each member that has this suffix."""
    name = member.feature
    if member.form == "json":
        contents = _json_files(chunk, member, types)
    elif member.form == "npy":
        contents = _npy_files(chunk, name, types[name])
    else:
        contents = typed_columns(chunk, {name: types[name]})[name]
    if member.form == "files":
        counts, (start, _, ending) = lengths_of(contents), suffix.rpartition(".")
        names = joined(f".{start}.".encode(), _digits(ranks_in(offsets_of(counts)), 6), f".{ending}".encode())
        return np.arange(len(chunk)).repeat(counts), names, contents.flatten()
    rows, contents = np.flatnonzero(validity(contents)), contents.drop_null()
    return rows, _repeated(f".{suffix}", len(rows)), _digits(contents) if member.form == "integer" else contents


class _Encode(Stage):
    """Replaces each record with its members. A chunk's `result` is the position of its first record in the output."""

    label, reads, mode = "write webdataset", None, Mode.ONE_FOR_ONE

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        keys = _keys(chunk, chunk.result)
        found = [_members(chunk, suffix, member, self.layout.types) for suffix, member in self.layout.members.items()]
        empty = np.setdiff1d(np.arange(len(chunk)), np.concatenate([rows for rows, _, _ in found]))
        found.append((empty, _repeated(f".{PLACEHOLDER}", len(empty)), _repeated("{}", len(empty))))
        rows = np.concatenate([rows for rows, _, _ in found])
        order = rows.argsort(kind="stable")
        names = joined(keys.take(rows[order]), pa.concat_arrays([names for _, names, _ in found]).take(order))
        _, bounds, data = tar.build(names, pa.concat_arrays([files for _, _, files in found]).take(order)).buffers()
        return chunk.with_frames(Rows(data, int64s(bounds)[offsets_of(np.bincount(rows))]), result=None)


class _Neighbours:
    """Refuses two records in a row of one output file that have the same key, since they would be read as one."""

    def __init__(self) -> None:
        self._last_key = pa.scalar(b"", BINARY)

    def __call__(self, chunk: Chunk) -> None:
        if not len(chunk):
            return
        members, offsets = tar.parse(chunk.frames.joined), int64s(chunk.frames.offsets)
        keys = keys_of(members.names.take(members.starts.searchsorted(offsets[:-1] - offsets[0])))
        before = pa.concat_arrays([pa.repeat(self._last_key, 1), keys[:-1]])
        if (row := pc.index(pc.equal(keys, before), True).as_py()) >= 0:
            problem = f"two records in a row have the {KEY} {shown(keys[row])!r}, so they would be read as one"
            raise Error(f"{problem}; {_NEW_KEYS}")
        self._last_key = keys[-1]


class ToWebDataset(TableEncoder):
    """Turns each record into the bytes of its members. The sink can then divide the records among files in any way."""

    label = "write webdataset"

    def encoded(self, survey: Survey, records: Flow) -> tuple[EachFile, Flow]:
        layout = layout_for(survey.schema_stats, self.types)
        numbered = records.each(partial(_numbered, max(1, _MEMBERS_AT_ONCE // len(layout.members))), positions=True)
        return EachFile(tar.comment_header(layout.to_comment()), watch=_Neighbours), numbered.through(_Encode(layout))


def _numbered(most_records: int, chunks: Iterator[Chunk], partition: Partition) -> Iterator[Chunk]:
    position = partition.start or 0
    for chunk in chunks:
        for start in range(0, len(chunk), most_records):
            yield chunk.slice(start, min(start + most_records, len(chunk))).replace(result=position + start)
        position += len(chunk)


def webdataset_format() -> OutputFormat:
    return OutputFormat("WebDataset", ".tar", ToWebDataset(), is_binary=True, footer=tar.END)
