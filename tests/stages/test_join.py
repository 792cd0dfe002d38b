"""Joins by key give what a Python dict gives, and the same bytes through the hash table and the external sort."""

import csv
import json
import random
import warnings

import pytest
from support import ROOT, example, field, framed, numbered, sequence

import tfrtool

pytestmark = pytest.mark.filterwarnings("ignore:.*had no match")
MEMORIES = ["1GB", 1]  # The right side fits in the first, and never in the second.


def joined(work, left, right, on="id", how="inner", **options):
    sides = [tfrtool.read(work.write(name, records)) for name, records in (("left", left), ("right", right))]
    sides[0].merge(sides[1], on, how=how).options(**options).write(work / "out")
    return work.payloads("out")


def in_name_order(record):
    return example(sorted(record.items()))


@pytest.mark.parametrize("how", ["inner", "left", "semi", "anti"])
@pytest.mark.parametrize("memory", ["1GB", "20kB"])
@pytest.mark.slow_after(8)
def test_each_kind_of_join_agrees_with_a_dict(work, jobs, how, memory):
    rng = random.Random(0)
    keys = [(number, text) for number in range(-40, 40) for text in ("", "a", "a\0", "b" * 30)]
    by_key = {key: {"z": rng.random(), "added": [7] * (key[0] % 3 + 1)} for key in rng.sample(keys, 200)}
    right = [{"n": n, "t": t, **more} for (n, t), more in by_key.items()] + [{"n": 1, "z": 0.5}] * 2
    left = [{"t": t, "n": n, "at": at} for at, (n, t) in enumerate(rng.choices(keys, k=300))] + [{"n": 1, "at": -1}]
    expected = []
    for record in left:
        match = by_key.get((record["n"], record.get("t")))
        if match and how in ("inner", "left"):
            expected.append(in_name_order(record | match))
        elif how in (("semi",) if match else ("left", "anti")):
            expected.append(example(record))  # Copied, so its features are still out of order.
    unmatched = sum((record["n"], record.get("t")) not in by_key for record in left)
    with pytest.warns(tfrtool.DataWarning, match=f"^{unmatched} of 301 records had no match on n,t"):
        assert joined(work, left, right, ["n", "t"], how, memory=memory, jobs=jobs) == expected


@pytest.mark.parametrize("memory", MEMORIES)
class TestEitherWay:
    def test_a_repeated_right_key_is_an_error_unless_it_only_filters(self, work, memory):
        right = [{"id": "x", "a": 1}, {"id": "y", "a": 2}, {"id": "x", "a": 3}]
        with pytest.raises(tfrtool.Error, match=r"record 2.* id = 'x' is also in record 0 of .*right.*--unique-by id"):
            joined(work, [{"id": "y"}], right, memory=memory)
        assert joined(work, [{"id": "x", "a": 0}], right, how="semi", memory=memory) == [example(id="x", a=0)]

    def test_a_name_on_both_sides_is_an_error_even_in_a_record_with_no_match(self, work, memory):
        with pytest.raises(tfrtool.Error, match=r"left.*record 1.*'a' is on both sides.*--right-rename a="):
            joined(work, [{"id": 1}, {"id": 2, "a": 0}], [{"id": 1, "a": 1}], how="left", memory=memory)

    @pytest.mark.parametrize("how", ["inner", "anti"])
    def test_keys_of_different_kinds_are_an_error(self, work, memory, how):
        with pytest.raises(tfrtool.Error, match=r"record 1.*'id' is bytes here but int64 in .*id = str\(id\)"):
            joined(work, [{"x": 1}, {"id": "1"}], [{"id": 1}], how=how, memory=memory)

    @pytest.mark.parametrize(("left", "right"), [("ids", "id"), ("id", "ids")])
    def test_a_key_that_one_side_never_has_is_an_error(self, work, memory, left, right):
        with pytest.raises(tfrtool.Error, match="no record has a feature 'id'; nearest: 'ids'"):
            joined(work, [{left: 1}], [{right: 1}], how="anti", memory=memory)

    def test_a_missing_or_empty_key_matches_nothing(self, work, memory):
        records = [{"id": int}, {"id": None}, {}, {"id": 1}]
        assert joined(work, records, records, memory=memory) == [example(id=1)]

    def test_either_side_may_be_empty(self, work, memory):
        assert joined(work, [], [{"id": 1}], memory=memory) == []
        assert joined(work, [{"id": 1}], [], how="left", memory=memory) == [example(id=1)]

    def test_feature_lists_are_added(self, work, memory):
        right = [sequence({"id": 1, "none": None}, {"steps": [[1, 2], None, [3]]}), {"id": 2, "x": 1}]
        assert joined(work, [{"id": 2}, {"id": 1}], right, memory=memory) == [example(id=2, x=1), right[0]]

    def test_unknown_fields_are_never_dropped_silently(self, work, memory):
        odd = example(id=1, x=1) + field(9, b"?")
        for left, right in (([{"id": 5}, odd], [{"id": 1, "y": 1}]), ([{"id": 1}], [{"y": 1}, odd])):
            with pytest.raises(tfrtool.Error, match=r"record 1.*would lose fields"):
                joined(work, left, right, memory=memory)
        assert joined(work, [odd], [odd], how="semi", memory=memory) == [odd]

    def test_a_record_that_can_not_take_its_match_stops_the_output_there(self, work, memory):
        left = tfrtool.read(work.write("left", [{"id": 1}, example(id=1) + field(9, b"?"), {"id": 1}]))
        work.write("right", [{"id": 1, "a": 2}])
        done = work.run(f"join left right --on id --memory {memory} -o -", code=1)
        assert "record 1" in done.err
        assert done.stdout[:-12] == framed([{"a": 2, "id": 1}])  # A failed job ends its stream with a bad header.
        assert left.merge(tfrtool.read(work / "right"), "id").options(memory=memory).count() == 3

    def test_damage_on_either_side_stops_the_job_or_is_skipped(self, work, memory):
        work.put("left", framed(numbered(3))[:-1])
        work.put("right", framed({"id": number, "a": 5} for number in (1, 2, 0))[:-1])
        job = f"join left right --on id --memory {memory}"
        assert "right: record 2" in work.fails(f"{job} -o out")
        done = work.run(f"{job} --skip-errors")
        assert done.out == '{"a":[5],"id":[1]}\n'
        assert "1 of 2 records had no match" in done.err

    def test_a_format_that_reads_twice_counts_the_unmatched_once(self, work, memory):
        left, right = work.write("left", numbered(3)), work.write("right", [{"id": 1, "a": 2}])
        data = tfrtool.read(left).merge(tfrtool.read(right), "id", how="left").options(memory=memory)
        with pytest.warns(tfrtool.DataWarning, match="^2 of 3 records") as notes:
            data.to_csv(work / "out.csv")
        assert len(notes) == 1
        assert list(csv.DictReader((work / "out.csv").read_text().splitlines())) == [
            {"id": "0", "a": ""},
            {"id": "1", "a": "2"},
            {"id": "2", "a": ""},
        ]

    def test_the_values_of_a_key_do_not_run_together(self, work, memory):
        left = [{"a": [1, 2], "b": 3}, {"a": 1, "b": [2, 3]}]
        assert joined(work, left, left[1:], ["a", "b"], "semi", memory=memory) == [example(left[1])]

    def test_joins_can_be_chained_and_repeated(self, memory):
        users = tfrtool.from_iterable([{"user": 1, "town": 7}, {"user": 2, "town": 8}])
        towns = tfrtool.from_iterable([{"town": 8, "size": 80}, {"town": 7, "size": 70}])
        data = tfrtool.from_iterable([{"user": 2}, {"user": 1}]).merge(users, "user").merge(towns, "town")
        with warnings.catch_warnings(action="error"):
            assert [record["size"] for record in data.repeat(2).options(memory=memory)] == [[80], [70]] * 2


def test_an_endless_left_side_needs_a_right_side_that_fits():
    data = tfrtool.from_iterable([{"id": 1}]).repeat().merge(tfrtool.from_iterable([{"id": 1, "a": 2}]), "id").take(3)
    assert list(data) == [{"a": [2], "id": [1]}] * 3
    with pytest.raises(tfrtool.Error, match="raise --memory"):
        list(data.options(memory=1))


def test_a_loader_reads_a_join_and_resumes_only_the_same_one(work):
    left = tfrtool.read(work.write("left", numbered(4)))
    right = tfrtool.read(work.write("right", numbered(2, start=1)))
    semi, anti = (tfrtool.Loader(left.merge(right, "id", how=how), 2, {"id": "int64"}) for how in ("semi", "anti"))
    assert [batch["id"].ravel().tolist() for batch in semi] == [[1, 2]]
    with pytest.raises(tfrtool.Error, match="state"):
        anti.load_state_dict(semi.state_dict())


def test_types_follow_from_both_sides():
    robot = tfrtool.read(ROOT / "testdata/robot:train")
    name, type_ = next((name, type_) for name, type_ in robot.plan.types().items() if name.startswith("steps/"))
    plain = tfrtool.from_iterable([{"id": 1}])
    assert robot.merge(plain, "id").plan.types()[name] == plain.merge(robot, "id").plan.types()[name] == type_
    assert plain.merge(robot, "id", how="left").plan.types()[name].is_optional
    assert plain.merge(robot, "id", how="semi").plan.types() == {}


@pytest.mark.parametrize("name", ["right.CSV", "right.jsonl", "right.parquet"])
def test_the_right_side_is_read_as_its_name_says(work, name):
    import pyarrow as pa
    import pyarrow.parquet as pq

    work.write("left", [{"id": 2}, {"id": 3}])
    work.put("right.CSV", "key,tag\n2,b\n")
    work.put("right.jsonl", '{"key": 2, "tag": "b"}\n')
    pq.write_table(pa.table({"key": [2], "tag": ["b"]}), work / "right.parquet")
    done = work.run(f"join left {name} --on id --right-rename key=id")
    assert done.out == '{"id":[2],"tag":["b"]}\n'
    assert "1 of 2 records had no match on id" in done.err


def test_the_way_out_of_different_kinds_works(work):
    work.write("left", [{"id": "7"}])
    work.put("right.csv", "id,tag\n7,b\n")
    assert "--types id=bytes" in work.fails("join left right.csv --on id")
    assert work.lines("join left right.csv --on id --types id=bytes") == [{"id": ["7"], "tag": ["b"]}]


@pytest.mark.parametrize(
    ("text", "advice", "options"),
    [
        ("id\tx\n7\t0,5\n", "--decimal ,", "--decimal ,"),
        ("ID,x\n7,0.5\n", "--right-rename 'ID=id'", "--right-rename ID=id"),
        ("id,x\n7.0,0.5\n", "--types id=int64", "--types id=int64"),
    ],
)
def test_the_advice_about_a_csv_file_can_be_followed(work, text, advice, options):
    work.write("left", [{"id": 7}])
    work.put("right.csv", text)
    assert advice in work.fails("join left right.csv --on id")
    assert work.lines(f"join left right.csv --on id {options}") == [{"id": [7], "x": [0.5]}]


def test_either_side_may_be_a_pipe(work):
    work.write("left", numbered(2))
    work.write("right", [{"id": 1, "a": 2}])
    for sides, piped in (("- right", "left"), ("left -", "right")):
        assert work.lines(f"join {sides} --on id", stdin=(work / piped).read_bytes()) == [{"a": [2], "id": [1]}]


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_output_may_replace_neither_side(work, side):
    work.write("left", [{"id": 1}])
    work.write("right", [{"id": 1, "a": 1}])
    before = work.payloads(side)
    assert "is an input" in work.fails(f"join left right --on id -o {side}", code=2)
    assert work.payloads(side) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("a", "two inputs"), ("a b --left --anti", "only one of"), ("a b --skip-lines 1", "is for a CSV file")],
)
def test_wrong_arguments_are_refused(work, arguments, cause):
    assert cause in work.fails(f"join {arguments} --on id", code=2)


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("key", ["u00 ", " u00", " u00\t", "u00\xa0"])
def test_spaces_that_hide_a_match_in_an_imported_file_are_an_error(work, memory, key):
    left = tfrtool.read(work.write("left", [{"n": 1, "user": user} for user in ("u01", "u00", "u02")]))

    def kept(*users):
        rows = "".join(json.dumps({"n": 1, "user": user}) + "\n" for user in users)
        result = left.merge(tfrtool.from_json(work.put("right.jsonl", rows)), ["n", "user"], how="anti")
        return [record["user"][0] for record in result.options(memory=memory)]

    with pytest.raises(tfrtool.Error, match=r"record 1.*user = 'u00' only with spaces"):
        kept("u01", key)
    assert kept(key, "u00", "other ") == [b"u01", b"u02"]


def test_a_key_column_in_another_case_is_named(work):
    left = tfrtool.read(work.write("left", [{"user": "u00"}]))
    with pytest.raises(tfrtool.Error, match="--right-rename 'USER=user'"):
        left.merge(tfrtool.from_csv(work.put("right.csv", "USER\nu00\n")), "user").count()
