import hashlib
import pickle
from collections import Counter

import numpy as np
import pytest
from support import example, sequence

import tfrtool
from tfrtool.kernel.values import Rows
from tfrtool.run.reducing import statistics_of
from tfrtool.statistics import features as statistics
from tfrtool.statistics.distribution import QUANTILES, Distribution, Partial
from tfrtool.statistics.value_arrays import shortened


def test_exact_figures(work, jobs):
    values = [0.0, 0.1, 0.1, 2.5, float("nan"), float("inf")]
    work.write("in", [{"x": value, "t": ["a", "b" * 200][: n % 3] or bytes} for n, value in enumerate(values)] + [{}])
    (found,) = work.lines(f"stats in --json -j {jobs}")
    x, t = found["features"]["x"], found["features"]["t"]
    assert (found["records"], x["present"], x["missing"], x["approximate"]) == (7, 6, 1, [])
    assert [x[key] for key in ("min", "max", "zeros", "nans", "infinities", "distinct")] == [0, 2.5, 1, 1, 1, 3]
    assert (x["mean"], x["std"]) == pytest.approx((np.mean(values[:4]), np.std(values[:4])))
    assert (x["quantiles"]["0.5"], x["commonest"][0]) == (0.1, {"value": 0.1, "count": 2})
    assert (t["length"], t["distinct"], t["commonest"]) == ([0, 2], 2, [])  # Only 4 records have "a".
    assert found["record_bytes"]["max"] == max(map(len, work.payloads("in")))
    assert t["share_of_bytes"] > 0.6


@pytest.mark.slow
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
        return Distribution(Partial([np.array([0, 1, 1])]))

    spread, sizes = batch(), []
    for _ in range(600):
        spread.append(batch())
        spread.compact(max_exact=1 << 16)
        sizes.append(len(pickle.dumps(spread)))
    assert max(sizes[-100:]) < 1.5 * max(sizes[:100])
    assert spread.commonest(5) == [(1, 1202), (0, 601)]


def test_long_values_keep_their_start_and_get_a_hash():
    values = [b"a" * 81, b"", b"b" * 80, b"a" * 200, b"a" * 81, b"c"]
    expected = [v[:80] + hashlib.blake2b(v, digest_size=16).digest() if len(v) > 80 else v for v in values]
    assert list(shortened(Rows.of(values))) == expected
    assert list(shortened(Rows.of(values).slice(3, 5))) == expected[3:5]


def test_the_table_fits_a_terminal(work):
    work.write("in", [sequence({"user": "someone " * 9, "none": None}, {"x": [[n, 1], [2]]}) for n in range(9)])
    shown, code = work.on_terminal("stats in")
    assert code == 0
    assert max(map(len, shown.splitlines())) <= 80
    assert "█" in shown
    assert work.lines("stats --json") == [
        {"records": 0, "bytes": 0, "stored_bytes": 0, "value_bytes": 0, "record_bytes": None, "features": {}}
    ]


def test_long_names_fit_80_columns(work):
    name = "steps/observation/image/embedding/of_the_wrist_camera"
    work.write("in", [{name: n / 7, "id": n} for n in range(50)])
    lines = work.on_terminal("stats in")[0].splitlines()
    assert max(map(len, lines)) <= 80
    assert lines.count(name) == 2


@pytest.mark.parametrize("start", [17 * 10**17, -(2**63), 2**63 - 1000])
def test_large_integers_keep_their_precision(work, start):
    work.write("in", [{"t": start + n} for n in range(1000)])
    found = work.lines("stats in --json")[0]["features"]["t"]
    assert found["std"] == pytest.approx(np.arange(1000).std())
    assert found["mean"] - start in (499, 500)
    assert found["histogram"] == {"edges": list(range(start - 1, start + 1000, 100)), "counts": [100] * 10}


def test_large_integers_keep_their_precision_when_merged_into_sketches():
    start = 2**63 - 1000
    batches = [[], *np.arange(1000).reshape(10, 100) + start]
    whole, *others = (Distribution(Partial([np.array(batch, np.int64)])) for batch in batches)
    for other in others:
        whole.append(other)
        whole.compact(max_exact=16)
    whole.finish()
    assert whole.is_approximate
    assert whole.total.moments.std == pytest.approx(np.arange(1000).std())
    assert whole.total.moments.mean - start in (499, 500)
    assert all(start <= value < 2**63 for value in whole.quantiles())


@pytest.mark.parametrize("start", [1_796_000_000, 1_796_000_000_000, 17 * 10**17])
@pytest.mark.slow_after(1)
def test_timestamps_print_in_full_and_fit_a_terminal(work, start):
    work.write("in", [{"time": start + 10 * n, "near": 100 + n / 1000} for n in range(3)])
    shown = work.on_terminal("stats in")[0]
    assert max(map(len, shown.splitlines())) <= 80
    assert f"time {start} {start + 10} {start + 20}" in " ".join(shown.split())
    assert "near 100 100.001 100.002" in " ".join(shown.split())
    work.run("report in -o report.html --samples 0")
    assert f"mean {start + 10}," in (work / "report.html").read_text()


def test_stored_bytes_include_names_and_framing(work):
    features = {"a_long_feature_name": 1, "text": "x" * 300, "empty": float, "none": None}
    lists = {"steps": [[1.5] * 40, None, [2.5]]}
    work.write("in", [sequence(features, lists)] * 3)
    (found,) = work.lines("stats in --json")
    assert found["stored_bytes"] == (work / "in").stat().st_size == found["bytes"] + 3 * 16
    assert found["value_bytes"] == 3 * (1 + 303 + 4 * 41)
    for name, values in features.items():
        around_entry = 3 if name == "text" else 2
        assert found["features"][name]["stored_bytes"] == 3 * (len(example({name: values})) - around_entry)
    assert found["feature_lists"]["steps"]["stored_bytes"] == 3 * (len(sequence({}, lists)) - 2 - 3)
    named = found["features"]["a_long_feature_name"]
    assert (named["bytes"], named["share_of_bytes"]) == (3, 3 / found["bytes"])
    assert f" {named['share_of_stored_bytes']:.1%} " in work.run("stats in").out


def test_a_very_large_record_is_counted_in_slices(work, monkeypatch):
    path = work.write("in", [{"x": [n / 4 for n in range(1000)], "empty": int, "id": n} for n in range(3)])
    expected = statistics_of(tfrtool.read(path).plan).as_json()
    sizes = []
    monkeypatch.setattr(statistics, "Partial", lambda *given: sizes.append(sum(map(len, given[0]))) or Partial(*given))
    for name in ("PIECE_BYTES", "BATCH_VALUES", "SLICE_VALUES"):
        monkeypatch.setattr(f"tfrtool.statistics.features.{name}", 100)
    assert statistics_of(tfrtool.read(path).plan).as_json() == expected
    assert max(sizes) == 100


def sketched(batches, max_exact=1000):
    """The distribution of batches, of which each half is merged apart and pickled, as on a cluster."""
    halves = []
    for half in (batches[: len(batches) // 2], batches[len(batches) // 2 :]):
        whole, *others = (Distribution(Partial([batch])) for batch in half)
        for other in others:
            whole.append(other)
            whole.compact(max_exact)
        halves.append(pickle.loads(pickle.dumps(whole)))
    halves[0].append(halves[1])
    halves[0].compact(max_exact)
    halves[0].finish()
    assert halves[0].is_approximate
    return halves[0]


@pytest.mark.parametrize("distinct", [100, 5000, 40_000, 300_000])
@pytest.mark.parametrize(
    "convert",
    [lambda n: n << 32, lambda n: ~n.astype("u8"), lambda n: n.astype("f4"), lambda n: Rows.of(n.astype("S").tolist())],
    ids=["int64", "uint64", "float", "bytes"],
)
def test_the_distinct_count_is_near_at_any_size(distinct, convert):
    batches = [convert(batch) for batch in np.split(np.arange(distinct), 5)]
    assert sketched(batches * 2 + batches[:1], max_exact=16).distinct() == pytest.approx(distinct, rel=0.025)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_sketched_quantiles_and_thin_tails_are_near(is_sorted):
    numbers = np.random.default_rng(1).lognormal(size=10**6).astype("f4")
    ascending = np.sort(numbers)
    found = sketched(np.split(ascending if is_sorted else numbers, 200))
    assert ascending.searchsorted(found.quantiles()) / 10**6 == pytest.approx(QUANTILES, abs=0.001)
    for bins in (np.linspace(ascending[0], ascending[-1], 11), np.array([0, 0.01, 0.02, 0.5, 1, 2, 10**6])):
        counts, expected = found.histogram(bins) * 10**6, np.histogram(numbers, bins)[0]
        assert counts == pytest.approx(expected, abs=2000)
        assert counts == pytest.approx(expected, rel=0.15, abs=0.1)


def test_a_value_that_becomes_common_late_is_found():
    early = [np.arange(start, start + 200).repeat(30) for start in range(0, 4000, 200)]
    late = [np.append(np.arange(start, start + 200).repeat(5), [-1] * 10) for start in range(4000, 20_000, 200)]
    found = sketched(early + late, max_exact=16)
    (value, count), *others = found.commonest(5)
    assert value == -1
    assert 600 < count <= 800
    assert all(count <= (30 if value < 4000 else 5) for value, count in others)


def test_a_uint64_keeps_its_value(work):
    values = [5, 2**63, 2**64 - 1, 2**64 - 1]
    path = work.write("in", [{"u": value - 2**64 * (value >= 2**63)} for value in values])
    work.put("types.json", '{"version": 2, "type": "example", "features": {"u": {"kind": "int64", "dtype": "uint64"}}}')
    (document,) = work.lines("stats in --json --schema types.json")
    assert tfrtool.read(path).options(schema=work / "types.json").stats() == document
    found = document["features"]["u"]
    assert (found["min"], found["quantiles"]["0.5"], found["max"]) == (5, 2**63, 2**64 - 1)
    assert found["mean"] == pytest.approx(sum(values) / 4)
    assert found["commonest"][0] == {"value": 2**64 - 1, "count": 2}
    assert (found["histogram"]["counts"][0], found["histogram"]["counts"][-1]) == (1, 2)
    for command in ("stats in", "report in -o -"):
        assert "1.845e+19" in work.run(command, "--schema", "types.json").out
