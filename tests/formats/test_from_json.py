import json

import pytest
from support import example, sequence

OBJECTS = [{"a": 1, "on": True, "n": None, "o": {"p": "é", "q": [1]}}, {"a": 1.5, "boxes": [{"x": 1}, {"x": 2}]}]
LINES = "".join(json.dumps(item) + "\n" for item in OBJECTS)


@pytest.mark.parametrize(
    "text",
    [LINES, "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n"), json.dumps(OBJECTS), json.dumps(OBJECTS, indent=2)],
    ids=["lines", "windows", "array", "indented"],
)
def test_scalars_booleans_nulls_and_objects(work, text):
    assert work.run("from-json", stdin=text.encode()).out == (
        '{"a":[1.0],"o/p":["é"],"o/q":[1],"on":[1]}\n{"a":[1.5],"boxes/x":[1,2]}\n'
    )


def test_an_array_larger_than_what_is_read_at_once(work):
    text = json.dumps([{"n": 10**9 + n, "t": "x" * (n % 50 * 99)} for n in range(400)])
    assert [r["n"][0] - 10**9 for r in work.lines("from-json", stdin=text.encode())] == list(range(400))


NAN = float("nan")


@pytest.mark.parametrize(
    "records",
    [[example(b=b"\xff", f=NAN, t="NaN"), example(f=[0.1, NAN], t="word"), b"\xff"], [sequence({}, {"s": [[1], []]})]],
)
def test_what_cat_prints_comes_back(work, records):
    work.write("in", records)
    for format_ in ("jsonl", "proto-json"):
        work.run("from-json -o back", stdin=work.run("cat in --format", format_).stdout)
        assert work.payloads("back") == records


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1}\n{"a": }\n', "line 2: not valid JSON"),
        ('[{"a": 1} {"a": 2}]', "expected ','"),
        ('[{"a": 1},', "not valid JSON"),
        ('{"a": 1, "a": 2}', "'a' twice"),
        ('{"a": [1, "x"]}', "mixes numbers"),
        ('{"a": [1, null]}', "a null"),
        ('{"a/b": 1, "a": {"b": 2}}', "two features would be named 'a/b'"),
        ('{"a": 99999999999999999999}', "too large for int64"),
        ('{"a": "\\ud800"}', "'a' must hold"),
        ("7", "must be an object"),
        pytest.param('{"a":' * 200 + "1" + "}" * 200, "100 deep", id="deep"),
        pytest.param("[" * 100_000, "100 deep", id="deeper"),
    ],
)
def test_bad_input_names_the_cause(work, text, cause):
    assert cause in work.fails("from-json -o out", stdin=text.encode())


def test_skip_errors_drops_bad_lines(work):
    done = work.run("from-json --skip-errors", stdin=b'{"a": 1}\n{"a": \n{"a": [null]}\n{"a": 2}\n')
    assert done.out == '{"a":[1]}\n{"a":[2]}\n'
    assert "skipped 2 bad records" in done.err


def test_the_largest_float_comes_back_from_proto_json(work):
    work.write("in", [{"x": [3.4028234663852886e38, -3.4028234663852886e38]}])
    printed = work.run("cat in --format proto-json").stdout
    assert b"3.4028235e+38" in printed
    assert "warning" not in work.run("from-json -o back", stdin=printed).err
    assert work.payloads("back") == work.payloads("in")


@pytest.mark.parametrize(
    "text",
    [
        '{"features": {"feature": {"a": {"int64List": {"value": ["1"]}}}}, "featureLists": null}',
        '{"context": null, "features": {"feature": {"a": {"floatList": null, "int64List": {"value": [1]}}}}}',
        '{"context": {"feature": {"a": {"int64List": {"value": [1]}}}}, "featureLists": {"featureList": null}}',
    ],
)
def test_a_null_field_in_proto_json_is_unset(work, text):
    (record,) = work.lines("from-json", stdin=text.encode())
    assert record.get("context", record) == {"a": [1]}
