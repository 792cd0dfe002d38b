"""`verify` as a gate on a whole data set, and `repair` acting on its checks."""

import json
import random
import re
from collections import Counter
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import example, framed, ids, image, numbered, sequence

import tfrtool

TINY_CHUNKS = {"TFRTOOL_CHUNK_BYTES": "512"}


def day(seed, count=1000, start=0, price=10.0):
    rng = random.Random(seed)
    return [
        {"event_id": start + n, "user_id": f"u{seed}-{rng.randrange(50)}", "price": rng.gauss(price, 1), "kind": n % 3}
        for n in range(count)
    ]


def rows(work, *arguments, code=0, **settings):
    """The checks by name and feature. The rows alone must tell whether the gate passed."""
    found = json.loads(work.run(*arguments, "--json", code=code, **settings).out)
    assert all(check["ok"] for check in found["checks"]) == found["ok"] == (code == 0)
    return {(check["name"], check["feature"]): check for check in found["checks"]}


def schema(work, **features):
    work.put("s.json", json.dumps({"version": 2, "type": "example", "features": features}))


GATE = (
    "verify today --schema s.json --against yesterday --max-drift 0.2 --max-count-change 20% "
    "--drift-features price,kind --expect-unique event_id --disjoint-from test --disjoint-by user_id --assert price>0"
)


@pytest.fixture
def days(work):
    work.write("yesterday", day(1))
    work.write("today", day(2, 1100, start=1000))
    work.write("test", day(3, 100))
    kinds = {"event_id": "int64", "user_id": "bytes", "price": "float", "kind": "int64"}
    schema(work, **{name: {"kind": kind} for name, kind in kinds.items()})
    return work


def test_a_passed_gate_lists_every_check(days):
    found = rows(days, GATE)
    assert Counter(name for name, _ in found) == {
        **dict.fromkeys(["intact", "parse", "assert", "unique", "disjoint", "count-change"], 1),
        "schema": 4,
        "drift": 2,
    }
    assert (found["count-change", None]["value"], found["count-change", None]["limit"]) == (0.1, 0.2)
    lines = days.run(GATE, "--format", "table", "--junit", "v.xml").out.splitlines()
    assert lines[0].split() == ["check", "feature", "value", "limit", "result"]
    assert [line.split()[-1] for line in lines[1:13]] == ["ok"] * 12
    assert lines[-1] == "ok: 1,100 records in 1 file"
    assert len(ElementTree.parse(days / "v.xml").findall("testsuite[2]/testcase")) == 12


def test_each_check_fails_on_its_own_fault(days):
    records = day(2, 1300, start=1000, price=11.0)
    records[7]["price"] = records[9]["price"] = -1.0
    records[20]["event_id"], records[30]["user_id"], records[40]["kind"] = 1003, "u3-7", "two"
    days.write("today", records)
    failed = {key: check for key, check in rows(days, GATE, code=1).items() if not check["ok"]}
    assert {key: check["value"] for key, check in failed.items() if key[0] != "drift"} == {
        ("schema", "kind"): 1,
        ("assert", None): 2,
        ("unique", "event_id"): 1,
        ("disjoint", "user_id"): 1,
        ("count-change", None): 0.3,
    }
    assert failed["drift", "price"]["value"] == pytest.approx(0.383, abs=0.06)  # Normal curves one deviation apart.
    assert "2 records, starting with today: record 7" in failed["assert", None]["details"]
    assert re.search("event_id = 1003 in today: record 20 .* record 3 ", failed["unique", "event_id"]["details"])
    assert re.search("'u3-7' in today: record 30 .* and test: record", failed["disjoint", "user_id"]["details"])


def test_a_baseline_gives_the_rows_that_its_data_does_and_ids_are_named_as_left_out(days):
    days.run("stats yesterday -o old.json")
    job = "verify today --max-drift 0.99 --max-count-change 0.5 --against"
    found = rows(days, job, "yesterday", code=1), rows(days, job, "old.json")
    values = [{key: row["value"] for key, row in checks.items()} for checks in found]
    assert values[0].pop(("drift", "user_id")) == 1  # The baseline holds none of its values.
    assert values[0] == pytest.approx(values[1], abs=0.006)
    assert ("drift", "event_id") not in values[0]
    assert "Not compared for drift: event_id (an id), user_id (" in days.run(job, "old.json").out


def test_each_data_set_is_read_once(days):
    """A pipe can't be read twice."""
    gate = "--max-drift 0.2 --drift-features price --expect-unique event_id --disjoint-by user_id --assert price>0"
    found = rows(days, f"verify - --against test --disjoint-from test {gate}", stdin=(days / "today").read_bytes())
    assert len(found) == 5
    assert (
        rows(days, f"verify today --against - --disjoint-from - {gate}", stdin=(days / "test").read_bytes()).keys()
        == found.keys()
    )


@pytest.mark.parametrize("options", ["-j 1", "-j 3 --memory 20kB"])
@pytest.mark.parametrize("width", [1, 200], ids=["short keys", "long keys"])
@pytest.mark.slow_after(1)
def test_repeats_and_overlaps_are_counted_exactly(work, options, width):
    rng = random.Random(0)
    ours, theirs = ([rng.choice([0, rng.randrange(4000)]) for _ in range(3000)] for _ in range(2))
    for name, keys in {"a/0": ours[:1000], "a/1": ours[1000:], "b": theirs}.items():
        work.write(name, [{"k": str(key).rjust(width, "x"), "n": key % 2} for key in keys])
    job = f"verify a --expect-unique k,n --disjoint-from b {options}"
    found = rows(work, job, "--disjoint-by", "k", code=1, env=TINY_CHUNKS)
    shared = [key for key in ours if key in set(theirs)]
    repeated = [key for key, count in Counter(ours).items() if count > 1]
    assert found["unique", "k,n"]["value"] == len(ours) - len(set(ours))
    assert f"{len(repeated):,} distinct" in found["unique", "k,n"]["details"]
    assert found["disjoint", "k"]["value"] == len(shared)
    assert f"{len(set(shared)):,} distinct" in found["disjoint", "k"]["details"]
    firsts = [ours.index(key) for key in list(dict.fromkeys(shared))[:3]]
    assert re.findall(r"a/0: record (\d+)", found["disjoint", "k"]["details"]) == list(map(str, firsts))
    assert rows(work, job, code=1)["disjoint", None]["value"] == len(shared)


def test_whole_records_are_compared_by_content_and_may_be_raw(work):
    work.write("a", [example(x=1, y=2), example(x=1, y=3)])
    work.write("b", [example(y=2, x=1)])
    work.write("raw", [b"\xff one", b"\xff two"])
    assert rows(work, "verify a --disjoint-from b", code=1)["disjoint", None]["value"] == 1
    assert rows(work, "verify raw --disjoint-from b --assert _bytes==5 --against a --max-count-change 0")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--expect-unique di", "no record has a feature 'di'; there are 'id'"),
        ("--assert not(di<0)", "no record has a feature 'di'"),
        ("--assert list>0", "any("),
        ("--disjoint-from texts --disjoint-by id", "bytes"),
        ("--disjoint-from texts --disjoint-by list", "no record has a feature 'list'"),
        ("--against empty --max-drift 0.5", "empty has no records"),
        ("--against empty --max-count-change 50%", "empty has 0"),
    ],
)
def test_a_check_that_can_not_be_made_fails(work, options, cause):
    work.write("in", [{"id": n, "list": [1, 2]} for n in range(3)])
    work.write("texts", [{"id": "1"}])
    work.put("empty", b"")
    (failed,) = [check for check in rows(work, f"verify in {options}", code=1).values() if not check["ok"]]
    assert failed["value"] is None and cause in failed["details"]


def test_a_damaged_or_missing_data_set_to_compare_with_is_an_error(days):
    days.put("cut", (days / "test").read_bytes()[:-3])
    assert "can't compare with cut: record 99" in days.fails("verify today --disjoint-from cut")
    assert "nowhere" in days.fails("verify today --against nowhere --max-drift 0.1")


@pytest.mark.parametrize(
    "options",
    [
        "--against test", "--max-drift 0.1", "--disjoint-by id", "--pixel-boxes", "--against test --max-drift 20",
        "--against test --max-count-change 20", "--json --format markdown", "--assert 1+",
        "--disjoint-from test --junit test",
    ],
)  # fmt: skip
def test_options_that_would_check_nothing_or_do_harm_are_refused(days, options):
    days.fails(f"verify today {options}", code=2)


@pytest.mark.parametrize(
    ("records", "options", "warning"),
    [
        ([], "", "the data set has no records"),
        ([{"a": 1}, {"b": 1}, {"b": 1}], "--expect-unique a", "2 records without a value for 'a' matched no other"),
    ],
)
def test_a_matter_of_taste_is_a_warning_that_fails_a_strict_gate(work, records, options, warning):
    work.write("in", records)
    assert warning in work.run(f"verify in {options}", env=TINY_CHUNKS).err
    assert rows(work, f"verify in {options} --strict", code=1)["warnings", None]["value"] == 1


@pytest.mark.parametrize(("present", "code"), [(69, 1), (89, 1), (90, 0)])
def test_min_fraction_is_enforced_over_all_files(work, present, code):
    records = [{"a": 1} if n < present else {"a": None} for n in range(100)]
    work.write("in/0", records[:50])
    work.write("in/1", records[50:])
    work.put("s.pbtxt", 'feature { name: "a" type: INT presence { min_fraction: 0.9 min_count: 1 } }')
    row = rows(work, "verify in --schema s.pbtxt --strict", code=code)["min-fraction", "a"]
    assert (row["value"], row["limit"]) == (present / 100, 0.9)


def test_patterns_match_whole_values_and_lengths_are_compared_in_each_record(work):
    schema(work, code={"kind": "bytes", "pattern": "[a-zé]{2}|x"}, n={"kind": "int64", "same_length_as": "code"})
    good = [{"code": ["ab", "éé"], "n": [1, 2]}, {"code": "x", "n": 1}, {}, {"code": bytes}]
    bad = [{"code": "abc", "n": 1}, {"code": b"\xffx", "n": 1}, {"code": "ab"}, {"n": 1}, {"code": "ab", "n": [1, 2]}]
    work.write("good", good)
    work.write("mixed", good + bad)
    assert rows(work, "verify good --schema s.json")
    found = rows(work, "verify mixed --schema s.json", code=1)
    assert (found["schema", "code"]["value"], found["schema", "n"]["value"]) == (2, 3)


def test_users_text_stays_text_in_markdown(work):
    name = "a|b `c` <img src=x> [x](y) @team *d*\n# e ```"
    work.write("```in", [{name: 1}])
    schema(work, **{name: {"kind": "float"}})
    text = work.run("verify ```in --schema s.json --format markdown", code=1).out
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close", "code_inline"}
    assert [child.content for child in inline if child.type == "code_inline"] == [name.replace("\n", "\\n")]
    assert tokens[-1].type == "fence" and "its kind is int64, not float" in tokens[-1].content


@pytest.mark.parametrize(
    ("records", "compression", "words"),
    [
        (numbered(2), "gzip", ['compression_type="GZIP"', "Only the framing", "--parse"]),
        ([sequence({}, {"a": [1]})], "zlib", ['compression_type="ZLIB"', "SequenceExamples"]),
        ([{"x": b"\x89PNG\r\n\x1a\n" + bytes(30)}], "none", ["no compression_type", "--images"]),
        ([b"\xff raw"], "none", ["Not all of the first records are Examples"]),
    ],
)
def test_plain_verify_says_what_it_did_not_check(work, records, compression, words):
    work.write("in", records, compression)
    done = work.run("verify in")
    assert re.fullmatch(r"ok: \d records? in 1 file\n", done.out)
    assert all(word in done.err for word in words)


def test_the_default_format_is_the_same_for_any_check_and_on_a_terminal(days):
    for job in ("verify today --schema s.json", "verify today --assert price>0"):
        assert days.run(job).out == "ok: 1,100 records in 1 file\n"
        assert days.on_terminal(job)[0].strip() == "ok: 1,100 records in 1 file"
    assert re.search(r"schema +price +0 +0 +ok", days.run("verify today --schema s.json --format table").out)


def test_repair_sets_aside_the_records_that_fail_and_loses_none(work):
    png = image("PNG")
    records = [example(id=n, price=1.0, photo=png) for n in range(60)]
    records[3], records[10] = example(id=3, price="one", photo=png), example(id=10, price=1.0, photo=png[:60])
    records[20], records[59] = example(id=20, price=-1.0, photo=png), b"\xff"
    work.write("in", records)
    schema(work, id={"kind": "int64"}, price={"kind": "float"}, photo={"kind": "bytes"})
    checks = "--schema s.json --images --assert price>0"
    (done,) = work.lines(f"repair in {checks} -o good --rejects bad.gz --json", env=TINY_CHUNKS)
    assert (done["kept"], done["rejected"]) == (56, 4)
    assert done["rejected_by"] == {"parse": 1, "schema": 1, "images": 1, "assert price>0": 1}
    assert work.payloads("bad.gz") == [records[n] for n in (3, 10, 20, 59)]
    assert work.payloads("good") == [record for n, record in enumerate(records) if n not in (3, 10, 20, 59)]
    work.run(f"verify good {checks} --strict")


def test_repair_can_keep_each_file_apart(work):
    work.write("in/a", numbered(3))
    work.put("in/b", framed(numbered(4, 3))[:-1])
    assert "kept 4 records; rejected 2; lost 1 range" in work.run("repair in --assert id>1 -o good/ --rejects bad/").out
    found = {name: ids(work.lines(f"cat {name}")) for name in ("good/a", "good/b", "bad/a", "bad/b")}
    assert found == {"good/a": [2], "good/b": [3, 4, 5], "bad/a": [0, 1], "bad/b": []}


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--assert id>0 -o good", 2), ("-o good --rejects bad", 2), ("--parse -o good --rejects ./good", 2),
        ("--parse -o good --rejects in", 2), ("--parse -o good --rejects bad.png", 2),
        ("--assert di>0 -o good --rejects bad", 1), ("--assert 1//id>0 -o good --rejects bad", 1),
    ],
)  # fmt: skip
def test_a_refused_repair_writes_nothing(work, options, code):
    work.write("in", numbered(3))
    work.fails(f"repair in {options}", code=code)


def test_python_gives_what_the_commands_do(days, monkeypatch):
    monkeypatch.chdir(days.path)
    report = tfrtool.verify(
        tfrtool.read("today", jobs=1), schema="s.json", against="yesterday", max_drift=0.2, max_count_change=0.2,
        drift_features=["price", "kind"], expect_unique="event_id", disjoint_from="test", disjoint_by="user_id",
        assertions="price>0",
    )  # fmt: skip
    assert report.as_json() == json.loads(days.run(GATE, "--json").out)
    done = tfrtool.repair("today", "good", assertions=["kind != 0"], rejects="bad")
    assert (done.kept, done.rejected) == (733, {"assert kind != 0": 367})
    with pytest.raises(tfrtool.UsageError, match="no further steps"):
        tfrtool.verify(tfrtool.read("today").take(1))


def test_python_takes_several_keys_as_a_list_that_holds_lists(work):
    path = work.write("in", [{"a": 1, "b": 1}, {"a": 1, "b": 2}])

    def repeats(keys):
        return [(check.feature, check.value) for check in tfrtool.verify(path, expect_unique=keys).checks[1:]]

    assert repeats(["a", "b"]) == [("a,b", 0)]
    assert repeats([["a"], ["b"]]) == [("a", 1), ("b", 0)]
    assert repeats(["a", ("a", "b")]) == [("a", 1), ("a,b", 0)]


def test_python_refuses_a_keyword_that_is_no_check_of_the_function(work):
    path = work.write("in", numbered(1))
    with pytest.raises(TypeError, match="min_record"):
        tfrtool.verify(path, min_record=1)
    with pytest.raises(TypeError, match="min_records"):
        tfrtool.repair(path, work / "good", rejects=work / "bad", min_records=1)


def test_each_problem_is_labelled_with_a_check_that_failed(work):
    photo = image("PNG")
    work.write("in", [{"n": "one", "photo": photo}, {"n": 1, "photo": photo[:60]}, b"\xff"])
    schema(work, n={"kind": "int64"}, photo={"kind": "bytes"})
    report = tfrtool.verify(work / "in", schema=work / "s.json", images=True, expect_compression="gzip")
    labels = [problem.kind for problem in report.files[0].problems]
    assert labels == ["schema", "images", "parse", "compression"]
    assert {check.name for check in report.checks if not check.ok} == set(labels)


@pytest.mark.parametrize("seed", range(3))
def test_repair_removes_the_records_that_verify_counts(work, seed):
    rng = random.Random(seed)
    values = [[rng.randrange(10) for _ in range(rng.randrange(1, 4))] for _ in range(200)]
    path, bad = work.write("in", [{"n": value} for value in values]), [v for v in values if max(v) > 7 or len(v) > 2]
    schema(work, n={"kind": "int64", "max": 7, "length": [1, 2]})
    for check in ({"schema": work / "s.json"}, {"assertions": "max(n) <= 7 and len(n) <= 2"}):
        assert [row.value for row in tfrtool.verify(path, **check).checks if not row.ok] == [len(bad)]
        tfrtool.repair(path, work / "good", rejects=work / "bad", force=True, **check)
        assert work.payloads("bad") == [example(n=value) for value in bad]


def test_a_schema_given_to_read_is_checked(work):
    schema(work, label={"kind": "int64", "required": True})
    assert not tfrtool.verify(tfrtool.read(work.write("in", [{"label": "cat"}]), schema=work / "s.json")).ok


def test_a_second_schema_does_not_silently_replace_the_first(work):
    schema(work, id={"kind": "int64"})
    with pytest.raises(tfrtool.UsageError, match="another schema"):
        tfrtool.verify(tfrtool.read(work.write("in", numbered(1)), schema=work / "s.json"), schema=work / "other.json")


def test_types_can_come_from_a_pipe(work):
    work.write("in", [{"label": 9}])
    label = {"type": "tensorflow_datasets.core.features.class_label_feature.ClassLabel", "content": {"num_classes": 3}}
    types = {"type": "tensorflow_datasets.core.features.features_dict.FeaturesDict", "content": {"label": label}}
    assert rows(work, "verify in --schema -", stdin=json.dumps(types).encode(), code=1)["types", None]["value"] == 1


def test_a_long_assertion_does_not_make_the_table_wrap(days):
    shown, _ = days.on_terminal(
        "verify today --min-records 1000 --format table --assert", " and ".join(["price > 0"] * 9)
    )
    assert max(map(len, shown.splitlines())) <= 80
