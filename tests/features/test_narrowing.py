"""Numbers that don't fit a feature, and masked values, are treated alike on every way into a record."""

import json
import math
import struct
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import needs_module

import tfrtool


def by_writer(work, value):
    with tfrtool.Writer(work / "out") as writer:
        writer.write({"x": value})
        writer.write({"x": value})
    return tfrtool.read(work / "out")


def by_parquet(work, value):
    pq.write_table(pa.table({"x": np.array([value, value])}), work / "in.parquet")
    return tfrtool.from_parquet(work / "in.parquet")


def by_proto_json(work, value):
    kind = "floatList" if isinstance(value, float) else "int64List"
    line = json.dumps({"features": {"feature": {"x": {kind: {"value": [value]}}}}})
    return tfrtool.from_json(work.put("in.json", f"{line}\n{line}\n"))


def packed(value):
    """Return the name of a number's type, and its bytes."""
    return ("float64", struct.pack("<d", value)) if isinstance(value, float) else ("uint64", struct.pack("<Q", value))


def by_binary(work, value):
    type_, data = packed(value)
    return tfrtool.from_binary(work.put("in.bin", data * 2), fields=[f"x:{type_}"])


def by_decode(work, value):
    type_, data = packed(value)
    return tfrtool.read(work.write("in", [{"x": data}] * 2)).decode("x", type_)


WAYS_IN = {
    "Writer": by_writer,
    "from_arrays": lambda work, value: tfrtool.from_arrays({"x": np.array([value, value])}),
    "from_arrays of lists": lambda work, value: tfrtool.from_arrays({"x": [[value], [value]]}),
    "from_iterable": lambda work, value: tfrtool.from_iterable([{"x": value}] * 2),
    "map": lambda work, value: tfrtool.range(2).map(lambda record: {"x": value}),
    "map_feature": lambda work, value: tfrtool.range(2, name="x").map_feature("x", lambda values: value),
    "json": lambda work, value: tfrtool.from_json(work.put("in.json", f'{{"x": {value}}}\n' * 2)),
    "parquet": by_parquet,
    "binary": by_binary,
    "decode": by_decode,
    "proto-json": by_proto_json,
    "csv": lambda work, value: tfrtool.from_csv(work.put("in.csv", f"x\n{value}\n{value}\n")),
    "set": lambda work, value: tfrtool.range(2).set("x", repr(value)),
}


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(
    ("value", "stored", "warning"),
    [
        (1700000001.5, 1700000000, "'x' loses digits as a float32: 1700000001.5 becomes 1700000000.0"),
        (16777217.0, 16777216, "'x' loses digits as a float32: 16777217.0 becomes 16777216.0"),
        (1e39, math.inf, "'x' is too large for float32: 1e+39 becomes inf"),
        (-1e300, -math.inf, "'x' is too large for float32: -1e+300 becomes -inf"),
        (1e-60, 0, "'x' loses digits as a float32: 1e-60 becomes 0.0"),
        (0.1, np.float32(0.1), None),
        (1700000000.0, 1700000000, None),
        (3.4e38, np.float32(3.4e38), None),
        (3.4028235e38, np.finfo(np.float32).max, None),
    ],
)
def test_a_float_gets_one_warning_or_none(work, way, value, stored, warning):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [record["x"] for record in WAYS_IN[way](work, value)] == [[stored]] * 2
    assert [str(found.message).partition(";")[0] for found in caught] == ([warning] if warning else [])


@pytest.mark.parametrize("way", [way for way in WAYS_IN if way not in ("proto-json", "csv", "set")])
def test_an_integer_past_int64_is_an_error(work, way):
    with pytest.raises(tfrtool.DataError, match=r"record 0.*'x' has an integer too large for int64"):
        list(WAYS_IN[way](work, 2**63))


def test_a_list_of_integers_never_becomes_floats():
    with pytest.raises(tfrtool.DataError, match="record 1: 'x' has an integer too large for int64"):
        list(tfrtool.from_arrays({"x": [-1, 2**63]}))


@pytest.mark.parametrize("cell", ["18446744073709551615", "[18446744073709551615]"])
def test_a_csv_column_past_int64_becomes_text_with_a_warning(work, cell):
    work.put("in.csv", f"n,x\n1,{cell}\n")
    done = work.run("from-csv in.csv --unwrap")
    assert json.loads(done.out) == {"n": 1, "x": cell}
    assert "warning: 'x' has an integer too large for int64, 18446744073709551615" in done.err
    assert work.run("from-csv in.csv --types x=bytes").err == ""


@pytest.mark.parametrize(
    "trip", [("cat", "from-json"), ("cat --format proto-json", "from-json"), ("to-csv", "from-csv")]
)
def test_any_float32_that_we_print_comes_back_with_no_warning(work, trip):
    floats = np.random.default_rng(0).integers(0, 0x7F800000, 2000, np.uint32).view(np.float32)
    work.write("in", [{"x": float(value)} for value in floats])
    assert work.run(f"{trip[1]} -o back -q", stdin=work.run(f"{trip[0]} in").stdout).err == ""
    assert work.payloads("back") == work.payloads("in")


def test_a_warning_comes_back_from_a_worker_process(work):
    work.write("in", [{"x": 1}] * 3)
    work.put("late.py", "def late(values):\n    return 1700000001.5\n")
    assert work.run("cat in --map-feature x=late:late -j 2").err.count("warning: 'x' loses digits") == 1


ROW_WAYS = {
    "from_arrays": lambda rows: tfrtool.from_arrays({"x": rows}),
    "from_iterable": lambda rows: tfrtool.from_iterable({"x": row} for row in rows),
    "map": lambda rows: tfrtool.range(len(rows)).map(lambda record: {"x": rows[record["value"][0]]}),
}


@pytest.mark.parametrize("way", ROW_WAYS)
def test_masked_values_are_never_written(way):
    records = ROW_WAYS[way]
    assert list(records(np.ma.array([1, -999, 3], mask=[0, 1, 0]))) == [{"x": [1]}, {}, {"x": [3]}]
    assert list(records(np.ma.array([[1, 2], [8, 9]], mask=[[0, 0], [1, 1]]))) == [{"x": [1, 2]}, {}]
    assert list(records(np.ma.array([1.5, 2.5]))) == [{"x": [1.5]}, {"x": [2.5]}]
    with pytest.raises(tfrtool.DataError, match=r"record 1.*'x' has a None or a masked value in a list"):
        list(records(np.ma.array([[1, 2], [3, 9]], mask=[[0, 0], [0, 1]])))


def test_nulls_of_arrow_are_missing_and_leave_integers_exact():
    assert list(tfrtool.from_arrays({"x": pa.chunked_array([[2**53 + 1, None]])})) == [{"x": [2**53 + 1]}, {}]
    with pytest.raises(tfrtool.DataError, match="record 1: 'x' has a None"):
        list(tfrtool.from_arrays({"x": pa.array([[1], [2, None]])}))


@needs_module("pandas")
def test_nulls_of_pandas_are_missing_and_leave_integers_exact():
    import pandas as pd

    column = pd.Series([2**53 + 1, None], [7, 8], "Int64")
    assert list(tfrtool.from_arrays({"x": column})) == [{"x": [2**53 + 1]}, {}]
