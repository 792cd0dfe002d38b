import os
import subprocess
import sys

import numpy as np
import pytest
from support import framed, ids, needs_module, numbered

import tfrtool
from tfrtool.containers.shards import FilePool, LastingJob, Shard
from tfrtool.job import Options
from tfrtool.storage.inputs import Input

RECORDS = [{"id": n, "pad": "x" * (n % 3 * 20_000)} for n in range(30)]


@pytest.mark.parametrize("inputs", ["plain", "indexed", "packed", "a b c", "-"])
@pytest.mark.slow_after(4)
def test_records_come_in_the_order_asked(work, jobs, inputs):
    work.write("plain", RECORDS)
    work.write("indexed", RECORDS)
    work.run("index indexed")
    work.write("packed", RECORDS, "gzip")
    for name, part, compression in [("a", RECORDS[:11], "zlib"), ("b", [], "none"), ("c", RECORDS[11:], "none")]:
        work.write(name, part, compression)
    stdin = framed(RECORDS)
    assert ids(work.lines(f"cat {inputs} --records 25,5,9-12,-1,5,28-", stdin=stdin)) == [
        25,
        5,
        9,
        10,
        11,
        12,
        29,
        5,
        28,
        29,
    ]
    assert "there are 30 records" in work.fails(f"cat {inputs} --records 29-30", stdin=stdin)
    assert "there are 30 records" in work.fails(f"cat {inputs} --records -31", stdin=stdin)


def test_it_seeks_past_what_it_does_not_need(work):
    data = bytearray(framed(RECORDS))
    data[100] ^= 1
    work.put("in", bytes(data))
    assert ids(work.lines("cat in --records 20")) == [20]
    assert "fails its CRC" in work.fails("cat in --records 1")


def test_an_index_spares_reading_the_headers_and_count_does_not_use_it(work):
    work.write("in", numbered(200))
    work.run("index in")
    assert (work / "in.idx").read_text().startswith("0 31\n31 31\n")
    with open(work / "in", "r+b") as file:
        file.seek(31)
        file.write(b"damage")
    os.utime(work / "in.idx")
    assert ids(work.lines("cat in --records -1")) == [199]
    work.fails("count in")


@pytest.mark.parametrize("records", [RECORDS[::-1], RECORDS[1:]], ids=["same size", "shorter"])
@pytest.mark.parametrize("looks_new", [False, True])
def test_a_stale_index_is_noticed(work, records, looks_new):
    work.write("in", RECORDS)
    work.run("index in")
    work.write("in", records)
    os.utime(work / "in.idx", None if looks_new else (0, 0))
    assert "in.idx is stale" in work.run("cat in --records 7").err
    assert ids(work.lines("cat in --records 7")) == [records[7]["id"]]
    work.run("index in")
    assert work.run("cat in --records 7").err == ""


def test_a_compressed_file_has_no_index(work):
    work.write("in", numbered(1), "gzip")
    assert "compressed" in work.fails("index in")


@needs_module("tfrecord")
def test_the_tfrecord_package_shards_by_our_index(work):
    """In a process of its own, as its messages clash with TensorFlow's."""
    work.write("in", RECORDS)
    work.run("index in")
    loader = "tfrecord_loader('in', 'in.idx', {'id': 'int'}, shard=(1, 3))"
    script = f"from tfrecord.reader import tfrecord_loader; print(*(row['id'][0] for row in {loader}))"
    assert list(map(int, subprocess.check_output([sys.executable, "-c", script], cwd=work.path).split())) == list(
        range(10, 20)
    )


@pytest.mark.parametrize("name", ["in", pytest.param("in.array_record", marks=needs_module("array_record"))])
def test_every_way_to_fetch_from_a_shard_gives_the_stored_frames(work, name):
    records = [{"id": n, "pad": "x" * (n % 7)} for n in range(200)]
    tfrtool.from_iterable(records).write(work / name)
    stored = [framed([payload]) for payload in tfrtool.read(work / name, type="raw")]
    shard = Shard(Input(str(work / name)), 0, LastingJob(Options(), [name]), FilePool(1))
    random = np.random.default_rng(0)
    assert (shard.count(7), shard.count()) == (7, 200)
    for _ in range(20):
        start, stop = sorted(random.integers(0, 230, 2).tolist())
        assert [frame for chunk in shard.read(range(start, stop)) for frame in chunk.frames] == stored[start:stop]
        indices = random.integers(0, 200, 9)
        wanted = [stored[index] for index in indices]
        assert list(shard.take(indices)[0]) == list(map(shard.frame, indices.tolist())) == wanted
