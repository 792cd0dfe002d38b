"""What a loader downloads, with its ranks in real processes."""

import json
import re
import subprocess
import sys
import threading
from collections import Counter

import pytest

import tfrtool
from tfrtool.containers.shard_index import ShardIndex
from tfrtool.errors import FileError, UsageError

SHARDS, RECORDS = 120, 12_000
RANK = """
import json, sys, tfrtool
url, rank, settings = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
loader = tfrtool.Loader(tfrtool.read(url), 40, {"id": "int64"}, rank=rank, world_size=2, **settings)
for line in sys.stdin:
    print(json.dumps([number for batch in loader for number in batch["id"].tolist()]), flush=True)
"""


@pytest.fixture
def url(work, web):
    """The manifest of some gzip shards on a web server."""
    data = tfrtool.range(RECORDS, name="id").set("text", "str(hash(id)) + str(hash(-id - 1))")
    data.write(work / "data/x.tfrecord.gz", shards=SHARDS, manifest=work / "data/manifest.json")
    for path in (work / "data").iterdir():
        web.put(path.name, path.read_bytes())
    return f"{web.url}/manifest.json"


def downloads(web):
    """How often each shard was downloaded since the last call. A look at its first bytes doesn't count."""
    requests, web.requests = web.requests, []
    ends = [(request.path, request.headers.get("Range", "0").rpartition("-")[2]) for request in requests]
    return Counter(path for path, end in ends if path.endswith(".gz") and int(end) > 600)


def epochs_of_two_ranks(url, web, **settings):
    """Run two epochs, check that each gives every record once, and return the downloads of each."""
    commands = [[sys.executable, "-c", RANK, url, str(rank), json.dumps(settings)] for rank in range(2)]
    ranks = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for command in commands]
    counts = []
    with ranks[0], ranks[1]:
        for _ in range(2):
            for rank in ranks:
                rank.stdin.write(b"\n")
                rank.stdin.flush()
            ids = [number for rank in ranks for number in json.loads(rank.stdout.readline())]
            assert sorted(ids) == list(range(RECORDS))
            counts.append(downloads(web))
    return counts


def test_data_that_fits_is_downloaded_once(url, web):
    first, second = epochs_of_two_ranks(url, web, shuffle=True)
    assert len(first) == SHARDS and not second
    assert max(first.values()) == 1


def test_the_size_that_a_refusal_names_is_enough_to_download_each_shard_once_an_epoch(work, url, web):
    with pytest.raises(UsageError, match="cache_size=") as raised:
        next(iter(tfrtool.Loader(tfrtool.read(url), 80, shuffle=True, cache=work / "small", cache_size="50kB")))
    size = re.search(r'cache_size="(.*?)"', str(raised.value))[1]
    downloads(web)
    first, second = epochs_of_two_ranks(url, web, shuffle=True, cache=str(work / "cache"), cache_size=size)
    assert second and max(second.values()) == 1
    assert max(first.values()) == 1


def is_download(request, shard):
    return f"-{shard:05}-of-" in request.path and int(request.headers.get("Range", "0").rpartition("-")[2]) > 600


def test_leaving_a_loop_does_not_wait_for_a_download(work, url, web):
    asked, released, answered = threading.Event(), threading.Event(), threading.Event()

    def stall(request):
        if is_download(request, 1):
            asked.set()
            released.wait(20)
            answered.set()

    web.on_request = stall
    batches = iter(tfrtool.Loader(tfrtool.read(url), 100, {"id": "int64"}, cache=work / "cache"))
    assert next(batches)["id"].tolist() == list(range(0, RECORDS, SHARDS))
    assert asked.wait(20)
    batches.close()
    assert not answered.is_set()
    released.set()


def test_a_counting_pass_fetches_a_later_shard_while_it_waits_for_one(work, url, web):
    next_asked, overlapped = threading.Event(), []

    def stall(request):
        if is_download(request, 4):
            next_asked.set()
        elif is_download(request, 1):
            overlapped.append(next_asked.wait(20))

    web.on_request = stall
    data = tfrtool.read(url).take(500).where("id < 6000")
    assert len(tfrtool.Loader(data, 10, {"id": "int64"}, cache=work / "cache")) == 25
    assert overlapped == [True]


def test_a_counting_pass_does_not_load_an_index_for_each_chunk(work, monkeypatch):
    tfrtool.range(30_000, name="id").write(work / "x.tfrecord.gz")
    loads, load = [], ShardIndex.load
    monkeypatch.setattr(ShardIndex, "load", lambda path: loads.append(path) or load(path))
    data = tfrtool.read(work / "x.tfrecord.gz").where("id % 2 == 0")
    assert len(tfrtool.Loader(data, 10, {"id": "int64"}, cache=work / "cache")) == 1500
    assert len(loads) <= 3  # The pass has nine chunks.


def test_the_files_beside_remote_shards_are_not_looked_up_for_each_epoch(work, web):
    for part in range(3):
        tfrtool.range(10, name="id").write(work / "x.tfrecord")
        web.put(f"part-{part}.tfrecord", (work / "x.tfrecord").read_bytes())
    loader = tfrtool.Loader(tfrtool.read(f"{web.url}/"), 10, {"id": "int64"}, cache=work / "cache")
    assert [len(list(loader)) for _ in range(3)] == [3, 3, 3]
    assert sum(request.method == "HEAD" and "_types-part-0" in request.path for request in web.requests) == 1


def test_a_shard_that_is_replaced_stops_its_loader_and_reaches_a_new_one(work, web):
    def publish(start):
        tfrtool.range(start + 10, name="id").skip(start).write(work / "x.tfrecord")
        return web.put("x.tfrecord", (work / "x.tfrecord").read_bytes())

    old = tfrtool.Loader(tfrtool.read(publish(10)), 10, {"id": "int64"}, cache=work / "cache")
    assert [batch["id"].tolist() for batch in old] == [list(range(10, 20))]
    new = tfrtool.Loader(tfrtool.read(publish(20)), 10, {"id": "int64"}, cache=work / "cache")
    assert [batch["id"].tolist() for batch in new] == [list(range(20, 30))]
    with pytest.raises(FileError, match="has changed since the loader was made"):
        list(old)
