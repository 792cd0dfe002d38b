import datetime
import decimal
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import needs_module, sequence

import tfrtool
from tfrtool.engine.runner import results

RECORDS = [{"n": 1, "t": "é", "b": b"\xff", "v": 0.5}] * 30 + [{"v": [1.5, 2.5], "late": 7}]


def test_one_schema_for_the_whole_input(work, jobs):
    work.write("in", RECORDS)
    work.run(f"to-parquet in -o out.parquet -j {jobs}")
    table = pq.read_table(work / "out.parquet")
    assert [str(type_) for type_ in table.schema.types] == [
        "binary",
        "int64",
        "int64",
        "string",
        "list<element: float>",
    ]
    assert table.slice(29).to_pydict() == {
        "b": [b"\xff", None],
        "late": [None, 7],
        "n": [1, None],
        "t": ["é", None],
        "v": [[0.5], [1.5, 2.5]],
    }
    assert (
        work.run("to-parquet", stdin=(work / "in").read_bytes(), env={"TFRTOOL_CHUNK_BYTES": "333"}).stdout
        == (work / "out.parquet").read_bytes()
    )
    work.run("from-parquet out.parquet -o back")
    work.run("diff in back")
    assert work.on_terminal("to-parquet in")[1] == 2


@pytest.mark.parametrize("shards", [1, 3, 17, 50])
def test_shards_take_rows_in_turn_and_share_their_columns(work, monkeypatch, shards):
    monkeypatch.setattr("tfrtool.formats.parquet.files.PIECE_BYTES", 500)
    monkeypatch.setattr("tfrtool.formats.parquet.files.SHARED_BYTES", 1)
    data = tfrtool.read(work.write("in", [record | {"id": n} for n, record in enumerate(RECORDS)]))
    (whole,) = data.to_parquet(work / "whole.parquet")
    assert whole.records == len(RECORDS)
    table = pq.read_table(whole.path)
    one, four = (data.options(jobs=j).to_parquet(work / f"{j}/x.parquet", shards=shards) for j in (1, 4))
    assert len(one) == shards
    for number, (file, other) in enumerate(zip(one, four, strict=True)):
        rows = table.to_pylist()[number::shards]
        assert (pq.read_table(file.path).to_pylist(), file.records) == (rows, len(rows))
        assert pq.read_schema(file.path) == table.schema
        assert (work / file.path).read_bytes() == (work / other.path).read_bytes()


def test_shards_after_a_shuffle_keep_its_order(work):
    data = tfrtool.read(work.write("in", [{"id": n} for n in range(20)])).shuffle(seed=1)
    files = data.to_parquet(work / "x.parquet", shards=3)
    assert [file.records for file in files] == [7, 7, 6]
    found = [row["id"] for file in files for row in pq.read_table(file.path).to_pylist()]
    assert found == [record["id"][0] for record in data]


def test_shards_have_a_manifest_and_replace_older_ones(work):
    work.write("in", RECORDS)
    work.run("to-parquet in --shards 3 -o out/x.parquet")
    work.run("to-parquet in --shards 2 -o out/x.parquet --force --manifest list.json")
    names = ["x-00000-of-00002.parquet", "x-00001-of-00002.parquet"]
    assert sorted(path.name for path in (work / "out").iterdir()) == names
    listed = json.loads((work / "list.json").read_text())["files"]
    assert listed == [{"path": f"out/{name}", "records": n} for name, n in zip(names, (16, 15), strict=True)]


def test_sequences_come_back(work):
    work.write("in", [sequence({"x": 1}, {"x": [["a", "b"], None, bytes]}), sequence({}, {"x": [["c"]]})])
    work.run("from-parquet -o back", stdin=work.run("to-parquet in").stdout)
    work.run("diff in back")


@needs_module("pandas")
@needs_module("duckdb")
def test_pandas_and_duckdb_read_it(work):
    import duckdb
    import pandas

    work.write("in", RECORDS)
    work.run("to-parquet in -o out.parquet --codec zstd")
    assert pandas.read_parquet(work / "out.parquet")["t"][0] == "é"
    assert duckdb.read_parquet(str(work / "out.parquet")).aggregate("sum(n), max(len(v)), min(t)").fetchall() == [
        (30, 2, "é")
    ]


def test_other_types_are_converted_with_a_note(work):
    columns = {
        "when": pa.array([datetime.datetime(1970, 1, 1, 0, 0, 2), None], pa.timestamp("ms")),
        "day": [datetime.date(1970, 1, 3), None],
        "kind": pa.array(["a", None]).dictionary_encode(),
        "wide": [0.25, 0.1],
        "price": [decimal.Decimal("1.50"), None],
        "on": [True, None],
        "boxes": [[{"x": 1}, {"x": 2}], None],
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.uint8(), 2)),
    }
    pq.write_table(pa.table(columns), work / "in.parquet")
    assert work.lines("from-parquet in.parquet --unwrap")[0] == {
        "boxes/x": [1, 2], "day": 2, "kind": "a", "on": 1, "pair": [1, 2], "price": 1.5, "when": 2000, "wide": 0.25,
    }  # fmt: skip
    said = work.run("from-parquet in.parquet").err
    assert "'when' in ms" in said and "'day' in days" in said


def test_files_with_other_units_need_one_to_be_chosen(work):
    for name, unit, count in (("a", "ms", 2000), ("b", "ns", 3_000_000_001)):
        pq.write_table(pa.table({"t": pa.array([count], pa.timestamp(unit))}), work / f"{name}.parquet")
    paths = [work / "a.parquet", work / "b.parquet"]
    assert "--types 't=timestamp[ns]'" in work.fails("from-parquet a.parquet b.parquet -o out")
    found = tfrtool.from_parquet(paths, types={"t": "timestamp[ns]"})
    assert list(found) == [{"t": [2_000_000_000]}, {"t": [3_000_000_001]}]
    with pytest.raises(tfrtool.DataError, match=r"b\.parquet: record 0: 't' has a value that doesn't fit"):
        list(tfrtool.from_parquet(paths, types={"t": "timestamp[ms]"}))


def test_a_feature_has_one_kind_in_all_files(work):
    for name, value in (("a", 1), ("b", 2.5), ("c", "x")):
        pq.write_table(pa.table({"s": [{"v": [value]}]}), work / f"{name}.parquet")
    a, b, c = (work / f"{name}.parquet" for name in "abc")
    assert repr(list(tfrtool.from_parquet([a, b]))) == repr([{"s/v": [1.0]}, {"s/v": [2.5]}])
    with pytest.raises(tfrtool.Error, match="--types 's/v=bytes'"):
        list(tfrtool.from_parquet([a, c]))
    assert list(tfrtool.from_parquet([a, c], types={"s/v": "bytes"})) == [{"s/v": [b"1"]}, {"s/v": [b"x"]}]


def test_types_keep_numbers_that_fit_no_feature(work):
    columns = {"u": pa.array([2**64 - 1], pa.uint64()), "id": [123456789.0]}
    pq.write_table(pa.table(columns), work / "in.parquet")
    found = tfrtool.from_parquet(work / "in.parquet", types={"u": "bytes", "id": "int64"})
    assert list(found) == [{"id": [123456789], "u": [b"18446744073709551615"]}]


def test_a_uint64_column_keeps_every_value(work):
    table = pa.table({"u": pa.array([1, 2**64 - 1], pa.uint64()), "v": pa.array([[2**63], []], pa.list_(pa.uint64()))})
    pq.write_table(table, work / "in.parquet")
    tfrtool.from_parquet(work / "in.parquet").write(work / "u.tfrecord")
    tfrtool.read(work / "u.tfrecord").to_parquet(work / "out.parquet")
    assert pq.read_table(work / "out.parquet").to_pydict() == table.to_pydict()


@pytest.mark.parametrize(
    ("values", "cause"), [([[1], [2, None]], "record 1: 'x' has a null"), ([1.0, 1700000001.5], "record 1: 'x'")]
)
def test_what_a_feature_can_not_hold(work, values, cause):
    pq.write_table(pa.table({"x": values}), work / "in.parquet")
    assert cause in work.fails("from-parquet in.parquet -o out")
    assert "can't be read as Parquet" in work.fails("from-parquet", stdin=b"a,b\n1,2\n")


def test_hive_partitions_become_features(work):
    pq.write_to_dataset(
        pa.table({"x": [1, 2], "label": [0, 1], "city": ["a b", "7"]}), work / "d", partition_cols=["label", "city"]
    )
    assert work.lines("from-parquet d --unwrap") == [
        {"city": "a b", "label": 0, "x": 1},
        {"city": "7", "label": 1, "x": 2},
    ]


def test_int96_times_far_from_today(work):
    times = pa.array([datetime.datetime(9999, 12, 31)], pa.timestamp("us"))
    pq.write_table(pa.table({"t": times}), work / "in.parquet", use_deprecated_int96_timestamps=True)
    assert work.lines("from-parquet in.parquet") == [{"t": [253402214400 * 10**6]}]


def test_page_checksums_are_checked(work):
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"x": [0x5A5A5A]}), work / "in.parquet", write_page_checksum=True, **plain)
    work.put("in.parquet", (work / "in.parquet").read_bytes().replace(b"ZZZ", b"ZZ["))
    assert "checksum" in work.fails("from-parquet in.parquet")


def test_list_views_and_a_column_named_as_a_field(work):
    columns = {"a.b": pa.array([[1, 2]], pa.list_view(pa.int64())), "a": [{"b": 3}]}
    try:
        pq.write_table(pa.table(columns), work / "in.parquet")
    except pa.ArrowNotImplementedError:
        pytest.skip("needs a pyarrow that writes list views to Parquet")
    assert work.lines("from-parquet in.parquet --columns a.b") == [{"a.b": [1, 2]}]


def test_values_that_a_dictionary_repeats_come_in_small_chunks(work):
    pq.write_table(pa.table({"x": ["x" * 100_000] * 300}), work / "in.parquet")
    assert max(chunk.frames.size for chunk in results(tfrtool.from_parquet(work / "in.parquet").plan)) < 5e6


@pytest.mark.parametrize(
    "column",
    [pa.array([f"user-{n:030}" for n in range(30_000)]).dictionary_encode(), ["x" * 2_000_000] + ["y"] * 29_999],
    ids=["a large dictionary", "one large value"],
)
def test_small_rows_come_in_few_chunks(work, column):
    pq.write_table(pa.table({"x": column}), work / "in.parquet")
    sizes = [len(chunk.frames) for chunk in results(tfrtool.from_parquet(work / "in.parquet").plan)]
    assert sum(sizes) == 30_000 and len(sizes) < 20


@pytest.mark.parametrize(
    ("type_name", "digits"), [("decimal32", 9), ("decimal64", 18), ("decimal128", 38), ("decimal256", 40)]
)
def test_decimals_of_scale_zero_keep_every_digit(work, type_name, digits):
    if not hasattr(pa, type_name):
        pytest.skip("needs a newer pyarrow")
    type_, number = getattr(pa, type_name), int("123456789012345678"[:digits])
    columns = {
        "n": pa.array([-number, None], type_(digits, 0)),
        "x": pa.array([None, decimal.Decimal("1.5")], type_(9, 1)),
    }
    pq.write_table(pa.table(columns), work / "in.parquet")
    assert work.lines("from-parquet in.parquet") == [{"n": [-number]}, {"x": [1.5]}]


def test_a_whole_decimal_that_is_too_large_is_an_error(work):
    pq.write_table(pa.table({"n": pa.array([1, 2**63], pa.decimal128(38, 0))}), work / "in.parquet")
    message = work.fails("from-parquet in.parquet -o out")
    assert "record 1" in message and "int64" in message


@pytest.mark.parametrize("type_", [pa.int8(), pa.int64(), pa.uint64(), pa.float32(), pa.float64()])
def test_a_null_number_is_a_missing_feature(work, type_):
    columns = {
        "some": pa.array([None, 1, None, 2], type_),
        "none": pa.nulls(4, type_),
        "inner": pa.array([{"x": 3}, None, {"x": None}, {"x": 4}], pa.struct([("x", type_)])),
    }
    pq.write_table(pa.table(columns), work / "in.parquet", row_group_size=3)
    assert work.lines("from-parquet in.parquet --unwrap") == [
        {"inner/x": 3},
        {"some": 1},
        {},
        {"inner/x": 4, "some": 2},
    ]
