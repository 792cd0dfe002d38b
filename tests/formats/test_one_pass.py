"""With known types, CSV and Parquet take their columns from the first records, and must still write the same bytes."""

import json
from pathlib import Path

import pytest

import tfrtool

FEATURES = {
    "n": {"kind": "int64", "required": True, "length": [1, 1]},
    "t": {"kind": "bytes", "required": True, "length": [1, 1], "dtype": "text"},
    "v": {"kind": "float", "required": True, "length": [1, 2]},
    "b": {"kind": "bytes", "required": True, "length": [1, 1]},
}
RECORDS = [{"n": n, "t": "1.5", "v": [0.5], "b": b"plain"} for n in range(40)]
SETTLED = [{"n": n, "t": "word", "v": [0.5, 1.5], "b": b"\xff"} for n in range(40)]


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr("tfrtool.formats.columns.SAMPLE_BYTES", 500)


@pytest.fixture
def passes(monkeypatch):
    """Gets an entry whenever a stage asks for two passes."""
    from tfrtool.engine.flow import LocalFlow

    asked, twice = [], LocalFlow.twice
    monkeypatch.setattr(LocalFlow, "twice", lambda flow: asked.append(1) or twice(flow))
    return asked


@pytest.fixture
def schema(work):
    (work / "schema.json").write_text(json.dumps({"version": 2, "type": "example", "features": FEATURES}))
    return work / "schema.json"


def in_two_passes(data, path, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr("tfrtool.formats.preparing._can_start_again", lambda plan, output: False)
        return [Path(file.path).read_bytes() for file in data.write(path, **options)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("change", "surprises"),
    [
        ({}, ()),
        ({"late": 7}, ("csv", "parquet")),
        ({"v": [1.0, 2.0]}, ("csv",)),
        ({"b": b"\xff"}, ("csv",)),
        ({"t": "word"}, ("csv",)),
        ({"b": b"Total"}, ("csv",)),
    ],
)
@pytest.mark.filterwarnings("ignore:wrote 'b' as JSON arrays")
def test_a_last_record_that_needs_other_columns_starts_the_job_again(
    work, schema, passes, monkeypatch, suffix, change, surprises
):
    data = tfrtool.read(work.write("in", [*RECORDS, RECORDS[0] | change])).options(schema=schema)
    files = data.write(work / f"out/x.{suffix}", shards=2)
    assert len(passes) == (suffix in surprises)
    assert sorted((work / "out").iterdir()) == [work / file.path for file in files]
    expected = in_two_passes(data, work / f"two/x.{suffix}", monkeypatch, shards=2)
    assert [(work / file.path).read_bytes() for file in files] == expected


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_input_that_is_read_once_is_not_copied_if_a_schema_decides_the_columns(work, schema, passes, suffix):
    tfrtool.from_iterable(iter(SETTLED)).options(schema=schema).write(work / f"once.{suffix}")
    assert not passes
    tfrtool.read(work.write("in", SETTLED)).options(schema=schema).write(work / f"file.{suffix}")
    assert (work / f"once.{suffix}").read_bytes() == (work / f"file.{suffix}").read_bytes()
    with pytest.raises(tfrtool.Error, match=r"record 40.*the schema has no feature 'late'"):
        records = iter([*SETTLED, SETTLED[0] | {"late": 1}])
        tfrtool.from_iterable(records).options(schema=schema).write(work / f"late.{suffix}")
    assert not (work / f"late.{suffix}").exists()


def test_such_input_is_copied_if_values_of_the_right_types_may_yet_change_the_columns(work, schema):
    records = [*RECORDS, RECORDS[0] | {"b": b"\xff"}]
    tfrtool.from_iterable(iter(records)).options(schema=schema).write(work / "x.csv")
    assert (work / "x.csv").read_text().splitlines()[0] == "b:base64,n,t,v"


def test_a_function_never_runs_twice(work):
    seen = []
    data = tfrtool.read(work.write("in", [*RECORDS, {"late": 1}])).map(lambda record: seen.append(1) or record)
    data.write(work / "x.parquet")
    assert len(seen) == len(RECORDS) + 1
