"""Tables of very many columns, which are converted in ways of their own."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrtool

VALUES = [lambda n: n, lambda n: n + 0.5, lambda n: f"word {n}", lambda n: [n, n + 1], lambda n: ["a", f"b{n}"]]


def sparse_rows():
    rng = np.random.default_rng(0)
    return [{"id": n} | {f"f{k}": VALUES[k % 5](n) for k in rng.choice(300, 4).tolist()} for n in range(400)]


def without_nulls(path):
    return [{name: v for name, v in row.items() if v is not None} for row in pq.read_table(path).to_pylist()]


def test_sparse_records_come_back_from_parquet(work, monkeypatch):
    monkeypatch.setattr("tfrtool.formats.parquet.files.WIDE_FEATURES", 100)
    rows = sparse_rows()
    data = tfrtool.read(work.write("in", rows))
    files = data.to_parquet(work / "x.parquet", shards=2)
    assert [without_nulls(file.path) for file in files] == [rows[::2], rows[1::2]]
    pq.write_table(pa.concat_tables(pq.read_table(file.path) for file in files).replace_schema_metadata(), work / "y")
    back = tfrtool.from_parquet(work / "y").sort_by("id")
    assert list(back) == list(data)
    back.to_parquet(work / "typed.parquet")
    assert without_nulls(work / "typed.parquet") == rows
    assert list(tfrtool.read(work / "typed.parquet")) == list(data)


def test_an_error_names_its_own_column_and_row(work):
    columns = {f"f{k}": [[1], None, [2, None if k == 77 else 3]] for k in range(300)}
    pq.write_table(pa.table(columns), work / "x.parquet")
    with pytest.raises(tfrtool.DataError, match=r"record 2.*'f77' has a null in a list"):
        list(tfrtool.read(work / "x.parquet"))
