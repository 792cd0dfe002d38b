"""Numbers that don't fit a feature, and masked values, are treated alike on every way into a record."""

import json
import math
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import example, needs_module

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


LOSSES = [(1700000001.5, 1700000000), (8388608.5, 8388608), (1e39, math.inf), (-1e300, -math.inf)]


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(("value", "stored"), LOSSES)
def test_a_float_that_would_change_by_a_half_is_refused(work, way, value, stored):
    with pytest.raises(tfrtool.DataError, match=r"record 0.*'x' has the value .* float32 would change.* to round it"):
        list(WAYS_IN[way](work, value))
    if way != "Writer":
        assert [record["x"] for record in WAYS_IN[way](work, value).options(float32="x")] == [[stored]] * 2


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("value", [0.1, 1e-60, 1700000000.0, 1700000000.25, 3.4e38, 3.4028235e38])
@pytest.mark.filterwarnings("error")
def test_smaller_rounding_is_silent(work, way, value):
    assert [record["x"] for record in WAYS_IN[way](work, value)] == [[np.float32(value)]] * 2


def test_the_shortest_digits_of_a_float32_are_no_loss_only_in_proto_json(work):
    assert list(by_proto_json(work, 1700000100.0)) == [{"x": [1700000128]}] * 2
    with pytest.raises(tfrtool.DataError, match=r"change to 1700000128\.0"):
        by_writer(work, 1700000100.0)


@pytest.mark.parametrize(
    ("command", "text"), [("from-csv", "x\n0.5\n1700000001.5\n"), ("from-json", '{"x":0.5}{"x":1700000001.5}')]
)
def test_the_option_that_the_error_names_works(work, command, text):
    work.put("in", text)
    message = work.fails(f"{command} in --skip-errors -o out")
    assert "record 1" in message and "--float32 x" in message
    for option in ("--float32 x", "--types x=float"):
        assert work.lines(f"{command} in {option} --unwrap") == [{"x": 0.5}, {"x": 1700000000}]


def test_a_writer_rounds_what_is_given_as_float32(work):
    assert list(by_writer(work, np.float32(1700000001.5))) == [{"x": [1700000000]}] * 2
    with tfrtool.Writer(work / "spec", spec={"x": "float32"}) as writer:
        writer.write({"x": 1700000001.5})
    assert work.payloads("spec") == work.payloads("out")[:1]


@pytest.mark.parametrize("way", [way for way in WAYS_IN if way not in ("proto-json", "csv", "set", "parquet")])
def test_an_integer_past_int64_is_an_error(work, way):
    """Parquet is left out because it says that the integer is a uint64, which is kept."""
    with pytest.raises(tfrtool.DataError, match=r"record 0.*'x' has an integer too large for int64"):
        list(WAYS_IN[way](work, 2**63))


def test_a_list_of_integers_never_becomes_floats():
    with pytest.raises(tfrtool.DataError, match="record 1: 'x' has an integer too large for int64"):
        list(tfrtool.from_arrays({"x": [-1, 2**63]}))


@pytest.mark.parametrize("cell", ["18446744073709551615", "[18446744073709551615]"])
def test_a_csv_column_past_int64_becomes_text(work, cell):
    work.put("in.csv", f"n,x\n1,{cell}\n")
    done = work.run("from-csv in.csv --unwrap")
    assert json.loads(done.out) == {"n": 1, "x": cell}
    assert "'x' is text because 18446744073709551615" in done.err
    assert work.run("from-csv in.csv --types x=bytes").err == ""


@pytest.mark.parametrize(
    "trip", [("cat", "from-json"), ("cat --format proto-json", "from-json"), ("to-csv", "from-csv")]
)
def test_any_float32_that_we_print_comes_back_unchanged(work, trip):
    floats = np.random.default_rng(0).integers(0, 0x7F800000, 2000, np.uint32).view(np.float32)
    work.write("in", [{"x": float(value)} for value in floats])
    assert work.run(f"{trip[1]} -o back -q", stdin=work.run(f"{trip[0]} in").stdout).err == ""
    assert work.payloads("back") == work.payloads("in")


def test_a_loss_comes_back_from_a_worker_process(work):
    work.write("in", [{"x": 1}] * 3)
    work.put("late.py", "def late(values):\n    return 1700000001.5\n")
    assert "--float32 x" in work.fails("cat in --map-feature x=late:late -j 2")


ROW_WAYS = {
    "from_arrays": lambda rows: tfrtool.from_arrays({"x": rows}),
    "from_iterable": lambda rows: tfrtool.from_iterable({"x": row} for row in rows),
    "map": lambda rows: tfrtool.range(len(rows)).map(lambda record: {"x": rows[record["value"][0]]}),
}


@pytest.mark.parametrize("way", ROW_WAYS)
def test_ragged_lists_are_never_flattened(way):
    for row in ([[0, 1], [2]], [np.arange(2), np.arange(1)], np.array([[0, 1], [2]], object)):
        with pytest.raises(tfrtool.DataError, match="'x' has lists inside a list"):
            list(ROW_WAYS[way]([row]))
    assert list(ROW_WAYS[way]([np.arange(4).reshape(2, 2)])) == [{"x": [0, 1, 2, 3]}]


def test_nested_lists_are_flattened_only_as_the_rows_of_an_array(work):
    assert list(tfrtool.from_arrays({"x": [[[0, 1], [2, 3]]]})) == [{"x": [0, 1, 2, 3]}]
    with pytest.raises(tfrtool.DataError, match="feature_lists"):
        by_writer(work, [[0, 1], [2, 3]])


@pytest.mark.parametrize("way", ROW_WAYS)
@pytest.mark.parametrize("rows", [[[1], [0.5]], [[1], ["a"]], [["a"], [0.5]]])
def test_a_feature_cannot_change_its_kind(way, rows):
    with pytest.raises(tfrtool.DataError, match=r"record 1.*'x' is \w+ here but"):
        list(ROW_WAYS[way](rows))


def test_a_writer_gives_later_values_the_kind_of_the_first(work):
    with tfrtool.Writer(work / "out") as writer:
        for value in (0.5, 1, []):
            writer.write({"x": value})
        with pytest.raises(tfrtool.DataError, match="'x' is bytes here but float"):
            writer.write({"x": "a", "y": 1})
        writer.write({"y": "b"})
    assert work.payloads("out") == [example(x=0.5), example(x=1.0), example(x=float), example(y="b")]


def test_json_with_numbers_and_text_needs_a_type(work):
    path = work.put("in.json", '{"a": 1}\n{"a": "2"}\n{"a": 3.00}\n')
    assert "--types a=bytes" in work.fails("from-json in.json -o out")
    assert [record["a"] for record in tfrtool.from_json(path, types={"a": "bytes"})] == [[b"1"], [b"2"], [b"3.00"]]
    assert [record["a"] for record in tfrtool.from_json(path, types={"a": "int64"})] == [[1], [2], [3]]
    with pytest.raises(tfrtool.UsageError, match="there is no feature 'b'"):
        list(tfrtool.from_json(path, types={"a": "bytes", "b": "float"}))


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
