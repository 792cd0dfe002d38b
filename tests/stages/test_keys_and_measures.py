"""Keys of several features, medians and distinct counts, gaps, --having, --grep, samples and splits by value."""

import csv
import io
import math
import random
import statistics
from collections import Counter, defaultdict
from hashlib import blake2b

import pytest
from support import ids, sequence

import tfrtool

RANDOM = random.Random(17)
EVENTS = [
    {
        "id": number,
        "user": f"u{RANDOM.randrange(12)}",
        "label": RANDOM.choices([0, 1, 2], [70, 27, 3])[0],
        "price": [RANDOM.randrange(-40, 40) / 4 for _ in range(RANDOM.randrange(3))] or float,
        "words": [RANDOM.choice("abcdefgh") for _ in range(RANDOM.randrange(1, 4))],
    }
    for number in range(1500)
]
SETTINGS = [{}, {"jobs": 1, "memory": "20kB"}]


@pytest.fixture
def events(work, monkeypatch):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "3000")
    return tfrtool.read(work.write("events.tfrecord", EVENTS))


def grouped(*names):
    groups = defaultdict(list)
    for event in EVENTS:
        groups[tuple(event[name] for name in names)].append(event)
    return dict(sorted(groups.items()))


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("by", [(), ("label",), ("user", "label"), ("id",)])
@pytest.mark.slow_after(2)
def test_medians_and_distinct_counts_are_exact(events, by, settings):
    found = list(
        events.options(**settings).aggregate(by, count=True, median=["price", "id"], distinct=["words", "price"])
    )
    expected = []
    for key, members in grouped(*by).items():
        prices = [price for event in members if event["price"] is not float for price in event["price"]]
        record = {
            name: [value.encode() if isinstance(value, str) else value] for name, value in zip(by, key, strict=True)
        }
        record["count"], record["median_id"] = [len(members)], [statistics.median(event["id"] for event in members)]
        record["distinct_words"] = [len({word for event in members for word in event["words"]})]
        record["distinct_price"] = [len(set(prices))]
        expected.append(record | ({"median_price": [statistics.median(prices)]} if prices else {}))
    assert found == expected


def test_a_median_with_nan_is_nan_and_one_that_float32_changes_is_refused(work):
    work.write("a.tfrecord", [{"x": [1.0, math.nan, 2.0], "t": 1_700_000_001}])
    with pytest.raises(tfrtool.DataError, match="--float32 median_t"):
        list(tfrtool.read(work / "a.tfrecord").aggregate(median=["t"]))
    (found,) = tfrtool.read(work / "a.tfrecord").aggregate(median=["x"])
    assert math.isnan(found["median_x"][0])


def test_a_summary_of_no_records_counts_zero(work, events):
    found = work.lines("group events.tfrecord --count --mean id --distinct user --where", "id < 0")
    assert found == [{"count": [0], "distinct_user": [0]}]
    assert "is bytes" in work.fails("group events.tfrecord --median user")


def test_unique_window_and_split_take_several_features(work, events):
    firsts = sorted(members[0]["id"] for members in grouped("user", "label").values())
    assert (
        ids(work.lines("cat events.tfrecord --unique-by user,label")) == ids(events.unique(["user", "label"])) == firsts
    )
    windows = work.lines("window events.tfrecord --sort-by user,label --by user,label --size 9999")
    assert ids(windows) == [[event["id"] for event in members] for members in grouped("user", "label").values()]
    work.run("split events.tfrecord --fractions a=0.5,b=0.5 --by user,label -o cli.tfrecord")
    events.split(work / "api.tfrecord", {"a": 0.5, "b": 0.5}, by=["user", "label"])
    assert work.payloads("cli-a.tfrecord") == work.payloads("api-a.tfrecord")
    a, b = ({(r["user"][0], r["label"][0]) for r in tfrtool.read(work / f"cli-{part}.tfrecord")} for part in "ab")
    assert not a & b
    assert {user for user, _ in a} & {user for user, _ in b}
    assert "no record has a feature 'lable'" in work.fails("count events.tfrecord --unique-by user,lable")


def test_the_values_of_several_features_do_not_run_together(work):
    work.write("a.tfrecord", [{"a": [1, 2], "b": [3]}, {"a": [1], "b": [2, 3]}, {"a": [1]}, {"b": [1]}, {}, {}])
    assert work.run("count a.tfrecord --unique-by a,b").out == "6\n"


def test_having_tests_the_groups_and_a_where_that_was_meant_to_gives_a_warning(work):
    work.write("a.tfrecord", [{"id": at, "t": t, "list": [1, 2]} for at, t in enumerate([0, 1, 9, 20, 21, 22])])
    span = "max(t) - min(t) <= 3"
    assert ids(work.lines("window a.tfrecord --size 2 --having", span)) == [[0, 1], [4, 5]]
    assert ids(work.lines("batch a.tfrecord --size 3 --having", span)) == [[3, 4, 5]]
    assert work.lines("group a.tfrecord --by t --sum id --having", "sum_id == 2") == [{"sum_id": [2], "t": [9]}]
    assert "use --having" in work.fails("window a.tfrecord --size 2 -o out --where", span)
    assert not work.run("window a.tfrecord --size 2 --where", "max(list) > 1 and t < 10").err


@pytest.mark.parametrize("chunk_bytes", ["60", "100000"])
def test_a_window_starts_anew_at_a_gap(work, monkeypatch, chunk_bytes):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", chunk_bytes)
    times = [0, 10, 20, 31, 32, 5, 6, 2**63 - 1, -(2**63)]
    work.write("a.tfrecord", [{"id": at, "ts": ts, "user": at // 6} for at, ts in enumerate(times)])
    assert ids(work.lines("window a.tfrecord --max-gap ts=10")) == [[0, 1, 2], [3, 4], [5, 6], [7], [8]]
    assert ids(work.lines("window a.tfrecord --max-gap ts=10 --size 2 --by user"))[:5] == [
        [0, 1],
        [2],
        [3, 4],
        [5],
        [6],
    ]
    assert "exactly one number in 'tz'" in work.fails("window a.tfrecord --max-gap tz=10")
    assert "needs a --size" in work.fails("window a.tfrecord", code=2)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("needle", [0, 1, 3]),
        (r"^\x89PNG.*needle", [1]),
        ("(?i)CAFÉ", [2]),
        ("^caf.$", [2]),
        ("^caf..$", []),
        ("^id$", []),
    ],
)
def test_grep_searches_every_bytes_value(work, pattern, expected):
    records = [{"id": 0, "a": ["x", "a needle"]}, {"id": 1, "b": b"\x89PNG\xff\x00needle"}, {"id": 2, "b": "café"}]
    work.write("a.tfrecord", [*records, sequence({"id": 3}, {"steps": [["x"], [], ["y", "needle"]]}), {"id": 4}])
    found = tfrtool.read(work / "a.tfrecord").grep(pattern)
    assert [record.get("context", record)["id"][0] for record in found] == expected


def test_grep_takes_raw_records_and_groups_and_refuses_a_bad_pattern(work):
    work.write("raw.tfrecord", [b"one line", b"two lines", b"three"])
    assert work.run("cat raw.tfrecord --grep line --format raw").out == "one line\ntwo lines\n"
    work.write("a.tfrecord", [{"id": at, "t": text} for at, text in enumerate("abcde")])
    assert ids(work.lines("cat a.tfrecord --batch 2 --grep d")) == [[2, 3]]
    assert "grep: " in work.fails("cat a.tfrecord --grep (", code=2)


def test_a_sample_for_each_value_is_the_same_however_it_runs(work, events):
    found = ids(work.lines("cat events.tfrecord --sample-n 50 --per label --seed 3"))
    sizes = Counter(event["label"] for event in EVENTS)
    assert Counter(EVENTS[at]["label"] for at in found) == {label: min(50, size) for label, size in sizes.items()}
    assert found == sorted(set(found))
    assert 500 < statistics.mean(found) < 1000
    assert found == ids(events.options(jobs=1, memory="5kB").sample_n(50, per="label", seed=3))
    assert found != ids(events.sample_n(50, per="label", seed=4))
    assert "--per needs --sample-n" in work.fails("cat events.tfrecord --per label", code=2)


def test_a_stratified_split_gives_each_value_exact_shares(work, events):
    fractions = {"train": 0.7, "none": 0, "val": 0.2, "test": 0.1}
    command = "--fractions train=0.7,none=0,val=0.2,test=0.1 --stratify label"
    work.run(f"split - {command} -o cli.tfrecord --memory 10kB", stdin=(work / "events.tfrecord").read_bytes())
    events.split(work / "api.tfrecord", fractions, stratify="label")
    sizes, everything = Counter(event["label"] for event in EVENTS), []
    for part, fraction in fractions.items():
        assert work.payloads(f"cli-{part}.tfrecord") == work.payloads(f"api-{part}.tfrecord")
        found = ids(tfrtool.read(work / f"cli-{part}.tfrecord"))
        counts = Counter(EVENTS[at]["label"] for at in found)
        assert all(abs(counts[label] - size * fraction) < 1 for label, size in sizes.items())
        assert found == sorted(found)
        assert not found or 600 < statistics.mean(found) < 900
        everything += found
    assert sorted(everything) == list(range(1500))
    assert "can't divide it" in work.fails(f"split events.tfrecord {command} --by label -o x.tfrecord", code=2)


def test_every_printing_command_gives_csv(work, events):
    assert work.run("cat events.tfrecord --format csv").out == work.run("to-csv events.tfrecord").out
    events.to_csv(work / "api.csv")
    assert (work / "api.csv").read_bytes() == work.run("to-csv events.tfrecord").stdout
    rows = list(csv.reader(io.StringIO(work.run("group events.tfrecord --by label --count --format csv").out)))
    assert rows == [
        ["label", "count"],
        *([str(key), str(len(members))] for (key,), members in grouped("label").items()),
    ]
    work.run("head events.tfrecord -n 1 --select user,id --format csv -o a.tsv")
    assert (work / "a.tsv").read_text().split() == ["user", "id", EVENTS[0]["user"], "0"]
    assert "\t" in (work / "a.tsv").read_text()


def test_samples_and_strata_follow_the_specification(tmp_path):
    """Computes both from the draws that the specification defines, so that a change to either seeded order fails."""

    def mix(x):
        x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ (x >> 27)) * 0x94D049BB133111EB % 2**64
        return x ^ (x >> 31)

    def first_of_each_value(name, count):
        salt = int.from_bytes(blake2b(f"3/{name}/0/0".encode(), digest_size=8).digest(), "little")
        shuffled = sorted(range(40), key=lambda n: mix((mix(n ^ salt) + salt) % 2**64).to_bytes(8, "little"))
        return sorted(n for value in range(2) for n in [n for n in shuffled if n % 2 == value][:count])

    tfrtool.from_iterable([{"id": n, "k": n % 2} for n in range(40)]).write(tmp_path / "in")
    data = tfrtool.read(tmp_path / "in").options(seed=3)
    assert [record["id"][0] for record in data.sample_n(4, per="k")] == first_of_each_value("sample-n-per", 4)
    data.split(tmp_path / "x", {"a": 0.25, "b": 0.75}, stratify="k")
    assert [record["id"][0] for record in tfrtool.read(tmp_path / "x-a")] == first_of_each_value("stratify", 5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("key", "kept"), [("a", [0, 2, 3, 4, 5]), (["a", "b"], [0, 2, 3, 4, 5, 6, 7])])
def test_unique_keeps_every_record_that_lacks_part_of_the_key(work, jobs, key, kept):
    records = [{"a": 1, "b": 1}, {"a": 1, "b": 1}, {}, {}, {"a": int, "b": 1}, {"b": 1}, {"a": 1}, {"a": 1}]
    path = work.write("in", [{"id": number, **record} for number, record in enumerate(records)])
    assert ids(tfrtool.read(path, jobs=jobs).unique(key)) == kept


def test_windows_by_a_key_need_its_records_together(work, jobs):
    users = [*range(40), 40, 40, 3, 3]
    data = tfrtool.read(work.write("in", [{"id": at, "user": user} for at, user in enumerate(users)]), jobs=jobs)
    with pytest.raises(tfrtool.DataError, match=r"record 42 .*'user' comes back.*--sort-by user, or --runs"):
        data.window(2, by="user", drop_remainder=True).count()
    assert ids(data.window(2, by="user", drop_remainder=True, runs=True)) == [[40, 41], [42, 43]]
    assert ids(data.sort_by("user").window(2, by="user", drop_remainder=True)) == [[3, 42], [40, 41]]


def test_the_window_command_takes_runs(work):
    work.write("in", [{"id": at, "user": at % 2} for at in range(3)])
    assert "--runs" in work.fails("window in --by user --size 2 -o out")
    assert ids(work.lines("window in --by user --size 2 --runs")) == [[0], [1], [2]]
    assert "--runs needs --by" in work.fails("window in --size 2 --runs", code=2)
