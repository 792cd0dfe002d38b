"""Checks that tfrtool and its peer gave the same result in a benchmark, and exits with 1 if they did not.

Run `python results.py FUNCTION` in the folder that holds the two runs' folders, `ours` and `peer`. FUNCTION names one
of the comparisons below.
"""

import filecmp
import gzip
import json
import sys
from collections.abc import Iterator
from hashlib import file_digest
from itertools import zip_longest
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np
import peers
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import scripts

import tfrtool

OURS, PEER = Path("ours"), Path("peer")


def _outputs(folder: Path) -> list[Path]:
    return sorted(folder.glob("out*"))


def _equal(ours: Iterator[Any], peer: Iterator[Any]) -> bool:
    return all(a == b for a, b in zip_longest(ours, peer))


def _same_columns(ours: pa.Table, peer: pa.Table) -> bool:
    """Return whether two tables hold the same values, allowing for harmless differences.

    Floats are compared as float32, because other tools print more digits, and a missing string equals an empty one.
    """

    def scalars(column: Any) -> Any:
        column = pc.list_element(column, 0) if pa.types.is_nested(column.type) else column
        if pa.types.is_floating(column.type):
            return column.cast(pa.float32())
        return column if pa.types.is_integer(column.type) else column.cast(pa.string()).fill_null("")

    names = {*ours.column_names}
    return names == {*peer.column_names} and all(scalars(ours[name]).equals(scalars(peer[name])) for name in names)


def count() -> bool:
    return f"ok: {int((PEER / 'stdout').read_text().split()[0]):,} records" in (OURS / "stdout").read_text()


def records() -> bool:
    return all(filecmp.cmp(a, b, shallow=False) for a, b in zip(_outputs(OURS), _outputs(PEER), strict=True))


def payloads(name: str) -> bool:
    return _equal(*(iter(tfrtool.read(side / name, type="raw")) for side in (OURS, PEER)))


def same_bytes() -> bool:
    return records() and filecmp.cmp(OURS / "stdout", PEER / "stdout", shallow=False)


def inflated() -> bool:
    return len({file_digest(gzip.open(folder / "out"), "sha1").digest() for folder in (OURS, PEER)}) == 1


def features() -> bool:
    return _equal(iter(tfrtool.read(OURS / "out")), iter(tfrtool.read(PEER / "out")))


def records_in_any_order() -> bool:
    ours, peer = (sorted(map(hash, tfrtool.read(folder / "out", type="raw"))) for folder in (OURS, PEER))
    return ours == peer


def json_lines() -> bool:
    return _same_columns(*map(pyarrow.json.read_json, (OURS / "stdout", PEER / "out")))


def csv_rows() -> bool:
    return _same_columns(*map(pyarrow.csv.read_csv, (OURS / "out", PEER / "out")))


def parquet() -> bool:
    return _same_columns(*map(pyarrow.parquet.read_table, (OURS / "out", PEER / "out")))


def batches(path: str) -> bool:
    """Compare our NumPy batches with TensorFlow's. The timed runs save no batches, so both are computed again here."""
    return all(
        ours.keys() == peer.keys()
        and all(np.array_equal(ours[name], array, equal_nan=array.dtype.kind == "f") for name, array in peer.items())
        for ours, peer in zip(scripts.tabular_batches(path, 1024), peers.tabular_batches(path, 1024), strict=True)
    )


def statistics() -> bool:
    ours, peer = json.loads((OURS / "stdout").read_text())["features"], json.loads((PEER / "out").read_text())
    peer["id"] = {"present": peer["id"]["present"]}  # `stats --json` gives away no values of an id.
    figures = ((ours[name][what], value) for name, found in peer.items() for what, value in found.items())
    return ours.keys() == peer.keys() and all(isclose(a, b, rel_tol=1e-5) for a, b in figures)


if __name__ == "__main__":
    sys.exit(not globals()[sys.argv[1]](*sys.argv[2:]))
