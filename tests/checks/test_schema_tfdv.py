"""Schemas mean the same to us and to TensorFlow Data Validation (TFDV), whose answers are in cases/tfdv.json."""

import base64

import pytest
from support import cases, sequence

import tfrtool

CASES = cases("tfdv")


def put_case(work, name):
    work.put("s.pbtxt", CASES[name]["inferred"]["pbtxt"])
    return work.put("in.gz", base64.b64decode(CASES[name]["file"]))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow_after(10)
def test_what_tfdv_inferred_passes_on_its_data(work, name, jobs):
    put_case(work, name)
    work.run(f"verify in.gz --schema s.pbtxt --strict -j {jobs}")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow_after(5)
def test_we_write_the_schemas_in_which_tfdv_found_no_anomaly(work, name):
    """If the text has to change, run testdata/make_tfdv.py again."""
    put_case(work, name)
    for title, option in (("written", ""), ("written with bounds", "--bounds")):
        written = work.run(f"schema in.gz --format pbtxt {option}").out
        assert CASES[name][title] == {"pbtxt": written, "anomalies": {}}
    work.run("verify in.gz --strict --schema", work.put("ours.pbtxt", written))


def problems(work, records, code=1):
    work.write("in", records)
    (report,) = work.lines("verify in --schema s.pbtxt --strict --json", code=code)
    of_the_set = [check["details"] for check in report["checks"] if check["details"] and not check["ok"]]
    return [problem["message"] for problem in report["files"][0]["problems"]] + of_the_set


def in_struct(fields, presence="min_fraction: 1"):
    inner = f"feature {{ name: 'x' type: INT {fields} }} feature {{ name: 'y' type: INT }}"
    return f"feature {{ name: '##SEQUENCE##' type: STRUCT presence {{ {presence} }} struct_domain {{ {inner} }} }}"


@pytest.mark.parametrize(
    ("placeholder", "allowed", "other"),
    [("__LARGE_BYTES__", b"a" * 1025, b"a" * 1024), ("__BYTES_VALUE__", b"\xff", "é")],
)
def test_a_placeholder_stands_only_for_its_own_values(work, placeholder, allowed, other):
    work.put("s.pbtxt", f"feature {{ name: 'x' type: BYTES string_domain {{ value: '{placeholder}' }} }}")
    assert problems(work, [{"x": allowed}], code=0) == []
    assert "is not among its values" in problems(work, [{"x": other}])[0]


COUNTS = "presence { min_fraction: 1 } value_counts { value_count { min: 1 max: 2 } value_count { min: 1 } }"
SHAPE = "presence { min_fraction: 1 } shape { dim { size: 2 } dim { size: 1 } }"


@pytest.mark.parametrize(
    ("fields", "lists", "cause"),
    [
        (COUNTS, {"x": []}, "it has 0 steps"),
        (COUNTS, {"x": [None] * 3}, "it has 3 steps"),
        (COUNTS, {"x": [None, int]}, "a step's length is 0"),
        (COUNTS, {}, "required, and missing"),
        (SHAPE, {"x": [1]}, "it has 1 steps, not 2"),
        (SHAPE, {"x": [1, [2, 3]]}, "doesn't fill the shape"),
        (SHAPE, {"x": [1, None]}, "doesn't fill the shape"),
    ],
)
def test_feature_lists_that_break_the_schema(work, fields, lists, cause):
    work.put("s.pbtxt", in_struct(fields))
    (message,) = problems(work, [sequence({}, {"x": [1, 2]}), sequence({}, lists)])
    assert cause in message


def test_an_optional_struct_excuses_only_the_records_without_any_list(work):
    work.put("s.pbtxt", in_struct(COUNTS, presence="min_count: 1"))
    assert problems(work, [sequence({}, {"x": [1]}), sequence({}, {})], code=0) == []
    assert "required, and missing" in problems(work, [sequence({}, {"x": [1]}), sequence({}, {"y": [1]})])[0]


def test_a_schema_without_presence_still_passes_the_empty_lists_that_it_did_not_count(work):
    work.put("s.pbtxt", in_struct("value_counts { value_count { min: 2 max: 2 } value_count { min: 1 max: 1 } }"))
    assert problems(work, [sequence({}, {"x": [1, 2]}), sequence({}, {"x": []})], code=0) == []


def test_a_feature_with_a_shape_is_in_all_records_or_in_none(work):
    work.put("s.pbtxt", "feature { name: 'x' type: INT shape { dim { size: 1 } } }")
    assert problems(work, [{"x": None}, {"x": None}], code=0) == []
    assert "all must, as it has a shape" in problems(work, [{"x": 1}, {"x": None}])[0]


def test_integers_may_be_hexadecimal_and_text_may_hold_any_line_separator(work):
    number = "feature { name: 'x' type: INT int_domain { min: -0x1 max: 0x10 } }"
    work.put("s.pbtxt", number + "feature { name: 't' type: BYTES string_domain { value: 'a\u2028b\x85' } }")
    assert problems(work, [{"x": [-1, 16], "t": "a\u2028b\x85"}], code=0) == []
    assert "17 is over its max of 16" in problems(work, [{"x": 17}])[0]


def test_the_shape_of_a_feature_list_does_not_change_its_arrays(work):
    data = tfrtool.read(put_case(work, "fixed steps"))
    work.put("plain.pbtxt", in_struct("presence { min_fraction: 1 }").replace("'x'", "'steps/n'"))
    shaped, plain = (next(iter(data.numpy(str(work / name))))["steps/n"] for name in ("s.pbtxt", "plain.pbtxt"))
    assert repr(shaped) == repr(plain)
