"""`dedup`, and the checks of `verify` that share its code. The quality of MinHash has tests of its own."""

import json
import random

import pytest
from support import frame, framed, ids

import tfrtool


def text(seed, words=100):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(10**6)}" for _ in range(words))


def records(texts):
    return [{"id": number} | ({} if value is None else {"text": value}) for number, value in enumerate(texts)]


def kept(data):
    return [record["id"][0] for record in data]


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("memory", ["1GB", "20kB"])
@pytest.mark.parametrize("near", [None, 0.8])
@pytest.mark.slow_after(2)
def test_the_first_of_each_cluster_stays_and_the_rejects_name_it(work, jobs, memory, near):
    rng = random.Random(0)
    seeds = [rng.choice([0, rng.randrange(20)]) for _ in range(60)]
    texts = [text(seed) + (f" end{number}" if near else "") for number, seed in enumerate(seeds)]
    paths = [work.write("a", records(texts)[:10]), work.write("b", records(texts)[10:])]
    data = tfrtool.read(paths, jobs=jobs, memory=memory)
    data.dedup("text", near=near, rejects=work / "rejects.jsonl").write(work / "out")
    firsts = sorted(map(seeds.index, set(seeds)))
    assert kept(tfrtool.read(work / "out")) == kept(data.dedup("text", near=near)) == firsts
    rejects = json_lines(work / "rejects.jsonl")
    assert ids(rejects) == sorted(set(range(60)) - set(firsts))
    for reject in rejects:
        first = seeds.index(seeds[reject["id"][0]])
        place = (paths[0], first) if first < 10 else (paths[1], first - 10)
        assert (reject["matched/_file"][0], reject["matched/_record"][0]) == place
        assert (reject["matched/id"], reject["matched/text"]) == ([first], [texts[first]])
    report = tfrtool.verify(data, expect_unique="text", near=near)
    assert [check.value for check in report.checks if check.name == "unique"] == [len(rejects)]


@pytest.mark.parametrize(("options", "removed"), [({}, [0]), ({"near": 0.8}, [0, 1]), ({"ngram": 13}, [0, 1, 2])])
def test_only_what_matches_the_other_set_goes(work, jobs, options, removed):
    words = text("test").split()
    own = [text("test"), text("test").upper() + "!", f"{text(2)} {' '.join(words[40:53])} {text(3)}"]
    own += [f"{text(4)} {' '.join(words[40:52])}", text(5), text(5)]
    data = tfrtool.read(work.write("own", records(own)), jobs=jobs, memory="20kB")
    other = work.put("other.csv", f"text,mark\n{text(6)},x\n{text('test')},y\n")
    data.dedup("text", disjoint_from=other, rejects=work / "rejects.jsonl", **options).write(work / "out")
    assert kept(tfrtool.read(work / "out")) == [number for number in range(6) if number not in removed]
    rejects = json_lines(work / "rejects.jsonl")
    assert [(reject["id"], reject["matched/mark"]) for reject in rejects] == [([n], ["y"]) for n in removed]
    if "ngram" not in options:
        report = tfrtool.verify(data, disjoint_from=other, disjoint_by="text", **options)
        assert [check.value for check in report.checks if check.name == "disjoint"] == [len(removed)]


def test_short_empty_and_missing_texts(work):
    texts = ["Good dog.", "good  dog", "bad dog", "", "", None, None, "?", ["good", "dog"], ["goodd", "og"]]
    with pytest.warns(Warning, match="2 records without a value"):
        assert kept(tfrtool.read(work.write("in", records(texts))).dedup("text", near=0.8)) == [0, 2, 3, 5, 6, 7, 9]


def test_a_skipped_record_is_neither_kept_nor_rejected(work, jobs):
    work.put("in", framed(records(["a", "a"])) + frame(b"\xff\xff") + framed([{"id": 2, "text": "b"}]) + frame(b"\xff"))
    data = tfrtool.read(work / "in", jobs=jobs, skip_errors=True)
    with pytest.warns(Warning, match="skipped 2"):
        data.dedup("text", rejects=work / "rejects").write(work / "out")
    assert (kept(tfrtool.read(work / "out")), kept(tfrtool.read(work / "rejects"))) == ([0, 2], [1])


def test_each_step_of_a_chain_writes_its_rejects(work):
    data = tfrtool.read(work.write("in", records("aabc"))).dedup("text", rejects=work / "repeats")
    other = tfrtool.from_iterable([{"text": "c"}])
    data.dedup("text", disjoint_from=other, rejects=work / "leaks").take(1).write(work / "out")
    assert [kept(tfrtool.read(work / name)) for name in ("out", "repeats", "leaks")] == [[0], [1], [3]]


@pytest.mark.parametrize(
    ("options", "output", "message"),
    [
        ({"by": "txet"}, "out", "nearest: 'text'"),
        ({"by": "id", "near": 0.8}, "out", "'id' is int64"),
        ({"by": None, "near": 0.8}, "out", "--by text"),
        ({"near": 80}, "out", "up to 1"),
        ({"ngram": 13}, "out", "needs --disjoint-from"),
        ({"ngram": 13, "near": 0.8, "disjoint_from": "other"}, "out", "only one"),
        ({"disjoint_from": "renamed"}, "out", "no record of the other data set has a value for 'text'"),
        ({"disjoint_from": "empty"}, "out", "the other data set has no records"),
        ({"disjoint_from": "other"}, "other", "other is an input"),
        ({"rejects": "in"}, "out", "in is an input"),
        ({"rejects": "out"}, "out", "different names"),
        ({}, "in", "only 1 of the 2"),
    ],
)
def test_a_mistake_is_named_and_no_file_changes(work, monkeypatch, options, output, message):
    monkeypatch.chdir(work.path)
    for name, content in {"in": records("aa"), "other": records("b"), "renamed": [{"body": "a"}], "empty": []}.items():
        work.write(name, content)
    before = {name: (work / name).read_bytes() for name in work.files()}
    with pytest.raises(tfrtool.Error, match=message):
        tfrtool.read("in").dedup(**{"by": "text", "rejects": "rejects"} | options).write(output)
    assert {name: (work / name).read_bytes() for name in work.files()} == before


def test_rejects_need_a_write(work):
    with pytest.raises(tfrtool.Error, match="needs a write"):
        tfrtool.read(work.write("in", records("aa"))).dedup("text", rejects=work / "rejects").count()


def test_the_command_reads_a_pipe_and_says_how_many_went(work):
    done = work.run("dedup --by text --rejects rejects", stdin=framed(records("aba")))
    assert ids(map(json.loads, done.out.splitlines())) == [0, 1]
    assert "removed 1 of 3 records" in done.err
    assert kept(tfrtool.read(work / "rejects")) == [2]
