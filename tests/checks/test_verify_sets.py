import gzip
import zlib
from xml.etree import ElementTree

import pytest
from support import example, field, framed, numbered


@pytest.fixture
def work(work):
    for number in (0, 1, 3):
        work.write(f"t-{number:05}-of-00004", numbered(2))
    return work


@pytest.mark.parametrize("inputs", ["t-*", ".", "t@4", "t-00000-of-00004 t-00001-of-00004 t-00003-of-00004"])
def test_a_missing_shard_fails_however_the_set_is_listed(work, inputs):
    files = work.lines(f"verify {inputs} --json", code=1)[0]["files"]
    assert [(f["path"].removeprefix("./"), p["kind"]) for f in files for p in f["problems"]] == [
        ("t-00002-of-00004", "missing-shard")
    ]
    assert work.run(f"verify {inputs} --partial --strict -q").err == ""


def test_one_shard_alone_is_no_set(work):
    work.run("verify t-00001-of-00004 --strict")


def test_record_counts(work):
    work.run("verify t-* --partial --min-records 6 --expect-records 6")
    assert "fewer than 7" in work.run("verify t-* --partial --min-records 7", code=1).out
    assert "not 5" in work.run("verify t-* --partial --expect-records 5", code=1).out


def entry(feature):
    return framed([field(1, field(1, field(1, b"a") + field(2, feature)))])


@pytest.mark.parametrize(
    ("data", "warning"),
    [
        (gzip.compress(framed(numbered(1))) * 2, "2 gzip members"),
        (zlib.compress(framed(numbered(1))) * 2, "only the first"),
        (entry(field(3, field(1, b"\1") * 2)), "several packed runs"),
        (entry(field(3, b"") + field(2, b"")), "two kinds"),
    ],
    ids=["gzip", "zlib", "runs", "kinds"],
)
def test_what_tensorflow_would_misread_is_a_warning_unless_strict(work, data, warning):
    work.put("odd", data)
    assert warning in work.run("verify odd --parse").err
    (report,) = work.lines("verify odd --parse --strict --json", code=1)
    assert warning in report["warnings"][0]


def test_mixed_compression_is_a_warning(work):
    work.write("other", numbered(1), "gzip")
    assert "compression is mixed" in work.run("verify other t-00000-of-00004").err


def test_junit_keeps_names_as_text(work):
    work.put("<bad>\x01&", framed([example(a=1)])[:-1])
    work.run("verify t-00000-of-00004 --junit reports/v.xml --min-records 9", "<bad>\x01&", code=1)
    suite = ElementTree.parse(work / "reports/v.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert "cut short" in suite.find("testcase[2]/failure").text


def test_the_summary_counts_missing_shards_apart(work):
    for number in (17, 42):
        work.write(f"o-{number:05}-of-00200", [{"id": 1}])
    assert work.run("verify o-*", code=1).out.splitlines()[-1] == "failed: 2 records in 2 files, 198 shards missing"


@pytest.mark.parametrize("inputs", ["d", "d/*", "d/s@4"])
def test_a_set_with_one_shard_left_fails_too(work, inputs):
    work.write("d/s-00002-of-00004", numbered(2))
    assert work.run("verify", inputs, code=1).out.splitlines()[-1] == "failed: 2 records in 1 file, 3 shards missing"
    assert work.run("verify --partial --strict -q", inputs).err == ""
