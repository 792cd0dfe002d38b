"""`verify --expect`, which tests aggregates over the whole data set."""

import json
import math
import random
import statistics
from fractions import Fraction
from xml.etree import ElementTree

import pytest
from support import sequence

import tfrtool

RECORDS = [
    {"label": 1, "score": 0.1, "tokens": [1, 2, 3], "text": "héllo"},
    {"label": 0, "score": 0.7, "tokens": int, "text": "a"},
    {"label": 0, "tokens": [1, 9], "text": "bc"},
    {"label": 0, "score": 0.4, "tokens": [4], "text": "d"},
]


def row(path, expression, **more):
    (found,) = [check for check in tfrtool.verify(path, expect=expression, **more).checks if check.name == "expect"]
    return found


@pytest.mark.parametrize(
    ("aggregate", "value"),
    [
        ("count()", 4),
        ("mean(label)", 0.25),
        ("mean(label == 0)", 0.75),
        ("sum(tokens)", 20),
        ("mean(tokens == 1)", 2 / 6),
        ("mean(len(tokens))", 1.5),
        ("max(sum(tokens))", 10),
        ("min(tokens * -1)", -9),
        ("max(score)", 0.7),
        ("mean(score > 0.5)", 1 / 3),
        ("mean(has(score))", 0.75),
        ("mean(has(score) and score > 0.5)", 0.25),
        ("min(score if has(score) else 0)", 0),
        ("min(coalesce(score, -1.0))", -1),
        ("sum(len(text))", 9),
        ("max(_record)", 3),
        ("std(tokens)", statistics.pstdev([1, 2, 3, 1, 9, 4])),
        ("max(sum(label), 3) / count()", 0.75),
    ],
)
@pytest.mark.parametrize("is_typed", [False, True])
def test_an_aggregate_goes_over_all_values_of_all_files(work, aggregate, value, is_typed):
    paths = [work.write("a", RECORDS[:2]), work.write("b", RECORDS[2:3]), work.write("c", RECORDS[3:])]
    paths = work.write("all", RECORDS) if "_record" in aggregate else paths
    features = {
        "label": {"dtype": "uint8", "shape": []},
        "score": {"dtype": "float32", "shape": [], "required": False},
        "tokens": {"dtype": "int32", "shape": [None]},
        "text": {"dtype": "text", "shape": []},
    }
    schema = work.put("s.json", json.dumps({"version": 2, "type": "example", "features": features}))
    more = {"schema": schema} if is_typed else {}
    passed, failed = row(paths, f"{aggregate} < 99", **more), row(paths, f"{aggregate} > 99", **more)
    assert (passed.ok, failed.ok) == (True, False)
    assert passed.value == failed.value == pytest.approx(value, rel=1e-12)


def test_a_stored_float_equals_its_literal_and_records_without_one_are_counted(work):
    found = row(work.write("a", RECORDS), "min(score) == 0.1 and 0.4 <= mean(score) <= 0.4")
    assert found.ok and "mean(score) leaves out 1 record with no value" in found.details


def test_all_steps_of_a_feature_list_count(work):
    path = work.write("a", [sequence({}, {"x": [[1, 2], [3]]}), sequence({}, {"x": []}), sequence({}, {"x": [[6]]})])
    assert row(path, "mean(x) == 3 and mean(x > 2) == 0.5 and max(len(x)) == 2").ok


def test_values_are_exact_with_any_threads_and_chunks(work):
    rng = random.Random(0)
    numbers = [rng.randrange(2**62) for _ in range(300)]
    floats = [2.0**100, *[0.5] * 298, -(2.0**100)]
    tags = [["abc"]] * 299 + [["a", "b"]]  # Only the last record shows that this is a list, and not a text.
    work.write("a", [{"n": n, "x": x, "tags": t} for n, x, t in zip(numbers, floats, tags, strict=True)])
    expression = "sum(x) > 0 and mean(n) > 0 and sum(n) > std(n) and sum(len(tags)) > 0"
    reports = [
        work.run(f"verify a --json -j {jobs} --expect", expression, env={"TFRTOOL_CHUNK_BYTES": size}).out
        for jobs, size in ((1, "1000000"), (3, "256"))
    ]
    assert reports[0] == reports[1]
    assert json.loads(reports[0])["checks"][-1]["values"] == {
        "sum(x)": 149,
        "mean(n)": pytest.approx(float(Fraction(sum(numbers), 300)), rel=1e-15),
        "sum(n)": float(sum(numbers)),
        "std(n)": pytest.approx(statistics.pstdev(numbers), rel=1e-12),
        "sum(len(tags))": 301,
    }


@pytest.mark.parametrize(
    ("records", "expression", "cause"),
    [
        ([], "count() < 5", "there are no records"),
        ([], "not mean(x) > 5", "no record has a value of x"),
        (RECORDS, "mean(lable == 1) < 0.6", "no record has a feature 'lable'; nearest: 'label'"),
        (RECORDS, "max(len(token)) < 9", "no record has a feature 'token'"),
        (RECORDS, "sum(has(scroe)) == 0", "nearest: 'score'"),
        (RECORDS, "sum(tokens[7]) == 0", "no record has a value of tokens[7]"),
        ([{"x": int}], "sum(any(x > 0)) == 0", "no record has a value of 'x'"),
        (RECORDS, "mean(text) != 0", "mean() needs numbers"),
        ([{"x": 1.0}, {"x": math.nan}], "min(x) != 0", "record 1 at byte 33: expect min(x) != 0: x is NaN"),
        ([{"x": math.nan}], "mean(x > 0.9) < 0.1", "x is NaN"),
        ([{"x": -1.0}], "not max(sqrt(x)) > 5", "sqrt(x) is NaN"),
        ([{"x": math.inf}], "mean(x) > 0", "x is infinite"),
        ([{"x": 0}], "sum(x) / sum(x) != 1", "sum(x) / sum(x) is nan"),
        ([{"x": 0}], "count() // sum(x) != 1", "divided by zero"),
        ([{"x": 1}, {"x": 1.0}], "mean(x) > 0", "float"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is empty")
def test_what_cannot_be_measured_fails(work, records, expression, cause):
    found = row(work.write("a", records), expression)
    assert (found.ok, found.value) == (False, None) and cause in found.details


def test_nan_can_be_counted_on_purpose(work):
    assert row(work.write("a", [{"x": 1.0}, {"x": math.nan}]), "mean(x != x) == 0.5").ok


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("label > 0", "test each record with --assert"),
        ("mean(label) < score", r"as in mean\(score\)"),
        ("mean(label)", "is no comparison"),
        ("count() == 1 or 2", "checks nothing"),
        ("mean(label == 1 or 2) > 0", "checks nothing"),
        ("count(label) > 0", r"sum\(label == 1\)"),
        ("mean(std(tokens)) > 0", "inside another aggregate"),
        ("mean(tokens, axis=0) > 0", "has no axis"),
    ],
)
def test_a_mistake_is_refused_before_any_record_is_read(expression, advice):
    with pytest.raises(tfrtool.UsageError, match=advice):
        tfrtool.verify("absent", expect=expression)


def test_raw_records_can_be_counted_and_measured(work):
    assert row(work.write("a", [b"\xff", b"\xff\xff"]), "count() == 2").ok
    assert row(work / "a", "max(_bytes) - min(_bytes) == 1").ok


def test_every_format_shows_the_values_of_passed_and_failed_checks(work):
    work.write("a", RECORDS)
    command = "verify a --expect mean(label)>0.02 --expect sum(tokens)<count() --junit a.xml --format"
    assert work.run(command, "text", code=1).out.splitlines()[:2] == [
        "expect: mean(label)>0.02 is true: mean(label) is 0.25",
        "expect: sum(tokens)<count() is false: sum(tokens) is 20; count() is 4; "
        "sum(tokens) leaves out 1 record with no value",
    ]
    table = [line.split() for line in work.run(command, "table", code=1).out.splitlines()]
    assert ["expect", "mean(label)>0.02", "0.25", "ok"] in table
    assert "| expect | `sum(tokens)<count()` | 20; 4 |  | **FAILED** |" in work.run(command, "markdown", code=1).out
    passed, failed = list(ElementTree.parse(work / "a.xml").iter("testcase"))[-2:]
    assert passed.find("system-out").text == "value 0.25: ok"
    assert "sum(tokens) is 20" in failed.find("failure").text
