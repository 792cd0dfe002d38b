"""The reference implementation: every kernel function, written in plain Python.

This code defines what the C++ kernel must do, and the tests compare the two. It also runs in place of the C++ kernel,
more slowly, where that could not be compiled.

`frames` finds the records in a file's bytes, and `wire` parses one record's payload into a `Record`. From those,
`decode` makes columns, statistics and sort keys, and `json`, `csv` and `dicts` make text and Python objects. `encode`,
`explode` and `dicts` also write new records. `rows` sorts, picks and hashes byte strings without parsing them.
`pack` fits sequences into rows by length, `counting` counts values for statistics, and `compare` filters records.
`ngrams` hashes the words of texts, and `arrays` fills the arrays of a batch.
`fetch` picks records at random for the loader.

Two parameters recur. `frames` is a `Rows` with one frame (a payload with its length header and CRCs) in each row.
`expected` is a `Payload` value that says which message type to read the records as.
"""

from tfrtool.kernel.reference.arrays import array_memory, decode_arrays
from tfrtool.kernel.reference.compare import compare
from tfrtool.kernel.reference.counting import count_in_lists, count_rows, longest_row
from tfrtool.kernel.reference.csv import csv_line, to_csv
from tfrtool.kernel.reference.decode import (
    classify,
    decode,
    decode_frame,
    feature_stats,
    feature_stats_and_decode,
    keys,
)
from tfrtool.kernel.reference.dicts import first_float32_loss, from_dicts, to_bytes, to_dicts
from tfrtool.kernel.reference.encode import canonical, encode, stack, unstack
from tfrtool.kernel.reference.explode import explode
from tfrtool.kernel.reference.fetch import feistel, gather_fields, gather_frames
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
from tfrtool.kernel.reference.images import resize
from tfrtool.kernel.reference.jpeg import cut_jpeg, jpeg_size
from tfrtool.kernel.reference.json import to_json
from tfrtool.kernel.reference.messages import check_messages, split_messages
from tfrtool.kernel.reference.ngrams import characters, minhash, word_ngrams
from tfrtool.kernel.reference.pack import first_fit
from tfrtool.kernel.reference.rows import (
    all_indexes,
    bucket,
    distinct,
    fingerprint,
    gather,
    identify,
    origins,
    partition,
    rebase,
    scramble,
    sort,
)
from tfrtool.kernel.reference.spread import spread

DESCRIPTION = "python"

__all__ = [
    "DESCRIPTION",
    "all_indexes",
    "allocate",
    "array_memory",
    "bucket",
    "canonical",
    "characters",
    "check_messages",
    "classify",
    "compare",
    "count_in_lists",
    "count_rows",
    "csv_line",
    "cut_jpeg",
    "decode",
    "decode_arrays",
    "decode_frame",
    "distinct",
    "encode",
    "explode",
    "feature_stats",
    "feature_stats_and_decode",
    "feistel",
    "find_flip",
    "fingerprint",
    "first_fit",
    "first_float32_loss",
    "frame",
    "from_dicts",
    "gather",
    "gather_fields",
    "gather_frames",
    "identify",
    "jpeg_size",
    "keep_freed_memory",
    "keys",
    "longest_row",
    "masked_crc",
    "minhash",
    "origins",
    "partition",
    "rebase",
    "resize",
    "salvage",
    "scan",
    "scramble",
    "sort",
    "split_messages",
    "spread",
    "stack",
    "to_bytes",
    "to_csv",
    "to_dicts",
    "to_json",
    "unframe",
    "unstack",
    "word_ngrams",
]  # fmt: skip
