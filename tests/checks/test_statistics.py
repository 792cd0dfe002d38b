import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from support import sequence

import tfrtool
from tfrtool.checks.distribution import Distribution, Partial


def test_exact_figures(work, jobs):
    values = [0.0, 0.1, 0.1, 2.5, float("nan"), float("inf")]
    work.write("in", [{"x": value, "t": ["a", "b" * 200][: n % 3] or bytes} for n, value in enumerate(values)] + [{}])
    (found,) = work.lines(f"stats in --json -j {jobs}")
    x, t = found["features"]["x"], found["features"]["t"]
    assert (found["records"], x["present"], x["missing"], x["approximate"]) == (7, 6, 1, [])
    assert [x[key] for key in ("min", "max", "zeros", "nans", "infinities", "distinct")] == [0, 2.5, 1, 1, 1, 3]
    assert (x["mean"], x["std"]) == pytest.approx((np.mean(values[:4]), np.std(values[:4])))
    assert (x["quantiles"]["0.5"], x["commonest"][0]) == (0.1, {"value": 0.1, "count": 2})
    assert (t["length"], t["distinct"], t["commonest"][0]) == ([0, 2], 2, {"value": "a", "count": 4})
    assert found["record_bytes"]["max"] == max(map(len, work.payloads("in")))
    assert t["share_of_bytes"] > 0.6


def test_sketched_figures_are_near_marked_and_repeatable(work):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(600_000) < 0.1, 7, rng.normal(size=600_000)).astype("f4")
    tfrtool.from_arrays({"x": x, "id": np.arange(len(x))}).set("text", "str(x)").write(work / "in")
    shown = work.run("stats in --json -j 1").out
    assert work.run("stats --json", stdin=(work / "in").read_bytes(), env={"TFRTOOL_CHUNK_BYTES": "70000"}).out == shown
    found = work.lines("stats in --json")[0]["features"]
    assert "quantiles" in found["x"]["approximate"]
    assert found["x"]["quantiles"]["0.25"] == pytest.approx(np.quantile(x, 0.25), abs=0.02)
    assert found["id"]["distinct"] == pytest.approx(600_000, rel=0.04)
    assert found["x"]["mean"] == pytest.approx(x.mean(dtype=float))
    assert (found["x"]["commonest"][0]["value"], found["text"]["commonest"][0]["value"]) == (7.0, "7.0")
    assert found["x"]["commonest"][0]["count"] == pytest.approx(Counter(x.tolist())[7], rel=0.01)
    assert "~ is approximate" in work.run("stats in").out


def test_a_feature_of_few_values_takes_no_more_memory_in_a_longer_input():
    """The pickled size stands for the memory held, because it counts this one object.

    tracemalloc counts the whole process, where one of Python's own tables can grow by megabytes at any moment.
    """

    def batch():
        return Distribution(Partial(pa.array([0, 1, 1])))

    spread, sizes = batch(), []
    for _ in range(600):
        spread.merge(batch(), max_exact=1 << 16)
        sizes.append(len(pickle.dumps(spread)))
    assert max(sizes[-100:]) < 1.5 * max(sizes[:100])
    assert spread.commonest(5) == [(1, 1202), (0, 601)]


def test_the_table_fits_a_terminal(work):
    work.write("in", [sequence({"user": "someone " * 9, "none": None}, {"x": [[n, 1], [2]]}) for n in range(9)])
    shown, code = work.on_terminal("stats in")
    assert code == 0
    assert max(map(len, shown.splitlines())) <= 80
    assert "█" in shown
    assert work.lines("stats --json") == [{"records": 0, "bytes": 0, "record_bytes": None, "features": {}}]


def test_long_names_fit_80_columns(work):
    name = "steps/observation/image/embedding/of_the_wrist_camera"
    work.write("in", [{name: n / 7, "id": n} for n in range(50)])
    lines = work.on_terminal("stats in")[0].splitlines()
    assert max(map(len, lines)) <= 80
    assert lines.count(name) == 2


def test_without_datasketches_only_a_feature_that_needs_it_fails(work):
    work.put("shadow/datasketches.py", "raise ModuleNotFoundError('datasketches')")
    tfrtool.range(200_000).write(work / "in")
    work.run("stats in --take 1000", env={"PYTHONPATH": "shadow"})
    assert "pip install datasketches" in work.fails("stats in", env={"PYTHONPATH": "shadow"})
