"""The functions of expressions, lists item by item, and the names that describe a record."""

import hashlib
import math
import struct
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import example, ids, sequence

import tfrtool


def computed(expression, *records):
    return [record.get("y") for record in tfrtool.from_iterable(list(records)).set("y", expression)]


def encoded(value):
    return [text.encode() for text in (value if isinstance(value, list) else [value])]


@pytest.mark.parametrize(
    "call",
    ["lower()", "upper()", "strip()", "strip('é ')", "replace('a', 'éé')", "split()", "split(',')", "split('a,')"],
)
def test_text_functions_are_pythons(call):
    texts = ["  Café, Au\tLAIT,é ", "", " ", "a,,b,", "Ñandú\u00a0你好\n", "aaa"]
    expected = [encoded(eval(f"t.{call}", {"t": text})) for text in texts]
    assert computed(f"t.{call}", *({"t": text} for text in texts), {"other": 1}) == [*expected, None]


def test_text_functions_take_every_value_of_a_list():
    record = {"t": ["A b", "", "é😀"]}
    assert computed("lower(t)", record) == [encoded(["a b", "", "é😀"])]
    assert computed("split(t)", record) == [encoded(["A", "b", "é😀"])]
    assert computed("chars(t)", record) == [encoded(list("A bé😀"))]
    assert computed("len(t[0].lower().split())", record) == [[2]]


@pytest.mark.parametrize("name", ["log", "log1p", "exp", "sqrt"])
def test_real_functions_are_numpys(name):
    numbers = [0.0, 0.25, 3.0, -1.0, -2.0, math.inf]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(numbers)
    np.testing.assert_allclose(computed(f"{name}(x)", {"x": numbers})[0], expected, rtol=1e-6)


@pytest.mark.parametrize("call", ["round(x)", "floor(x)", "ceil(x)", "round(x, 1)", "round(x, -1)", "clip(x, -1, 2)"])
@pytest.mark.parametrize("numbers", [[0.5, 1.5, -2.5, 0.25, 17.75, -0.125], [15, 25, -35, 2**62 + 1, 0]])
def test_rounding_is_pythons(call, numbers):
    names = {"floor": math.floor, "ceil": math.ceil, "clip": lambda x, low, high: type(x)(min(max(x, low), high))}
    expected = [eval(call, {**names, "x": x}) for x in numbers]
    (found,) = computed(call, {"x": numbers})
    assert found == [float(np.float32(x)) if isinstance(x, float) else x for x in expected]
    assert list(map(type, found)) == list(map(type, expected))


def test_hash_is_as_specified():
    def specified(data):
        return int.from_bytes(hashlib.blake2b(data, digest_size=16).digest()[:8], "little") % 2**63

    texts = [b"", b"cat", b"\xff\0" * 200, b"cat"]
    assert computed("hash(x)", {"x": texts}, {"z": 1}) == [list(map(specified, texts)), None]
    assert computed("hash(x)", {"x": [-12, 0]}) == [[specified(b"-12"), specified(b"0")]]
    floats = [struct.pack("<f", 0.1), bytes(4), bytes.fromhex("0000c07f")]
    assert computed("hash(x)", {"x": [0.1, -0.0, -math.nan]}) == [list(map(specified, floats))]


@pytest.mark.parametrize(
    "text",
    ["2026-12-02", "1969-12-31 23:59:59", "2024-02-29T13:45", "2026-12-02T01:00:00.75+05:30", "2026-12-02T01:02:03Z"],
)
def test_times_are_datetimes(text):
    moment = datetime.fromisoformat(text)
    moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    seconds = math.floor(moment.timestamp())
    assert computed(f"concat(time('{text}'), time(t))", {"t": text}) == [[seconds, seconds]]
    assert computed("concat(hour(s), weekday(s))", {"s": seconds}) == [[moment.hour, moment.weekday()]]


LISTS = [
    {"id": 0, "a": [1, 2, 3], "b": [0, 4, 3], "n": 2, "w": ["cup", "teacup", "pot"]},
    {"id": 1, "a": [5], "b": [1], "n": 0, "w": ["pan"]},
    {"id": 2, "a": int, "b": int, "n": 1, "w": bytes},
    {"id": 3},
]


@pytest.fixture
def data(work, jobs):
    return tfrtool.read(work.write("in", LISTS), jobs=jobs)


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("a * 320", [[320, 640, 960], [1600], None, None]),
        ("a - b + n", [[3, 0, 2], [4], None, None]),
        ("1 < a <= b", [[0, 1, 1], [0], [0], [0]]),
        ("b != 0 and 8 // b > 2", [[0, 0, 0], [1], [0], [0]]),
        ("8 // b if b else -1", [[-1, 2, 2], [8], [-1], [-1]]),
        ("a if n else b", [[1, 2, 3], [1], None, None]),
        ("max(a, b)", [[1, 4, 3], [5], None, None]),
        ("a in [2, 5]", [[0, 1, 0], [1], [0], [0]]),
        ("sum(a > 1)", [[2], [1], [0], [0]]),
        ("w + '!'", [[b"cup!", b"teacup!", b"pot!"], [b"pan!"], None, None]),
        ("coalesce(a * 2, a[:0])", [[2, 4, 6], [10], [], None]),
        ("a[:n]", [[1, 2], [], [], None]),
        ("w[0][1:]", [[b"up"], [b"an"], None, None]),
        ("concat([101], a, n)", [[101, 1, 2, 3, 2], [101, 5, 0], [101, 1], [101]]),
        ("concat(a, 0.5)", [[1.0, 2.0, 3.0, 0.5], [5.0, 0.5], [0.5], [0.5]]),
        ("coalesce(a, n, -1)", [[1, 2, 3], [5], [1], [-1]]),
        ("coalesce(w[1], 'none')", [[b"teacup"], [b"none"], [b"none"], [b"none"]]),
    ],
)
def test_lists_are_computed_item_by_item(data, expression, values):
    assert [record.get("y") for record in data.set("y", expression)] == values


@pytest.mark.parametrize(
    ("expression", "kept"),
    [
        ("any(contains(w, 'cup'))", [0]),
        ("any(a > 2 and b == 3)", [0]),
        ("all(a > 1)", [1, 2, 3]),
        ("all(b)", [1, 2, 3]),
        ("any(not a > 1)", [0]),
        ("any(a != 5)", [0]),
        ("all(w.startswith('p') or a < 3)", [0, 1, 2, 3]),
    ],
)
def test_any_and_all(data, expression, kept):
    assert ids(data.where(expression)) == kept


bounds = st.none() | st.integers(-6, 6)


@given(st.lists(st.lists(st.integers(0, 9), max_size=5), min_size=1), bounds, bounds, st.sampled_from([1, 2, -1, -3]))
def test_slices_are_pythons(lists, start, stop, step):
    text = f"{start}:{stop}:{step}".replace("None", "")
    assert computed(f"x[1:][{text}]", *({"x": [0, *x]} for x in lists)) == [x[start:stop:step] for x in lists]


def test_a_feature_list_keeps_its_steps_in_slices_and_functions(work):
    data = tfrtool.read(work.write("in", [sequence({}, {"x": [[1, 4], [9], [16]]})]))
    assert next(iter(data.set("y", "sqrt(x[:2])")))["feature_lists"]["y"] == [[1.0, 2.0], [3.0]]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("a > 1", r"record 0 .* use any\(a > 1\) or all\(a > 1\)"),
        ("any(a + a[1:])", "record 0 .* a has 3 and a.1:. has 2"),
        ("any(1 // (a - 5))", "record 1 .* divided by zero"),
        ("any(lower(a))", "lower.. needs text"),
        ("any(log(w))", "log.. needs numbers"),
        ("any(floor(log(b)))", "record 0 .* NaN, infinite"),
        ("any(concat(a, w))", "needs one kind"),
        ("any(time(w))", "record 0 .* write it like"),
        ("n > time('02/12/2026')", "write it like"),
        ("n > time('2026-02-30')", "can't read '2026-02-30'"),
        ("split(w, '')", "separator that is not empty"),
        ("lookup(w, 'nowhere.txt')", "can't read nowhere.txt"),
        ("lookup(w, 'vocab.txt.gz')", "not compressed"),
    ],
)
def test_mistakes_are_errors(data, expression, cause):
    with pytest.raises(tfrtool.Error, match=cause):
        data.where(expression).count()


def test_binary_values_are_not_taken_for_text():
    with pytest.raises(tfrtool.DataError, match=r"record 1.* needs UTF-8"):
        computed("lower(x)", {"x": "A"}, {"x": b"\xff"})
    assert computed("x.replace('a', 'b')", {"x": b"\xffa"}) == [[b"\xffb"]]


@pytest.mark.parametrize(
    "content",
    [
        "the\ncafé\n\n a b\nthe\nend\n".encode(),
        "the\ncafé\n\n a b\nthe\nend".encode(),
        "the\r\ncafé\r\n\r\n a b\r\nthe\r\nend\r\n".encode("utf-8-sig"),
        "the\r\ncafé\n\n a b\r\nthe\nend\r\n".encode(),
        "the\rcafé\r\r a b\rthe\rend\r".encode(),
        "the\r\ncafé\r\n\r\n a b\r\nthe\r\nend".encode("utf-16"),
    ],
    ids=["plain", "no-final-newline", "bom-and-crlf", "mixed", "cr", "utf-16"],
)
def test_lookup_gives_the_first_line_of_each_value(work, content):
    expression = f"lookup(w, '{work.put('vocab.txt', content)}', -1)"
    records = {"w": ["end", "the", "a b", "café"]}, {"w": ["", " a b"]}, {"z": 1}
    assert computed(expression, *records) == [[5, 0, -1, 1], [2, 3], None]


def test_lookup_takes_numbers_and_needs_a_default_for_unknown_values(work):
    path = work.put("vocab.txt", "7\n0.1\n2.0\n0\n")
    assert computed(f"lookup(x, '{path}', 9)", {"x": [0, 7, 8]}) == [[3, 0, 9]]
    assert computed(f"lookup(x, '{path}')", {"x": [7.0, 0.1, 2.0, -0.0]}) == [[0, 1, 2, 3]]
    with pytest.raises(tfrtool.DataError, match=r"record 1.* has no line 'cat'; give lookup\(\) a third argument"):
        computed(f"lookup(x, '{path}')", {"x": "7"}, {"x": ["0", "cat"]})


@pytest.mark.parametrize(
    "values", [["é", " a ", "", "\t"], [5, -(2**63), 0], [0.1, 2.0, 1e20, math.nan, -0.0, -math.inf]]
)
def test_lookup_finds_every_value_that_freq_writes(work, values):
    work.write("in", [{"x": values[:count]} for count in range(len(values), 0, -1)])  # The first is the commonest.
    work.run("freq in --by x -o vocab.txt")
    assert work.lines("head in -n 1 --set", "x = lookup(x, 'vocab.txt')") == [{"x": list(range(len(values)))}]


@pytest.mark.parametrize(("content", "cause"), [("", "is empty"), (b"\xff\ncat \n", "line 2 .* but ends in a space")])
def test_lookup_refuses_a_file_that_looks_like_a_mistake(work, content, cause):
    with pytest.raises(tfrtool.Error, match=cause):
        computed(f"lookup(x, '{work.put('vocab.txt', content)}', 5)", {"x": ["", "cat"]})


@pytest.mark.parametrize("first", [b"\xef\xbb\xbfa", b"\xff\xfeab", b"\xfe\xffab", b"\xef\xbb\xbf", b"a "])
def test_lookup_gives_the_ids_of_freq_however_the_first_value_looks(work, jobs, first):
    data = tfrtool.read(work.write("in", [{"x": [first, b"a", b"xyz"]}, {"x": [first, b"a"]}, {"x": first}]), jobs=jobs)
    data.freq("x").write(work / "vocab.txt")
    assert [record["x"] for record in data.set("x", f"lookup(x, '{work / 'vocab.txt'}', -1)")] == [
        [0, 1, 2],
        [0, 1],
        [0],
    ]


def test_an_output_never_replaces_a_lookup_file(work):
    work.write("in", LISTS)
    path, test = work.put("vocab", "cup\n"), "lookup(w, './vocab', 1) > 0"
    for options in (["--where", f"any({test})"], ["--set", f"y = {test}"], ["--keep-items", "w", test]):
        assert "can't be an output too" in work.fails("cat in -o vocab", *options, code=2)
    assert "can't be an output too" in work.fails("cat in -o out --manifest vocab --set", f"y = {test}", code=2)
    with pytest.raises(tfrtool.UsageError, match="can't be an output too"):
        tfrtool.read(work / "in").set("y", f"lookup(w, '{path}', 1)").write(path)
    assert (work / "vocab").read_text() == "cup\n"


def test_a_record_is_described_by_its_number_file_and_size(work, jobs):
    paths = [work.write("a", LISTS[:3]), work.write("b.gz", LISTS[3:], "gzip")]
    data = tfrtool.read(paths, jobs=jobs)
    described = data.set("n", "_bytes").sort_by("id", descending=True).set("r", "_record").set("f", "_file")
    assert [(r["n"][0], r["r"][0], r["f"][0].decode()) for r in described][::-1] == [
        (len(example(record)), at % 3, paths[at // 3]) for at, record in enumerate(LISTS)
    ]
    assert ids(data.where("_record == 0")) == [0, 3]
    # The filter must see the size that `select` leaves, so it can't be moved in front of that.
    assert ids(data.select("id").where(f"_bytes == {len(example(id=1))}")) == [0, 1, 2, 3]


def test_backticks_name_a_stored_feature_and_raw_records_have_a_size(work, jobs):
    data = tfrtool.read(work.write("in", [{"id": 0}, {"id": 1, "_record": 70}, {"id": 2}]), jobs=jobs)
    assert [record["y"] for record in data.set("y", "_record")] == [[0], [1], [2]]
    assert [record.get("y") for record in data.set("y", "`_record`")] == [None, [70], None]
    assert ids(data.where("has(`_record`)")) == [1]
    for both in ("has(_record)", "_record < `_record`"):
        with pytest.raises(tfrtool.UsageError, match="write `_record` everywhere"):
            data.where(both)
    raw = tfrtool.read(work.write("raw", [b"\xff", b"\xff" * 9, b"\xff" * 3]), jobs=jobs)
    assert list(raw.where("_bytes > 2")) == [b"\xff" * 9, b"\xff" * 3]


@pytest.mark.parametrize(
    ("name", "content", "numbers"),
    [
        ("vocab.txt", "the\t90\ncafé\t7\nend\t7\n", [1, 0, -1]),
        ("vocab.tsv", "the\t3\r\ncafé\t2\r\nend\t1\r\n\r\n", [1, 0, -1]),
        ("pieces.vocab", "<s>\t0\nthe\t-2.5\ncafé\t-3.25\n", [2, 1, -1]),
        ("vocab.txt", "the\t9E2\t\n\n \ncafé\t7\t\n", [1, 0, -1]),
        ("ids.txt", "the\t2\ncafé\t0\nend\t1\n", [0, 2, -1]),
        ("vocab.json", '["the", "caf\\u00e9"]', [1, 0, -1]),
        ("vocab.json", '{"the": 5, "end": 0, "café": 9}', [9, 5, -1]),
    ],
)
def test_lookup_reads_counts_ids_and_json(work, name, content, numbers):
    assert computed(f"lookup(w, '{work.put(name, content)}', -1)", {"w": ["café", "the", "cat"]}) == [numbers]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("vocab.txt", "the 90\ncat 7\n", "line 2 .* a number after it"),
        ("vocab.txt", "     90 the\n      7 cat\n", "line 2 .* a number before it"),
        ("vocab.txt", "word\tcount\nthe\t90\ncat\t7\n", "line 3 .* more after a tab"),
        ("vocab.txt", "the\t10\ncat\t20\n", "line 2 .* more after a tab"),
        ("vocab.txt", '"the"\n"cat"\n', "line 2 .* quotes around it"),
        ("vocab.txt", '{"the": 0, "cat": 1}', "name it .json"),
        ("vocab.json", '{"the": 90, "cat": 7}', "may be counts"),
        ("vocab.txt", "the\t9\n\n cat \t7\n", "line 3 .* ends in a space"),
        ("vocab.txt", '"the"\t"9"\n"cat"\t"7"\n', "line 2 .* quotes around it"),
        ("vocab.txt", "the\ncafe\u0301\n", "line 2 .* accents as separate characters"),
        ("vocab.txt", "the\ncafé\n".encode("cp1252"), "line 2 .* not saved as UTF-8"),
        ("vocab.xlsx", "PK", "its name says a table"),
    ],
)
def test_lookup_says_what_keeps_a_line_from_matching(work, name, content, cause):
    with pytest.raises(tfrtool.Error, match=cause):
        computed(f"lookup(w, '{work.put(name, content)}', -1)", {"w": ["cat", "café"]})
