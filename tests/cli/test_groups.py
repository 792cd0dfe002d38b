"""The commands window, batch, group and zip."""

import pytest
from support import ids, numbered, sequence


def test_a_window_has_a_step_a_record(work):
    work.write("in", [{"id": 0, "x": [0.5, 1.5], "u": "a"}, {"id": 1, "u": "b"}])
    work.run("window in --size 2 --context u -o out")
    assert work.payloads("out") == [sequence({"u": "a"}, {"id": [0, 1], "x": [[0.5, 1.5], None]})]
    assert work.lines("window in --size 2 --as example --context u") == [{"id": [0, 1], "u": ["a"], "x": [0.5, 1.5]}]


def test_windows_start_anew_at_a_key_or_a_file(work, jobs):
    work.write("a", [{"id": n, "k": k} for n, k in enumerate("xxxyyx")])
    work.write("b", [{"id": 6, "k": "x"}])
    assert ids(work.lines(f"window a b --size 2 --by k --runs -j {jobs}")) == [[0, 1], [2], [3, 4], [5, 6]]
    assert "a: record 5 at byte 215: a value of 'k' comes back" in work.fails("window a --size 2 --by k -o out")
    assert ids(work.lines(f"window a b --size 4 --per-file -j {jobs}")) == [[0, 1, 2, 3], [4, 5], [6]]
    assert work.run("window a --size 2 --by k --sort-by k").err == ""


@pytest.mark.parametrize(
    "arguments", ["window in --size 3", "to-csv in", "count in --where a==1", "cat in --sort-by a"]
)
def test_a_kind_that_changes_names_both_records(work, jobs, arguments):
    work.write("in", [{"a": 1}, {"b": 1}, {"a": 0.5}])
    assert work.lines("cat in")[2] == {"a": [0.5]}
    message = work.fails(f"{arguments} -j {jobs}")
    assert "record 2 at byte 60: 'a' is float here but int64 in record 0" in message


def test_padding_leaves_scalars_alone(work):
    work.write("in", [{"id": 0, "t": [1, 2], "w": ["a", "b"]}, {"id": 1, "t": 3}])
    (batch,) = work.lines("batch in --size 2 --pad-to 3 --pad-value -1")
    assert batch["feature_lists"] == {"id": [[0], [1]], "t": [[1, 2, -1], [3, -1, -1]], "w": [["a", "b", ""], [""] * 3]}
    (batch,) = work.lines("batch in --size 2 --pad-features w --pad-value PAD")
    assert batch["feature_lists"] == {"id": [[0], [1]], "t": [[1, 2], [3]], "w": [["a", "b"], ["PAD", "PAD"]]}
    assert "more than the 1 to pad to" in work.fails("batch in --size 2 --pad-to 1")


def test_a_scalar_that_turns_into_a_list_is_not_left_ragged(work):
    work.write("in", [{"id": 1, "t": [1, 2]}] * 10_001 + [{"id": [1, 2]}])
    assert "record 10001" in work.fails("batch in --size 2 --pad-to longest -o out")


def test_buckets(work):
    work.write("in", [{"id": n, "t": [7] * length} for n, length in enumerate([1, 4, 2, 3])])
    batches = work.lines("batch in --bucket-by t --boundaries 3,6 --sizes 2,2,2 --pad-to-boundary")
    assert ids(batches) == [[0, 2], [1, 3]]
    assert batches[1]["feature_lists"]["t"] == [[7, 7, 7, 7, 0], [7, 7, 7, 0, 0]]


def test_drop_remainder_belongs_to_the_option_before_it_or_to_the_command(work):
    work.write("in", numbered(7))
    assert work.run("count in --batch 2 --drop-remainder --batch 2").out == "2\n"
    assert work.run("count in --batch 2 --batch 3 --drop-remainder --unbatch").out == "3\n"
    assert ids(work.lines("batch in --drop-remainder --size 3")) == [[0, 1, 2], [3, 4, 5]]
    assert ids(work.lines("batch in --size 4 --batch 3 --drop-remainder --unbatch")) == [[0, 1, 2, 3], [4, 5]]
    assert "needs --batch" in work.fails("cat in --drop-remainder", code=2)


def test_what_is_no_record_is_refused_as_one_but_prints_as_an_array(work):
    work.write("in", numbered(4))
    work.write("sequences", [sequence({}, {"id": [1, 2]})] * 2)
    assert list(map(ids, work.lines("cat in --window 2:1 --batch 3"))) == [[[0, 1], [1, 2], [2, 3]], [[3]]]
    assert list(map(ids, work.lines("batch sequences --size 2"))) == [[[1, 2], [1, 2]]]
    assert "--unbatch" in work.fails("cat in --window 2 --batch 2 -o out", code=2)
    assert "--unbatch" in work.fails("batch sequences --size 2 -o out")


def test_group_measures_each_key(work, jobs):
    work.write("in", [{"k": "b", "n": [1, 2], "x": 0.5}, {"k": "a", "n": -4}, {"k": "b", "n": 6, "x": 1.0}, {"n": 1}])
    assert work.lines(f"group in --by k --count --sum n,x --mean n --min x --max n --unwrap -j {jobs}") == [
        {"k": "a", "count": 1, "sum_n": -4, "mean_n": -4.0, "max_n": -4},
        {"k": "b", "count": 2, "sum_n": 9, "sum_x": 1.5, "mean_n": 3.0, "min_x": 0.5, "max_n": 6},
        {"count": 1, "sum_n": 1, "mean_n": 1.0, "max_n": 1},
    ]
    assert "can only be counted" in work.fails("group in --by n --sum k")
    assert "nearest: 'k'" in work.fails("group in --by kk --count -o out")


def test_a_sum_past_int64_is_an_error_in_records(work):
    work.write("in", [{"k": 1, "n": 2**62}] * 2 + [{"k": 0, "n": -(2**63)}])
    assert "doesn't fit in int64" in work.fails("group in --by k --sum n -o out")
    assert work.lines("group in --skip 1 --by k --sum n --unwrap") == [
        {"k": 0, "sum_n": -(2**63)},
        {"k": 1, "sum_n": 2**62},
    ]


@pytest.mark.slow
def test_group_collects_each_key_within_little_memory(work, jobs):
    work.write("in", [{"id": n, "k": n % 7} for n in range(2000)])
    assert ids(work.lines(f"group in --by k --memory 20kB -j {jobs}")) == [list(range(k, 2000, 7)) for k in range(7)]
    counts = work.lines(f"group in --by id --count --memory 20kB --unwrap -j {jobs}")
    assert counts == [{"count": 1, "id": n} for n in range(2000)]


def test_zip(work):
    work.write("a", numbered(3))
    work.write("b", [{"x": 0.5}, sequence({}, {"y": [1]})])
    done = work.run("zip a b --shortest")
    assert done.out == '{"id":[0],"x":[0.5]}\n{"context":{"id":[1]},"feature_lists":{"y":[[1]]}}\n'
    for inputs in ("a b", "b a"):
        assert "b ends after 2 records and another input has more" in work.fails(f"zip {inputs} -o out")
    assert "'id' is on two sides" in work.fails("zip a a")
    assert work.lines("zip a a --prefix ,b_ --where b_id==2") == [{"b_id": [2], "id": [2]}]


def test_a_skipped_payload_does_not_take_its_window_along(work):
    work.write("in", [*numbered(2), b"\xff", *numbered(2, 2)])
    assert ids(work.lines("window in --size 3 --skip-errors")) == [[0, 1, 2], [3]]


def test_n_limits_the_results_and_take_the_input(work):
    work.write("in", [{"id": n, "k": n % 3} for n in range(9)])
    assert work.lines("group in --by k --count -n 2 --unwrap") == [{"k": 0, "count": 3}, {"k": 1, "count": 3}]
    assert work.lines("group in --by k --count --take 1 --unwrap") == [{"k": 0, "count": 1}]
    for command in ("window", "batch"):
        assert ids(work.lines(f"{command} in --size 4 -n 1")) == [[0, 1, 2, 3]]


def test_on_a_terminal_counts_are_a_table_with_the_key_first(work):
    work.write("in", [{"k": 7}, {"k": 7}, {"k": 5}])
    rows = [line.split() for line in work.on_terminal("group in --by k --count", env={"NO_COLOR": "1"})[0].splitlines()]
    assert [rows[0], *rows[3:]] == [["k", "count"], ["5", "1"], ["7", "2"]]


@pytest.mark.parametrize("job", ["group in --count --by di", "cat in --sort-by di"])
def test_a_misspelt_key_gives_no_result_before_its_error(work, job):
    work.write("in", numbered(3))
    assert work.run(job, code=1).out == ""


def test_sorting_by_several_keys(work):
    work.write("in", [{"id": n, "k": n % 2} for n in range(4)])
    assert ids(work.lines("cat in --sort-by k,id:desc")) == [2, 0, 3, 1]
    assert "this takes one" in work.fails("split in --partition-by k,id -o out/x", code=2)
