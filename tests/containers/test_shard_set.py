"""A set of shards gives the plain reader's records and origins, whatever their container, compression or place."""

import gzip
import os
import pickle
import random
import shutil
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
from support import example, frame, framed, gzipped, needs_module, numbered

import tfrtool
from tfrtool.containers.shard_set import ShardSet
from tfrtool.containers.shards import FilePool, LastingJob
from tfrtool.engine.sources.files import FileReader, Files
from tfrtool.errors import DataError, DataWarning, FileError, UsageError
from tfrtool.job import Job, Options
from tfrtool.storage.cache import Cache
from tfrtool.storage.inputs import Input

ID = {"id": "int64"}


def shard_set(paths, cache, stated=None, part=None, **options):
    inputs = [Input(str(path)) for path in paths]
    for item in inputs:
        item.stated_records, item.stated_in, item.part = stated, "the manifest", part
    return ShardSet(inputs, LastingJob(Options(**options), [item.path for item in inputs]), cache, FilePool())


def described(chunks):
    """Each record's frame, and the place that an error about it would name."""
    return [(bytes(chunk.frames[row]), chunk.location(row)) for chunk in chunks for row in range(len(chunk))]


def read_plainly(paths, **options):
    with Job(Options(**options)) as job:
        return described(FileReader(Files(list(map(str, paths))), job, False).chunks(0))


def take_all(shards):
    return [record for record, _ in described([shards.take(np.arange(len(shards)))])]


def heavy(count, start=0):
    """Records of about 1 kB, which gzip halves."""
    noise = random.Random(start)
    return [example(id=start + n, text=noise.randbytes(500).hex().encode()) for n in range(count)]


def on_site(web, shards=6, pack=bytes):
    for n in range(shards):
        web.put(f"{n}.tfrecord", pack(framed(heavy(50, 50 * n))))
    return [f"{web.url}/{n}.tfrecord" for n in range(shards)]


def downloads(web):
    """How often each file was asked for. These files are small enough to take one request."""
    names = (request.path.rpartition("/")[2] for request in web.requests if request.method == "GET")
    return Counter(name for name in names if name.endswith(".tfrecord"))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@needs_module("array_record")
def test_records_and_origins_are_those_of_the_plain_reader(work):
    tfrtool.range(100, 130, name="id").write(work / "d.array_record")
    paths = [work.write("a", numbered(20)), work.write("b.gz", numbered(30, 20), "gzip"), work.write("empty", [])]
    paths += [work / "d.array_record", f"file://{work / 'd.array_record'}", f"file://{work.write('e', numbered(9))}"]
    expected = [record for path in paths for record in read_plainly([path])]
    shards = shard_set(paths, Cache(work / "cache"))
    assert shards.counts.tolist() == [20, 30, 0, 30, 30, 9]
    assert shards.is_cached.tolist() == [False, True, False, False, True, True]
    numbers = np.random.default_rng(0).integers(0, len(expected), 300)
    for reader in shards, pickle.loads(pickle.dumps(shards)):
        assert described([reader.take(numbers)]) == [expected[number] for number in numbers]
    assert described(chunk for shard in range(6) for chunk in shards.chunks(shard)) == expected
    assert not len(shards.take(numbers[:0]))


@pytest.mark.parametrize("pack", [bytes, gzipped, lambda data: data + gzipped(data)], ids=["plain", "gzip", "mixed"])
def test_damage_is_reported_in_the_shard_or_skipped(work, pack):
    frames = [framed([record]) for record in numbered(40)]
    frames[7] = frames[7][:-1] + bytes([frames[7][-1] ^ 3])
    frames[20] = b"not a frame at all, " * 3
    path = work.put("shard", pack(b"".join(frames)))
    with pytest.raises(DataError, match=r"shard: record (7|20) at byte") as raised:
        take_all(shard_set([path], Cache(work / "cache")))
    assert raised.value.path == str(path)
    expected = read_plainly([path], skip_errors=True)
    for _ in "made", "from the cache":
        with pytest.warns(DataWarning, match=r"skipped \d bad records.*shard: record 7"):
            shards = shard_set([path], Cache(work / "cache"), skip_errors=True)
        numbers = np.arange(len(shards))[::-1]
        assert described([shards.take(numbers)]) == expected[::-1]
        assert shards.record_ids(numbers).tolist() == [place.record for _, place in expected[::-1]]
    with pytest.warns(DataWarning):
        sliced = shard_set([path], Cache(work / "cache"), part=range(5, 10), skip_errors=True)
    assert take_all(sliced) == [frames[5], frames[6], frames[8], frames[9]]


def test_many_small_records_are_taken_at_once_and_checked(work):
    frames = [framed([record]) for record in numbered(2000)]
    frames[1500] = frames[1500][:-1] + bytes([frames[1500][-1] ^ 3])
    shards = shard_set([work.put("a", b"".join(frames))], Cache(work / "cache"))
    numbers = np.random.default_rng(0).permutation(1000)
    assert list(map(bytes, shards.take(numbers).frames)) == [frames[number] for number in numbers]
    with pytest.raises(DataError, match=r"a: record 1500 at byte \d+: the data fails its CRC"):
        shards.take(numbers + 1000)


def test_a_gzip_stream_that_is_cut_short_names_the_shard_and_leaves_no_copy(work):
    path = work.put("a.gz", gzipped(framed(heavy(50)))[:-500])
    with pytest.raises(DataError, match=r"a\.gz: record 4\d"):
        tfrtool.open(path, cache=work / "cache")
    assert size_of(work / "cache") < 100


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_stated_count_is_checked_when_the_shard_is_read(work, compression):
    shards = shard_set([work.write("a", numbered(10), compression)], Cache(work / "cache"), stated=9)
    assert len(shards) == 9
    with pytest.raises(DataError, match="it has 10 records, but the manifest states 9"):
        shards.take(np.array([0]))


@pytest.mark.parametrize("pack", [bytes, gzipped])
def test_counting_and_two_epochs_download_each_shard_once(work, web, pack):
    urls = on_site(web, pack=pack)
    expected = [frame(record) for n in range(6) for record in heavy(50, 50 * n)]
    for _ in range(2):
        assert take_all(shard_set(urls, Cache(work / "cache"))) == expected
    assert downloads(web) == {f"{n}.tfrecord": 1 for n in range(6)}


def test_stated_counts_download_only_what_is_leased_or_read(work, web):
    shards = shard_set(on_site(web), Cache(work / "cache"), stated=50)
    assert not downloads(web)
    lease = shards.lease([4, 2])
    while len(list((work / "cache").rglob("*.shard"))) < 2:
        time.sleep(0.01)
    shards.take(np.array([0, 100, 200]))
    assert lease and downloads(web) == {"0.tfrecord": 1, "2.tfrecord": 1, "4.tfrecord": 1}


def test_leased_shards_stay_while_others_pass_through_a_small_cache(work, web):
    shards = shard_set(on_site(web, pack=gzipped), Cache(work / "cache", "180kB"), stated=50)
    lease = shards.lease([0], fetch=False)
    for shard in [0, 1, 2, 3, 4, 5, 0, 1]:
        assert len(shards.take(np.array([50 * shard]))) == 1
        assert size_of(work / "cache") <= 180_000
    assert lease and (downloads(web)["0.tfrecord"], downloads(web)["1.tfrecord"]) == (1, 2)


@pytest.mark.parametrize("stated", [None, 50])
def test_a_small_cache_is_refused_with_a_size_that_is_enough(work, stated):
    paths = [work.write(f"{n}.gz", heavy(50, 50 * n), "gzip") for n in range(6)]
    shards = shard_set(paths, cache := Cache(work / "small", "120kB"), stated)
    with pytest.raises(UsageError, match=r"may hold 120\.0 kB, but it needs 2\d\d\.\d kB") as raised:
        cache.require_room(shards.cache_bytes[:4].sum(), "for four shards")
    shards = shard_set(paths, Cache(work / "large", str(raised.value).split('"')[1]), stated)
    lease = shards.lease(range(4))
    assert lease and len(shards.take(np.arange(200))) == 200


def test_a_changed_shard_is_never_served_from_the_cache(work, s3):
    path = work / "a.gz"
    for start in 10, 20:  # Both versions have the same size, and the local ones the same time.
        s3.put("a", framed(numbered(5, start)))
        work.put("a.gz", gzip.compress(framed(numbered(5, start)), 0))
        os.utime(path, (1, 1))
        shards = shard_set([path, f"{s3.url}/a"], Cache(work / "cache"))
        assert take_all(shards) == 2 * [framed([record]) for record in numbered(5, start)]


def test_a_local_shard_that_changes_after_it_was_copied_is_refused(work):
    source = tfrtool.open(work.write("a.gz", numbered(10), "gzip"), spec=ID, cache=work / "cache")
    assert source[3] == {"id": 3}
    work.write("a.gz", numbered(99), "gzip")
    for read in (lambda: source[3], lambda: source.batch([3])):
        with pytest.raises(FileError, match="has changed"):
            read()


def test_no_credentials_reach_the_cache_and_queries_keep_files_apart(work, web):
    [url] = on_site(web, shards=1)
    first, second = (shard_set([f"{url}?token=secret{n}"], Cache(work / "cache")) for n in range(2))
    assert first.version != second.version
    for path in (work / "cache").rglob("*"):
        assert "secret" not in str(path) and (path.is_dir() or b"secret" not in path.read_bytes())


@pytest.mark.parametrize("kind", ["shard", "file"])
def test_damage_in_the_cache_is_not_blamed_on_the_shard(work, kind):
    path = work.write("a.gz", numbered(10), "gzip")
    tfrtool.open(path, cache=work / "cache")
    [copy] = (work / "cache").rglob(f"*.{kind}")
    copy.write_bytes(copy.read_bytes()[:-1] + b"?")
    with pytest.raises(FileError, match="which the cache made from it, was damaged"):
        tfrtool.open(path, cache=work / "cache")[9]
    assert tfrtool.open(path, spec=ID, cache=work / "cache")[3] == {"id": 3}


def test_open_reads_more_gzip_than_its_cache_holds(work):
    paths = [work.write(f"{n}.gz", heavy(50, 50 * n), "gzip") for n in range(5)]
    source = tfrtool.open(paths, spec=ID, cache=work / "cache", cache_size="130kB")
    assert [record["id"] for record in source] == list(range(250))
    assert pickle.loads(pickle.dumps(source)).batch([249, 0, 120])["id"].tolist() == [249, 0, 120]
    assert size_of(work / "cache") <= 130_000
    with pytest.raises(UsageError, match="give cache_size="):
        tfrtool.open(paths, cache=work / "tiny", cache_size="10kB")[0]


def test_open_needs_no_cache_for_plain_files(work):
    assert len(tfrtool.open(work.write("a", numbered(3)), cache=work / "cache")) == 3
    assert not (work / "cache").exists()


RANK = """
import sys, numpy as np
from tfrtool.containers.shard_set import *
from tfrtool.job import Options
inputs = [Input(url) for url in sys.argv[2:]]
shards = ShardSet(inputs, LastingJob(Options(), sys.argv[2:]), Cache(sys.argv[1]), FilePool())
lease = shards.lease(range(len(inputs)))
print(len(shards.take(np.arange(len(shards)))))
"""


def test_ranks_share_the_counting_and_the_downloads(work, web):
    urls, web.delay = on_site(web, shards=12, pack=gzipped), 0.02
    command = [sys.executable, "-c", RANK, work / "cache", *urls]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [rank.communicate()[0] for rank in ranks] == ["600\n"] * 3
    assert downloads(web) == {f"{n}.tfrecord": 1 for n in range(12)}
    assert sum(request.method == "HEAD" and request.path.endswith("/0.idx") for request in web.requests) == 1


@needs_module("array_record")
def test_300_remote_array_record_shards_need_few_open_files(work):
    tfrtool.range(2, name="id").write(work / "0.array_record")
    for n in range(1, 300):
        shutil.copy(work / "0.array_record", work / f"{n}.array_record")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    urls = [f"file://{work / f'{n}.array_record'}" for n in range(300)]
    done = subprocess.run([sys.executable, "-c", limit + RANK, work / "cache", *urls], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("600\n", "")
