"""With `cache=`, later epochs come from arrays, and give exactly what decoding the records gives."""

import os
import random
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import tfrtool
from tfrtool import Feature, Loader
from tfrtool.containers.shard_set import ShardSet
from tfrtool.errors import DataError, FileError
from tfrtool.loader import array_cache

RECORDS = 300
SPEC = {
    "id": "int64",
    "tokens": Feature("int64", [2, 3]),
    "score": Feature("float", default=0.5),
    "word": Feature("S4"),
    "flag": Feature("bool"),
}


def record(number, shift=0):
    # The tokens outgrow one narrow form after another, in the middle of a block too.
    largest = [5, 300, -100, 70_000, 2**40][number // 70]
    features = {"id": number, "tokens": [(number + shift) % 100, 1, 2, 3, 4, largest], "word": f"w{number}"}
    return features | {"flag": number % 2} | ({"score": number / 4} if number % 3 else {})


def write(path, shift=0, **options):
    tfrtool.from_iterable([record(number, shift) for number in range(RECORDS)]).write(path, **options)
    return path


def listed(batches):
    return [{name: (rows.dtype, rows.shape, rows.tolist()) for name, rows in batch.items()} for batch in batches]


def blocks(cache):
    return sorted(cache.glob("*/*.shard"))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(array_cache, "BLOCK_BYTES", 4000)


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "data.tfrecord")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def taken(monkeypatch):
    """The sizes of the reads of stored records."""
    sizes, take = [], ShardSet.take
    monkeypatch.setattr(ShardSet, "take", lambda self, numbers: sizes.append(len(numbers)) or take(self, numbers))
    return sizes


def epoch(path, spec=SPEC, jobs=1, **settings):
    return listed(Loader(tfrtool.read(path, jobs=jobs), 10, spec, shuffle=True, **settings))


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_epoch_fills_the_cache_and_the_next_reads_only_the_first_batch(path, cache, taken, jobs):
    first = epoch(path, jobs=jobs, cache=cache)
    taken.clear()
    assert epoch(path, jobs=jobs, cache=cache) == first
    assert taken == [10]  # It shows whether the name that has a default is spelt as in the records.
    rows = {n: row for batch in first for n, row in zip(batch["id"][2], batch["tokens"][2], strict=True)}
    assert rows == {number: np.reshape(record(number)["tokens"], (2, 3)).tolist() for number in range(RECORDS)}


def test_tokens_are_kept_narrow(tmp_path, cache):
    tfrtool.from_arrays({"tokens": np.full((50, 1000), 60_000)}).write(path := tmp_path / "tokens.tfrecord")
    epoch(path, {"tokens": Feature("int64", [1000])}, cache=cache)
    assert 100_000 < sum(block.stat().st_size for block in blocks(cache)) < 105_000


PLANS = [
    lambda a, b: a,
    lambda a, b: b,
    lambda a, b: b.where("id % 3 != 1").skip(7).take(150),
    lambda a, b: a.sample(0.6).repeat(2),
    lambda a, b: tfrtool.concat([b.skip(200), a, a.take(5)]),
    lambda a, b: tfrtool.mix([a, b], [1, 2]),
    lambda a, b: a.set("id", "id + 1000"),
    lambda a, b: tfrtool.concat([a, b.set("id", "-id")]),
    lambda a, b: b.sort_by("word"),
]


@pytest.mark.slow
def test_batches_and_states_are_the_same_with_and_without_the_cache(path, tmp_path, cache):
    write(tmp_path / "parts/x.tfrecord.gz", shift=1, shards=3)
    choose = random.Random(0).choice
    for plan in PLANS * 2:
        jobs, world_size = choose([1, 2]), choose([1, 1, 3])
        data = plan(tfrtool.read(path, jobs=jobs), tfrtool.read(tmp_path / "parts", jobs=jobs))
        settings = {"shuffle": choose([True, False]), "batches": choose([None, None, 25]), "drop_remainder": False}
        settings |= {"rank": world_size - 1, "world_size": world_size, "seed": choose(range(9))}
        plain, cached = (Loader(data, 32, SPEC, **settings, cache=folder) for folder in (None, cache))
        for _ in range(2):
            for pair in zip(plain, cached, strict=True):
                assert listed(pair[:1]) == listed(pair[1:])
                assert plain.state_dict() == cached.state_dict()
        next(batches := iter(plain))
        cached.load_state_dict(plain.state_dict())
        assert listed(cached) == listed(batches)


@pytest.mark.parametrize(
    "change", [{"score": Feature("float", default=2.0)}, {"tokens": Feature("int64", [6])}, {"word": Feature("S5")}]
)
def test_another_spec_has_its_own_arrays(path, cache, change):
    epoch(path, cache=cache)
    assert epoch(path, SPEC | change, cache=cache) == epoch(path, SPEC | change)


def test_the_results_of_a_transform_are_not_kept(path, cache):
    epoch(path, cache=cache, transform=lambda example, rng: example | {"id": rng.integers(99)})
    assert not blocks(cache)


def overwrite(path, tmp_path):
    """Give the file other records, in place, and keep its size and its time of modification."""
    before, data = path.stat(), write(tmp_path / "other.tfrecord", shift=1).read_bytes()
    assert len(data) == before.st_size
    with open(path, "r+b") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_source_that_is_rewritten_wins_over_its_arrays(path, tmp_path, cache):
    old = epoch(path, cache=cache)
    loader = Loader(tfrtool.read(path), 10, SPEC, shuffle=True, cache=cache)
    overwrite(path, tmp_path)
    assert listed(loader) == epoch(path, cache=cache) == epoch(tmp_path / "other.tfrecord") != old


def test_a_source_that_changes_within_an_epoch_is_an_error(path, cache):
    epoch(path, cache=cache)
    batches = iter(Loader(tfrtool.read(path, jobs=1), 10, SPEC, cache=cache))
    next(batches)
    path.write_bytes(b"")
    with pytest.raises(FileError, match="has changed"):
        list(batches)


@pytest.mark.parametrize("harm", ["start", "row", "zeros", "cut", "empty", "swap"])
def test_a_damaged_block_is_reported_and_made_again(path, cache, harm):
    expected = epoch(path, cache=cache)
    block, other, *_ = blocks(cache)
    data = block.read_bytes()
    flipped = {name: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for name, at in [("start", 51), ("row", -9)]}
    others = {"zeros": data[:99].ljust(len(data), b"\0"), "cut": data[:-1], "empty": b"", "swap": other.read_bytes()}
    block.write_bytes((flipped | others)[harm])
    with pytest.warns(tfrtool.DataWarning, match="is damaged"):
        assert epoch(path, cache=cache) == expected
    assert epoch(path, cache=cache) == expected
    assert block.read_bytes() == data


def test_blocks_that_are_cut_within_an_epoch_are_not_read(path, cache):
    expected = epoch(path, cache=cache)
    batches = iter(Loader(tfrtool.read(path, jobs=1), 10, SPEC, shuffle=True, cache=cache))
    start = listed(islice(batches, 2))
    for block in blocks(cache):
        block.write_bytes(b"")
    with pytest.warns(tfrtool.DataWarning, match="is damaged"):
        assert start + listed(batches) == expected


def test_a_cache_that_is_too_small_keeps_no_arrays(path, cache):
    assert epoch(path, cache=cache, cache_size=8000) == epoch(path)
    assert not blocks(cache)


def test_a_record_that_does_not_fit_is_an_error_only_if_it_is_used(path, cache):
    spec = {"tokens": Feature("int32", [6])}
    for _ in range(2):
        assert len(list(Loader(tfrtool.read(path).take(280), 10, spec, cache=cache))) == 28
        with pytest.raises(DataError, match="record 280"):
            list(Loader(tfrtool.read(path), 10, spec, cache=cache))


def test_batches_are_the_user_s_own(path, cache):
    expected = epoch(path, cache=cache)
    loader = Loader(tfrtool.read(path), 10, SPEC, shuffle=True, cache=cache)
    held = list(loader)
    for batch in loader:
        batch["tokens"][:] = batch["id"][:] = 0
    assert listed(held) == expected == epoch(path, cache=cache)


KILLED = """
import os, sys, tfrtool
from tfrtool.storage.cache import CacheWriter
write = CacheWriter.write
def write_and_die(self, data):
    write(self, data)
    if ".shard" in self._file.name and self._written > 100:
        os._exit(9)
CacheWriter.write = write_and_die
list(tfrtool.Loader(tfrtool.read(sys.argv[1]), 10, {"id": "int64"}, cache=sys.argv[2]))
"""


def test_a_kill_while_a_block_is_written_leaves_nothing_behind(path, cache):
    assert subprocess.run([sys.executable, "-c", KILLED, path, cache]).returncode == 9
    assert list(cache.rglob("*.part"))
    assert not blocks(cache)
    assert epoch(path, {"id": "int64"}, cache=cache) == epoch(path, {"id": "int64"})
    assert blocks(cache)
    assert not list(cache.rglob("*.part"))


def test_a_source_that_is_rewritten_wins_over_a_copy_of_a_plan_s_results(path, tmp_path, cache):
    def first_token():
        return next(iter(Loader(tfrtool.read(path).window(2), 1, SPEC, cache=cache)))["tokens"].flat[0]

    assert first_token() == 0
    overwrite(path, tmp_path)
    assert first_token() == 1


def test_remote_shards_are_kept_as_arrays_too(tmp_path, cache, web, taken):
    web.put("x.tfrecord.gz", write(tmp_path / "x.tfrecord.gz").read_bytes())
    first = epoch(url := f"{web.url}/x.tfrecord.gz", cache=cache)
    taken.clear()
    assert epoch(url, cache=cache) == first
    assert taken == [10]
