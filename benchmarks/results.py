"""Whether two runs gave the same result. Each function gets our folder and the peer's.

They run in a process of their own: memory that the benchmark itself took would count in every later figure.
"""

import csv
import json
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

Check = Callable[[Path, Path], bool]


def checked(name: str) -> Check:
    return lambda ours, peer: not subprocess.run([sys.executable, __file__, name, ours, peer]).returncode


def _payloads(folder: Path, decode: bool = False) -> Iterator[Any]:
    import tfrtool

    return iter(tfrtool.read(sorted(folder.glob("out*")), type=None if decode else "raw"))


def _equal(ours: Iterator[Any], peer: Iterator[Any]) -> bool:
    return all(a == b for a, b in zip_longest(ours, peer))


def _single(value: Any) -> Any:
    """Peers print floats with more digits, and pandas prints a missing one as nothing."""
    try:
        return struct.pack("f", float(value)) if "." in str(value) or "e" in str(value) else str(value)
    except (ValueError, OverflowError):
        return value


def records(ours: Path, peer: Path) -> bool:
    return _equal(_payloads(ours), _payloads(peer))


def features(ours: Path, peer: Path) -> bool:
    return _equal(_payloads(ours, decode=True), _payloads(peer, decode=True))


def records_in_any_order(ours: Path, peer: Path) -> bool:
    return sorted(map(hash, _payloads(ours))) == sorted(map(hash, _payloads(peer)))


def json_lines(ours: Path, peer: Path) -> bool:
    def rows(path: Path) -> Iterator[Any]:
        for row in map(json.loads, path.open()):
            yield {name: list(map(_single, v if isinstance(v, list) else [v])) for name, v in row.items()}

    return _equal(rows(ours / "stdout"), rows(peer / "out"))


def csv_rows(ours: Path, peer: Path) -> bool:
    def rows(path: Path) -> Iterator[Any]:
        return ({name: _single(cell) for name, cell in row.items()} for row in csv.DictReader(path.open(newline="")))

    return _equal(rows(ours / "out"), rows(peer / "out"))


def parquet(ours: Path, peer: Path) -> bool:
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    mine, theirs = pq.read_table(ours / "out"), pq.read_table(peer / "out")
    firsts = {name: pc.list_element(theirs[name], 0) for name in theirs.column_names}
    return {*firsts} == {*mine.column_names} and all(mine[n].cast(c.type).equals(c) for n, c in firsts.items())


if __name__ == "__main__":
    sys.exit(not globals()[sys.argv[1]](*map(Path, sys.argv[2:])))
