"""Imports WebDataset tar files, with a record for each run of members that share a base name."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool import kernel
from tfrtool.containers.streams import Stream
from tfrtool.engine.sources.importer import Importer
from tfrtool.expressions.values import RowError
from tfrtool.features.arrow import from_scalars, lists
from tfrtool.features.columns import frames_of
from tfrtool.features.ragged import offsets_of
from tfrtool.formats.stored_columns import stored_columns
from tfrtool.formats.webdataset import contents as decoded
from tfrtool.formats.webdataset.layout import INTEGER_SUFFIXES, KEY, Layout, Member, last_part
from tfrtool.formats.webdataset.samples import Samples, samples_in
from tfrtool.formats.webdataset.survey import Survey
from tfrtool.formats.webdataset.tar import BINARY
from tfrtool.job import BYTES_IN_FLIGHT, Job
from tfrtool.kernel.values import Column, Rows
from tfrtool.storage.names import Shard
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.merging import types_in_all
from tfrtool.types.sidecars import require_same_classes

# A data set may have terabytes, so the survey ends at whichever of these limits it reaches first.
SURVEYED_RECORDS, SURVEYED_BYTES, SURVEYED_REMOTE_BYTES = 100_000, 1 << 27, 1 << 24
_NUMBER = re.compile(r"\.\d{6,}(?=\.[^.]*$)")  # In the suffix of one of a feature's several files.


def _json_columns(contents: Any, member: Member, types: Types) -> Iterator[Column]:
    """A column for each field, and one with the text of whatever else the documents have."""
    documents = decoded.documents(contents)
    has_fields = np.zeros(len(documents), bool)
    for name, path in member.fields.items():
        values = decoded.take_field(documents, path)
        try:
            array = decoded.field_array(values, types[name])
        except ValueError:
            at = next((at for at, value in enumerate(values) if not _fits(value, types[name])), 0)
            problem = f"has {json.dumps(values[at])[:60]} in {name!r}, but the first records have {types[name]}"
            raise RowError(
                at, f"{problem}; give a shard that starts with such a value first, or --skip-errors"
            ) from None
        has_fields |= array.is_valid().to_numpy(False)
        yield from stored_columns(name, array, types[name])
    if member.feature:
        rests = [
            None if has and not rest else json.dumps(rest) for has, rest in zip(has_fields, documents, strict=True)
        ]
        yield from_scalars(member.feature, pa.array(rests, BINARY))


def _fits(value: Any, type_: FeatureType) -> bool:
    try:
        decoded.field_array([value], type_)
    except ValueError:
        return False
    return True


def _columns(contents: Any, member: Member, types: Types) -> list[Column]:
    """The features in the members of one suffix, as if each member were a record."""
    name = member.feature
    if member.form == "json":
        return list(_json_columns(contents, member, types))
    if member.form == "npy":
        return decoded.array_columns(contents, name, types[name])
    return [from_scalars(name, decoded.integers(contents) if member.form == "integer" else contents)]


def _sequence_columns(pieces: list[tuple[Any, Any]], count: int, name: str, type_: FeatureType) -> list[Column]:
    """A feature that has several files in each record, given the rows and contents for each number in turn."""
    rows = np.concatenate([np.zeros(0, np.int64), *(rows for rows, _ in pieces)])
    files = pa.concat_arrays([pa.array([], BINARY), *(contents for _, contents in pieces)])
    array = lists(offsets_of(np.bincount(rows, minlength=count)), files.take(rows.argsort(kind="stable")))
    return stored_columns(name, array, type_)


def _frames(samples: Samples, layout: Layout, job: Job) -> Rows:
    columns = [from_scalars(KEY, samples.keys)]
    sequences: dict[str, list[Any]] = {suffix: [] for suffix, held in layout.members.items() if held.form == "files"}
    for suffix in sorted(samples.by_suffix, key=lambda suffix: (len(suffix), suffix)):  # Numbered files go in order.
        rows = samples.by_suffix[suffix][0]
        if suffix not in layout.members and (unnumbered := _NUMBER.sub("", suffix)) in sequences:
            sequences[unnumbered].append((rows, samples.contents(suffix)))
            continue
        if suffix == KEY:
            raise samples.error(int(rows[0]), suffix, "has the suffix that is kept for a record's key")
        unforeseen = Member("integer" if last_part(suffix) in INTEGER_SUFFIXES else "file", suffix)
        decode = partial(_columns, member=layout.members.get(suffix, unforeseen), types=layout.types)
        rows, found = samples.decoded(suffix, decode, job.options.skip_errors)
        columns += [column._replace(rows=rows[column.row_array]) for column in found or ()]
    for suffix, pieces in sequences.items():
        name = layout.members[suffix].feature
        try:
            columns += _sequence_columns(pieces, len(samples), name, layout.types[name])
        except RowError as error:
            raise samples.error(error.row, suffix, f"lacks some of its files: {error.message}") from None
    frames = frames_of(columns, len(samples))
    if samples.skipped:
        return kernel.gather([frames], np.delete(np.arange(len(samples)), list(samples.skipped)))
    return frames


def _types_of(layouts: Sequence[Layout]) -> Types:
    """The types that the records of all the files fit. A label has as many classes as the most that a file gives it."""
    types = types_in_all([(layout.known_types, layout.types) for layout in layouts])
    for name, type_ in types.items():
        counts = [layout.types[name].class_count or 0 for layout in layouts if name in layout.types]
        if all(counts):
            types[name] = type_._replace(class_count=max(counts))
    return types


def _warn_of_surprises(samples: Samples, job: Job) -> None:
    path = samples.first.path
    if samples.members.has_links:
        advice = "to keep them, pack it with `tar --dereference --hard-dereference`"
        job.warn(f"{path} has links, which are left out, as `webdataset` does; {advice}", "tar links")
    if samples.is_scattered():
        problem = "has members with one base name that are not neighbours, so they are separate records"
        job.warn(f"{path} {problem}; to join them, pack it with `tar --sort=name`", "tar order")


class WebDatasetImporter(Importer):
    rereads = studies_types = True

    def __init__(self) -> None:
        self._inferred = Layout({}, {})
        self._stated: dict[bytes, Layout | None] = {}  # By a file's comment.
        self._types_by_path: dict[str, Types] = {}  # Of the surveyed files that state a layout.
        self._types: Types = {}

    def _stated_layout(self, samples: Samples) -> Layout | None:
        if samples.comment not in self._stated:
            self._stated[samples.comment] = Layout.from_comment(samples.comment, samples.first.path)
        return self._stated[samples.comment]

    def _survey(self, streams: Sequence[Stream], survey: Survey, job: Job) -> bool:
        """Read each file's layout, or else survey its records. Return False if that ends at a limit."""
        stated_sets: set[object] = set()  # One job wrote all the shards of a set, so they state the same layout.
        for stream in streams:
            if (shard_set := Shard.set_of(stream.path) or stream.path) in stated_sets:
                continue
            most_bytes = SURVEYED_REMOTE_BYTES if stream.input.is_remote else SURVEYED_BYTES
            with closing(samples_in(stream)) as pieces:
                for samples in pieces:
                    if layout := self._stated_layout(samples):
                        self._types_by_path[stream.path] = layout.known_types
                        stated_sets.add(shard_set)
                        break
                    if survey.records >= SURVEYED_RECORDS or (survey.records and survey.size >= most_bytes):
                        return False
                    survey.add(samples, job.options.skip_errors)
        return True

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        survey = Survey()
        self._inferred = survey.layout(is_complete=self._survey(streams, survey, job))
        if job.options.schema is None:
            require_same_classes(self._types_by_path.items())
        layouts = [*self._stated.values(), self._inferred if survey.records else None]
        self._types = _types_of([layout for layout in layouts if layout])

    def feature_types(self) -> Types:
        return self._types

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        def converted(samples: Samples) -> tuple[Samples, Rows | None]:
            layout = self._stated_layout(samples) or self._inferred
            return samples, _frames(samples, layout, job) if len(samples) else None

        def is_huge(samples: Samples) -> bool:
            return samples.parsed * job.threads.cap > BYTES_IN_FLIGHT

        with closing(samples_in(stream)) as pieces, closing(job.threads.map(converted, pieces, is_huge)) as results:
            for samples, frames in results:
                _warn_of_surprises(samples, job)
                for row in sorted(samples.skipped):
                    job.skip(str(samples.skipped[row]))
                if frames is not None:
                    yield frames
