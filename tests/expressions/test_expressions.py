import math
import operator
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ids, sequence

import tfrtool
from tfrtool.stages import computed

RECORDS = [
    {"id": 0, "n": 3, "score": 0.1, "text": "café au lait", "tokens": [5, 6, 7], "a/class": 1},
    {"id": 1, "n": -7, "score": 2.5, "text": "tea", "tokens": [9], "words": ["x", "y"]},
    {"id": 2, "n": int, "score": None, "tokens": int, "big": 2**62 + 1},
]


@pytest.fixture
def data(work, jobs):
    return tfrtool.read(work.write("in", RECORDS), jobs=jobs)


@pytest.mark.parametrize(
    ("expression", "kept"),
    [
        ("n == 3", [0]),
        ("n != 3", [1, 2]),
        ("not n == 3", [1, 2]),
        ("-10 < n <= 2.5", [1]),
        ("score == 0.1", [0]),
        ("score * 3 == 0.3", [0]),
        ("score in [0.1, 7]", [0]),
        ("score > 0.1", [1]),
        (f"big == {2**62}", []),
        ("n", [0, 1]),
        ("n > 0 or text == 'tea'", [0, 1]),
        ("len(tokens) == 1 and tokens == 9", [1]),
        ("len(tokens) == 0", [2]),
        ("tokens[-1] == 7 or tokens[5] == 1", [0]),
        ("tokens[id] == 5", [0]),
        ("6 in tokens", [0]),
        ("6 not in tokens", [1, 2]),
        ("'y' in words", [1]),
        ("n not in (3, 4)", [1, 2]),
        ("text in ['tea']", [1]),
        ("n in []", []),
        ("has(words) or has('nowhere')", [1]),
        ("has(score)", [0, 1]),
        ("sum(tokens) == 18 and mean(tokens) == 6 and min(tokens) == 5 and max(tokens) == 7", [0]),
        ("`a/class` == 1", [0]),
        ("text == '`n`'", []),
        ("startswith(text, 'café') and text.endswith('lait')", [0]),
        ("contains(text, 'e')", [1]),
        (r"matches(text, '^caf.\s')", [0]),
        ("len(text[0]) == 3", [1]),
        ("id != 0 and 4 // id == 2", [2]),
        ("True", [0, 1, 2]),
    ],
)
def test_where(data, expression, kept):
    assert ids(data.where(expression)) == kept


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("n * 2 + 1", [[7], [-13], None]),
        ("n / 2", [[1.5], [-3.5], None]),
        ("n // 2 * 10 + n % 2", [[11], [-39], None]),
        ("n > 0", [[1], [0], [0]]),
        ("tokens", [[5, 6, 7], [9], []]),
        ("float(tokens)", [[5.0, 6.0, 7.0], [9.0], []]),
        ("str(score) + '/' + str(float(n))", [[b"0.1/3.0"], [b"2.5/-7.0"], None]),
        ("int(score) + int('+12')", [[12], [14], None]),
        ("max(n, 0) + abs(-n)", [[6], [7], None]),
        ("score if has(score) else -1", [[pytest.approx(0.1)], [2.5], [-1.0]]),
        ("'yes' if id == 1 else text", [["café au lait".encode()], [b"yes"], None]),
        ("[1, 2]", [[1, 2]] * 3),
        ("[10, 20, 30, 40][n]", [[40], None, None]),
        ("['a', 'b'][id - 1]", [[b"b"], [b"a"], [b"b"]]),
        ("[][id]", [None] * 3),
    ],
)
def test_set(data, expression, values):
    assert [record.get("score") for record in data.set("score", expression)] == values


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("scor > 0", "no record has a feature 'scor'; nearest: 'score'"),
        ("text == 1", "record 0 .* text is bytes and 1 is int64"),
        ("words[0] in [1]", "record 1 .* is bytes"),
        ("1 in words", "record 1 .* is bytes"),
        ("tokens == 5", r"record 0 .* has 3 values where one is needed; use any\(tokens == 5\) or all"),
        ("text * 2", "needs numbers"),
        ("startswith(n, 'a')", "needs text"),
        ("1 // (id - 1)", "record 1 .* divided by zero"),
        ("big * 2", "record 2 .* doesn't fit in an int64"),
        ("int(text)", "record 0 .* int"),
        ("tokens[score]", "must be an integer"),
    ],
)
def test_mistakes_in_the_data_are_errors(data, expression, cause):
    with pytest.raises(tfrtool.Error, match=cause):
        data.where(expression).count()


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("n = 1", "use =="),
        ("a/class == 1", "backticks"),
        ("(n > 1) & (n < 3)", "use and"),
        ("__import__('os')", "no function"),
        ("n.__class__", "no attributes"),
        ("[x for x in tokens]", "a list comprehension is not supported"),
        ("tokens[::0]", "the step of a slice"),
        ("lambda x: x", "a lambda is not supported"),
        ("max(tokens, default=0)", "a keyword argument is not supported"),
        ("text.title()", r"the method \.title\(\) is not supported"),
        ("f'{n}'", "an f-string is not supported"),
        ("count() > 5", "verify --expect"),
        ("lne(tokens)", "nearest: 'len'"),
        ("matches(text, '(')", "regular expression"),
        ("n is None", "has"),
        ("", "can't read"),
        pytest.param("n" + "+n" * 101, "100 deep", id="long"),
        pytest.param("-" * 100_000 + "n", "can't read", id="deep"),
        pytest.param("(" * 1000 + "n" + ")" * 1000, "can't read", id="brackets"),
    ],
)
def test_what_is_not_an_expression_is_refused_at_once(expression, cause):
    with pytest.raises(tfrtool.UsageError, match=cause):
        tfrtool.range(1).where(expression)


def test_feature_lists_and_windows(work):
    data = tfrtool.read(work.write("in", [sequence({"id": 0}, {"x": [[1, 2], [3]]}), sequence({"id": 1}, {"x": []})]))
    assert [r["context"]["id"] for r in data.where("len(x) == 2 and x[0][1] == 2 and sum(x) == 6 and 3 in x")] == [[0]]
    assert next(iter(data.set("y", "float(x)")))["feature_lists"]["y"] == [[1.0, 2.0], [3.0]]
    assert ids(tfrtool.range(6, name="id").batch(2).where("mean(id) > 2").unbatch()) == [2, 3, 4, 5]


numbers = st.recursive(
    st.sampled_from(["a", "b", "2", "-3", "0.5"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "//", "%", "<", "=="]), inner),
    max_leaves=6,
)


@given(numbers, st.integers(-50, 50), st.integers(-50, 50))
def test_arithmetic_is_pythons(expression, a, b):
    try:
        expected = eval(expression, {"a": a, "b": b})
    except ZeroDivisionError:
        return
    (record,) = tfrtool.from_iterable([{"a": a, "b": b}]).set("c", expression)
    assert math.isclose(record["c"][0], expected, rel_tol=1e-6)
    assert isinstance(record["c"][0], float) == isinstance(expected, float)


ANIMALS = [{"id": 0, "a/c": "bird"}, {"id": 1}, {"id": 2, "a/c": "cat"}, {"id": 3}, {"id": 4, "a/c": None}]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "test", ['"bird" not in values(`a/c`)', '`a/c` != "bird"', '"bird" != `a/c`', '`a/c`[0] not in ["bird", "owl"]']
)
def test_a_negated_test_is_true_for_a_missing_value(work, jobs, test):
    data = tfrtool.read(work.write("in", ANIMALS), jobs=jobs)
    assert ids(data.where(test)) == [1, 2, 3, 4]
    assert ids(data.where(f"has(`a/c`) and {test}")) == [2]
    assert [record["y"] for record in data.set("y", test)] == [[0], [1], [1], [1], [1]]


def test_a_missing_list_has_no_item_that_differs():
    data = tfrtool.from_iterable([{"id": 0, "x": [1, 2]}, {"id": 1}, {"id": 2, "x": [1, 1]}])
    assert ids(data.where("any(x != 1)")) == [0]
    assert ids(data.where("not all(x == 1)")) == [0]


def test_an_assertion_of_inequality_fails_for_a_missing_value(work):
    work.write("in", ANIMALS)
    for test in ('`a/c` != "owl"', '`a/c` not in ["owl"]'):
        assert "3 records" in work.run("verify in --assert", test, code=1).out


def test_names_are_not_normalised():
    micro, mu = "lat_\u00b5s", "lat_\u03bcs"
    data = tfrtool.from_iterable([{"id": 0, micro: 1}, {"id": 1, mu: 1}, {"id": 2, "\ufb01le": 1}])
    assert ids(data.where(f"has({micro})")) == ids(data.where(f"'é' == 'é' and {micro} == `{micro}`")) == [0]
    assert ids(data.where(f"has('{micro}')")) == [0]
    assert ids(data.where(f"has({mu}) or \ufb01le > 0")) == [1, 2]


SCORES = [{"id": 0}, {"id": 1}, {"id": 2, "score": 1.5}, {"id": 3}]


@pytest.fixture(params=range(4))
def scores(request, work, jobs):
    """The same records, cut into two files at each possible place."""
    cut = request.param
    return tfrtool.read([work.write("a", SCORES[:cut]), work.write("b", SCORES[cut:])], jobs=jobs)


def test_a_default_takes_its_features_kind_wherever_files_end(scores):
    assert [repr(r["y"]) for r in scores.set("y", "score if has(score) else 0")] == ["[0.0]", "[0.0]", "[1.5]", "[0.0]"]
    assert [r["y"][0] for r in scores.set("y", "str(score if has(score) else 0)")] == [b"0.0", b"0.0", b"1.5", b"0.0"]
    assert ids(scores.where("str(score if has(score) else 0) == '0.0'")) == [0, 1, 3]
    assert ids(scores.batch(1).where("str(score if has(score) else 0) == '0.0'").unbatch()) == [0, 1, 3]


def test_a_kind_that_shows_too_late_fails_at_the_same_record_wherever_files_end(scores, monkeypatch):
    monkeypatch.setattr(computed, "LOOKAHEAD_BYTES", 40)
    records = iter(scores.set("y", "score if has(score) else 0"))
    assert [repr(next(records)["y"]) for _ in range(2)] == ["[0]", "[0]"]
    with pytest.raises(tfrtool.DataError, match=r"write 0\.0"):
        next(records)
    assert ids(scores.where("str(score if has(score) else 0) == '0'")) == [0, 1, 3]
    assert [r["y"] for r in scores.set("y", "score if has(score) else id / 2")] == [[0.0], [0.5], [1.5], [1.5]]


def test_looking_ahead_ends_on_an_endless_stream_and_keeps_the_records_before_damage(work, monkeypatch):
    monkeypatch.setattr(computed, "LOOKAHEAD_BYTES", 1000)
    assert len(list(tfrtool.range(3).repeat().set("y", "x if has(x) else 0").take(5))) == 5
    work.put("cut", (work / work.write("in", SCORES[:2])).read_bytes()[:-1])
    assert work.lines("cat cut --set", "y = x if has(x) else 0", code=1) == [{"id": [0], "y": [0]}]


LARGE = [sign * (2**power + step) for sign in (1, -1) for power in (53, 62) for step in (-1, 0, 1)]
LARGE += [2**63 - 2, 2**63 - 1, -(2**63), 3]


@pytest.mark.parametrize("number", [2.0**53, -(2.0**62), 2.0**63, -(2.0**63), 0.5])
def test_integers_and_floats_compare_as_in_python(number):
    data = tfrtool.from_iterable([{"v": v, "w": [v], "f": number} for v in LARGE])

    def kept(expression):
        return [record["v"][0] for record in data.where(expression)]

    for sign, holds in {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}.items():
        assert kept(f"v {sign} {number}") == kept(f"v {sign} f") == [v for v in LARGE if holds(v, number)]
        assert kept(f"{number} {sign} v") == [v for v in LARGE if holds(number, v)]
    assert kept("v in f") == kept("f in w") == [v for v in LARGE if v == number]
    assert kept(f"v in [{2**63 - 2}, {number}, 1e999]") == [v for v in LARGE if v in (2**63 - 2, number)]
    assert kept(f"float(v) in [{2**53 + 1}, 3]") == [3]


@pytest.mark.parametrize(("form", "last"), [("{}[value % 1000]", 999), ("sum({})", 499_500)])
def test_a_long_list_is_not_repeated_for_a_whole_chunk(work, form, last):
    tracemalloc.start()
    try:
        tfrtool.range(20_000).options(jobs=1).set("y", form.format(list(range(1000)))).write(work / "out")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 60e6  # One copy for each record would take 160 MB.
    assert list(tfrtool.read(work / "out"))[-1]["y"] == [last]
