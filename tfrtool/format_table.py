"""The table of file formats: what each is called, how its files are named and start, and which module handles it.

To add a format, write its module and add a line to `FORMATS`. The module is imported on first use. It has one or both
of these functions:

- `importer()` returns an `Importer`, which turns the format's files into records.
- `output_format(path, stages)` returns an `OutputFormat`, whose encoder turns records into the bytes of `path`.
  `stages` are those that come before the encoder.

The importer of a format with a `marker` gets that file as its one input for each folder, and opens the others itself.

A container stores records as they are, and so needs neither. Its module has a `Container` class of the format's name.
"""

import re
from importlib import import_module
from typing import Any, NamedTuple


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...] = ()  # In lower case, with the dot.
    first_bytes: bytes = b""  # A regular expression for the start of every file. Empty if there is none.
    module: str = ""  # Empty if a name alone is not enough to read or write records in this format.
    is_text: bool = False
    is_container: bool = False
    advice: str = ""  # For someone who gives this format's suffix to an output of another format.
    marker: str = ""  # If a data set is a whole folder: the path of the file inside by which that is known.

    def offered(self, name: str) -> Any:
        """The function or class of this name in the format's module, or None if there is none."""
        return getattr(import_module(self.module), name, None) if self.module else None

    def starts(self, head: bytes) -> bool:
        """Whether a file with these first bytes starts as this format's files do."""
        return bool(self.first_bytes and re.match(self.first_bytes, head, re.DOTALL))


_OBJECT = rb"(?:\xef\xbb\xbf)?\s*\{\s*"
_OBJECT_ON_EACH_LINE = rb'(\{("[^\n]*)?\}\r?\n|\{"[^\n]*\Z)'
_RIEGELI = rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"  # ArrayRecord is built on Riegeli.
_AS_TEXT = "give --format to write records as text"

# Where the first bytes of several formats fit a file, the earliest line counts.
FORMATS = (
    # Records, which are read and written by name. A TFRecord file is known by its first checksum, not by fixed bytes.
    TFRECORD := Format(
        "TFRecord",
        (".tfrecord", ".tfrecords", ".tfrec"),
        module="tfrtool.containers.tfrecord.container",
        is_container=True,
        advice="`tfrtool cat -o` writes records",
    ),
    ARRAY_RECORD := Format(
        "ArrayRecord", (".array_record", ".arrayrecord"), _RIEGELI, "tfrtool.containers.array_record", is_container=True
    ),
    PARQUET := Format("Parquet", (".parquet", ".pq"), rb"PAR1", "tfrtool.formats.parquet"),
    Format("WebDataset", (".tar",), rb".{257}ustar", "tfrtool.formats.webdataset"),
    CSV := Format("CSV", (".csv", ".tsv"), module="tfrtool.formats.csv", is_text=True),
    Format("LeRobot", module="tfrtool.formats.lerobot", marker="meta/info.json"),
    # Documents that are JSON too, and so must be tried before JSON Lines.
    MANIFEST := Format("a manifest", (), _OBJECT + rb'("records":\s*\d+,\s*)?"files":\s*\[\s*(\]|\{)', is_text=True),
    Format("statistics", (), _OBJECT + rb'(.*,\s*)?"records":\s*\d+,.*"(stored_bytes|value_bytes)":', is_text=True),
    Format("a schema", (), _OBJECT + rb'"version":\s*\d+,', is_text=True),
    JSON := Format("JSON", (".jsonl", ".json", ".ndjson"), _OBJECT_ON_EACH_LINE, "tfrtool.formats.json", is_text=True),
    JSON_DOCUMENT := Format("a JSON document", (), _OBJECT + rb'"', is_text=True),
    # The other things that commands write.
    YAML := Format("YAML", (".yaml", ".yml"), is_text=True),
    Format("HTML", (".html", ".htm"), rb"(?i)\s*<(!doctype html|html)", is_text=True, advice="use `tfrtool report`"),
    Format("XML", (".xml",), rb"\s*<\?xml", is_text=True),
    INDEX := Format("an index", (), rb"0 \d+\r?\n(\d+ |\Z)", is_text=True),
    Format("Python", (".py",), rb"import tensorflow as tf\s+\w*spec = ", is_text=True),
    PROTOBUF_TEXT := Format(
        "protobuf text",
        (".pbtxt", ".textproto", ".txtpb"),
        rb"(#[^\n]*\n|\s)*(feature|features|context|feature_lists) \{",
        is_text=True,
    ),
    RAW := Format("raw payloads"),
    MARKDOWN := Format("Markdown", (".md",), is_text=True, advice=_AS_TEXT),
    TEXT := Format("text", (".txt", ".log"), rb"[^\0-\x08\x0e-\x1a]*\Z", is_text=True, advice=_AS_TEXT),
    # Other programs' formats. They are listed so that no output gets a name that misleads.
    Format(
        "media",
        (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".wav", ".mp3", ".mp4"),
        advice="`tfrtool extract` saves a feature's values",
    ),
    Format("NumPy", (".npy", ".npz"), advice="in Python, .numpy() gives arrays"),
    Format("compressed", (".bz2", ".xz", ".zst", ".zstd", ".lz4", ".br"), advice="the compressions are .gz and .zz"),
    Format("an archive", (".zip", ".7z", ".rar")),
    Format("arrays", (".pkl", ".pickle", ".pt", ".pth", ".safetensors", ".h5", ".hdf5", ".mat")),
    Format("a table", (".arrow", ".feather", ".avro", ".orc", ".xls", ".xlsx", ".ods")),
    Format("a database", (".lmdb", ".sqlite", ".sqlite3", ".duckdb")),
    Format("another format", (".msgpack", ".riegeli", ".toml", ".pdf", ".svg", ".docx")),
)

BY_NAME = {format_.name: format_ for format_ in FORMATS}
BY_SUFFIX = {suffix: format_ for format_ in reversed(FORMATS) for suffix in format_.suffixes}
