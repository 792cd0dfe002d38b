"""`--slice-by` on `stats`, `report` and `verify`."""

import json
import math
import random
import statistics
from xml.etree import ElementTree

import pytest
from support import TESTDATA, sequence

import tfrtool
from tfrtool.statistics import slices


def sales(seed, counts, dearer=None):
    draw = random.Random(seed)
    return [
        {"country": country, "price": draw.randrange(100) + (1000 if country == dearer else 0)}
        for country, count in counts.items()
        for _ in range(count)
    ]


def by_value(path, feature, **more):
    return {str(found["value"]): found for found in tfrtool.read(path).stats(slice_by=feature, **more)["slices"]}


def sizes(path, feature):
    return {value: found["records"] for value, found in by_value(path, feature).items()}


def failures(report):
    return [(check.name, check.feature, check.slice) for check in report.checks if not check.ok]


@pytest.fixture(params=["data", "baseline"])
def against(request, work):
    def save(records):
        path = work.write("old", records)
        if request.param == "data":
            return path
        return work.put("old.json", json.dumps(tfrtool.read(path).stats(slice_by="country")))

    return save


def test_each_slice_has_the_figures_of_its_records(work, monkeypatch):
    monkeypatch.setattr(slices, "WAITING_BYTES", 1)
    records = sales(0, {"DE": 30, "FR": 50})
    found = by_value([work.write("a", records[::2]), work.write("b", records[1::2])], "country")
    assert list(found) == ["FR", "DE"]
    for country, figures in found.items():
        prices = [record["price"] for record in records if record["country"] == country]
        assert figures["records"] == len(prices)
        assert figures["features"]["price"]["mean"] == pytest.approx(statistics.mean(prices))
        assert figures["features"]["price"]["distinct"] == len(set(prices))


def test_a_record_is_once_in_the_slice_of_each_value_or_else_in_the_missing_one(work):
    path = work.write("in", [{"k": [1, 2, 1]}, {"k": [2]}, {"k": int}, {"other": 1}])
    assert sizes(path, "k") == {"1": 1, "2": 2, "None": 2}
    path = work.write("steps", [sequence({}, {"k": [[1], [1, 2]]}), sequence({}, {"k": [[2]]})])
    assert sizes(path, "k") == {"1": 1, "2": 2}


def test_floats_and_long_or_binary_values(work):
    path = work.write("floats", [{"k": value} for value in (0.0, -0.0, 0.1, math.nan, math.nan, math.inf)])
    assert sizes(path, "k") == {"0.0": 2, "0.1": 1, "NaN": 2, "Infinity": 1}
    path = work.write("long", [{"country": value} for value in ("x" * 99 + "a", "x" * 99 + "b", b"\xff")] * 20)
    baseline = work.put("b.json", json.dumps(tfrtool.read(path).stats(slice_by="country")))
    assert [found["status"] for found in by_value(path, "country", against=baseline).values()] == ["compared"] * 3


def test_drift_in_a_small_slice_fails_although_the_whole_passes(work, against):
    counts = {"US": 1000, "FR": 40}
    old, new = against(sales(0, counts)), work.write("new", sales(1, counts, dearer="FR"))
    assert tfrtool.verify(new, against=old, max_drift=0.2).ok
    for limit in (0.2, {"price": 0.2}):
        report = tfrtool.verify(new, against=old, max_drift=limit, slice_by="country")
        assert failures(report) == [("drift", "price", 'country="FR"')]
    assert tfrtool.verify(new, against=old, max_drift=0.2, drift_features="country", slice_by="country").ok
    assert by_value(new, "country", against=old)["FR"]["drift"] == {"price": 1.0}


def test_a_vanished_slice_fails_unless_chance_explains_it(work, against):
    old = against(sales(0, {"US": 1000, "FR": 20, "DE": 5}))
    report = tfrtool.verify(
        work.write("new", sales(1, {"US": 1000, "DE": 5, "JP": 9})), against=old, slice_by="country"
    )
    assert failures(report) == [("slice", None, 'country="FR"')]
    assert report.notes == ['New slices: "JP".', 'Slices that are too small to compare for drift: "DE".']
    report = tfrtool.verify(work.write("few", sales(1, {"US": 50})), against=old, slice_by="country")
    assert report.ok
    assert '"FR", "DE"' in report.notes[0]


def test_losing_the_feature_fails(work, against):
    old, new = against(sales(0, {"US": 30})), work.write("new", [{"price": 1}] * 30)
    assert failures(tfrtool.verify(new, against=old, slice_by="country")) == [("slice", None, 'country="US"')]


@pytest.mark.slow_after(1)
def test_many_small_slices_of_one_source_raise_no_alarm(work, against):
    draw = random.Random(0)

    def sample():
        countries = draw.choices(range(60), [1 / rank for rank in range(1, 61)], k=500)
        return [{"country": k, "x": draw.random()} | ({"rare": 1} if draw.random() < 0.5 else {}) for k in countries]

    old = against(sample())
    for _ in range(3):
        assert failures(tfrtool.verify(work.write("new", sample()), against=old, max_drift=0, slice_by="country")) == []


def test_a_feature_to_compare_need_not_be_in_every_slice(work):
    path = work.write("in", [{"k": 1, "x": 1}, {"k": 2}] * 50)
    assert tfrtool.verify(path, against=path, max_drift=0.5, drift_features="x", slice_by="k").ok


@pytest.mark.slow
def test_too_many_slices_are_refused(work):
    first, more = work.write("a", [{"k": k} for k in range(300)]), work.write("b", [{"k": 300}])
    assert tfrtool.verify(first, against=first, slice_by="k").ok
    with pytest.raises(tfrtool.Error, match="at most 300 slices, and 'k' gives more"):
        tfrtool.read([first, more]).stats(slice_by="k")
    with pytest.raises(tfrtool.Error, match="at most 300 slices"):
        tfrtool.verify([first, more], against=first, slice_by="k")


def test_a_wrong_feature_or_baseline_is_refused(work):
    path = work.write("in", sales(0, {"US": 9}))
    with pytest.raises(tfrtool.UsageError, match="nearest: 'country'"):
        tfrtool.read(path).stats(slice_by="contry")
    for saved_by, cause in ((None, "it has no slices"), ("price", "its slices are by 'price'")):
        baseline = work.put("b.json", json.dumps(tfrtool.read(path).stats(slice_by=saved_by)))
        with pytest.raises(tfrtool.Error, match=f"{cause}; save one with .* --slice-by country"):
            tfrtool.verify(path, against=baseline, slice_by="country")
    damaged = tfrtool.read(path).stats(slice_by="country") | {"slices": [1]}
    with pytest.raises(tfrtool.Error, match="damaged"):
        tfrtool.verify(path, against=work.put("b.json", json.dumps(damaged)), slice_by="country")


def test_what_is_shared_has_no_rare_text_and_no_ids(work):
    records = [{"country": "Atlantis" if n < 2 else f"C{n % 10}", "n": 7_000_000 + n} for n in range(100)]
    path = work.write("in", records)
    document = tfrtool.read(path).stats(slice_by="country")
    tfrtool.report(path, work / "page.html", slice_by="country", samples=0)
    assert document["rare_slices"] == 1
    for text in (json.dumps(document), (work / "page.html").read_text("utf-8")):
        assert "C9" in text
        assert "Atlantis" not in text
        assert "70000" not in text.replace(".70000", "")


def test_slices_have_the_names_of_classes():
    robot = f"{TESTDATA / 'robot'}:train"
    assert '\n"success" (1)  ' in tfrtool.read(robot).stats(slice_by="outcome", format="text")
    report = tfrtool.verify(robot, against=robot, slice_by="outcome")
    assert 'outcome="failure" (0)' in [check.slice for check in report.checks]


def test_values_stay_text_in_every_format(work):
    odd = "<b>\x1b[2J\n|"
    work.write("old", sales(0, {"US": 40, odd: 40}))
    work.write("new", sales(1, {"US": 40}, dearer="US"))
    shown, comparing = '"<b>\\u001b[2J\\n|"', "new --against old --slice-by country"
    out = work.run(f"verify {comparing} --max-drift price=0.2 --junit j.xml --format table", code=1).out
    assert f"slice country={shown}: it has vanished, and had 40 records" in out
    failed = [
        case.get("name") for case in ElementTree.parse(work / "j.xml").iter("testcase") if len(case.findall("failure"))
    ]
    assert failed == ["drift price", f"slice country={shown}", 'drift price in country="US"']
    assert f"\n{shown}      40    0  vanished\n" in work.run(f"stats {comparing}").out
    work.run(f"report {comparing} -o page.html")
    page = (work / "page.html").read_text("utf-8")
    assert "<td>&quot;&lt;b&gt;\\u001b[2J\\n|&quot;</td>" in page
    assert "<b>" not in page


def test_a_change_in_every_slice_gives_few_lines(work):
    old, new = (work.write(f"{x}", [{"k": k, "x": x} for k in range(25)] * 30) for x in (0, 1))
    lines = tfrtool.verify(new, against=old, max_drift=0.2, slice_by="k").failure_lines()
    assert len(lines) == 22
    assert lines[-1].startswith("and 5 more failures in slices")
