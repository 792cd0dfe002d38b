"""Parses and builds file names: shard numbers, compression suffixes, and the names of files that hold no records."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from tfrtool.format_table import ARRAY_RECORD, BY_SUFFIX, Format

SUFFIXES = {".gz": "gzip", ".zz": "zlib", ".zlib": "zlib"}
MAX_FILES = 100_000
SHARD_PLACE = "{shard}"  # In an output's name, where a shard's number and the total go.
# The start of the file that stands in for the first file of a set while the others are being replaced.
UNFINISHED = b"tfrtool did not finish replacing"
TYPES_PREFIX, TYPES_SUFFIX = "_types-", ".json"  # Around the name of a file of types.

_SIDECAR_SUFFIXES = (
    ".crc .json .jsonl .idx .index .tfindex .pbtxt .spec .md .rst .txt .yaml .yml .toml .csv .tsv .html .xml .log "
    ".md5 .sha1 .sha256 .py .ipynb .sh .lock .dvc .png .jpg .jpeg .parquet"
)
_SIDECAR_NAMES = r"(readme|licen[cs]e|copying|notice|citation|makefile|md5sums|sha\d+sums|thumbs\.db|desktop\.ini)"


def normal(path: str) -> str:
    """Normalise a local path, and leave a URL unchanged."""
    return path if "://" in path else os.path.normpath(path)


def with_slashes(path: str) -> str:
    """Return a path with `/` between its parts, for uses that must not depend on the system."""
    return path.replace(os.sep, "/")


def is_sidecar(name: str) -> bool:
    """Whether the name is that of a file commonly kept beside record files, such as an index, a README or JSON."""
    name = name.lower()
    return name.endswith(tuple(_SIDECAR_SUFFIXES.split())) or bool(re.fullmatch(_SIDECAR_NAMES, name))


def types_path(path: str) -> str:
    """Where the types of a record file are saved: `out/_types-train.json` for `out/train-00000-of-00004.tfrecord.gz`.

    The name matches neither `train*` nor `*.tfrecord*`, so the globs of other programs don't take it for records.
    """
    name = os.path.basename(path)
    shard = Shard.parse(name)
    stem = shard.prefix.rstrip("-_.") if shard else split_compression(name)[0]
    rest, suffix = os.path.splitext(stem)
    stem = rest if suffix in (".tfrecord", ".tfrecords", ".array_record") else stem
    short = stem.replace(".", "_").encode(errors="ignore")[:200].decode(errors="ignore")  # A name has 255 bytes.
    return path.removesuffix(name) + TYPES_PREFIX + short + TYPES_SUFFIX


def is_types_file(path: str) -> bool:
    return path.endswith(TYPES_SUFFIX) and os.path.basename(path).startswith(TYPES_PREFIX)


def without_types_files(patterns: Sequence[str]) -> list[str]:
    """The inputs without the files of types that a shell's `DIR/*` has put among them, unless that leaves none."""
    return [pattern for pattern in patterns if not is_types_file(pattern)] or list(patterns)


def is_array_record(path: str) -> bool:
    """Whether an output's name asks for ArrayRecord, as `train.array_record-00000-of-00002` does."""
    name = os.path.basename(split_compression(path)[0]).lower()
    return any(suffix in name for suffix in ARRAY_RECORD.suffixes) and not is_sidecar(name)


def format_named(path: str) -> Format | None:
    """The format that a file's suffix stands for, apart from any compression. None if it stands for none."""
    return BY_SUFFIX.get(extension(path))


def natural_order(path: str) -> tuple[list[str | int], str]:
    """A sort key under which `part-2` comes before `part-10`. The order is the same on every system."""
    path = with_slashes(path)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split("([0-9]+)", path))], path


def split_compression(path: str) -> tuple[str, str]:
    """Return the path without its compression suffix, and that suffix's compression: `gzip`, `zlib` or `none`."""
    rest, suffix = os.path.splitext(path)
    if suffix.lower() == ".tgz":
        return rest + ".tar", "gzip"
    return (rest, SUFFIXES[suffix.lower()]) if suffix.lower() in SUFFIXES else (path, "none")


def with_compression(path: str, compression: str) -> str:
    """Add, change or remove the path's compression suffix to match `compression`."""
    rest, named = split_compression(path)
    return path if named == compression else rest + {"none": "", "gzip": ".gz", "zlib": ".zz"}[compression]


def extension(path: str) -> str:
    """Return the file's extension in lower case, ignoring a compression suffix: `.jsonl` for `out/a.JSONL.gz`."""
    return os.path.splitext(split_compression(path)[0])[1].lower()


def split_suffixes(path: str) -> tuple[str, str]:
    """Split a path where a split's name or a shard number would be inserted: into `out/train` and `.tfrecord.gz`."""
    rest = split_compression(path)[0]
    stem, suffix = os.path.splitext(rest)
    stem = stem if suffix[1:].isalpha() or (suffix[1:].isalnum() and suffix.lower() in BY_SUFFIX) else rest
    return stem, path[len(stem) :]


def without_shard_place(path: str) -> str:
    """The name that says an output's format and compression: `x.jsonl.gz` for `x.jsonl.gz-{shard}`."""
    if SHARD_PLACE not in path:
        return path
    starts_name = os.path.basename(path).startswith(SHARD_PLACE)  # What is left must not look like a hidden file.
    return re.sub(r"[-_.]?" + re.escape(SHARD_PLACE), "shard" if starts_name else "", path)


def shard_template(path: str) -> str:
    """An output's name with `{shard}` where the shard numbers go. By default, that is before the suffixes."""
    stem, suffix = split_suffixes(path)
    return path if SHARD_PLACE in path else f"{stem}-{SHARD_PLACE}{suffix}"


def template_of(path: str) -> str | None:
    """An existing shard's name with `{shard}` in place of its numbers, or None if it has none."""
    shard = Shard.parse(path)
    return shard and shard.prefix + SHARD_PLACE + shard.suffix


class Shard(NamedTuple):
    """The parts of a shard's file name, such as `train-00002-of-00010.tfrecord`."""

    prefix: str  # All that comes before the number, such as `train-`.
    number: int
    total: int
    suffix: str

    @classmethod
    def parse(cls, path: str) -> "Shard | None":
        if "-of-" not in path:  # Compiling the pattern would show in the time of a short job.
            return None
        match = re.fullmatch(r"(.*)(?<![0-9])([0-9]{5,})-of-([0-9]{5,})([^/\\]*)", path, re.DOTALL)
        return cls(match[1], int(match[2]), int(match[3]), match[4]) if match else None

    @classmethod
    def set_of(cls, path: str) -> "Shard | None":
        """Identify the shard set that `path` belongs to by returning its shard 0. None if `path` is no shard's name."""
        shard = cls.parse(normal(path))
        return shard and shard._replace(number=0)

    def __str__(self) -> str:
        return f"{self.prefix}{self.number:05}-of-{self.total:05}{self.suffix}"
