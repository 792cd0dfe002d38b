"""`tfrtool.Loader`: what each rank gets, in what order, what it reads, and how it resumes."""

import json
import os
import pickle
import shutil
import threading
import warnings
from itertools import chain, islice, pairwise

import pytest
from support import TESTDATA, framed, gzipped, needs_module, numbered

import tfrtool
from tfrtool import DataWarning, Loader, UsageError
from tfrtool.loader.selection import Selection

SPEC = {"id": "int64"}
UNEVEN = [700, 0, 3, 300]


def shards(folder, counts, compressed=()):
    """Write files whose records are numbered from 0 across all of them, and return them as a dataset."""
    paths = [folder / f"part{number}" for number in range(len(counts))]
    for number, path in enumerate(paths):
        data = framed(numbered(counts[number], sum(counts[:number])))
        path.write_bytes(gzipped(data) if number in compressed else data)
    return tfrtool.read(paths)


def batches_of(loader, name="id"):
    return [batch[name].tolist() for batch in loader]


def by_rank(data, size, world_size, epoch=0, **settings):
    loaders = [Loader(data, size, SPEC, rank=rank, world_size=world_size, **settings) for rank in range(world_size)]
    for loader in loaders:
        loader.set_epoch(epoch)
    return loaders, list(map(batches_of, loaders))


def flat(ranks):
    return list(chain.from_iterable(chain.from_iterable(ranks)))


def by_step(ranks):
    """Each global batch's ids, sorted."""
    return [sorted(chain.from_iterable(step)) for step in zip(*ranks, strict=True)]


def several(record):
    return [{"id": record["id"][0] * 10 + copy} for copy in range(record["id"][0] % 8)]


@pytest.mark.parametrize("counts, compressed", [(UNEVEN, ()), (UNEVEN, (0, 1)), ([1003], (0,))])
@pytest.mark.parametrize("shuffle", [False, True, 100])
@pytest.mark.slow_after(3)
def test_ranks_get_equal_and_different_shares(tmp_path, counts, compressed, shuffle):
    data = shards(tmp_path, counts, compressed)
    loaders, ranks = by_rank(data, 16, 3, shuffle=shuffle, drop_remainder=True)
    assert list(map(len, loaders)) == list(map(len, ranks)) == [20] * 3
    assert len(set(flat(ranks))) == len(flat(ranks)) == 960
    assert by_step(ranks) == by_step(by_rank(data, 48, 1, shuffle=shuffle, drop_remainder=True)[1])
    loaders, ranks = by_rank(data, 16, 3, shuffle=shuffle, drop_remainder=False)
    assert list(map(len, loaders)) == list(map(len, ranks)) == [21] * 3
    assert [len(batches[-1]) for batches in ranks] == [15, 14, 14]
    assert sorted(flat(ranks)) == list(range(1003))
    assert (flat(zip(*ranks, strict=True)) == list(range(1003))) == (not shuffle)


def test_the_order_never_changes(tmp_path, jobs):
    """Saved states rely on it. The program in the specification derives the same order by other means."""
    data = shards(tmp_path, [9, 0, 8]).options(jobs=jobs)
    assert by_rank(data, 2, 2, epoch=1, shuffle=True, seed=7)[1] == [
        [[7, 9], [0, 15], [12, 5], [2, 11]],
        [[3, 6], [10, 8], [16, 4], [14, 1]],
    ]


@pytest.mark.parametrize("compressed", [(), (0,)])
def test_epochs_and_seeds_change_the_order_and_what_is_left_out(tmp_path, compressed):
    data = shards(tmp_path, [110], compressed)
    orders = [flat(by_rank(data, 10, 2, epoch, shuffle=True, seed=seed)[1]) for epoch, seed in [(0, 0), (1, 0), (0, 1)]]
    assert len(set(map(tuple, orders))) == len(set(map(frozenset, orders))) == 3


def test_the_remainder_is_dropped_unasked_only_when_shuffling(tmp_path):
    data = shards(tmp_path, [5])
    assert batches_of(Loader(data, 2, SPEC)) == [[0, 1], [2, 3], [4]]
    assert batches_of(Loader(data, 9, SPEC)) == [[0, 1, 2, 3, 4]]
    assert batches_of(Loader(data.map(lambda record: record), 2, SPEC)) == [[0, 1], [2, 3], [4]]
    assert list(map(len, batches_of(Loader(data, 2, SPEC, shuffle=True)))) == [2, 2]
    assert list(map(len, batches_of(Loader(data.map(lambda record: record), 2, SPEC, shuffle=True)))) == [2, 2]
    with pytest.raises(UsageError, match=r"1 left over; give drop_remainder=False"):
        Loader(data, 2, SPEC, rank=0, world_size=2)
    assert by_rank(data.take(4), 2, 2)[1] == [[[0, 1]], [[2, 3]]]
    assert by_rank(data, 2, 2, drop_remainder=False)[1] == [[[0, 1], [4]], [[2, 3], []]]


def test_tiny_data(tmp_path):
    data = shards(tmp_path, [0, 3])
    assert by_rank(data, 2, 4, drop_remainder=False)[1] == [[[0]], [[1]], [[2]], [[]]]
    with pytest.raises(UsageError, match=r"3 records give 2 ranks no full batch of 2.*drop_remainder=False"):
        Loader(data, 2, SPEC, shuffle=True, rank=0, world_size=2)
    for fewer in data.where("id > 0"), data.take(2), data.map(several):
        with pytest.raises(UsageError, match="no full batch of 4"):
            batches_of(Loader(fewer, 4, SPEC, shuffle=True))
    empty = shards(tmp_path, [0])
    assert list(Loader(empty, 2, SPEC)) == list(Loader(empty, 2, SPEC, shuffle=True, drop_remainder=False)) == []
    with pytest.raises(UsageError, match="has no records"):
        Loader(empty, 2, SPEC, batches=1)


def test_batches_go_on_into_the_next_pass(tmp_path):
    data = shards(tmp_path, [5])
    assert batches_of(Loader(data, 4, SPEC, batches=3)) == [[0, 1, 2, 3], [4, 0, 1, 2], [3, 4, 0, 1]]
    assert batches_of(Loader(data, 4, SPEC, batches=2, drop_remainder=False)) == [[0, 1, 2, 3], [4]]
    assert batches_of(Loader(data, 4, SPEC, batches=0)) == []
    data = shards(tmp_path, [50])
    ids = flat([batches_of(Loader(data, 6, SPEC, shuffle=True, batches=25))])
    passes = [ids[:50], ids[50:100], ids[100:]]
    assert list(map(sorted, passes)) == [list(range(50))] * 3 and len(set(map(tuple, passes))) == 3
    assert by_step(by_rank(data, 2, 3, shuffle=True, batches=25)[1]) == [
        sorted(ids[at : at + 6]) for at in range(0, 150, 6)
    ]


def test_each_pass_gives_a_transform_other_random_numbers(tmp_path):
    loader = Loader(shards(tmp_path, [3]), 2, SPEC, batches=6, transform=lambda _, rng: {"x": rng.random()})
    assert len(set(flat([batches_of(loader, "x")]))) == 12


def test_a_finished_shuffled_pass_advances_the_epoch(tmp_path):
    data = shards(tmp_path, [40])
    expected = [by_rank(data, 4, 1, epoch, shuffle=True)[1][0] for epoch in range(3)]
    loader = Loader(data, 4, SPEC, shuffle=True)
    assert batches_of(islice(loader, 9)) == expected[0][:9] and loader.epoch == 0
    assert batches_of(loader) == expected[0] and loader.epoch == 1
    assert batches_of(islice(loader, len(loader))) == expected[1] and loader.epoch == 2
    state = loader.state_dict()
    loader.load_state_dict(state)
    assert loader.epoch == 2 and batches_of(loader) == expected[2]
    loader.load_state_dict(state)
    loader.set_epoch(1)  # A loop that saved its own epoch number must not get that epoch twice.
    assert batches_of(loader) == [] and loader.epoch == 2
    for other, epoch in (Loader(data, 4, SPEC), 0), (Loader(data.map(several), 4, SPEC, shuffle=True), 1):
        list(other)
        assert other.epoch == epoch


def test_an_earlier_pass_does_not_undo_set_epoch(tmp_path):
    loader = Loader(shards(tmp_path, [8]), 2, SPEC, shuffle=True)
    for _ in loader:
        loader.set_epoch(5)
    assert loader.epoch == 5 and loader.state_dict()["batch"] == 0


def test_take_shard_is_refused_where_the_loader_divides_the_records(tmp_path):
    half = shards(tmp_path, [8]).take_shard(1, 2)
    for data in (half, tfrtool.concat(half, half)):
        with pytest.raises(UsageError, match="remove take_shard"):
            Loader(data, 2, SPEC, rank=1, world_size=2)
    assert batches_of(Loader(half, 2, SPEC, world_size=1)) == [[1, 3], [5, 7]]


def test_only_map_and_pack_hide_the_length(tmp_path):
    data = shards(tmp_path, UNEVEN)
    loaders, ranks = by_rank(data.where("id % 10 < 3"), 8, 2, shuffle=True)
    assert list(map(len, loaders)) == list(map(len, ranks)) == [303 // 16] * 2
    with pytest.raises(UsageError, match=r"`map several` makes .* give batches=N"):
        Loader(data.map(several), 8, SPEC, rank=0, world_size=2)
    for unknown in data.map(several), data.repeat():
        with pytest.raises(TypeError, match="no length"):
            len(Loader(unknown, 8, SPEC))
    ranks = by_rank(data.map(several), 8, 2, drop_remainder=False)[1]
    assert sorted(flat(ranks)) == [10 * number + copy for number in range(1003) for copy in range(number % 8)]


def test_steps_of_episodes_are_mixed():
    steps = tfrtool.read(f"{TESTDATA}/robot:train").explode("steps")
    stored = [step["steps/action"].tolist() for step in steps.numpy()]
    ranks = [Loader(steps, 4, shuffle=1000, rank=rank, world_size=2, drop_remainder=False) for rank in (0, 1)]
    found = flat(batches_of(loader, "steps/action") for loader in ranks)
    assert sorted(found) == sorted(stored)
    neighbours = [stored.index(b) - stored.index(a) == 1 for a, b in pairwise(found)]
    assert sum(neighbours) < len(found) / 4


def test_other_plans_are_divided_too(tmp_path):
    for data in tfrtool.from_iterable(numbered(103)), shards(tmp_path, [150]).shuffle().take(103):
        loaders, ranks = by_rank(data, 8, 3, shuffle=True)
        assert list(map(len, loaders)) == list(map(len, ranks)) == [4] * 3
        assert len(set(flat(ranks))) == 96
    assert batches_of(Loader(shards(tmp_path, [5]).window(2, 1), 2, SPEC))[0] == [[0, 1], [1, 2]]
    assert batches_of(Loader(shards(tmp_path, [3]).repeat(), 2, SPEC, batches=2)) == [[0, 1], [2, 0]]
    assert len(list(Loader(tfrtool.from_iterable(iter(numbered(6))), 2, SPEC))) == 3


def test_a_skipped_record_does_not_take_its_batch(tmp_path):
    (tmp_path / "a").write_bytes(framed([*numbered(3), {"id": 0.5}, *numbered(3, 3)]))
    with pytest.warns(DataWarning, match="skipped 1 bad record"):
        found = batches_of(Loader(tfrtool.read(tmp_path / "a").options(skip_errors=True), 2, SPEC))
    assert found == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    "steps, batches",
    [(lambda data: data, None), (lambda data: data.sample(0.9), 25), (lambda data: data.map(several), 9)],
)
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.slow_after(2)
def test_resuming_at_any_batch(tmp_path, steps, batches, shuffle):
    data = steps(shards(tmp_path, [19, 22], compressed=(1,)))
    first, second = (Loader(data, 2, SPEC, shuffle, 0, 1, 2, drop_remainder=False, batches=batches) for _ in "ab")
    first.set_epoch(2)
    whole, states = [], [first.state_dict()]
    for batch in first:
        whole.append(batch["id"].tolist())
        states.append(json.loads(json.dumps(first.state_dict())))
    for done, state in enumerate(states):
        second.load_state_dict(state)
        second.set_epoch(2)
        assert batches_of(islice(second, 2)) == whole[done : done + 2]
    second.set_epoch(2)
    assert batches_of(second) == whole  # A state serves one pass.


@pytest.mark.parametrize("steps", [lambda data: data.where("id % 3 > 0"), lambda data: data.map(several)])
@pytest.mark.parametrize("world_size", [1, 4])
def test_states_resume_on_another_number_of_ranks(tmp_path, steps, world_size):
    data, settings = steps(shards(tmp_path, [100])), {"shuffle": True, "batches": 6}
    loaders, ranks = by_rank(data, 4, 2, **settings)
    for loader in loaders:
        loader.set_epoch(0)
        list(islice(loader, 2))
    states = [loader.state_dict() for loader in loaders]
    for saved in states, states[1]:
        resumed = [
            Loader(data, 8 // world_size, SPEC, rank=r, world_size=world_size, **settings) for r in range(world_size)
        ]
        for loader in resumed:
            loader.load_state_dict(saved)
        with warnings.catch_warnings(action="error" if saved is states else "ignore"):
            assert by_step(list(map(batches_of, resumed))) == by_step(ranks)[2:]


def test_a_pickled_loader_goes_on_from_a_loaded_state(tmp_path):
    data = shards(tmp_path, [30], compressed=(0,)).map_feature("id", lambda ids: ids[0] + 1)
    loader = Loader(data, 4, SPEC, shuffle=True, transform=lambda example, _: example)
    rest = iter(loader)
    next(rest)
    state, expected = loader.state_dict(), batches_of(rest)
    loader.load_state_dict(state)
    assert batches_of(pickle.loads(pickle.dumps(loader))) == expected


def test_foreign_state_is_refused(tmp_path):
    data = shards(tmp_path, [20])
    state = Loader(data, 2, SPEC).state_dict()
    with pytest.raises(UsageError, match=r"saved with batch_size \* world_size = 2, and now that is 4"):
        Loader(data, 4, SPEC).load_state_dict(state)
    for name, value in {"seed": 1, "shuffle": True, "batches": 3, "streams": 2}.items():
        with pytest.raises(UsageError, match=f"saved with {name}=.*, and now it is {value}"):
            Loader(data, 2, SPEC, **{name: value}).load_state_dict(state)
    with pytest.raises(UsageError, match="from batch 0 of epoch 0 and another from batch 1 of epoch 0"):
        Loader(data, 2, SPEC).load_state_dict([state, state | {"batch": 1}])
    for broken in None, {}, [], "state", state | {"batch": -1}, state | {"stream_states": [1]}:
        with pytest.raises(UsageError, match="not a state"):
            Loader(data, 2, SPEC).load_state_dict(broken)
    (tmp_path / "moved").mkdir()
    moved = shutil.copy(tmp_path / "part0", tmp_path / "moved")
    Loader(tfrtool.read(moved), 2, SPEC).load_state_dict(state)
    (tmp_path / "moved/part0").write_bytes(framed(numbered(20, 1)))
    for other in tfrtool.read(moved), data.where("id > 0"):
        with pytest.raises(UsageError, match="other input files"):
            Loader(other, 2, SPEC).load_state_dict(state)


def test_the_errors_after_a_shard_was_replaced_say_how_to_go_on(tmp_path):
    shard, manifest = tmp_path / "part", tmp_path / "manifest.json"
    tfrtool.from_iterable([{"id": n} for n in range(20)]).write(shard, manifest=manifest)
    before = Loader(tfrtool.read(manifest), 2, SPEC, shuffle=True)
    before.set_epoch(3)
    state = before.state_dict()
    shard.write_bytes(framed(numbered(24)))
    with pytest.raises(tfrtool.DataError, match=r"manifest.json states 20; .* correct that count"):
        list(Loader(tfrtool.read(manifest), 2, SPEC, shuffle=True))
    manifest.write_text(manifest.read_text().replace(": 20", ": 24"))
    after = Loader(tfrtool.read(manifest), 2, SPEC, shuffle=True)
    with pytest.raises(UsageError, match=r"call set_epoch\(3\) in place of load_state_dict"):
        after.load_state_dict(state)
    after.set_epoch(3)
    assert sorted(id for batch in after for id in batch["id"]) == list(range(24))


def test_a_wrong_stated_count_is_an_error(tmp_path):
    folder = shutil.copytree(TESTDATA / "robot/1.0.0", tmp_path / "robot")
    shard = folder / "robot-train.tfrecord-00000-of-00002"
    shard.write_bytes(shard.read_bytes() * 2)
    with pytest.raises(tfrtool.Error, match=r"it has \d+ records, but .*dataset_info.json states"):
        list(Loader(tfrtool.read(f"{folder}:train"), 1))


def test_a_compressed_shard_with_more_records_than_stated_is_an_error(tmp_path):
    folder = shutil.copytree(TESTDATA / "robot/1.0.0", tmp_path / "robot")
    shard = folder / "robot-train.tfrecord-00001-of-00002"
    shard.write_bytes(gzipped(shard.read_bytes() * 2))
    with pytest.raises(tfrtool.Error, match="it has 10 records, but"):
        list(Loader(tfrtool.read(f"{folder}:train"), 1))


@pytest.mark.parametrize(
    "make",
    [
        lambda data, n: tfrtool.mix([data, data], seed=n),
        lambda data, n: tfrtool.concat(data.shuffle(seed=n), data),
        lambda data, n: tfrtool.zip(data.shuffle_files(seed=n)),
        lambda data, n: data.shuffle().repeat(2, reshuffle=bool(n)),
        lambda data, n: data.bucket_by_length("id", [2], [1 + n, 1]),
    ],
)
def test_state_from_other_settings_of_steps_is_refused(tmp_path, make):
    data = shards(tmp_path, [4])
    state = Loader(make(data, 0), 2, SPEC).state_dict()
    with pytest.raises(UsageError, match="other steps"):
        Loader(make(data, 1), 2, SPEC).load_state_dict(state)


@pytest.mark.parametrize("make", [lambda data: tfrtool.mix([data]), lambda data: data.pick(0, 1)])
def test_state_follows_the_files_inside_other_sources(tmp_path, make):
    state = Loader(make(shards(tmp_path, [4])), 2, SPEC).state_dict()
    (tmp_path / "moved").mkdir()
    Loader(make(shards(tmp_path / "moved", [4])), 2, SPEC).load_state_dict(state)
    with pytest.raises(UsageError, match="other input files"):
        Loader(make(shards(tmp_path, [5])), 2, SPEC).load_state_dict(state)


@pytest.mark.parametrize("make, compressed", [(lambda data: data, ()), (lambda data: data, (0,)), (tfrtool.concat, ())])
def test_a_changed_file_is_refused(tmp_path, make, compressed):
    loader = Loader(make(shards(tmp_path, [4], compressed)), 2, SPEC)
    assert len(list(loader)) == 2
    shards(tmp_path, [8], compressed)
    with pytest.raises(tfrtool.Error, match=r"part0(: it)? has changed since"):
        list(loader)


def test_len_does_not_use_up_an_iterator_in_a_concat():
    assert len(list(Loader(tfrtool.concat(tfrtool.from_iterable(iter(numbered(6)))), 2, SPEC))) == 3


def test_a_pipe_gives_one_epoch():
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(framed(numbered(4)))
        loader = Loader(tfrtool.concat(tfrtool.read(f"/dev/fd/{reading}")), 2, SPEC)
        assert len(list(loader)) == 2
        with pytest.raises(UsageError, match="a pipe can be read only once"):
            list(loader)


def test_the_batches_before_a_damaged_record_are_given(tmp_path, jobs):
    data = shards(tmp_path, [300]).options(jobs=jobs)
    content = bytearray((tmp_path / "part0").read_bytes())
    content[-6] ^= 1
    (tmp_path / "part0").write_bytes(content)
    loader = Loader(data, 10, SPEC)
    with pytest.raises(tfrtool.DataError, match="record 299"):
        list(loader)
    assert loader.state_dict()["batch"] == 29


@pytest.mark.parametrize("steps", [lambda data: data, lambda data: data.map(lambda record: record)])
def test_reading_ahead_is_bounded_and_stops_with_the_loop(tmp_path, steps):
    seen, threads = [], threading.active_count()
    data = steps(shards(tmp_path, [100]).repeat()).options(jobs=2)
    for _ in Loader(data, 2, SPEC, transform=lambda example, _: seen.append(1) or example):
        break
    assert threading.active_count() == threads
    assert 2 <= len(seen) <= 100


def test_small_records_do_not_make_the_loader_read_far_ahead_in_large_ones(tmp_path, monkeypatch):
    (tmp_path / "large").write_bytes(framed({"id": number, "text": bytes(100_000)} for number in range(300)))
    data = tfrtool.concat(shards(tmp_path, [2000]), tfrtool.read(tmp_path / "large"))
    sizes, fetch = [], Selection.fetch

    def measured(*arguments, **options):
        chunk = fetch(*arguments, **options)
        sizes.append(chunk.size)
        return chunk

    monkeypatch.setattr(Selection, "fetch", measured)
    assert len(list(Loader(data, 4, SPEC))) == 575
    assert sum(sizes) > 30e6 and max(sizes) < 5e6


def test_arguments(tmp_path, monkeypatch):
    data = shards(tmp_path, [8])
    for wrong, message in [
        ({"shuffle": "yes"}, "shuffle"),
        ({"world_size": 2}, "give a rank"),
        ({"rank": 1}, "from 0 to 0"),
        ({"streams": 0}, "streams must be at least 1"),
        ({"cache": 5}, "path of a folder"),
        ({"cache_size": "much"}, "not a size"),
    ]:
        with pytest.raises(UsageError, match=message):
            len(Loader(data, 2, SPEC, **wrong))
    with pytest.raises(UsageError, match="the spec must be a dict"):
        Loader(data, 2, ["id"])
    loader = Loader(data, 2, SPEC)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert batches_of(loader) == [[2, 3], [6, 7]]
    assert len(Loader(data, 2, SPEC, world_size=1)) == 4


@needs_module("array_record")
def test_array_record_gives_the_same_batches(tmp_path):
    data = shards(tmp_path, [50])
    data.write(tmp_path / "a.array_record")
    assert by_rank(tfrtool.read(tmp_path / "a.array_record"), 4, 2, shuffle=8)[1] == by_rank(data, 4, 2, shuffle=8)[1]
