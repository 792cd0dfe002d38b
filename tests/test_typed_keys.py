"""A uint64, and a number that is stored as raw bytes, count by their values wherever they are keys."""

import json

import numpy as np
import pytest

import tfrtool
from tfrtool import Feature

XS = [0.1, -2.5, 0.1, 1700000001.25, 10.0]
US = [2**64 - 1, 3, 2**64 - 1, 2**63, 7]


@pytest.fixture
def data(work):
    spec = {
        "x": Feature("float64", encoding="raw"),
        "u": Feature("uint64"),
        "step": Feature("int32", encoding="raw"),
        "text": Feature("text"),
    }
    with tfrtool.Writer(work / "in.tfrecord", spec=spec) as writer:
        for x, u, step in zip(XS, US, [256, -1, 1, 1, 256], strict=True):
            writer.write({"x": np.float64(x), "u": np.uint64(u), "step": np.int32(step), "text": "a"})
    return tfrtool.read(work / "in.tfrecord")


def printed(work, command):
    return [json.loads(line) for line in work.run(command).out.splitlines()]


def test_parts_and_extracted_files_are_named_by_value(work, data):
    work.run("split in.tfrecord --partition-by x -o parts/x")
    assert {path.name for path in (work / "parts").glob("x-*")} == {f"x-{x}" for x in XS}
    work.run("extract in.tfrecord --feature text --folder-by u --name-by step -o files")
    assert {path.name for path in (work / "files").iterdir()} == set(map(str, US))
    assert [path.name for path in (work / "files" / "7").iterdir()] == ["256.txt"]


def test_summaries_show_and_sort_the_values(work, data):
    assert [row["x"] for row in printed(work, "freq in.tfrecord --by x")] == [[0.1], [-2.5], [10.0], [1700000001.25]]
    assert [row["step"] for row in printed(work, "freq in.tfrecord --by step --unwrap")] == [1, 256, -1]
    assert [row["x"] for row in printed(work, "group in.tfrecord --by x --count")] == [[x] for x in sorted(set(XS))]
    work.run("freq in.tfrecord --by x -o x.txt")
    assert list(map(float, (work / "x.txt").read_text().split())) == [0.1, -2.5, 10.0, 1700000001.25]


def test_a_repeated_key_is_shown_by_value(work, data):
    assert f"x = 0.1, u = {2**64 - 1} in" in work.run("verify in.tfrecord --expect-unique x,u", code=1).out


@pytest.mark.filterwarnings("ignore:the values get no bounds")
def test_bounds_after_a_map_state_the_types_that_it_kept(data):
    features = json.loads(tfrtool.schema(data.map(dict), format="json", bounds=True))["features"]
    assert (features["x"]["dtype"], features["u"]["dtype"]) == ("float64", "uint64")


def test_typed_json_of_many_single_numbers(work):
    spec = {f"f{at:02}": Feature(["bool", "int8", "text"][at % 3]) for at in range(30)}
    rows = [{name: [at % 2 == row, at - row, str(at)][at % 3] for at, name in enumerate(spec)} for row in range(2)]
    with tfrtool.Writer(work / "wide.tfrecord", spec=spec) as writer:
        for row in rows:
            writer.write(row)
    assert work.run("cat wide.tfrecord --typed").out.splitlines() == [json.dumps(row, separators=",:") for row in rows]


def test_a_join_advises_the_type_that_matches(work, data):
    (work / "names.csv").write_text("x,name\n0.1,tenth\n")
    assert "or x=float64" in work.fails("join in.tfrecord names.csv --on x")
    rows = printed(work, "join in.tfrecord names.csv --on x --types x=float64")
    assert [row["name"] for row in rows] == [["tenth"]] * XS.count(0.1)


def test_a_tolerance_applies_to_raw_floats(work):
    for name, values in {"a": [1.0, 2.0, 3.0], "b": [1.0001, 2.5, 3.0]}.items():
        with tfrtool.Writer(work / name, spec={"x": Feature("float64", encoding="raw")}) as writer:
            for value in values:
                writer.write({"x": value})
    assert json.loads(work.run("diff a b --tolerance 0.001 --json", code=1).out)["changed"] == 1
