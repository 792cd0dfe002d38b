"""A loader's selection holds what the plain dataset holds, and finds it without reading more than it must."""

import pickle
import warnings
from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest
from support import needs_module

import tfrtool
from tfrtool import kernel
from tfrtool.containers.shard_set import ShardSet
from tfrtool.engine.runner import results
from tfrtool.loader.selection import Selector, editing, shuffling
from tfrtool.run.consuming import checked
from tfrtool.storage.cache import Cache
from tfrtool.types.arrays import Parser
from tfrtool.types.spec import readings_of

COUNT = 120


def record(number):
    steps = list(range(10 * number, 10 * number + number % 5))
    return {"id": number, "label": number % 7, "steps/x": steps or [0], "text": f"t{number % 50}"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selection")
    data = tfrtool.from_iterable([record(number) for number in range(COUNT)])
    for name in (
        "plain.tfrecord",
        "packed.tfrecord.gz",
        *(["array.array_record"] if find_spec("array_record") else []),
    ):
        data.write(folder / name, shards=4)
    tfrtool.from_iterable([{"id": 1000 + number, "label": number % 2} for number in range(30)]).write(
        folder / "b.tfrecord"
    )
    return folder


@pytest.fixture
def a(folder):
    return tfrtool.read(folder / "plain*")


@pytest.fixture
def b(folder):
    return tfrtool.read(folder / "b.tfrecord")


@pytest.fixture
def select(tmp_path):
    def select(data, shuffle=False, seed=0, cache_size=None):
        return Selector(data.plan, Cache(tmp_path / "cache", cache_size), seed=seed, shuffle=shuffle, streams=8)

    return select


@pytest.fixture
def reads(monkeypatch):
    """The numbers of the stored records that have been read."""
    numbers, take = [], ShardSet.take
    monkeypatch.setattr(
        ShardSet, "take", lambda shards, wanted: numbers.extend(wanted.tolist()) or take(shards, wanted)
    )
    return numbers


def elements(chunk):
    """Each element's frames, random ID, file and record number."""
    pieces = [chunk.slice(row, row + 1) for row in range(len(chunk))]
    return [(tuple(p.frames), p.element_origins()[0][:8], p.location(0).path, p.location(0).record) for p in pieces]


def plain(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfrtool.DataWarning)
        return [element for chunk in results(data.plan) for element in elements(chunk)]


def values(selection, name="id", count=None):
    chunk = selection.fetch(np.arange(count or selection.count))
    return [np.ravel(found[name])[0] for found in kernel.to_dicts(chunk.frames, chunk.payload)]


# None of these has a free random step that changes what it holds.
FIXED = {
    "stored": lambda a, b: a,
    "edits": lambda a, b: a.set("twice", "id * 2").rename({"text": "t"}).pad("steps/x", 3).drop("label").prefetch(),
    "branches": lambda a, b: tfrtool.concat(b, a).set("y", "text if has(text) else 'none'"),
    "map_feature": lambda a, b: a.map_feature("id", lambda values: values).where("label > 2"),
    "where": lambda a, b: a.where("id % 3 == 0").set("y", "id + 1").where("y > 10"),
    "first matches": lambda a, b: tfrtool.concat(b, a).where("label == 1").take(20),
    "provenance": lambda a, b: tfrtool.concat(b, a).where("_record < 3").set("file", "_file"),
    "nothing": lambda a, b: a.where("id < 0").explode("steps").repeat(2).select("id"),
    "limits": lambda a, b: a.skip(7).take(90).take_shard(1, 4),
    "split": lambda a, b: a.shuffle(seed=3).skip(20).where("label != 1"),
    "split with no seed": lambda a, b: a.shuffle().take(20),
    "sample": lambda a, b: a.sample(0.5, seed=1).where("label > 1").where("id > 9").explode("steps"),
    "sample_n": lambda a, b: a.sample_n(40, seed=2).sample_n(3, per="label", seed=1),
    "unique": lambda a, b: a.shuffle(seed=1).unique("text"),
    "sort": lambda a, b: a.sort_by("label", descending=True).take(50),
    "buffer": lambda a, b: a.shuffle(10).take(50),
    "pick": lambda a, b: a.pick([5, 3, 5, -1], (10, 40)).sample(0.7, seed=0),
    "file order": lambda a, b: a.shuffle_files(seed=4).take(70),
    "interleave": lambda a, b: a.shuffle_files().interleave(3, 2).take(70),
    "explode": lambda a, b: a.explode("steps").where("_item > 0").sample(0.6, seed=1),
    "neighbours": lambda a, b: a.shuffle().explode("steps", history=2, future=1),
    "concat": lambda a, b: tfrtool.concat(a.where("label == 1"), tfrtool.concat(b, a)).sample(0.5, seed=0),
    "name in one input": lambda a, b: tfrtool.concat(b, a).where("text == 't3'"),
    "repeat": lambda a, b: a.repeat(3).explode("steps").sample(0.3, seed=0),
    "repeat a sample": lambda a, b: a.sample(0.3, seed=0).repeat(4).where("label > 0"),
    "repeat to an empty round": lambda a, b: b.sample(0.05, seed=1).repeat(30),
    "repeat alike": lambda a, b: a.sample(0.3, seed=0).repeat(3, reshuffle=False),
    "cut repeat": lambda a, b: a.shuffle().repeat().where("label == 2").sample(0.5).skip(5).take(100).unique("id"),
    "cut buffer": lambda a, b: a.repeat().shuffle(30).take(150),
    "mix": lambda a, b: tfrtool.mix([a, b], [2, 1], seed=5).where("label == 1"),
    "mix with an endless input": lambda a, b: tfrtool.mix([a, b.repeat()], [1, 1], seed=5),
    "cut mix": lambda a, b: tfrtool.mix([a.repeat(), b.shuffle().repeat()], [1, 3]).where("label == 1").take(200),
    "cut concat": lambda a, b: tfrtool.concat(a, b.repeat(), a).take(200).unique("id"),
    "window": lambda a, b: a.select("id").window(3, 2).skip(1),
    "join": lambda a, b: a.merge(b.take(2).rename({"id": "other"}), on="label"),
    "map": lambda a, b: a.map(lambda found: [found, found]).take(30).sample(0.5, seed=1),
    "objects": lambda a, b: tfrtool.from_iterable([record(1), record(2)]).repeat(2),
}


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.filterwarnings("ignore:.*had no match")
@pytest.mark.slow_after(18)
def test_selection_holds_what_the_dataset_does(a, b, select, name):
    data = FIXED[name](a, b)
    expected = plain(data)
    in_order = select(data).epoch(0)
    backwards = np.arange(in_order.count)[::-1]
    assert elements(in_order.fetch(backwards)) == expected[::-1]
    shuffled = pickle.loads(pickle.dumps(select(data, shuffle=True, seed=9))).epoch(2)
    assert Counter(elements(shuffled.fetch(np.arange(shuffled.count)))) == Counter(expected)


@pytest.mark.parametrize("pattern", ["packed*", pytest.param("array*", marks=needs_module("array_record"))])
@pytest.mark.parametrize("name", ["stored", "split", "neighbours", "concat", "repeat", "mix"])
def test_other_containers_hold_the_same(folder, b, select, pattern, name):
    data = FIXED[name](tfrtool.read(folder / pattern), b)
    for shuffle in (False, True):
        selection = select(data, shuffle).epoch(1)
        assert Counter(elements(selection.fetch(np.arange(selection.count)))) == Counter(plain(data))


ENDLESS = {
    "repeat": lambda a, b: a.shuffle().repeat().where("label < 3").sample(0.9).set("y", "id"),
    "skip": lambda a, b: a.repeat().skip(5).take_shard(0, 3),
    "mix": lambda a, b: tfrtool.mix([a.repeat(), b.repeat()], [1, 2]).where("label == 1"),
    "concat": lambda a, b: tfrtool.concat(b, a.repeat()).where("label == 1"),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_selection_starts_as_the_dataset_does(a, b, select, name):
    data = ENDLESS[name](a, b)
    selection, expected = select(data).epoch(0), plain(data.take(400))
    assert selection.count is None
    assert elements(selection.fetch(np.arange(400))) == expected
    shuffled = values(select(data, shuffle=True).epoch(0), count=2000)
    assert set(shuffled) == {found["id"][0] for found in data.take(3000)}


def test_free_steps_follow_the_seed_and_the_epoch(a, select):
    samples = [
        values(select(a.sample(0.5), seed=seed).epoch(epoch)) for seed, epoch in [(0, 0), (0, 1), (1, 0), (1, 0)]
    ]
    assert samples[0] == [found["id"][0] for found in a.sample(0.5)]
    assert samples[0] != samples[1] != samples[2] == samples[3]


def test_each_round_of_a_repeat_is_shuffled_on_its_own(a, select):
    ids = values(select(a.repeat(), shuffle=True).epoch(0), count=2 * COUNT)
    assert sorted(ids[:COUNT]) == sorted(ids[COUNT:]) == list(range(COUNT))
    assert ids[:COUNT] != ids[COUNT:]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "repeated",
    [
        pytest.param(lambda data: data.repeat(), id="endless"),
        pytest.param(lambda data: data.repeat(9), id="finite"),
        pytest.param(lambda data: data.repeat(2).repeat(), id="nested"),
        pytest.param(lambda data: data.repeat().take(500), id="cut"),
        pytest.param(lambda data: data.repeat(9).window(1).unbatch(), id="inside a copy"),
        pytest.param(lambda data: data.window(1).unbatch().repeat(9), id="of a copy"),
        pytest.param(lambda data: tfrtool.concat(data.repeat(9), data).window(1).unbatch(), id="in a copied concat"),
    ],
)
@pytest.mark.slow_after(4)
def test_a_repeat_keeps_a_split(a, select, shuffle, repeated):
    training = a.shuffle(seed=0).skip(20)
    ids = values(select(repeated(training), shuffle).epoch(1), count=500)
    assert set(ids) == {found["id"][0] for found in training}


def test_a_mix_that_ends_early_sees_other_records_in_each_epoch(a, b, select):
    selector = select(tfrtool.mix([a, b], [1, 1]), shuffle=True)
    assert len({number for epoch in range(30) for number in values(selector.epoch(epoch))}) == COUNT + 30


def test_a_filter_after_a_mix_changes_its_shares(a, b, select):
    data = tfrtool.mix([a.repeat(), b.repeat()], [1, 1]).where("label == 0")
    ids = np.array(values(select(data, shuffle=True).epoch(0), count=1300))
    assert abs((ids < 1000).sum() - 300) <= 8  # It keeps 15% of one input, and 50% of the other.


COUNTED_ONCE = {
    "where": lambda a, b: a.where("label > 2"),
    "after a sample": lambda a, b: a.sample(0.5).set("y", "id").where("y > 2").explode("steps"),
    "after a repeat": lambda a, b: a.shuffle().repeat(3).where("label > 2"),
    "after a mix": lambda a, b: tfrtool.mix([a, b], [1, 1]).where("label > 0"),
    "unique": lambda a, b: a.unique("text").sample(0.5),
}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", COUNTED_ONCE)
@pytest.mark.slow_after(4)
def test_counting_is_not_repeated_for_an_epoch_or_a_rank(a, b, select, reads, name, shuffle):
    data = COUNTED_ONCE[name](a, b)
    selector = select(data, shuffle)
    selector.epoch(0)
    assert len(reads) >= COUNT
    reads.clear()
    selector.epoch(1)
    assert not reads
    select(data, shuffle).epoch(2)
    assert len(reads) < 10  # Another rank looks at the first records, to check the names.


def test_random_steps_read_no_record_and_a_fetch_reads_only_its_own(a, select, reads):
    selection = select(a.shuffle(seed=0).skip(10).sample(0.5).sample_n(30).shuffle(5)).epoch(1)
    assert not reads
    selection.fetch(np.array([3, 20]))
    assert len(reads) == 2


def test_a_filter_before_a_take_reads_only_the_start(a, select, reads):
    data = a.options(jobs=1).where("label == 1").take(2)
    assert values(select(data).epoch(0)) == [found["id"][0] for found in data]
    assert max(reads) < 30


@pytest.mark.parametrize("pattern", ["plain*", "packed*"])
@pytest.mark.slow_after(1)
def test_an_episode_is_read_once_for_its_window(tmp_path, select, reads, monkeypatch, pattern):
    for module in (shuffling, editing):
        monkeypatch.setattr(module, "WINDOW_BYTES", 40_000)
    episodes = tfrtool.from_iterable([{"id": number, "steps/x": list(range(20))} for number in range(400)])
    episodes.write(tmp_path / ("plain.tfrecord" if pattern == "plain*" else "packed.tfrecord.gz"), shards=50)
    selection = select(tfrtool.read(tmp_path / pattern).explode("steps", history=1), shuffle=True).epoch(0)
    reads.clear()
    for start in range(0, 8000, 40):
        selection.fetch(np.arange(start, start + 40))
    assert sorted(reads) == list(range(400))


@pytest.mark.parametrize(
    "misspelt",
    [
        lambda data: data.where("lable == 1"),
        lambda data: data.select("lable"),
        lambda data: data.repeat().set("y", "lable + 1"),
        lambda data: data.sort_by("lable"),
        lambda data: data.unique("lable"),
        lambda data: data.explode("lable"),
        lambda data: data.pad("lable", 2),
        lambda data: data.map_feature("lable", abs),
    ],
)
def test_a_misspelt_name_is_an_error(a, select, misspelt):
    with pytest.raises(tfrtool.Error, match=r"lable.*label"):
        select(misspelt(a), shuffle=True).epoch(0)


def test_skipped_records_are_counted_out(tmp_path, select):
    path = tmp_path / "bad.tfrecord"
    records = [{"id": [n, n] if n == 3 else n, "raw": b"abc" if n == 5 else b"abcd"} for n in range(20)]
    tfrtool.from_iterable(records).write(path)
    damaged = bytearray(path.read_bytes())
    damaged[-6] ^= 0xFF
    path.write_bytes(damaged)
    data = tfrtool.read(path).options(skip_errors=True).decode("raw", "int32")
    for spec, lost in [({"id": "int64"}, (3, 5)), ({"id": tfrtool.Feature("int64", None)}, (5,))]:  # With one cache.
        with pytest.warns(tfrtool.DataWarning, match="skipped 1 bad record"):
            selection = select(tfrtool.Dataset(checked(data.plan, Parser(readings_of(spec)))).repeat()).epoch(0)
            assert values(selection, count=20) == ([n for n in range(19) if n not in lost] * 2)[:20]


def test_a_changed_vocabulary_is_counted_anew(tmp_path, a, select):
    path = tmp_path / "words.txt"
    for word, expected in [("t1", [1, 51, 101]), ("t2", [2, 52, 102])]:
        path.write_text(f"other\n{word}\n")
        assert sorted(values(select(a.where(f"lookup(text, {str(path)!r}, -1) == 1")).epoch(0))) == expected


def test_types_come_through(tmp_path, select):
    path = tmp_path / "typed.tfrecord"
    tfrtool.from_arrays({"x": np.arange(30, dtype=np.uint8).reshape(5, 2, 3)}).write(path)
    data = tfrtool.read(path).set("x", "x + 1").explode("x").set("y", "x")
    selector = select(data)
    assert selector.types == data.types() and selector.types["y"].shape == (3,)
    assert elements(selector.epoch(0).fetch(np.arange(10))) == plain(data)


def test_a_cache_too_small_for_the_epoch_is_refused(folder, select):
    with pytest.raises(tfrtool.UsageError, match="cache_size"):
        select(tfrtool.read(folder / "packed*"), shuffle=True, cache_size=6000).epoch(0)


def test_what_no_loader_can_do_is_refused(a, select):
    with pytest.raises(tfrtool.UsageError, match="put it before repeat"):
        select(a.repeat().window(2)).epoch(0)
    with pytest.raises(tfrtool.Error, match="can't fetch record 500"):
        select(a.pick(500)).epoch(0)
    with pytest.raises(tfrtool.Error, match="leave no records"):
        select(a.repeat().sample(0)).epoch(0).fetch(np.arange(1))
