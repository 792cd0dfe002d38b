"""What a metadata file says about a data set's files, and how such a file is read."""

from typing import Any, NamedTuple

from tfrtool.errors import Error
from tfrtool.redaction import redacted
from tfrtool.storage.inputs import read_small_file
from tfrtool.storage.text import text_of


class MetadataError(Error):
    """A metadata file can't be used. The message names the file and, if one key is at fault, the key."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)

    def __str__(self) -> str:
        return f"can't use {redacted(self.args[0])}: {self.args[1]}"


class StatedSet(NamedTuple):
    """The files of one split, as a metadata file states them. They may or may not exist."""

    source: str  # The metadata file.
    input: str  # What to type to read these files.
    split: str | None
    files: dict[str, int | None]  # Each file's number of records, if that is stated.
    records: int | None  # In all.
    container: str | None = None
    name_pattern: str | None = None  # A regular expression for this split's paths, with any number of shards.
    data_set: str | None = None  # The name that all versions of a TFDS data set share.
    # For a slice, the files that it takes records from, with those records' numbers, or None for all of a file's.
    parts: dict[str, range | None] | None = None
    root: str | None = None  # If only the files' names state the split: the folder that it was found in.

    @property
    def subject(self) -> str:
        """The start of a message about this set: `dataset_info.json: split 'train'`."""
        return redacted(self.source) + (f": split {self.split!r}" if self.split else "")


def read_json(path: str) -> Any:
    import json  # Here, because every job imports this module and few read metadata.

    data = read_small_file(path)
    try:
        return json.loads(text_of(data))
    except (ValueError, RecursionError) as error:
        raise MetadataError(path, f"it is not valid JSON, and may be cut short ({error})") from None


def count_in(value: Any, path: str, key: str) -> int:
    """A number of records or shards. Protobuf's JSON writes such numbers as strings."""
    if isinstance(value, int | str) and str(value).isascii() and str(value).isdigit() and len(str(value)) < 19:
        return int(value)
    import json

    raise MetadataError(path, f"{key} must be a whole number, not {json.dumps(value)[:40]}")
