import json
import zipfile

import pytest
from support import example, sequence

import tfrtool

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
        ('// exported\n{"a": 1}\n', "at '// exported'"),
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


ROWS = '[{"id":1,"t":"a"},{"id":2,"t":null}]'


@pytest.mark.parametrize(
    "text",
    [
        f'{{"data": {ROWS}}}',
        f'{{"count": 2,\n "next": null,\n "results": {ROWS}}}\n',
        '{"id":{"0":1,"1":2},"t":{"0":"a","1":null}}',
        '{"0":{"id":1,"t":"a"},"1":{"id":2,"t":null}}',
        '{"columns":["id","t"],"index":[0,1],"data":[[1,"a"],[2,null]]}',
        '{"columns":["id","t"],"data":[[1,"a"],[2,null]]}',
        '{"schema":{"fields":[],"primaryKey":["index"],"pandas_version":"1.4.0"},'
        '"data":[{"index":0,"id":1,"t":"a"},{"index":1,"id":2,"t":null}]}',
    ],
    ids=["data", "page", "columns", "index", "split", "split-without-index", "table"],
)
def test_the_rows_of_a_table_in_one_object(work, text):
    path = work.put("t.json", text.encode("utf-16"))
    assert list(tfrtool.from_json(path)) == [{"id": [1], "t": [b"a"]}, {"id": [2]}]


def test_an_index_that_is_more_than_row_numbers_is_kept(work):
    path = work.put("t.json", '{"x":{"70":1,"5":2}}')
    assert list(tfrtool.from_json(path)) == [{"index": [70], "x": [1]}, {"index": [5], "x": [2]}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{{"users": {ROWS}}}', "'users' may be the rows"),
        (f'{{"order": 7, "items": {ROWS}}}', "'items' may be the rows"),
        ('{"a":{"x":1,"y":2},"b":{"x":3,"y":4}}', "may name rows or columns"),
        ('{"columns":["a","b"],"data":[[1,2],[3]]}', "row 1 of its 'data'"),
        ("[[1,2],[3,4]]", "no names for its values"),
    ],
)
def test_a_table_that_is_in_doubt_names_the_cause(work, text, cause):
    with pytest.raises(tfrtool.Error, match=cause):
        tfrtool.from_json(work.put("t.json", text)).count()


def test_a_line_of_json_lines_stays_one_record(work):
    line = '{"data": [{"x": 1}, {"x": 2}]}\n'
    assert list(tfrtool.from_json(work.put("two.json", line * 2))) == [{"data/x": [1, 2]}] * 2
    with pytest.warns(tfrtool.DataWarning, match="looks like a table"):
        assert list(tfrtool.from_json(work.put("one.jsonl", line))) == [{"data/x": [1, 2]}]
    assert list(tfrtool.from_json(work.put("b.json", '{"data": [{"base64": "/w=="}]}'))) == [{"data": [b"\xff"]}]


def test_a_key_in_another_case_in_another_file_is_an_error(work):
    paths = [work.put("a.jsonl", '{"id": 1}\n'), work.put("b.jsonl", '{"ID": 2}\n')]
    with pytest.raises(tfrtool.Error, match=r"b.jsonl has 'ID' where .*a.jsonl has 'id'"):
        tfrtool.from_json(paths).count()
    assert list(tfrtool.from_json(paths, types={"ID": "int64"})) == [{"id": [1]}, {"ID": [2]}]


@pytest.mark.parametrize("first_member", ["[Content_Types].xml", "docProps/app.xml"])
def test_a_workbook_is_to_be_saved_as_csv(work, first_member):
    with zipfile.ZipFile(work / "t.xlsx", "w") as workbook:
        workbook.writestr(first_member, "<a/>")
    for read in (tfrtool.read, tfrtool.from_csv, tfrtool.from_json):
        with pytest.raises(tfrtool.Error, match="save the sheet as CSV"):
            read(work / "t.xlsx").count()
