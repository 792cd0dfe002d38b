"""Reads `dataset_info.json`, which lists the splits and shards in a folder made by TensorFlow Datasets (TFDS)."""

import os
import re
from typing import Any, NamedTuple

from tfrtool.catalog.stated import MetadataError, StatedSet, count_in, read_json
from tfrtool.errors import UsageError, file_errors
from tfrtool.redaction import redacted
from tfrtool.storage import names, urls
from tfrtool.storage.stores import file_info, storage_for
from tfrtool.wording import choices

INFO_NAME = "dataset_info.json"
DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
CONTAINERS = {"tfrecord": "tfrecord", "array_record": "array-record"}  # From TFDS's names to ours.
_ANY_NUMBER = "[0-9]{5,}"


class Folder(NamedTuple):
    """One version of a TFDS data set."""

    path: str
    container: str
    splits: dict[str, StatedSet]
    any_split_pattern: str  # A regular expression for the path of a shard of any split, which is its first group.


def _value(entry: dict[str, Any], key: str) -> Any:
    """The value of a key such as `shardLengths`. Protobuf's JSON also allows the spelling `shard_lengths`."""
    return entry.get(key, entry.get(re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), key)))


class _InfoFile:
    def __init__(self, path: str, document: dict[str, Any]) -> None:
        self.path, self.folder = path, os.path.dirname(path)
        self.name = self._text(document, "", "name")
        own_format = self._text(document, "", "fileFormat", default="tfrecord")
        copies = _value(document, "alternativeFileFormats")  # The folder holds each split in these formats too.
        formats = [str(name).lower() for name in (own_format, *(copies if isinstance(copies, list) else ()))]
        self.format = next((name for name in formats if name in CONTAINERS), formats[0])
        if self.format not in CONTAINERS:
            raise MetadataError(path, f"its fileFormat is {self.format!r}, and tfrtool reads tfrecord and array_record")

    def _text(self, entry: dict[str, Any], where: str, key: str, default: str = "") -> str:
        value = _value(entry, key) or default
        if not (value and isinstance(value, str) and value.isprintable()):
            raise MetadataError(self.path, f"{where}{key} is missing, or is not plain text")
        return value

    def _fill(self, template: str, split: str, number: str, total: str, where: str, escape: Any = str) -> str:
        """Put values into a template. `escape` is applied to the text that is not one of the three given values."""
        values = {"DATASET": escape(self.name), "FILEFORMAT": self.format, "SPLIT": split}
        values |= {"SHARD_INDEX": number, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{number}-of-{total}"}
        pieces = re.split(r"\{([^{}]*)\}", template)  # Text and variables alternate.
        for variable in pieces[1::2]:
            if variable not in values:
                raise MetadataError(
                    self.path, f"{where} has the unknown variable {variable!r}{choices(variable, values)}"
                )
        return "".join(values[piece] if at % 2 else escape(piece) for at, piece in enumerate(pieces))

    def name_pattern(self, template: str, split_pattern: str) -> str:
        folder = re.escape(urls.join(self.folder, ""))
        return folder + self._fill(template, split_pattern, _ANY_NUMBER, _ANY_NUMBER, "", re.escape)

    def _shard_lengths(self, entry: dict[str, Any], where: str) -> tuple[list[int | None], int | None]:
        """Each shard's number of records, and their total. Early releases of TFDS state only the total."""
        lengths = _value(entry, "shardLengths") or []
        if not isinstance(lengths, list):
            raise MetadataError(self.path, f"{where}shardLengths must be a list")
        if lengths or not _value(entry, "numShards"):
            counts = [count_in(length, self.path, f"each of {where}shardLengths") for length in lengths]
            return list(counts), sum(counts)
        shards = count_in(_value(entry, "numShards"), self.path, f"{where}numShards")
        if shards > 10 * names.MAX_FILES:
            raise MetadataError(self.path, f"{where}numShards is over the limit of {10 * names.MAX_FILES:,}")
        statistics = entry.get("statistics")
        total = _value(statistics, "numExamples") if isinstance(statistics, dict) else None
        return [None] * shards, total and count_in(total, self.path, f"{where}statistics.numExamples")

    def split(self, entry: Any, where: str) -> StatedSet:
        if not isinstance(entry, dict):
            raise MetadataError(self.path, f"{where.rstrip('.')} must be an object")
        split = self._text(entry, where, "name")
        template = self._text(entry, where, "filepathTemplate", default=DEFAULT_TEMPLATE)
        lengths, records = self._shard_lengths(entry, where)
        total, key, files = f"{len(lengths):05}", f"{where}filepathTemplate", {}
        for number, length in enumerate(lengths):
            name = self._fill(template, split, str(number).zfill(len(total)), total, key)
            if name.startswith(("/", "\\")) or ":" in name or ".." in re.split(r"[/\\]", name):
                raise MetadataError(self.path, f"{key} gives the path {name!r}, which leaves the folder")
            files[urls.join(self.folder, name)] = length
        if len(files) < len(lengths):
            raise MetadataError(self.path, f"{key} gives all shards the same name")
        self._fill(template, split, "", "", key)  # A split without shards must have a valid template too.
        typed, pattern = f"{self.folder or '.'}:{split}", self.name_pattern(template, re.escape(split))
        return StatedSet(self.path, typed, split, files, records, CONTAINERS[self.format], pattern, self.name)


def read_folder(info_path: str) -> Folder | None:
    """Read a `dataset_info.json`.

    Returns None for another tool's, such as Hugging Face's, which has the same name and another layout.
    """
    document = read_json(info_path)
    if not isinstance(document, dict):
        raise MetadataError(info_path, "it must hold a JSON object")
    if isinstance(document.get("splits"), dict) or not document.keys() & {"name", "splits"}:
        return None
    info, entries = _InfoFile(info_path, document), document.get("splits", [])
    if not isinstance(entries, list):
        raise MetadataError(info_path, "splits must be a list")
    splits = {str(stated.split): stated for stated in (info.split(e, f"splits[{at}].") for at, e in enumerate(entries))}
    if len(splits) < len(entries):
        raise MetadataError(info_path, "splits has the same name twice")
    return Folder(info.folder, CONTAINERS[info.format], splits, info.name_pattern(DEFAULT_TEMPLATE, "([^/]+)"))


def _info_files(folder: str) -> list[str]:
    """The folder's own `dataset_info.json`, or else those at any depth below it. A linked one is listed once."""
    if file_info(own := urls.join(folder, INFO_NAME)):
        return [own]
    storage = storage_for(folder)
    with file_errors("list", redacted(folder)):
        found = sorted(
            (p for p, _ in storage.walk(folder) if os.path.basename(p) == INFO_NAME), key=names.natural_order
        )
    return list({storage.resolved(path): path for path in found}.values())


def find_folder(folder: str, typed_after: str = "") -> Folder | None:
    """The one TFDS data set in or below a folder, if any. `typed_after` is what the user typed after the folder."""
    paths = _info_files(folder)
    if len(paths) > 1:
        versions = ", ".join(redacted(os.path.dirname(path) + typed_after) for path in paths)
        raise UsageError(f"{redacted(folder)} holds several data sets or versions; name one: {versions}")
    return read_folder(paths[0]) if paths else None
