"""`freq` gives what `collections.Counter` gives, in any amount of memory."""

import math
import random
from collections import Counter

import pytest
from support import ROOT, sequence

import tfrtool

POOLS = {
    "int64": [-(2**63), 2**63 - 1, *range(-150, 150)],
    "float": [-math.inf, math.inf, *(number / 4 for number in range(-150, 150))],
    "bytes": [b"", b"\0", b"\0\0", b"\xff", *(b"w%d" % number for number in range(300))],
}


def counted(work, records, min_count=1, **options):
    data = tfrtool.read(work.write("in", records)).freq("x", min_count=min_count).options(**options)
    return [(record["x"][0], record["count"][0]) for record in data]


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize(("memory", "min_count"), [("1GB", 1), ("30kB", 3)])
@pytest.mark.slow_after(4)
def test_counts_agree_with_a_counter(work, jobs, kind, memory, min_count):
    rng = random.Random(0)
    lists = [rng.choices(POOLS[kind], k=rng.randint(1, 9)) for _ in range(200)]
    counts = Counter(value for values in lists for value in values)
    expected = sorted((pair for pair in counts.items() if pair[1] >= min_count), key=lambda pair: (-pair[1], pair[0]))
    records = [{"y": 1}, {"x": None}, *({"x": values} for values in lists)]
    assert counted(work, records, min_count, memory=memory, jobs=jobs) == expected


def test_zeros_are_one_value_and_so_are_nans(work):
    assert str(counted(work, [{"x": [math.nan, -0.0, -math.nan, 0.0]}])) == "[(0.0, 2), (nan, 2)]"


def test_the_steps_of_a_feature_list_count(work):
    assert counted(work, [sequence({}, {"x": [[1, 2], None, [2]]}), {"x": 2}]) == [(2, 3), (1, 1)]


def test_a_sample_of_the_values_does_not_depend_on_memory_or_on_their_record(work):
    data = tfrtool.read(work.write("in", [{"x": list(range(200))}] * 3)).freq("x").sample(0.5)
    assert list(data) == list(data.options(memory="5kB"))
    assert 70 < data.count() < 130


@pytest.mark.parametrize(
    ("records", "cause"), [([{"x": 1}, {"x": "a"}], "bytes here but int64"), ([{"xx": 1}], "nearest: 'xx'")]
)
def test_mixed_kinds_and_a_misspelt_name_are_errors(work, records, cause):
    with pytest.raises(tfrtool.Error, match=cause):
        counted(work, records)


def test_an_item_has_its_features_dtype_and_no_shape():
    robot = tfrtool.read(ROOT / "testdata/robot:train")
    assert str(robot.freq("steps/is_last").plan.types()["steps/is_last"]) == "bool"


@pytest.mark.parametrize(
    ("values", "lines"),
    [([b"\xff", b"b", b"", b"b", b"\xffz"], b"b\n\n\xff\n"), ([5, -3, 5], b"5\n-3\n"), ([0.1], b"0.1\n")],
)
def test_a_txt_file_gets_a_value_on_each_line(work, values, lines):
    work.write("in", [{"x": values}])
    work.run("freq in --by x -n 3 -o vocab.txt")
    assert (work / "vocab.txt").read_bytes() == lines


@pytest.mark.parametrize("values", [["b", "", "b", "a"], [7, -1, 7, 3]])
def test_python_writes_a_vocabulary_that_lookup_reads(work, values):
    tfrtool.read(work.write("in", [{"x": values}])).freq("x").write(work / "vocab.txt")
    assert work.lines("cat in --set", 'x = lookup(x, "vocab.txt")') == [{"x": [0, 1, 0, 2]}]


def test_stages_come_before_the_count_and_the_limits_after_it(work):
    work.write("in", [{"x": [1, 2, 2, 3, 3, 3], "keep": 1}, {"x": [1] * 9, "keep": 0}])
    job = "freq in --by x --where keep==1"
    assert work.lines(f"{job} --min-count 2") == [{"count": [3], "x": [3]}, {"count": [2], "x": [2]}]
    assert work.lines(f"{job} -n 1") == [{"count": [3], "x": [3]}]


@pytest.mark.parametrize("value", ["a\nb", "a\r"])
def test_a_value_with_a_line_break_is_no_line(work, value):
    work.write("in", [{"x": ""}, {"x": value}])
    message = work.fails("freq in --by x -o vocab.txt")
    assert "record 1" in message
    assert f"{value!r} of 'x' holds a line break" in message


def test_a_terminal_gets_the_table_that_group_gives(work):
    work.write("in", [{"x": "a"}, {"x": "a"}, {"x": "b"}])
    assert work.on_terminal("freq in --by x") == work.on_terminal("group in --by x --count")
