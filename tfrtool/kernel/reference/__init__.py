"""The kernel in plain Python: its definition, the oracle in its tests, and what runs without a compiler."""

from tfrtool.kernel.reference.csv import csv_line, to_csv
from tfrtool.kernel.reference.decode import classify, decode, keys, survey, survey_and_decode
from tfrtool.kernel.reference.dicts import from_dicts, to_bytes, to_dicts
from tfrtool.kernel.reference.encode import canonical, encode, join, unjoin
from tfrtool.kernel.reference.frames import (
    allocate,
    find_flip,
    frame,
    keep_freed_memory,
    masked_crc,
    salvage,
    scan,
    unframe,
)
from tfrtool.kernel.reference.json import to_json
from tfrtool.kernel.reference.rows import (
    all_indexes,
    bucket,
    distinct,
    fingerprint,
    gather,
    origins,
    partition,
    rebase,
    scramble,
    sort,
)

DESCRIPTION = "python"

__all__ = [
    "DESCRIPTION", "all_indexes", "allocate", "bucket", "canonical", "classify", "csv_line", "decode", "distinct",
    "encode", "find_flip", "fingerprint", "frame", "from_dicts", "gather", "join", "keep_freed_memory", "keys",
    "masked_crc", "origins", "partition", "rebase", "salvage", "scan", "scramble", "sort", "survey",
    "survey_and_decode", "to_bytes",
    "to_csv", "to_dicts", "to_json", "unframe", "unjoin",
]  # fmt: skip
