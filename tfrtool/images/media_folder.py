"""The source that reads a folder of images or of audio files, which may have a subfolder for each class.

A `Medium` says what is particular to one kind of file. The rules for folders and classes are the same for all.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import NO_OFFSET, RECORD_BITS, Chunk, ContiguousOrigin, coalesce, concat
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.engine.sources.importer import remember_types, types_found_by
from tfrtool.engine.stage import StreamProperties
from tfrtool.errors import Error, FileError, Location, UsageError, file_errors
from tfrtool.features.columns import frame_of
from tfrtool.images.class_numbers import are_splits, matching, ordered_classes
from tfrtool.images.record_types import class_names, label_type, name_type
from tfrtool.job import Job, Options
from tfrtool.kernel.values import MAX_RECORD, Payload, Rows
from tfrtool.redaction import redacted
from tfrtool.storage import inputs, urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.names import extension, with_slashes
from tfrtool.storage.stores import file_info, is_url, storage_for
from tfrtool.types.feature_type import NO_TYPES, FeatureType, Types
from tfrtool.types.given_types import DTYPES, as_given, given_values, parse_type, require_known
from tfrtool.types.sidecars.label_map import labels_in, unlisted_class
from tfrtool.wording import counted, listed


class Medium:
    """A kind of file. Its features are named here without their prefix, and `encoded` is the file itself."""

    prefix: str  # Of the features' names, as in `image/encoded`.
    plural: str  # What messages call the files.
    readable: tuple[str, ...]  # The suffixes of the formats that can be read.
    # Those, and the suffixes of the kind's other formats, which must fail to be read, not be passed over like a README.
    suffixes: tuple[str, ...]

    def require_packages(self) -> None:
        """Raise a UsageError that says what to install, if something is missing."""
        raise NotImplementedError

    def feature_types(self, files: Sequence[Input], job: Job) -> dict[str, FeatureType]:
        """The types of the features, which all the files fit."""
        raise NotImplementedError

    def features(self, path: str, data: bytes) -> dict[str, Any]:
        """One file's features. It runs on any thread, and raises an Error if the file can't be used."""
        raise NotImplementedError

    def warning(self, data: bytes) -> str | None:
        """What the user should know about a file that can be used, to follow its path."""
        return None


def _class_of(item: Input) -> str:
    return item.relative.split(os.sep)[0]


def _classes_in(medium: Medium, folder: str) -> set[str]:
    """The names of the subfolders that hold a file of this kind. One that can't be listed does not count."""
    classes = set()
    for subfolder in matching(folder, "*/"):
        with suppress(OSError):
            if any(extension(path) in medium.suffixes for path, _ in storage_for(subfolder).walk(subfolder)):
                classes.add(os.path.basename(subfolder.rstrip("/" + os.sep)))
    return classes


def _are_sets_of_classes(files: Sequence[Input]) -> bool:
    """Whether all files lie two or more folders deep, and the top folders have several subfolders in common."""
    paths = [item.relative.split(os.sep) for item in files]
    if any(len(path) < 3 for path in paths):
        return False
    parents = Counter(inner for _, inner in {(path[0], path[1]) for path in paths})
    return sum(count > 1 for count in parents.values()) > 1


def _is_pipe(path: str) -> bool:
    return path == "-" or bool((info := file_info(path)) and info.size is None and not info.is_folder)


class MediaSource(Source):
    """The base of the sources of media files. `types` is the value of --types."""

    is_foreign, properties = True, StreamProperties(by_file=False)

    def __init__(self, types: Mapping[str, str], side_files: Sequence[str | None]) -> None:
        self.given = {name: parse_type(text, allows_times=False) for name, text in types.items()}
        self._side_files = side_files

    def open(self, job: Job, repeated: bool, lossy: bool) -> MediaReader:
        reader = self.reader(job)
        types = reader.feature_types()
        require_known(self.given, types, "feature")
        for name, given in self.given.items():
            if types[name].encoding:
                raise UsageError(f"{name!r} holds {reader.medium.plural}, which --types can't convert")
            # The numbers of a list are stored together if they are float64, and not one by one.
            type_ = types[name]._replace(sequence_axes=0) if given == "float64" else types[name]
            types[name] = as_given(type_, given)
        reader.given, reader.types = self.given, types
        remember_types(types, self, job.options)
        return reader

    def reader(self, job: Job) -> MediaReader:
        raise NotImplementedError

    def types(self, options: Options) -> Types:
        def study(job: Job) -> Types:
            if any(map(_is_pipe, filter(None, self._side_files))):  # It can be read only once, which the records need.
                return {}
            return self.open(job, repeated=False, lossy=True).types

        return types_found_by(study, self, options)


class MediaFolder(MediaSource):
    def __init__(self, medium: Medium, folder: str, label_map: str | None, types: Mapping[str, str]) -> None:
        super().__init__(types, [label_map])
        self.medium, self.folder, self.label_map = medium, folder, label_map
        self.label = redacted(f"read {medium.plural} {folder}")

    def reader(self, job: Job) -> MediaReader:
        medium, folder = self.medium, redacted(self.folder)
        found = files_in(medium, self.folder)
        files = [item for item in found if extension(item.path) in medium.suffixes]
        if not files:
            raise Error(
                f"there are no {medium.plural} in {folder}; their names must end in {', '.join(medium.readable)}"
            )
        if others := [item.relative for item in found if extension(item.path) not in medium.suffixes]:
            job.note(f"left out {counted(len(others), 'file')} not named as {medium.plural}: {listed(others)}")
        in_classes = [item for item in files if os.sep in item.relative]
        if not in_classes:
            if self.label_map is not None:
                raise UsageError(f"a label map needs classes, but {folder} has no subfolders to give them")
            return MediaReader(medium, files, job)
        if loose := [item.path for item in files if os.sep not in item.relative]:
            example = _class_of(in_classes[0])
            problem = f"{loose[0]} has no class, unlike the {medium.plural} in subfolders such as {example}"
            if not job.options.skip_errors:
                raise Error(f"{problem}; --skip-errors leaves out such {medium.plural}")
            job.skip(problem, len(loose))
        reader = _ClassReader(medium, in_classes, self._labels(in_classes), job)
        if self.label_map is not None:  # No output may replace it.
            reader.inputs = [*in_classes, Input(self.label_map)]
        return reader

    def _labels(self, files: Sequence[Input]) -> Mapping[str, int]:
        names = sorted(set(map(_class_of, files)))
        if self.label_map is not None:
            labels = labels_in(self.label_map, has_background=False)
            if unlisted := [name for name in names if name not in labels]:
                raise Error(f"{redacted(self.folder)}: {unlisted_class(unlisted[0], labels, self.label_map)}")
            return labels
        if are_splits(names) or _are_sets_of_classes(files):
            raise UsageError(
                f"the subfolders of {redacted(self.folder)} ({listed(names)}) look like splits, not classes; convert "
                "each by itself, or, if they are the classes, list them in a file for --label-map"
            )
        ordered = ordered_classes(self.folder, names, partial(_classes_in, self.medium))
        return {name: label for label, name in enumerate(ordered)}


def files_in(medium: Medium, folder: str) -> list[Input]:
    """The files at any depth in a folder, in order."""
    medium.require_packages()
    if not is_url(folder) and (info := file_info(folder)) and not info.is_folder:
        raise FileError(f"{folder} is not a folder; name the folder that holds the {medium.plural}")
    found = inputs.expand([urls.join(folder, "")], suffixes=(), keeps_all=True)
    inputs.require_all([item for item in found if not item.found])  # That is the folder itself, if it is missing.
    return found


class MediaReader(SourceReader):
    """Makes a record of each file, on the job's threads. A subclass adds what it knows about each file."""

    given: Mapping[str, str] = {}  # The parsed value of --types.
    types: Types = NO_TYPES  # The features' types, with those of --types.

    def __init__(self, medium: Medium, files: Sequence[Input], job: Job) -> None:
        self.medium = medium
        self.files = self.inputs = files
        self.job, self.first_number = job, len(job.paths)
        job.paths.extend(item.path for item in files)

    def feature_types(self) -> dict[str, FeatureType]:
        """The type of each feature, before --types."""
        types = self.medium.feature_types(self.files, self.job)
        return self._prefixed(types | {"filename": name_type(item.relative for item in self.files)})

    def _prefixed(self, by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {f"{self.medium.prefix}/{name}": value for name, value in by_name.items()}

    def _stored(self, name: str, value: Any) -> Any:
        """A feature's value, converted as --types asks. Raises a ValueError if it doesn't fit."""
        given = self.given.get(name)
        if given is None:
            return value.astype(np.float32) if getattr(value, "dtype", None) == np.float64 else value
        values = given_values(name, np.atleast_1d(value).tolist(), given)
        return (
            values if given in DTYPES else np.array(values, {"bytes": bytes, "float": np.float32}.get(given, np.int64))
        )

    def features(self, index: int, file: Mapping[str, Any]) -> dict[str, Any]:
        """More features for the file at `index`, named without their prefix. `file` has those that its medium gave.

        It raises an Error if the file can't be used.
        """
        return {}

    def _record(self, index: int) -> tuple[Chunk, dict[str, str]] | Error:
        item = self.files[index]
        with file_errors("read", item.path), item.open() as opened:
            data = opened.read() if (item.size or 0) <= MAX_RECORD else b""
        self.job.options.reporter.advance(len(data))
        try:
            features = self.medium.features(item.path, data) | {"filename": os.fsencode(with_slashes(item.relative))}
            features |= self.features(index, features)
            record = {name: self._stored(name, value) for name, value in self._prefixed(features).items()}
        except Error as error:
            return error
        except (ValueError, OverflowError) as problem:
            return Error(f"{item.path}: {problem}")
        warning = self.medium.warning(data)
        warnings = {warning: f"{item.path} {warning}"} if warning else {}
        frame = frame_of(record, Location(item.path, 0))
        origin = ContiguousOrigin(self.first_number + index << RECORD_BITS, NO_OFFSET)
        return Chunk(Rows.of([frame]), origin, self.job.paths, Payload.LIKELY_EXAMPLE), warnings

    def _records(self) -> Generator[Chunk]:
        for found in self.job.threads.map(self._record, range(len(self.files))):
            if not isinstance(found, Error):
                chunk, warnings = found
                for topic, message in warnings.items():
                    self.job.warn(message, topic)
                yield chunk
            elif self.job.options.skip_errors:
                self.job.skip(str(found))
            else:
                raise found

    def chunks(self, epoch: int) -> Generator[Chunk]:
        self.job.options.reporter.expect(inputs.total_size(self.inputs))
        yield from map(
            concat, coalesce(self._records(), lambda count, size: count >= 256 or size >= self.job.chunk_bytes)
        )


class _ClassReader(MediaReader):
    """Gives each file the class that its top subfolder is named after."""

    def __init__(self, medium: Medium, files: Sequence[Input], labels: Mapping[str, int], job: Job) -> None:
        super().__init__(medium, files, job)
        self.labels = labels

    def feature_types(self) -> dict[str, FeatureType]:
        used = {_class_of(item) for item in self.files}
        names = class_names(self.labels, used)
        return super().feature_types() | self._prefixed(
            {"class/label": label_type(names), "class/text": name_type(used)}
        )

    def features(self, index: int, file: Mapping[str, Any]) -> dict[str, Any]:
        name = _class_of(self.files[index])
        return {"class/label": self.labels[name], "class/text": os.fsencode(name)}
