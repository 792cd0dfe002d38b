"""Writes each value of a feature, of all that match a pattern, or each whole record, to a file of its own."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import running
from tfrtool.engine.stage import Placement, Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, UsageError
from tfrtool.features.columns import columns_of
from tfrtool.features.patterns import Patterns
from tfrtool.job import Job
from tfrtool.kernel.values import BYTES, KIND_NAMES, Column, Payload, Rows
from tfrtool.run.output.neighbours import ExtractionFolder
from tfrtool.run.output.recognising import ANYTHING, JSON_DOCUMENT
from tfrtool.run.output.replacing import Claim
from tfrtool.stages.keys import KeyByFeature, key_values
from tfrtool.stages.parts import DistinctNames, file_safe, value_name
from tfrtool.storage import urls
from tfrtool.storage.local import is_device_name
from tfrtool.storage.names import extension, split_compression
from tfrtool.storage.staging import Staging, identity_of
from tfrtool.storage.stores import is_inside
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.types.schema_stats import names_in
from tfrtool.wording import nearest

if TYPE_CHECKING:
    from tfrtool.images.coco_writer import CocoImage

IMAGE = "image/encoded"  # The feature that boxes belong to, unless the user names another.
_NAME_THE_FEATURE = f"name the feature to extract, as in --feature {IMAGE}"

_SIGNATURES = {
    ".wav": rb"(RIFF|RF64)....WAVE",
    ".flac": rb"fLaC",
    ".opus": rb"OggS.{24}OpusHead",
    ".ogg": rb"OggS",
    # An MP3 file without a tag starts with a frame, and the next frames start with the same two bytes.
    ".mp3": rb"ID3[\x02-\x04]|(\xff[\xe2\xe3\xf2\xf3\xfa\xfb])(.{22,1439}?\1){2}",
    ".aiff": rb"FORM....AIF[FC]",
    ".au": rb"\.snd\0",
    ".caf": rb"caff\0\x01",
    ".sph": rb"NIST_1A\n",
    ".mp4": rb"....ftyp",
    ".npy": rb"\x93NUMPY",
    ".pdf": rb"%PDF-",
    ".gz": rb"\x1f\x8b\x08",
    ".zip": rb"PK\x03\x04",
}
_OTHER_SPELLINGS = {
    ".jpg": r"\.jpe?g",
    ".tiff": r"\.tiff?",
    ".aiff": r"\.aif[fc]?",
    ".ogg": r"\.og[ga]",
    ".opus": r"\.(opus|ogg)",
}


def extension_for(data: bytes) -> str:
    """The file extension that suits the data, judged by its first bytes."""
    if image := image_format(data):
        return "." + image.lower().replace("jpeg", "jpg")
    if found := next((suffix for suffix, magic in _SIGNATURES.items() if re.match(magic, data, re.DOTALL)), None):
        return found
    return ".txt" if b"\0" not in data and data.decode(errors="ignore").encode() == data else ".bin"


class Extraction(NamedTuple):
    """What to extract, and where to. The fields are the options of `tfrtool extract`."""

    folder: str
    feature: str | None = None
    name_by: str | None = None
    folder_by: str | None = None
    digits: int = 1
    saves_numbers: bool = False  # True to save numbers that have no type, too.
    annotations: str | None = None
    draws_boxes: bool = False
    is_stored: bool = False

    @property
    def uses_boxes(self) -> bool:
        return self.draws_boxes or self.annotations is not None


class _Record(NamedTuple):
    """What `extract` needs from one record."""

    files: dict[str, list[bytes]]  # The content of each file, by the subfolder of its feature, which may be "".
    names: list[str] | None
    folders: list[str] | None
    annotations: CocoImage | None = None


def _stored_files(column: Column) -> dict[int, list[bytes]]:
    """The files for a feature without a type, by row: each bytes value as it is, or all the numbers as one .npy."""
    bounds = column.record_offsets.tolist()
    spans = {row: slice(*span) for row, span in zip(column.row_array.tolist(), pairwise(bounds), strict=True)}
    if column.kind == BYTES:
        values = kernel.to_bytes(Rows(column.values, column.ends))
        return {row: values[span] for row, span in spans.items()}
    from tfrtool.extraction.typed_files import npy_file

    return {row: [npy_file(column.value_array[span])] for row, span in spans.items()}


def _safe_path(path: bytes) -> str:
    """A path that keeps its slashes, with each part escaped so that it can't lead out of a folder."""
    return "/".join(_visible(file_safe(part)) for part in path.split(b"/"))


def _is_relative_path(value: Any) -> bool:
    """Whether a value looks like `camera/1.jpg`. A URL, an absolute path and one with `..` do not."""
    return isinstance(value, bytes) and {b"", b".", b".."}.isdisjoint(value.split(b"/"))


class _CollectValues(Stage):
    """Makes a `_Record` of each record. `feature` is a feature's name, or a pattern as for `--select`."""

    placement = Placement.THREADS

    def __init__(self, feature: str, options: Extraction) -> None:
        self.options, self.digits, self.patterns = options, options.digits, Patterns([feature])
        self.feature, self.namers, self.label = feature, (options.name_by, options.folder_by), f"extract {feature}"
        self.needs_types = options.uses_boxes or not options.is_stored
        self.needs = tuple(name for name in self.namers if name is not None)
        self.reads = None if self.needs_types or self.patterns.globs else frozenset([feature, *self.needs])
        if self.needs_types:  # A small record can inflate to large arrays.
            self.resources = Resources(max_elements=256)

    @property
    def _types(self) -> Types:
        """The types that decide files' names and content. Boxes use types even with --stored."""
        return NO_TYPES if self.options.is_stored else self.settings.types

    def prepare(self) -> None:
        if self.options.uses_boxes:
            from tfrtool.images.pixels import pillow

            pillow()

    def _names(self, chunk: Chunk, name: str | None, stats: StageStats) -> list[list[str] | None]:
        if name is None:
            return [None] * len(chunk)
        stage = KeyByFeature(name).replace(settings=self.settings._replace(types=self._types))
        keys = stage.apply(chunk, found := StageStats()).keys
        stats.names |= found.names
        classes = self._types[name].classes if name in self._types else ()
        return [[self._name_of(value, classes) for value in key_values(key)] for key in keys or ()]

    def _name_of(self, value: Any, classes: tuple[str | None, ...]) -> str:
        if self.options.annotations is not None and _is_relative_path(value):  # A COCO file's names are paths.
            return _safe_path(value)
        if not isinstance(value, int):
            return value_name(value)
        class_name = classes[value] if 0 <= value < len(classes) else None
        return file_safe(class_name.encode()) if class_name else value_name(value).zfill(self.digits)

    def _files(self, chunk: Chunk, name: str, stats: StageStats) -> dict[int, list[bytes]]:
        """The content of one feature's files, for each row that has the feature."""
        if name in self._types:
            from tfrtool.extraction.typed_files import typed_files

            return typed_files(chunk, name, self._types[name], stats.warn)
        files: dict[int, list[bytes]] = {}
        for column in (column for column in columns_of(chunk, [name]) if column.kind):
            if column.kind == BYTES or self.options.saves_numbers:
                for row, values in _stored_files(column).items():
                    files.setdefault(row, []).extend(values)
            elif name == self.feature:
                message = f"{name!r} is {KIND_NAMES[column.kind]}, and only bytes can be extracted without --typed"
                raise chunk.error(int(column.row_array[0]), message)
            else:
                stats.notes["numbers"] = f"features of numbers, such as {name!r}, are left out; --typed saves them too"
        return files

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        names = names_in(chunk)
        for name, type_ in self._types.items():
            # A typed feature stands for the stored features that hold it, unless the user named one of those.
            names = names - (set(type_.stored_names(name)) - {self.feature}) | {name}
        stats.names |= names
        files: list[dict[str, list[bytes]]] = [{} for _ in range(len(chunk))]
        for name in sorted(filter(self.patterns.may_match, names)):
            is_exact = name == self.feature and name != "*"
            subfolder = "" if is_exact else _safe_path(name.encode()) + "/"
            for row, values in self._files(chunk, name, stats).items():
                files[row][subfolder] = values
                stats.count += 1
        # In a record that has a feature of exactly the given name, that name is not a pattern.
        files = [{"": found[""]} if "" in found else found for found in files]
        records = list(map(_Record, files, *(self._names(chunk, by, stats) for by in self.namers)))
        if self.options.uses_boxes:
            records = list(self._with_boxes(chunk, records, stats))
        return chunk.replace(result=records)

    def _with_boxes(self, chunk: Chunk, records: list[_Record], stats: StageStats) -> Iterator[_Record]:
        from tfrtool.extraction.extracting_boxes import BoxedImages

        images = BoxedImages(chunk, self.feature, self.settings.types, stats)
        for row, record in enumerate(records):
            files = [data for values in record.files.values() for data in values]
            data, annotations = images.image(row, files, self.options.draws_boxes, self.options.annotations is not None)
            subfolder = next(subfolder for subfolder, values in record.files.items() if values)
            yield record._replace(files={subfolder: [data]}, annotations=annotations)

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        super().conclude(stats, other_names, job)
        if self.options.uses_boxes and stats.elements and not stats.tallies["boxes"]:
            raise Error(
                "no record has a box; boxes are float features such as image/object/bbox/xmin, ymin, xmax and ymax, "
                "or TFDS bounding box features"
            )

    def check_names(self, stats: StageStats, other_names: Callable[[], set[str]]) -> None:
        if stats.elements and not stats.count and self.feature not in stats.names:
            if self.patterns.matches(self.feature, stats.names) and not self.options.saves_numbers:
                raise Error(f"{self.label}: no feature that matches has bytes values; add --typed to save numbers")
            if not self.patterns.matches(self.feature, names := stats.names | other_names()):
                what = "that matches " if self.patterns.globs else ""
                raise Error(
                    f"{self.label}: no record has a feature {what}{self.feature!r}{nearest(self.feature, names)}"
                )
        super().check_names(stats, other_names)


class _CollectPayloads(Stage):
    """Makes a `_Record` of each record that is a bare file, such as a JPEG image, and no Example."""

    placement, label, reads = Placement.THREADS, "extract whole records", None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        for row, payload in enumerate(bytes(kernel.classify(chunk.frames, chunk.payload)[0])):
            if payload in (Payload.EXAMPLE, Payload.SEQUENCE):
                raise UsageError(f"{chunk.location(row)} has features; {_NAME_THE_FEATURE}")
        payloads = kernel.to_bytes(kernel.unframe(chunk.frames, b""))
        return chunk.replace(result=[_Record({"": [payload]}, None, None) for payload in payloads])


def prepare(plan: Plan, options: Extraction) -> Plan:
    """The plan to give to `extract`. Raises a UsageError if the options can't be used."""
    require_finite(plan.properties, "extract")
    if options.feature is None and not options.uses_boxes:
        if options.name_by is not None or options.folder_by is not None:
            raise UsageError(_NAME_THE_FEATURE)
        return plan.then(_CollectPayloads())
    name = options.annotations
    if name is not None and name != "-" and (extension(name) != ".json" or split_compression(name)[1] != "none"):
        raise UsageError(f"annotations are written as COCO JSON, so their name must end in .json, unlike {name!r}")
    return plan.then(_CollectValues(IMAGE if options.feature is None else options.feature, options))


def _name_for(names: Any, position: int, count: int) -> tuple[str | None, bool]:
    """The name for the value at `position` among a record's `count` values, and whether that value alone has the name.

    If the naming feature has as many values as the extracted one, they are paired. Otherwise all share one name.
    """
    if not names:
        return None, False
    if len(names) == count:
        return names[position], True
    return "_".join(names[:2]), False


def _without_suffix(name: str, suffix: str) -> str:
    """Remove the suffix, in any case or spelling, so that `cat.JPEG` does not become `cat.JPEG.jpg`."""
    spellings = _OTHER_SPELLINGS.get(suffix, re.escape(suffix))
    return re.sub(f"(?<=.){spellings}$", "", name, flags=re.IGNORECASE)


def _files_of(record: _Record, number: int, digits: int) -> Iterator[tuple[str, str, bytes]]:
    """Each file of the record at position `number`: its relative path without the extension, that, and its content."""
    for subfolder, values in record.files.items():
        for position, data in enumerate(values):
            name, is_own = _name_for(record.names, position, len(values))
            suffix = extension_for(data)
            stem = _without_suffix(name, suffix) if name else str(number).zfill(max(6, digits))
            if len(values) > 1 and not is_own:
                stem += f"-{position:0{digits}}"
            inner = ""
            if record.folders is not None:
                inner = (_name_for(record.folders, position, len(values))[0] or "__missing__") + "/"
            yield subfolder + _visible(inner) + _visible(stem), suffix, data


def extract(plan: Plan, options: Extraction, sync: bool, force: bool) -> int:
    """Run a plan from `prepare`, write its files and any annotations, and return how many values were saved.

    A file without a naming feature is named by its record's position in the output, after any stages. Numbers in
    names are padded with zeros to at least `options.digits` digits.
    """
    folder, distinct, paths = options.folder, DistinctNames(), []
    plan = plan.searching_once()
    with running(plan) as execution, Staging(sync) as staging:
        inputs = execution.reader.inputs
        metadata = {plan.options.schema, *(item.stated_in for item in inputs)}
        protected = [*(item.identity for item in inputs), *(identity_of(path) for path in metadata if path)]
        staging.protect(protected, "a conversion")
        is_numbered = options.name_by is None
        scope = ExtractionFolder(folder, options.feature or IMAGE, is_numbered)
        claim = Claim(staging, ANYTHING, force, inputs, scope, f"{plan.label} {options}")
        coco = coco_file = None
        if options.annotations is not None:
            from tfrtool.extraction.extracting_boxes import class_names
            from tfrtool.images.coco_writer import CocoWriter

            coco_claim = Claim(staging, JSON_DOCUMENT, force, inputs)
            coco_claim.check([options.annotations])
            coco_claim.stake([options.annotations])
            coco_file = staging.create(options.annotations)
            coco = CocoWriter(coco_file.write, execution.job.warn, class_names(plan.types()))
        for number, record in enumerate(record for chunk in execution.chunks() for record in chunk.result):
            for stem, suffix, data in _files_of(record, number, options.digits):
                path = urls.join(folder, name := distinct.claim(stem, suffix))
                if not is_inside(path, folder):
                    raise Error(f"{path} is a link that leads out of {folder}")
                target = staging.create(path)
                target.write(data)
                target.close()
                paths.append(path)
                if coco:
                    coco.add(name, record.annotations)
        execution.finish()
        if coco and coco_file:
            coco.finish()
            coco_file.close()
        claim.stake(paths)
        staging.commit(last=coco_file)
    return len(paths)


def _visible(name: str) -> str:
    """Escape a leading dot or hyphen, so that the file is not hidden and its name is not taken for an option.

    On Windows, also escape the first letter of a device's name, such as `aux`.
    """
    is_unsafe = name.startswith((".", "-")) or is_device_name(name.removesuffix("/"))
    return f"%{ord(name[0]):02X}{name[1:]}" if is_unsafe else name
