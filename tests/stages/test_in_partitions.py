"""An exchange gives the same files wherever its flows are cut into partitions."""

import pytest
from exchange_cases import CASES, outcome, write_inputs
from partitions import in_partitions
from support import ids

import tfrtool

pytestmark = pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow_after(8)
def test_partitions_give_what_one_flow_gives(tmp_path, case):
    write_inputs(tmp_path)
    expected = outcome(case, tmp_path, "whole")
    assert all(expected[0].values())
    for count in 2, 7:
        with in_partitions(count):
            assert outcome(case, tmp_path, f"in {count}") == expected


def test_dedup_sums_up_all_partitions(tmp_path, capsys):
    write_inputs(tmp_path)
    data = tfrtool.read(tmp_path / "in-*")
    different = len({record["text"][0] for record in data})
    reporter = type("Listener", (tfrtool.job.Reporter,), {"summarise": staticmethod(print)})()
    with in_partitions(4):
        type(data)(data.plan._replace(options=data.plan.options._replace(reporter=reporter))).dedup("text").count()
    assert capsys.readouterr().out == f"dedup by text removed {300 - different} of 300 records, and kept {different}\n"


def test_a_sort_by_several_keys_is_one_stage_with_the_order_and_description_of_one_for_each(work):
    values = [None, "", "a", "a\0", ["a", "b"], "b"]
    pairs = [(text, number) for number in (2, None, -1, [2, 0], 2) for text in values]
    data = tfrtool.read(work.write("in", [{"id": n, "a": a, "b": b} for n, (a, b) in enumerate(pairs)]))
    for descending in False, True:
        once = data.sort_by(["a", "b"], descending=descending)
        twice = data.sort_by("b", descending=descending).sort_by("a", descending=descending)
        assert (list(once), once.plan.describe()) == (list(twice), twice.plan.describe())
        assert len(once.plan.stages) == 1
    assert ids(work.lines("cat in --sort-by a:desc,b"))[:5] == [17, 5, 29, 23, 11]


def test_records_that_lack_all_of_a_key_and_those_that_lack_a_part_have_their_own_medians(work):
    records = [{"v": number} for number in range(20)] + [{"b": "k", "v": 100}] * 30 + [{"a": 1, "b": "k", "v": 5}]
    results = tfrtool.read(work.write("in", records)).aggregate(["a", "b"], median="v")
    assert [(list(result), result["median_v"]) for result in results] == [
        (["a", "b", "median_v"], [5]),
        (["median_v"], [9.5]),
        (["b", "median_v"], [100]),
    ]
