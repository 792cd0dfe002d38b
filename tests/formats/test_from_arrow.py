"""`from_arrow` makes typed records of anything that has an Arrow stream."""

import pickle
from pathlib import Path

import pyarrow as pa
import pytest
from support import needs_module

import tfrtool

TABLE = pa.table({"id": pa.array([1, 2], pa.int8()), "name": ["a", None], "box": [{"xy": [0.5, 1.0]}, {"xy": []}]})
RECORDS = [{"id": [1], "name": [b"a"], "box/xy": [0.5, 1.0]}, {"id": [2], "box/xy": []}]


def check(table):
    data = tfrtool.from_arrow(table)
    assert list(data) == RECORDS and list(data) == RECORDS
    types = {name: str(type_) for name, type_ in data.types().items()}
    assert types == {"id": "int8", "name": "text", "box/xy": "float32 (?,)"}


def test_a_table():
    check(TABLE)
    assert list(pickle.loads(pickle.dumps(tfrtool.from_arrow(TABLE.slice(1))))) == RECORDS[1:]
    assert tfrtool.from_arrow(TABLE.slice(0, 0)).count() == 0


@needs_module("pandas")
def test_pandas_loses_only_an_unnamed_index():
    frame = TABLE.to_pandas().set_axis(["x", "y"])
    check(frame)
    assert [record["key"] for record in tfrtool.from_arrow(frame.rename_axis("key"))] == [[b"x"], [b"y"]]


@needs_module("polars")
def test_polars():
    import polars

    check(polars.from_arrow(TABLE))
    check(polars.from_arrow(TABLE).cast({"name": polars.Categorical}))


@needs_module("duckdb")
def test_duckdb():
    import duckdb

    with duckdb.connect() as connection:
        check(connection.from_arrow(TABLE))
        many = tfrtool.from_arrow(connection.sql("select * from range(3000000)"))
        assert list(many.take(1)) == [{"range": [0]}]
        assert connection.sql("select 1").fetchall() == [(1,)]  # The unfinished stream has let go of the connection.


def test_deep_lists_are_stored_as_values_and_lengths():
    table = pa.table({"x": [[[[1, 2], []], [[3]]], []]})
    data = tfrtool.from_arrow(table)
    stored = {"x/ragged_flat_values": [1, 2, 3], "x/ragged_row_lengths_0": [2, 1], "x/ragged_row_lengths_1": [2, 0, 1]}
    assert next(iter(data)) == stored
    assert data.arrow().to_pylist() == table.to_pylist()


def test_columns_and_types():
    data = tfrtool.from_arrow(pa.table({"t": [1700000001.25], "x": [1]}), columns=["t"], types={"t": "float64"})
    assert list(data.numpy()) == [{"t": 1700000001.25}]
    with pytest.raises(tfrtool.DataError, match=r'to keep it, give types={"t": "float64"}'):
        tfrtool.from_arrow(pa.table({"t": [1700000001.25]})).count()
    with pytest.raises(tfrtool.Error, match="'nam'"):
        tfrtool.from_arrow(TABLE, columns=["nam"]).count()


def test_a_reader_is_streamed_once(tmp_path):
    def endless():
        while True:
            yield from TABLE.to_batches()

    data = tfrtool.from_arrow(pa.RecordBatchReader.from_batches(TABLE.schema, endless()))
    assert data.types()["id"].dtype == "int8"
    data.take(4).write(tmp_path / "x")
    assert list(tfrtool.read(tmp_path / "x")) == RECORDS * 2
    assert tfrtool.read(tmp_path / "x").types() == data.types()
    with pytest.raises(tfrtool.UsageError, match="can be read only once"):
        data.count()
    assert list(tfrtool.from_arrow(TABLE.to_reader()).repeat(2)) == RECORDS * 2


def test_errors_name_the_cause(tmp_path):
    def failing():
        yield from TABLE.to_batches()
        raise OSError("the database went away")

    with pytest.raises(tfrtool.Error, match="the database went away"):
        tfrtool.from_arrow(pa.RecordBatchReader.from_batches(TABLE.schema, failing())).write(tmp_path / "x")
    assert not list(tmp_path.iterdir())
    with pytest.raises(tfrtool.DataError, match=r"record 9000.*'x' has a null in a list"):
        tfrtool.from_arrow(pa.table({"x": [[1]] * 9000 + [[None]]})).count()
    with pytest.raises(tfrtool.Error, match="two columns named 'x'"):
        tfrtool.from_arrow(pa.table([[1], [2]], names=["x", "x"])).count()
    with pytest.raises(tfrtool.Error, match="an Arrow stream"):
        tfrtool.from_arrow({"x": [1]})


def test_a_column_that_no_record_can_hold_is_named():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    for column in (pa.array([(0, 3, 0)], pa.month_day_nano_interval()), union):
        table = pa.table({"id": [1], "gap": column})
        with pytest.raises(tfrtool.Error, match=r"'gap' has the type .* which a record can't hold"):
            list(tfrtool.from_arrow(table))
        assert list(tfrtool.from_arrow(table, columns=["id"])) == [{"id": [1]}]


def test_our_own_table_comes_back_with_its_types():
    robot = tfrtool.read(f"{Path(__file__).parents[2]}/testdata/robot:train")
    back = tfrtool.from_arrow(robot.arrow())
    assert list(back) == list(robot)
    wanted = {name: str(type_) for name, type_ in robot.types().items()}
    longer = tfrtool.from_arrow(robot.arrow().append_column("is_new", [[True] * 9])).types()
    assert {name: str(type_) for name, type_ in longer.items()} == wanted | {"is_new": "bool"}
    assert longer["outcome"].classes == ("failure", "success")
