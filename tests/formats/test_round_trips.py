"""Records come back unchanged from CSV, JSON and Parquet, or the way there or back is refused."""

import csv
import io
import json
import random

import pyarrow.parquet as pq
import pytest
from support import example, field, sequence

import tfrtool

TEXTS = [
    "1.10",
    "1e5",
    "[1,2]",
    '["a"]',
    "[]",
    "",
    " ",
    "NaN",
    "-Infinity",
    "NA",
    "1,5",
    "1 234",
    "$5",
    "12%",
    "-",
    "#DIV/0!",
    "1,300.25",
    "12.500",
    "1.234.567",
    "Total",
    "007",
    "+1",
    "=A1",
    "a",
]


def through_csv(work, records):
    work.write("in", records)
    tfrtool.read(work / "in").to_csv(work / "out.csv")
    tfrtool.from_csv(work / "out.csv").write(work / "back")


def through_json(work, records):
    work.write("in", records)
    tfrtool.read(work / "in").write(work / "out.jsonl")
    tfrtool.from_json(work / "out.jsonl").write(work / "back")


def through_parquet(work, records):
    work.write("in", records)
    tfrtool.read(work / "in").to_parquet(work / "out.parquet")
    tfrtool.from_parquet(work / "out.parquet").write(work / "back")


pytestmark = pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")
trips = pytest.mark.parametrize("trip", [through_csv, through_json, through_parquet])


@trips
@pytest.mark.parametrize(
    "records",
    [
        *([{"t": text}] for text in TEXTS),
        [{f"t{number:02}": text for number, text in enumerate(TEXTS)}],
        [{"t": ["NaN", "Infinity"]}],
        [{"b": b"\xff\0", "c": [b"\xfe", b""]}, {"b": b""}],
        [{"x": 1.0}, {"x": 123456792.0}, {"x": float("inf")}],
        [{"x": 1}, {"x": int}],
        [{"x": 1.5}, {}],
        [{"t": "a", "x": 1}, {}, {"t": ""}],
    ],
    ids=str,
)
def test_values_come_back(work, trip, records):
    trip(work, records)
    assert work.payloads("back") == work.payloads("in")


@trips
@pytest.mark.slow_after(1)
def test_random_tables_of_misleading_text_come_back(work, trip, monkeypatch):
    choose = random.Random(0)
    for number in range(40):
        monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "16" if number % 2 else "")
        texts = {name: choose.sample(TEXTS, choose.randint(1, 2)) for name in "abc"}
        records = [
            {name: choose.choice(texts[name]) for name in texts if choose.random() < 0.8} | {"n": n} for n in range(4)
        ]
        trip(work, records)
        assert work.payloads("back") == work.payloads("in"), records


@trips
def test_lists_that_are_always_empty_keep_their_kind(work, trip):
    trip(work, [{"b": bytes, "f": float, "i": int}] * 2)
    assert work.payloads("back") == work.payloads("in")


def test_an_empty_json_list_has_no_kind_unless_it_is_marked_or_given(work):
    through_json(work, [{"n": None, "t": '":[ ]', "x": float}])
    assert work.payloads("back") == work.payloads("in")
    assert json.loads((work / "out.jsonl").read_text())["x"] == []
    through_json(work, [sequence({}, {"steps": [int, int]})])
    assert work.payloads("back") == work.payloads("in")
    other = work.put("other.json", '{"x" : [ ], "y": []}')
    tfrtool.from_json(other, types={"y": "float"}).write(work / "back")
    assert work.payloads("back") == [example(x=None, y=float)]


def test_other_readers_see_the_text_itself(work):
    work.write("in", [{"a": "1.10", "b": "NaN"}])
    assert list(csv.reader(io.StringIO(work.run("to-csv in").out))) == [["a", "b"], ["1.10", "NaN"]]
    assert json.loads(work.run("cat in").out) == {"a": ["1.10"], "b": ["NaN"]}


@pytest.mark.parametrize(
    "command", ["to-csv in", "to-parquet in -o x.parquet", "cat in -o x.jsonl", "to-csv in --drop b"]
)
def test_unknown_fields_are_dropped_only_by_select(work, command):
    work.write("in", [example(a=1, b=2), example(a=3) + field(9, b"more")])
    assert "record 1" in work.fails(command)
    work.run(f"{command} --select *")


def test_a_uint64_has_its_value_in_tables(work):
    work.write("in", [{"x": -1, "y": [-2, 1]}])
    features = {name: {"kind": "int64", "dtype": "uint64", "shape": shape} for name, shape in (("x", []), ("y", [2]))}
    work.put("schema.json", json.dumps({"version": 2, "type": "example", "features": features}))
    data = tfrtool.read(work / "in").options(schema=work / "schema.json")
    data.to_csv(work / "out.csv")
    assert (work / "out.csv").read_text() == f'x,y\n{2**64 - 1},"[{2**64 - 2},1]"\n'
    data.to_parquet(work / "out.parquet")
    assert pq.read_table(work / "out.parquet").to_pylist() == [{"x": 2**64 - 1, "y": [2**64 - 2, 1]}]


def test_lines_are_text_and_lose_only_their_endings(work, monkeypatch):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "1")
    assert list(tfrtool.from_lines(work.put("in", "\ufeffé\r\na\rb\n\r\nc"))) == ["é".encode(), b"a\rb", b"", b"c"]
    with pytest.raises(tfrtool.Error, match=r"not UTF-8.*--encoding"):
        list(tfrtool.from_lines(work.put("in", b"caf\xe9\n")))
    assert list(tfrtool.from_lines(work / "in", encoding="binary")) == [b"caf\xe9"]
