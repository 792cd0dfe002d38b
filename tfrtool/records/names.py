"""What file names say: shard numbers, suffixes, and which files hold no records."""

import os
import re
from typing import NamedTuple

SUFFIXES = {".gz": "gzip", ".zz": "zlib", ".zlib": "zlib"}
MAX_FILES = 100_000

_SIDECAR_SUFFIXES = (
    ".crc .json .jsonl .idx .index .tfindex .pbtxt .spec .md .rst .txt .yaml .yml .toml .csv .tsv .html .xml .log "
    ".md5 .sha1 .sha256 .py .ipynb .sh .lock .dvc .png .jpg .jpeg .parquet"
)
_SIDECAR_NAMES = r"(readme|licen[cs]e|copying|notice|citation|makefile|md5sums|sha\d+sums)"


def normal(path: str) -> str:
    return path if "://" in path else os.path.normpath(path)


def is_sidecar(name: str) -> bool:
    name = name.lower()
    return name.endswith(tuple(_SIDECAR_SUFFIXES.split())) or bool(re.fullmatch(_SIDECAR_NAMES, name))


def natural_order(path: str) -> tuple[list[str | int], str]:
    """A sort key under which `part-2` comes before `part-10`."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split("([0-9]+)", path))], path


def split_compression(path: str) -> tuple[str, str]:
    """The path without its compression suffix, and the compression that the suffix stands for."""
    rest, suffix = os.path.splitext(path)
    return (rest, SUFFIXES[suffix.lower()]) if suffix.lower() in SUFFIXES else (path, "none")


def with_compression(path: str, compression: str) -> str:
    rest, named = split_compression(path)
    return path if named == compression else rest + {"none": "", "gzip": ".gz", "zlib": ".zz"}[compression]


def extension(path: str) -> str:
    """What the name says of its content: `.jsonl` for `out/a.JSONL.gz`."""
    return os.path.splitext(split_compression(path)[0])[1].lower()


def split_suffixes(path: str) -> tuple[str, str]:
    """`out/train` and `.tfrecord.gz`: a part's name or a shard's number goes between them."""
    rest = split_compression(path)[0]
    stem, suffix = os.path.splitext(rest)
    stem = stem if suffix[1:].isalpha() else rest
    return stem, path[len(stem) :]


class Shard(NamedTuple):
    stem: str
    number: int
    total: int
    suffix: str

    @classmethod
    def parse(cls, path: str) -> "Shard | None":
        match = re.fullmatch(r"(.*)-([0-9]{5,})-of-([0-9]{5,})([^/\\]*)", path, re.DOTALL)
        return cls(match[1], int(match[2]), int(match[3]), match[4]) if match else None

    @classmethod
    def set_of(cls, path: str) -> "Shard | None":
        """Its set, under the name of shard 0."""
        shard = cls.parse(normal(path))
        return shard and shard._replace(number=0)

    def __str__(self) -> str:
        return f"{self.stem}-{self.number:05}-of-{self.total:05}{self.suffix}"
