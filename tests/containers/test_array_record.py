"""The array_record package writes what we read, and reads what we write."""

import json
import os
import random
import subprocess
import sys

import pytest
from support import example, ids, needs_module, numbered

import tfrtool

pytestmark = needs_module("array_record")


def write(work, name, payloads, options="group_size:1"):
    from array_record.python.array_record_module import ArrayRecordWriter

    (work / name).parent.mkdir(parents=True, exist_ok=True)
    writer = ArrayRecordWriter(str(work / name), options)
    for payload in payloads:
        writer.write(example(payload) if isinstance(payload, dict) else payload)
    writer.close()
    return (work / name).read_bytes()


def read(path):
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path))
    return reader.read_all(), reader.writer_options_string()


@pytest.mark.parametrize("options", ["group_size:1", "group_size:7,brotli:3", "group_size:1000,uncompressed"])
def test_it_is_told_from_content_in_a_file_or_a_pipe(work, jobs, options):
    data = write(work, "in", numbered(300), options)
    assert ids(work.lines(f"cat in -j {jobs}")) == ids(work.lines("cat", stdin=data)) == list(range(300))
    for name, stdin in (("in", b""), ("-", data)):
        assert ids(work.lines(f"cat {name} --records 250,5-8,-1", stdin=stdin)) == [250, 5, 6, 7, 8, 299]


def test_seeded_orders_are_those_of_the_same_records_in_tfrecord(work):
    write(work, "a", numbered(50))
    work.write("b", numbered(50))
    assert list(tfrtool.read(work / "a").shuffle(seed=1)) == list(tfrtool.read(work / "b").shuffle(seed=1))


@pytest.mark.parametrize(
    ("options", "codec"), [("", "snappy"), ("--level 5", "zstd:5"), ("--compression none", "uncompressed")]
)
def test_shards_are_written_in_groups_of_one(work, options, codec):
    payloads = [b"", *(random.Random(n).randbytes(n * 999) for n in range(1, 99))]
    work.write("in", payloads)
    work.run(f"cat in --shards 2 -o out.array_record {options}")
    for number in range(2):
        found, said = read(work / f"out.array_record-0000{number}-of-00002")
        assert found == payloads[number::2]
        assert {"group_size:1", codec} <= set(said.split(","))
    assert work.run("digest --ignore-order in").out == work.run("digest --ignore-order out.array_record@2").out


def test_other_ways_to_write_it(work):
    with tfrtool.Writer(work / "a.ArrayRecord") as writer:
        writer.write({"id": 1})
    work.run("cat a.ArrayRecord -o copy/")
    work.run("split a.ArrayRecord --fractions train=1,test=0 -o x.array_record")
    assert [read(work / name)[0] for name in ("copy/a.ArrayRecord", "x-train.array_record")] == [[example(id=1)]] * 2
    assert (read(work / "x-test.array_record")[0], work.run("count x-test.array_record").out) == ([], "0\n")


def test_what_it_cannot_be_is_refused_and_a_failure_leaves_nothing(work):
    write(work, "in", numbered(5))
    assert "can't use gzip" in work.fails("cat in -o x.array_record.gz", code=2)
    assert "not what its name says" in work.fails("to-csv in -o x.array_record", code=2)
    assert "holds its own index" in work.fails("index in")
    assert "no record has" in work.fails("cat in --sort-by nothing -o x.array_record")


@pytest.mark.parametrize(("size", "lost"), [(1, [13]), (5, [10, 11, 12, 13, 14])])
def test_damage_names_the_record_and_costs_only_its_group(work, size, lost):
    records = [{"id": n, "text": f"number {n:03}"} for n in range(40)]
    work.put("in", write(work, "in", records, f"group_size:{size},uncompressed").replace(b"number 013", b"number 0l3"))
    assert f"in: record {lost[0]}: " in work.fails("count in")
    (problem,) = json.loads(work.run("verify in --json", code=1).out)["files"][0]["problems"]
    assert (problem["kind"], problem["record"]) == ("bad-data-crc", lost[0])
    assert f"skipped {len(lost)} bad record" in work.run("count in --skip-errors").err
    assert work.lines("repair in -o out --json")[0]["lost"][0]["records"] == len(lost)
    assert ids(work.lines("cat out")) == [n for n in range(40) if n not in lost]


def test_threads_that_share_a_file_keep_its_order_and_lose_only_the_bad_groups(work):
    records = [{"id": n, "text": f"number {n:05}"} for n in range(20_000)]
    data = write(work, "in", records, "group_size:3,uncompressed")
    for bad in (b"07001", b"07004", b"19999"):
        data = data.replace(b"number " + bad, b"nimber " + bad)
    work.put("in", data)
    lost = {*range(6999, 7005), 19998, 19999}
    assert ids(work.lines("cat in --skip-errors -j 8")) == [n for n in range(20_000) if n not in lost]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_a_read_that_ends_early_leaves_no_file_open(work):
    write(work, "in", numbered(20_000))
    before = len(os.listdir("/proc/self/fd"))
    for count in range(1000, 9000, 400):
        assert len(list(tfrtool.read(work / "in").options(jobs=8).where("id >= 0").take(count))) == count
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_cut_or_concatenated_file_is_an_error(work):
    data = write(work, "in", numbered(5))
    for spoilt, said in [(data[:-9], "cut short"), (data[:65536], "no valid index"), (data + data, "concatenated")]:
        work.put("in", spoilt)
        assert said in work.fails("count in")
    work.put("in", data[:-9])
    assert "cut short" in work.fails("cat in --records 0")


@pytest.mark.parametrize("stated", ["tfrecord", "array_record"])
def test_a_tfds_folder_with_both_containers_is_read_once(work, stated):
    work.write("d/x-train.tfrecord-00000-of-00001", numbered(2))
    work.write("d/copy.array_record", numbered(1, 10))
    write(work, "d/x-train.array_record-00000-of-00001", numbered(2, 20))
    write(work, "d/copy.tfrecord", numbered(1, 30))
    info = {"name": "x", "fileFormat": stated, "splits": [{"name": "train", "shardLengths": [2]}]}
    work.put("d/dataset_info.json", json.dumps(info))
    assert ids(work.lines("cat d")) == {"tfrecord": [10, 0, 1], "array_record": [30, 20, 21]}[stated]
    spoilt = work / f"d/x-train.{stated}-00000-of-00001"
    sound = spoilt.read_bytes()
    spoilt.write_bytes(b"XXXXXXXX" + sound[8:])
    assert f"x-train.{stated}-00000-of-00001: record 0" in work.fails("count d")
    spoilt.write_bytes(sound)
    work.put("d/dataset_info.json", "{")
    assert "can't use d/dataset_info.json" in work.fails("count d")


def test_without_the_package_the_error_gives_the_install_line(work):
    write(work, "in", numbered(1))
    work.write("plain", numbered(1))
    work.put("site/sitecustomize.py", "import sys\nsys.modules['array_record'] = None")
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(work / "site"), os.environ.get("PYTHONPATH")]))}
    for command in ("count in", "cat plain -o out.array_record"):
        assert 'pip install "array-record>=' in work.fails(command, code=2, env=env)


@pytest.mark.xdist_group("servers")
def test_splits_manifests_and_array_record_by_url(work, s3):
    work.write("in", numbered(9))
    work.run(f"cat in --shard-records 5 -o {s3.url}/d/1/x-train.array_record-{{shard}} --manifest {s3.url}/m.json")
    info = {"name": "x", "fileFormat": "array_record", "splits": [{"name": "train", "shardLengths": [5, 4]}]}
    s3.put("d/1/dataset_info.json", json.dumps(info).encode())
    for typed in ("d:train", "d", "m.json"):
        assert work.run(f"verify {s3.url}/{typed} --strict").out == "ok: 9 records in 2 files\n"
    assert ids(work.lines(f"cat {s3.url}/d:train --records 7,0")) == [7, 0]
    (row,) = work.lines(f"ls {s3.url} --json")[0]["datasets"]
    assert (row["input"], row["container"], row["records"]) == (f"{s3.url}/d/1:train", "array-record", 9)


def test_real_files(real_data):
    digits = real_data / "datasets" / "array-record-digits"
    expected = [payload for path in sorted(digits.glob("digits*")) for payload in read(path)[0]]
    assert list(tfrtool.read(digits, type="raw")) == expected != []


def test_more_remote_shards_than_may_be_open_are_read_by_number(work):
    data = write(work, "one", numbered(2))
    for number in range(300):
        work.put(f"d/part{number}", data)
    url = (work / "d").as_uri()
    assert ids(work.lines(f"cat {url} --records 0,-1,3", limit=("RLIMIT_NOFILE", 256))) == [0, 1, 1]
    script = f"""
import resource, tfrtool
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
spec = {{"id": tfrtool.Feature("int64")}}
print(sum(batch["id"].sum() for batch in tfrtool.Loader(tfrtool.read({url!r}), 100, spec, shuffle=600)))
print(tfrtool.open({url!r}, spec=spec).batch(range(0, 600, 3))["id"].sum())
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"300", b"100"]
