"""Joins by key give what a Python dict gives, and the same bytes through the hash table and the external sort."""

import random
import warnings

import pytest
from support import ROOT, example, field, sequence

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


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_output_may_replace_neither_side(work, side):
    work.write("left", [{"id": 1}])
    work.write("right", [{"id": 1, "a": 1}])
    before = work.payloads(side)
    assert "is an input" in work.fails(f"join left right --on id -o {side}", code=2)
    assert work.payloads(side) == before


@pytest.mark.parametrize(("arguments", "cause"), [("a", "two inputs"), ("a b --left --anti", "only one of")])
def test_wrong_arguments_are_refused(work, arguments, cause):
    assert cause in work.fails(f"join {arguments} --on id", code=2)
