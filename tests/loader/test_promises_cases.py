"""Ways in which a training loop can silently get the wrong data. Those that need a framework are in tests/peers.

tests/containers/test_array_record.py has the case of more remote shards than may be open at once.
"""

import json
import random
from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
from support import framed, ids, numbered

import tfrtool
from tfrtool import Loader, UsageError

SPEC = {"id": "int64"}


@pytest.fixture
def data(work):
    return tfrtool.read(work.write("thousand", numbered(1000)))


def ids_of(*loaders):
    return [number for loader in loaders for batch in loader for number in batch["id"].ravel().tolist()]


def ranks_of(dataset, world_size, batch_size, spec=SPEC, **arguments):
    return [Loader(dataset, batch_size, spec, rank=r, world_size=world_size, **arguments) for r in range(world_size)]


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(lambda data: data.repeat(), id="repeat"),
        pytest.param(lambda data: data.options(skip_errors=True), id="skip_errors"),
        pytest.param(lambda data: data.take(1000), id="take"),
        pytest.param(lambda data: tfrtool.concat(data.take(500), data.skip(500)), id="concat"),
        pytest.param(lambda data: tfrtool.mix([data.take(500).repeat(), data.skip(500).repeat()]), id="mix"),
        pytest.param(lambda data: data.unique(), id="unique"),
    ],
)
def test_short_epochs_reach_all_of_the_data(data, steps):
    loader = Loader(steps(data), 10, SPEC, shuffle=100, batches=30)
    epochs = [ids_of(loader) for _ in range(10)]
    assert [len(epoch) for epoch in epochs] == [300] * 10
    assert len(set(chain(*epochs))) > 940  # Chance leaves out 1000 * 0.7 ** 10, which is 28.


def test_short_epochs_of_packs_reach_all_of_the_data_in_new_packs(data):
    loader = Loader(data.pack({"id": 5}), 2, shuffle=100, batches=30)
    epochs = [[tuple(row) for batch in loader for row in batch["id"].tolist()] for _ in range(10)]
    assert len({number for epoch in epochs for pack in epoch for number in pack}) > 940
    assert not set(epochs[0]) & set(epochs[1])


@pytest.mark.parametrize("seed", [0, None])
def test_a_split_holds_the_same_records_in_every_epoch(data, seed):
    shuffled = data.shuffle(seed=seed)
    training, validation = Loader(shuffled.skip(100), 10, SPEC, True, seed=5), Loader(shuffled.take(100), 10, SPEC)
    held_out = ids(shuffled.take(100))
    for epoch in range(3):
        training.set_epoch(epoch)
        validation.set_epoch(epoch)
        assert ids_of(validation) == held_out
        assert sorted(ids_of(training) + held_out) == list(range(1000))


def test_a_loop_without_set_epoch_gets_a_new_order_and_leaves_out_other_records(data):
    loader = Loader(data, 64, SPEC, shuffle=100)
    first, second, third = (ids_of(loader) for _ in range(3))
    assert len(first) == len(second) == len(third) == 960
    assert first[:64] != second[:64] != third[:64]
    assert len({*first, *second, *third}) >= 998


@pytest.mark.parametrize("batch_size", [64, 5000])
def test_evaluation_gets_every_record(data, batch_size):
    assert ids_of(Loader(data, batch_size, SPEC)) == list(range(1000))


def test_several_ranks_must_say_what_becomes_of_an_unshuffled_remainder(data):
    with pytest.raises(UsageError, match="drop_remainder"):
        ids_of(*ranks_of(data, 2, 64))
    assert sorted(ids_of(*ranks_of(data, 2, 64, drop_remainder=False))) == list(range(1000))
    assert sorted(ids_of(*ranks_of(data, 2, 50))) == list(range(1000))


def test_a_shuffled_batch_larger_than_the_data_is_an_error(data):
    with pytest.raises(UsageError, match="no full batch"):
        ids_of(Loader(data, 5000, SPEC, shuffle=True))


def test_take_shard_on_several_ranks_is_an_error(data):
    with pytest.raises(UsageError, match="take_shard"):
        ids_of(Loader(data.take_shard(0, 2), 10, SPEC, rank=0, world_size=2))


def test_the_seed_and_the_epoch_reach_only_steps_that_have_no_seed_of_their_own(data):
    def samples(dataset):
        loaders = [Loader(dataset, 10, SPEC, seed=seed) for seed in (1, 2, 2)]
        loaders[2].set_epoch(1)
        return [tuple(ids_of(loader)) for loader in loaders]

    free = samples(data.sample(0.5))
    assert len(set(free)) == 3 and all(430 < len(sample) < 570 for sample in free)
    assert set(samples(data.sample(0.5, seed=9))) == {tuple(ids(data.sample(0.5, seed=9)))}


@pytest.mark.parametrize(("batches", "expected"), [(None, 15), (14, 14), (40, 40)])
def test_a_filter_needs_no_guess_and_no_rank_runs_out(data, batches, expected):
    loaders = ranks_of(data.where("id % 10 < 3"), 2, 10, shuffle=100, batches=batches)
    for _ in range(10):
        assert [len(loader) for loader in loaders] == [expected] * 2
        given = ids_of(*loaders)
        assert len(given) == 20 * expected and len(set(given)) == min(300, len(given))
        assert all(number % 10 < 3 for number in given)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.slow_after(1)
def test_batches_from_sorted_shards_hold_most_labels(work, suffix):
    for shard, labels in enumerate(np.split(np.arange(200_000) // 2000, 20)):
        tfrtool.from_arrays({"id": labels}).write(work / f"sorted/{shard:02}.tfrecord{suffix}")
    for shuffle in (True, 10_000):
        ranks = ranks_of(tfrtool.read(work / "sorted"), 2, 128, shuffle=shuffle)
        labels = [len(np.union1d(first["id"], second["id"])) for first, second in zip(*ranks, strict=True)]
        assert len(labels) == 781 and np.mean(labels) >= 85  # A true shuffle gives 92.
        assert np.mean(labels[:20]) >= 85 and np.mean(labels[-20:]) >= 85


def test_ranks_get_different_records_from_a_map_that_drops_some_at_random(data):
    generator = random.Random(0)
    dataset = data.map(lambda record: record if generator.random() < 0.5 else None).repeat()
    for shuffle in (0, True):
        given = ids_of(*ranks_of(dataset, 2, 10, shuffle=shuffle, batches=10))
        assert len(given) == len(set(given)) == 200


def test_a_machine_downloads_each_shard_once(web, work):
    shards = [framed({"id": number, "text": bytes(2000)} for number in range(at, 800, 8)) for at in range(8)]
    urls = [web.put(f"part{number}", shard) for number, shard in enumerate(shards)]
    loaders = ranks_of(tfrtool.read(urls), 4, 10, shuffle=True, cache=work / "cache")
    assert sorted(ids_of(*loaders)) == list(range(800))
    first_epoch = web.downloaded
    assert first_epoch < 1.1 * sum(map(len, shards))
    assert sorted(ids_of(*loaders)) == list(range(800))
    assert web.downloaded == first_epoch


@pytest.mark.parametrize(
    ("steps", "length"),
    [
        pytest.param(lambda data: tfrtool.mix([data.repeat(), data.repeat()]), 1, id="mix"),
        pytest.param(lambda data: data.pack({"id": 5}), 5, id="pack"),
    ],
)
def test_one_of_eight_ranks_works_on_only_its_share(data, steps, length):
    seen = []

    def note(values):
        seen.extend(values)
        return values

    spec = {"id": tfrtool.Feature("int64", [length])}
    loader = Loader(steps(data.map_feature("id", note)), 5, spec, shuffle=True, rank=3, world_size=8, batches=5)
    given = Counter(ids_of(loader))
    assert given <= Counter(seen) and len(seen) <= 2 * given.total()


def test_a_state_is_refused_once_a_vocabulary_has_changed(work, data):
    def loader(lines):
        path = work.put("vocabulary.txt", lines)
        looked_up = data.set("id", f'lookup(id % 3, "{path}")')
        return Loader(tfrtool.concat(looked_up, data), 3, SPEC)

    saved = loader("0\n1\n2\n")
    assert ids_of(islice(saved, 1)) == [0, 1, 2]
    state = json.loads(json.dumps(saved.state_dict()))
    loader("0\r\n1\r\n2").load_state_dict(state)
    with pytest.raises(UsageError, match="vocabulary"):
        loader("2\n1\n0\n").load_state_dict(state)


def test_windows_stay_within_episodes_whose_ids_repeat(work):
    episodes = tfrtool.read(work.write("episodes", [{"episode": 7, "id": [n, n + 1, n + 2]} for n in (0, 10, 20)]))
    windows = episodes.set("episode", "_record").explode("id").window(2, 1, by="episode", drop_remainder=True)
    given = [batch["id"].ravel().tolist() for batch in Loader(windows, 1, SPEC, shuffle=True)]
    assert sorted(given) == [[0, 1], [1, 2], [10, 11], [11, 12], [20, 21], [21, 22]]
