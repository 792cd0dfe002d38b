import os
from collections import Counter
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import numbered

import tfrtool
from tfrtool.engine.optimiser import optimise

STEPS = [
    lambda d: d.select("id", "k"),
    lambda d: d.select("*"),
    lambda d: d.drop("t"),
    lambda d: d.drop("k"),
    lambda d: d.rename({"k": "j"}),
    lambda d: d.set("k", "id % 3"),
    lambda d: d.set("id", "len(t)"),
    lambda d: d.where("has(k)"),
    lambda d: d.where("sum(id) % 2 == 0"),
    lambda d: d.map(lambda r: [r, r] if r.get("id") == [2] else None if r.get("id") == [3] else r),
    lambda d: d.map_feature("id", lambda values: values[::-1] * 2),
    lambda d: d.pad("t", 2),
    lambda d: d.skip(0),
    lambda d: d.skip(3),
    lambda d: d.take(7),
    lambda d: d.take_shard(1, 2),
    lambda d: d.sample(0.7),
    lambda d: d.sample(1),
    lambda d: d.sample_n(9),
    lambda d: d.unique(),
    lambda d: d.unique("k"),
    lambda d: d.sort_by("k"),
    lambda d: d.shuffle(),
    lambda d: d.shuffle(4),
    lambda d: d.shuffle(1),
    lambda d: d.repeat(1),
    lambda d: d.repeat(2),
    lambda d: d.batch(3),
    lambda d: d.window(3, 2, drop_remainder=True),
    lambda d: d.group_by("k", 2),
    lambda d: d.unbatch(),
    lambda d: d.prefetch(0),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    from support import Workdir

    work = Workdir(tmp_path_factory.mktemp("plans"))
    work.write("in", [{"t": [1] * (n % 4), "id": n % 17} | ({"k": n % 5} if n % 6 else {}) for n in range(20)])
    return work


@pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")
@pytest.mark.slow
def test_neither_the_rules_nor_the_chunks_change_a_result(folder):
    plans = Counter()

    @settings(max_examples=4 * settings.default.max_examples)
    @given(st.lists(st.integers(0, len(STEPS) - 1), min_size=2, max_size=6), st.sampled_from(["", "90"]))
    def compare(picks, chunk_bytes):
        plans["drawn"] += 1
        try:
            data = tfrtool.read(folder / "in")
            for pick in picks:
                data = STEPS[pick](data)
            data.options(optimize="none", jobs=1).write(folder / "reference")
        except tfrtool.Error:  # Such as a sort by a feature that an earlier step dropped.
            return
        with patch.dict(os.environ, TFRTOOL_CHUNK_BYTES=chunk_bytes):
            data.options(jobs=2).write(folder / "optimised")
        assert folder.payloads("optimised") == folder.payloads("reference"), data
        plans["compared"] += bool(folder.payloads("reference"))
        plans["rewritten"] += optimise(data.plan).label != data.plan.label

    compare()
    # A fault that made most plans fail, or give no records, would otherwise pass for agreement.
    assert plans["compared"] > 0.6 * plans["drawn"], plans
    assert plans["rewritten"] > 0.25 * plans["drawn"], plans


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda d: d.skip(0).select("*").repeat(1), []),
        (lambda d: d.sort_by("a").select("a"), ["select a", "sort-by a"]),
        (lambda d: d.sort_by("a").select("b"), ["sort-by a", "select b"]),
        (lambda d: d.set("b", "1").where("a"), ["where a", "+set b = 1"]),
        (lambda d: d.set("a", "1").where("a"), ["set a = 1", "+where a"]),
        (lambda d: d.where("a").drop("b").skip(1).take(2), ["where a", "skip 1", "take 2", "drop b"]),
    ],
)
def test_what_the_rules_do(build, expected):
    assert ["+" * s.fused + s.label for s in optimise(build(tfrtool.read("in")).plan).stages] == expected


def test_explain_shows_both_plans_and_runs_nothing(work):
    work.write("in", numbered(1))
    before, after = work.run("cat in --drop x -n 1 -o out --explain").out.split("optimised")
    assert before.index("drop") < before.index("take")
    assert after.index("take") < after.index("drop")
    assert work.files() == ["in"]
