"""What a loader downloads, with its ranks in real processes."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest

import tfrtool
from tfrtool.errors import UsageError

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
