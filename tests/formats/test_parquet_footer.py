"""A damaged Parquet footer gives an error, where Arrow's own metadata objects would abort the process."""

import re
import subprocess
import sys
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrtool


def test_a_column_that_the_footer_describes_wrongly_is_an_error(tmp_path):
    path = tmp_path / "x.parquet"
    table = pa.table({"first": [1], "second": pa.array(["a"])})
    pq.write_table(table, path, store_schema=False)
    if pq.read_metadata(path).created_by < "parquet-cpp-arrow version 20":
        pytest.skip("this release of Arrow writes no size statistics")
    text_column = b"\x15\x0c\x25\x02\x18\x06second"  # The type, repetition and name in the schema. 0c is BYTE_ARRAY.
    assert path.read_bytes().count(text_column) == 1
    path.write_bytes(path.read_bytes().replace(text_column, text_column.replace(b"\x0c", b"\x08")))  # FLOAT.
    damaged = path.read_bytes().replace(b"second\x25\x00\x4c\x1c\x00\x00", b"second")  # Floats can't be marked as text.
    length = int.from_bytes(damaged[-8:-4], "little") - (path.stat().st_size - len(damaged))
    path.write_bytes(damaged[:-8] + length.to_bytes(4, "little") + b"PAR1")
    done = subprocess.run([sys.executable, "-m", "tfrtool", "count", path], capture_output=True, text=True, check=False)
    assert done.returncode > 0 and "x.parquet can't be read as Parquet" in done.stderr


def test_no_damage_to_a_count_loses_rows_silently(tmp_path):
    path = tmp_path / "x.parquet"
    pq.write_table(pa.table({"a": [1, 2]}), path, store_schema=False, row_group_size=1)
    whole = path.read_bytes()
    for count in re.finditer(b"\x16\x02", whole):  # An int64 field whose value is 1.
        path.write_bytes(whole[: count.start()] + b"\x16\x00" + whole[count.end() :])
        with suppress(tfrtool.Error):
            assert tfrtool.from_parquet(path).count() == 2
