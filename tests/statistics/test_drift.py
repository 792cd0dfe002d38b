"""Drift's scores, its false alarms and its power, and the features that it leaves out."""

import json
import pickle
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import sequence

import tfrtool
from tfrtool.checks.against import drift_result
from tfrtool.kernel.values import BYTES, FLOAT, INT64, FeatureStats, Rows
from tfrtool.run.reducing import statistics_of
from tfrtool.statistics.baseline import Profile, _feature_profile, profile_of
from tfrtool.statistics.distribution import Distribution, Partial
from tfrtool.statistics.drift import compare
from tfrtool.statistics.ranks import RankSketch
from tfrtool.statistics.value_arrays import part_of
from tfrtool.statistics.value_tables import Lists


def words(numbers):
    return Rows.of(b"%d" % number for number in np.asarray(numbers).tolist())


def summary(name, values, lengths=None, max_exact=None):
    """Profile a feature from its flat values, without files. With `max_exact`, it is merged from parts and sketched."""
    values = values.astype("f4") if not isinstance(values, Rows) and values.dtype == float else values
    lengths = np.ones(len(values), int) if lengths is None else lengths
    step = max_exact or max(1, len(values))
    whole, *rest = (
        Distribution(Partial([part_of(values, at, at + step)], [Lists.of(lengths).part(at, at + step)]))
        for at in range(0, len(values), step)
    )
    for part in rest:
        whole.append(part)
        whole.compact(step)
        whole = pickle.loads(pickle.dumps(whole))
    whole.finish()
    kind = BYTES if isinstance(values, Rows) else {"f": FLOAT, "i": INT64}[values.dtype.kind]
    extremes = int(lengths.min()), int(lengths.max())
    return _feature_profile(FeatureStats(name, False, kind, 0, len(lengths), len(values), 0, *extremes, 0, 0, 0), whole)


def repeated(random, lengths, choices):
    """The worst case for lists: each record repeats one value."""
    return np.repeat(random.integers(choices, size=len(lengths)), lengths)


# Each source takes a generator and a number of records, and returns the values, or the values and the lengths.
SOURCES = {
    "coin": lambda r, n: [words(r.integers(2, size=n))],
    "users": lambda r, n: [words(r.integers(400, size=n))],
    "many users": lambda r, n: [words(r.integers(20_000, size=n))],
    "skewed": lambda r, n: [words(r.zipf(1.3, n))],
    "label": lambda r, n: [r.integers(10, size=n)],
    "normal": lambda r, n: [r.normal(size=n)],
    "heavy tail": lambda r, n: [r.standard_cauchy(n)],
    "some NaNs": lambda r, n: [np.where(r.random(n) < 0.2, np.nan, r.random(n))],
    "optional": lambda r, n: [r.normal(size=max(1, r.binomial(n, 0.5)))],
    "seldom": lambda r, n: [r.normal(size=max(1, r.binomial(n, 0.02)))],
    "tags": lambda r, n: [words(r.zipf(1.5, (lengths := r.poisson(3, n) + 1).sum())), lengths],
    "repeated tags": lambda r, n: [words(repeated(r, lengths := r.geometric(0.2, n), 50)), lengths],
    "fixed repeats": lambda r, n: [words(repeated(r, lengths := np.full(n, 8), 300)), lengths],
    "tokens": lambda r, n: [repeated(r, lengths := np.ceil(r.lognormal(1, 1, n)).astype(int), 1000), lengths],
    "embedding": lambda r, n: [np.repeat(r.normal(size=n), 8) + r.normal(size=8 * n) / 9, np.full(n, 8)],
}


def drawn(random, records, sources):
    return Profile(records, [summary(name, *source(random, records)) for name, source in sources.items()])


@pytest.fixture(scope="module")
def simulation():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "drift.py"))


def false_alarms(sources, sizes, draws):
    """Return the share of pairs from one source in which some feature fails the strictest gate, a limit of 0."""
    random = np.random.default_rng(0)
    olds, news = ([drawn(random, size, sources) for _ in range(draws)] for size in sizes)
    pairs = [(olds[at], news[(at + shift) % draws]) for at in range(draws) for shift in range(2)]
    return np.mean([any(drift.exceeds(0) for drift in compare(*pair, ["*"]).drifts) for pair in pairs])


@pytest.mark.parametrize(("sizes", "trials"), [((5, 5), 20), ((40, 40), 30), ((40, 3000), 10), ((3000, 3000), 10)])
@pytest.mark.slow
def test_pairs_from_one_source_raise_no_alarm_against_data_or_a_baseline(simulation, sizes, trials):
    sources = simulation["SOURCES"]
    assert simulation["failures"](sources, sources, sizes, trials, limit=0) == (0, 0)


def test_each_simulated_change_fails_against_data_and_a_baseline(simulation):
    for title, (old, new, *sizes, _) in simulation["CHANGES"].items():
        assert simulation["failures"]({"x": old}, {"x": new}, sizes, 1, limit=0.2) == (1, 1), title


@pytest.mark.parametrize("name", ["coin", "users", "normal", "optional", "repeated tags"])
def test_a_lone_feature_rarely_raises_an_alarm(name):
    """It has the whole risk to itself, so its bounds are the tightest."""
    assert false_alarms({name: SOURCES[name]}, (500, 500), 150) <= 0.01


@pytest.mark.slow
def test_many_features_raise_no_more_alarms_than_one():
    assert false_alarms({f"x{at}": SOURCES["normal"] for at in range(200)}, (300, 300), 10) <= 0.01


@pytest.mark.parametrize(
    ("name", "changed", "records", "measure"),
    [
        ("coin", lambda r, n: [words((r.random(n) < 0.9).astype(int))], 200, "total variation"),
        ("users", lambda r, n: [words(r.integers(100, 500, n))], 6000, "total variation"),
        ("many users", lambda r, n: [words(r.integers(10_000, 30_000, n))], 20_000, "total variation"),
        ("skewed", lambda r, n: [words(r.zipf(1.8, n))], 3000, "total variation"),
        ("normal", lambda r, n: [r.normal(0.8, size=n)], 1000, "Kolmogorov-Smirnov"),
        ("normal", lambda r, n: [r.normal(size=n) * 100], 200, "Kolmogorov-Smirnov"),
        ("normal", lambda r, n: [r.normal(size=n * 2 // 3)], 200, "presence"),
        ("some NaNs", lambda r, n: [np.full(n, np.nan)], 50, "NaN"),
        ("embedding", lambda r, n: [r.normal(size=4 * n), np.full(n, 4)], 50, "mean length"),
        ("tags", lambda r, n: [words(r.zipf(1.5, 4 * n) + 1), np.full(n, 4)], 2000, "total variation"),
    ],
)
def test_a_real_shift_is_caught_in_that_feature_alone(name, changed, records, measure):
    random = np.random.default_rng(1)
    old, new = drawn(random, records, SOURCES), drawn(random, records, SOURCES | {name: changed})
    (failed,) = [drift for drift in compare(old, new).drifts if drift.exceeds(0.2)]
    assert failed.feature == name
    assert measure in failed.real_change.measure


def between(old, new, **settings):
    sides = (Profile(len(values), [summary("x", values, **settings)]) for values in (old, new))
    return compare(*sides, ["x"]).drifts[0]


def test_a_large_change_within_noise_does_not_hide_a_smaller_real_one():
    old, new = (Profile(500, [summary("x", words(np.arange(start, end)))]) for start, end in ((0, 500), (500, 850)))
    (drift,) = compare(old, new, ["x"]).drifts
    assert (drift.score, drift.noise, drift.real_change[:2]) == (1, 1, (0.3, "presence"))
    assert drift.exceeds(0.29)
    assert not drift.exceeds(0.3)


@pytest.mark.parametrize(("count", "error"), [(1500, 1e-9), (30_000, 0.0005)])
def test_numbers_are_compared_by_the_kolmogorov_smirnov_distance(count, error):
    random = np.random.default_rng(2)
    old, new = (np.sort(random.normal(mean, size=count).astype("f4").clip(-1)) for mean in (0, 0.3))
    points = np.append(old, new)
    gap = abs(old.searchsorted(points, "right") - new.searchsorted(points, "right")).max() / count
    assert between(old, new).score == pytest.approx(gap, abs=error)


@pytest.mark.parametrize(
    "source",
    [
        lambda r, n: r.normal(size=n),
        lambda r, n: np.where(r.random(n) < 0.5, 0, r.exponential(size=n)),
        lambda r, n: np.where(r.random(n) < 0.6, r.integers(3, size=n), r.normal(1, size=n)),
        lambda r, n: r.zipf(1.2, n),
        lambda r, n: words(r.zipf(1.2, n)),
    ],
)
def test_sketches_raise_no_alarm(source):
    random = np.random.default_rng(3)
    a, b = (source(random, 100_000) for _ in range(2))
    sketched, other, exact = (
        Profile(100_000, [summary("x", values, max_exact=most)]) for values, most in ((a, 3000), (b, 4000), (b, None))
    )
    assert sketched.features[0].is_approximate
    for pair in ((sketched, other), (sketched, exact), (exact, sketched)):
        assert not compare(*pair, ["x"]).drifts[0].exceeds(0)


def test_sketches_catch_a_shift():
    random = np.random.default_rng(4)
    numbers = between(random.random(50_000), random.random(50_000) + 0.3, max_exact=2000)
    assert numbers.score == pytest.approx(0.3, abs=0.02)
    users = random.integers(30_000, size=(2, 50_000))
    users[1, :20_000] = 7
    categories = between(*map(words, users), max_exact=2000)
    assert categories.score == pytest.approx(0.4, abs=0.04)
    assert numbers.exceeds(0.2)
    assert categories.exceeds(0.2)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_rank_sketch_stays_close_over_many_merges(is_sorted):
    random, sketch = np.random.default_rng(7), RankSketch(fine_tails=True)
    numbers = np.where(random.random(10**6) < 0.4, 0, random.normal(size=10**6))
    for part in (np.sort(numbers) if is_sorted else numbers).reshape(500, -1):
        sketch.add(*np.unique(part, return_counts=True))
    kept, counts = sketch.table()
    assert (kept.min(), kept.max(), counts.sum()) == (numbers.min(), numbers.max(), 10**6)
    for point in (-2, -1, -1e-9, 0, 0.5, 2):
        assert counts[kept <= point].sum() / 10**6 == pytest.approx((numbers <= point).mean(), abs=0.003)


def compared(work, old, new, features=()):
    paths = work.write("old", old), work.write("new", new)
    return compare(*(profile_of(statistics_of(tfrtool.read(path).plan)) for path in paths), features)


def test_many_valued_categories_get_the_exact_total_variation(work):
    days = np.random.default_rng(5).integers(400, size=(2, 6060)).tolist()
    old, new = map(Counter, days)
    (drift,) = compared(work, *([{"user_id": f"u{user}"} for user in day] for day in days)).drifts
    assert drift.score == pytest.approx(sum(abs(old[user] - new[user]) for user in range(400)) / 2 / 6060)
    assert drift.score > 0.1
    assert not drift.exceeds(0.1)


def test_a_feature_that_comes_goes_or_changes_kind_has_drifted(work):
    old = [sequence({"gone": 1, "id": n, "price": 1, "steps": 1, "same": 1, "none": None}, {}) for n in range(3)]
    new = [sequence({"come": 1, "id": str(n), "price": 1.0, "same": 1}, {"steps": [[1]]}) for n in range(3)]
    assert {drift.feature: drift.measure for drift in compared(work, old, new).drifts if drift.exceeds(0.99)} == {
        "come": "appeared",
        "gone": "disappeared",
        "id": "kind (int64, now bytes)",
        "price": "kind (int64, now float)",
        "steps": "kind (int64, now int64 feature list)",
    }


@pytest.mark.parametrize(("count", "fails"), [(2, False), (20, True)])
def test_chance_explains_the_absence_of_only_a_very_rare_feature(work, count, fails):
    drift = compared(work, [{"x": 1}] * 1000 + [{"x": 1, "rare": 1}] * count, [{"x": 1}] * 1000).drifts[0]
    assert (drift.feature, drift.score, drift.exceeds(0.2)) == ("rare", 1, fails)


def test_empty_sets_and_empty_lists(work):
    assert compared(work, [], []).drifts == []
    assert compared(work, [{"x": 1}], []).drifts[0].exceeds(0.2)
    empty, full = [{"b": bytes, "f": float, "i": int}] * 50, [{"b": "a", "f": 1.0, "i": 1}] * 50
    assert [drift.score for drift in compared(work, empty, empty).drifts] == [0, 0, 0]
    assert [drift.exceeds(0.9) for drift in compared(work, empty, full).drifts] == [True, True, True]


def event(n):
    second = 1_700_000_000 + 60 * n
    left_out = {"eventId": 7 * n, "row": n, "token": f"{n * 7919:x}", "seen": second * 1000, "image": f"{n:200}"}
    left_out |= {"created_at": float(second), "day": 20240101 + n // 1000, "when": f"2024-01-0{1 + n // 1000}"}
    kept = {"user_id": n % 400, "account": 1_500_000_000 + n % 400, "city": f"c{n % 500}", "price": n / 7}
    return left_out | kept | {"size": n * n, "wait_time": n * 3, "volume": 1.5e9 + 999 * n, "key": n + 0.5}


def test_ids_and_timestamps_are_left_out_unless_named(work):
    old, new = list(map(event, range(1000))), list(map(event, range(1000, 2000)))
    assert compared(work, old, new).left_out == {
        **dict.fromkeys(["eventId", "row", "token"], "an id"),
        **dict.fromkeys(["seen", "created_at", "day", "when"], "a timestamp"),
        "image": "long values that rarely repeat",
    }
    named = compared(work, old, new, ["row", "se*"])
    assert ({drift.feature: drift.score for drift in named.drifts}, named.left_out) == ({"row": 1, "seen": 1}, {})


@pytest.mark.parametrize("change", [{"eventId": 0}, {"eventId": None}, {"seen": 1_700_000_000}, {"image": "x" * 200}])
def test_a_broken_id_or_timestamp_is_not_left_out(work, change):
    new = [event(n) | (change if n % 2 else {}) for n in range(200, 400)]
    assert {drift.feature for drift in compared(work, map(event, range(200)), new).drifts if drift.exceeds(0.2)} >= set(
        change
    )


@pytest.fixture
def days(work):
    random = np.random.default_rng(6)
    for name, shift in (("old", 0), ("new", 1)):
        columns = (
            random.normal(shift, size=3000),
            random.integers(90, size=3000),
            random.integers(-(10**6), 10**6, 3000),
        )
        rows = enumerate(zip(*(column.tolist() for column in columns), strict=True))
        work.write(name, [{"id": n, "price": a, "user": f"u{b}", "amount": c, "none": float} for n, (a, b, c) in rows])
    work.run("stats old -o old.json")
    return work


def test_data_a_baseline_python_and_the_report_give_the_same_scores(days):
    (expected,) = days.lines("stats new --against old --json")
    assert (next(iter(expected["drift"])), expected["drift_left_out"]) == ("price", {"id": "an id"})
    assert days.lines("stats new --against old.json --json") == [expected]
    for against in (days / "old", days / "old.json", tfrtool.read(days / "old")):
        assert tfrtool.read(days / "new").stats(against=against) == expected
    for command in ("stats new", "report new -o -"):
        for against in ("old", "old.json"):
            shown = days.run(command, "--against", against).out
            assert all(f"{score:.3f}" in shown for score in expected["drift"].values())
            assert "Not compared for drift: id (an id)" in shown
    assert (days / "old.json").stat().st_size < (days / "old").stat().st_size / 4


def test_a_baseline_may_be_saved_again_in_another_way(days):
    data, document = tfrtool.read(days / "new"), json.loads((days / "old.json").read_text())
    expected = data.stats(against=days / "old")["drift"]
    text = json.dumps(document, indent=4, sort_keys=True).replace("\n", "\r\n")
    for name in ("again.JSON", "again"):
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            assert data.stats(against=days.put(name, text.encode(encoding)))["drift"] == expected


def test_other_files_are_refused_with_the_cause(days):
    text = (days / "old.json").read_text()
    released = {key: value for key, value in json.loads(text).items() if key != "baseline"}
    for content, cause in [
        (json.dumps(released), "older releases"),
        (text[:-40], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[1]", "not the statistics"),
        ('{"version": 1, "features": {}}', "not the statistics"),
        (text.replace('"version": 2', '"version": 3'), "version 3"),
        (text.replace('"records": 3000', '"records": 30'), "damaged"),
        (text.replace('"longest": 1', '"longest": "1"'), "damaged"),
        (text.replace('"numbers": "eA', '"numbers": "AA'), "damaged"),
        (text.replace('"weight": ', '"weight": 1'), "damaged"),
    ]:
        with pytest.raises(tfrtool.Error, match=f"can't use .*other.json as a baseline: .*{cause}"):
            tfrtool.read(days / "new").stats(against=days.put("other.json", content))


def test_a_manifest_is_data(days):
    days.run("cat old -o copy --manifest copy.json")
    assert set(tfrtool.read(days / "old").stats(against=days / "copy.json")["drift"].values()) == {0}


def test_wrong_options_are_refused(days):
    assert "nearest: 'price'" in days.fails("stats new --against old.json --drift-features user,prize", code=2)
    assert "needs --against" in days.fails("stats new --drift-features price", code=2)
    assert "the only input" in days.fails("stats new --against old --against old.json", code=2)
    assert "is an input" in days.fails("stats new --against old.json -o old.json", code=2)


def test_each_record_has_the_same_say_however_long_its_list(work):
    for convert in (int, float, str, lambda number: number << 40):
        old = [{"x": [convert(1), convert(2)]}] * 4
        new = [*old[:3], {"x": [convert(3)] * 999}]
        (drift,) = compared(work, old, new).drifts
        (values,) = [change for change in drift.changes if change.measure.startswith("values")]
        assert values.score == pytest.approx(0.25, abs=1e-5)


def test_words_that_all_change_fail_though_each_has_little_weight(work):
    random = np.random.default_rng(8)
    old, new = ([{"x": [f"{start}{n}" for n in random.integers(2000, size=20)]} for _ in range(500)] for start in "ab")
    assert compared(work, old, new).drifts[0].exceeds(0.9)


@pytest.mark.parametrize("shape", [int, float, str, lambda n: [7, 8, 9, n], lambda n: ["a", "b", str(n)]])
@pytest.mark.parametrize(("holders", "fails"), [(3, False), (30, True)])
def test_a_value_that_vanishes_beyond_chance_fails_any_limit(work, shape, holders, fails):
    old, new = [{"x": shape(int(n < holders))} for n in range(1000)], [{"x": shape(0)}] * 1000
    check = drift_result(compared(work, old, new).drifts[0], 1.0)
    assert check.ok != fails
    assert ("vanished value" in check.details and "1" in check.details) or not fails


def test_a_value_vanishes_from_among_very_many():
    random = np.random.default_rng(9)
    old, new = random.random((2, 50_000))
    old[::25] = 0.5
    assert between(old, new, max_exact=2000).failure(0.2).measure == "vanished value 0.5"


def test_rare_values_are_seen_to_change_beside_a_very_common_one():
    random = np.random.default_rng(10)
    old, new = (
        np.where(random.random(200_000) < 0.5, -1, 2 * random.integers(60_000, size=200_000) + n) for n in (0, 1)
    )
    assert between(words(old), words(new), max_exact=10_000).score == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("features", "rows"), [((), ["y"]), (["*"], ["y"]), (["x", "y"], ["x", "y"]), (["x*"], ["x"])])
def test_a_feature_that_cannot_be_judged_is_never_ok(work, features, rows):
    old, new = ([{"x": f"{start} {n}", "y": 1} for n in range(40)] for start in "ab")
    comparison = compared(work, old, new, features).at_limit(0.2)
    assert {drift.feature: drift_result(drift, 0.2).ok for drift in comparison.drifts} == {
        name: name == "y" for name in rows
    }
    assert ("x" in comparison.left_out) == ("x" not in rows)


def test_raw_records_are_not_compared(days):
    days.write("raw", [b"\xff statistics of another tool"])
    days.run("stats raw -o raw.json")
    for job in ("stats new --against raw", "stats raw --against old --json", "report new --against raw.json -o -"):
        assert "not an Example" in days.fails(job)


def test_select_and_drop_apply_to_a_baseline(days):
    for options in ("--select price", "--drop user,amount,none --take 500"):
        assert list(days.lines(f"stats new --against old.json --json {options}")[0]["drift"]) == ["price"]


# What tfrtool 0.2.0 saved for 5,000 lists that each count 20 steps around the numbers from 0 to 99.
TOKENS_IN_VERSION_1 = {
    "name": "tok",
    "kind": "int64",
    "is_list": False,
    "present": 5000,
    "values": 100000,
    "size": 100000,
    "shortest": 20,
    "longest": 20,
    "distinct": 100,
    "has_dates": False,
    "is_approximate": False,
    "table": "eAFjYKQ9YKADeEEHQAdv0MUKZjoAunhk1JLREBgNgdEQGA2B0RAYpCEAAIUTXDA=",
}


@pytest.mark.parametrize(("start", "length", "fails"), [(0, 20, False), (1000, 20, True), (0, 10, True)])
def test_a_long_record_neither_causes_nor_hides_drift_from_a_baseline_of_version_1(work, start, length, fails):
    baseline = {"version": 1, "features": [TOKENS_IN_VERSION_1]}
    work.put("old.json", json.dumps({"records": 5000, "record_bytes": None, "features": {}, "baseline": baseline}))
    work.write(
        "new", [{"tok": [start + (n + step) % 100 for step in range(length if n else 50_000)]} for n in range(500)]
    )
    work.run("verify new --against old.json --max-drift 0.2", code=int(fails))
