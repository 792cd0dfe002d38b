"""The loader on plans with `map` or `pack`. Expected records come from plain Python or from the plain dataset."""

import json
import pickle
import random
from collections import Counter
from itertools import islice, product

import numpy as np
import pytest

import tfrtool
from tfrtool import DataError, Feature, Loader, UsageError

pytestmark = pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")

IDS = {"id": "int64"}
LENGTH = 16
PACKED = {"t": Feature("int64", [LENGTH])}


def write(folder, name, ids):
    """Each record's tokens are its own: 100 times its ID, plus 1, 2..."""
    rng, path = random.Random(0), folder / f"{name}.tfrecord"
    with tfrtool.Writer(path) as writer:
        for id_ in ids:
            writer.write({"id": id_, "t": [100 * id_ + at + 1 for at in range(rng.randint(1, 12))]})
    return tfrtool.read(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("streams")


@pytest.fixture(scope="module")
def a(folder):
    return write(folder, "a", range(400))


@pytest.fixture(scope="module")
def b(folder):
    return write(folder, "b", range(1000, 1150))


@pytest.fixture(scope="module")
def large(folder):
    return write(folder, "large", range(30_000))


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr("tfrtool.loader.streams.running.SEGMENT_RECORDS", 16)
    monkeypatch.setattr("tfrtool.stages.pack.OPEN_ROWS", 3)


def same(record):
    return record


def even(record):
    return record if record["id"][0] % 2 == 0 else None


def copies(record):
    return [{**record, "id": [10 * record["id"][0] + n]} for n in range(record["id"][0] % 4)]


def pack(data, **options):
    return data.select("t").pack({"t": LENGTH}, **options)


PLANS = {
    "map": (IDS, lambda a, b: a.map(even)),
    "several": (IDS, lambda a, b: a.where("id > 9").map(copies).where("id % 3 > 0").set("id", "id + 1").map(same)),
    "explode": ({"t": "int64"}, lambda a, b: a.map(even).explode("t")),
    "sample": (IDS, lambda a, b: a.map(copies).sample(0.5, seed=3)),
    "repeat": (IDS, lambda a, b: b.map(even).repeat(3)),
    "concat": (IDS, lambda a, b: tfrtool.concat([a.map(even), b]).map(same)),
    "pack": (PACKED, lambda a, b: pack(a)),
    "split": (PACKED, lambda a, b: pack(a.map(even), split=True).map(same)),
    "mix of packs": (PACKED, lambda a, b: tfrtool.mix([pack(a), pack(b).repeat()], [2, 1])),
    "pack of a mix": (PACKED, lambda a, b: pack(tfrtool.mix([a.repeat(), b.repeat()], [2, 1]).map(same))),
    "endless": (IDS, lambda a, b: b.repeat().map(even)),
    "endless window": (IDS, lambda a, b: b.map(same).repeat().window(2).unbatch()),
}
FINITE = ["map", "several", "explode", "sample", "repeat", "concat", "pack", "split"]
SHUFFLED = [name for name in PLANS if name != "endless window"]


def rows(batch):
    (values,) = batch.values()
    return [tuple(row) for row in values.reshape(len(values), -1).tolist()]


def ranks_of(data, spec, world_size, **options):
    return [Loader(data, 24 // world_size, spec, rank=r, world_size=world_size, **options) for r in range(world_size)]


def global_batches(loaders, count=None):
    return [sorted(row for batch in step for row in rows(batch)) for step in islice(zip(*loaders, strict=True), count)]


def ids_of(loader):
    return [id_ for batch in loader for id_ in batch["id"].tolist()]


@pytest.mark.parametrize("name, shuffle", [*product(PLANS, [0]), *product(SHUFFLED, [100])])
@pytest.mark.slow_after(2)
def test_any_ranks_give_the_same_batches_and_resume_each_other(a, b, short_segments, name, shuffle):
    spec, make = PLANS[name]
    data, options = make(a, b), {"shuffle": shuffle, "batches": 12, "seed": 5}
    expected = global_batches(ranks_of(data, spec, 1, **options))
    assert [len(batch) for batch in expected] == [24] * 12
    for before, stop, after, kept in [(8, 5, 2, slice(None)), (2, 9, 4, slice(1, 2))]:
        loaders = ranks_of(data, spec, before, **options)
        assert global_batches(loaders, stop) == expected[:stop]
        states = json.loads(json.dumps([loader.state_dict() for loader in loaders]))[kept]
        for loader in (resumed := ranks_of(data, spec, after, **options)):
            loader.load_state_dict(states if len(states) > 1 else states[0])
        assert global_batches(resumed) == expected[stop:]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", ["map", "split"])
@pytest.mark.slow_after(1)
def test_ranks_that_evaluate_get_equal_numbers_of_batches(a, name, shuffle):
    spec, make = PLANS[name]
    data, options = make(a.take(299), None), {"shuffle": shuffle, "drop_remainder": False}

    def steps(loaders):
        parts = zip(*loaders, strict=True)
        return [
            sorted(row for batch in step for (values,) in [batch.values()] for row in values.tolist()) for step in parts
        ]

    expected = steps(ranks_of(data, spec, 1, **options))
    if not shuffle:
        assert expected == steps([data.batch(24).numpy(spec)])
    assert steps(ranks_of(data, spec, 3, **options)) == expected
    stopped = ranks_of(data, spec, 4, **options)[3]
    next(iter(stopped))
    for loader in (resumed := ranks_of(data, spec, 2, **options)):
        loader.load_state_dict(stopped.state_dict())
    assert steps(resumed) == expected[1:]


@pytest.mark.parametrize("steps", [lambda data: data, lambda data: data.map(same)])
def test_one_long_text_is_split_among_all_ranks(steps):
    data = pack(steps(tfrtool.from_iterable([{"t": list(range(240 * LENGTH))}])), split=True)
    batches = global_batches(ranks_of(data, PACKED, 2, shuffle=True, batches=10))
    assert sorted(token for batch in batches for row in batch for token in row) == list(range(240 * LENGTH))
    assert batches[0][-1][0] > 120 * LENGTH


def test_one_text_that_is_repeated_before_it_is_split_is_refused(a):
    with pytest.raises(UsageError, match=r"put repeat\(\) after pack"):
        next(iter(Loader(pack(a.take(1).repeat(), split=True), 8, PACKED, shuffle=True)))


def test_repeated_data_that_shuffling_cannot_reach_is_refused(a):
    for data in a.repeat().window(2), a.repeat().map(same).skip(1), tfrtool.zip([a.repeat(), a.select("id").repeat()]):
        with pytest.raises(UsageError, match=r"put repeat\(\) last"):
            Loader(data, 4, IDS, shuffle=True, batches=5)
    assert next(iter(Loader(a.window(2).repeat(), 50, IDS, shuffle=True)))["id"].max() > 300


@pytest.mark.filterwarnings("error::tfrtool.DataWarning")
def test_packing_gives_no_warning_in_a_training_loop(a):
    for data in pack(a), pack(a).take(20):
        assert len(list(Loader(data, 4, PACKED, shuffle=True, batches=3))) == 3


@pytest.mark.parametrize("name", FINITE)
@pytest.mark.slow_after(2)
def test_one_rank_gets_every_output_once(a, b, short_segments, name):
    spec, make = PLANS[name]
    data, (key,) = make(a, b), spec
    loader = Loader(data, 7, spec, shuffle=True, drop_remainder=False)
    found = [row for batch in islice(loader, 9) for row in rows(batch)]
    resumed = Loader(data, 7, spec, shuffle=True, drop_remainder=False)
    resumed.load_state_dict(loader.state_dict())
    found += [row for batch in resumed for row in rows(batch)]
    values, expected = [value for row in found for value in row], [value for r in data for value in r[key]]
    assert values != expected
    assert sorted(filter(None, values)) == sorted(filter(None, expected))


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.slow_after(4)
def test_one_rank_that_does_not_shuffle_keeps_the_order_of_the_dataset(a, b, name):
    spec, make = PLANS[name]
    data, (key,) = make(a, b), spec
    found = [row for batch in islice(Loader(data, 10, spec), 30) for row in rows(batch)]
    assert found == [tuple(record[key]) for record in islice(data, 300)]


@pytest.mark.slow
def test_a_rank_maps_only_its_share_and_resuming_maps_little_again(large):
    seen = []

    def noting(record):
        seen.append(record["id"][0])
        return record

    def loader(rank, world_size):
        return Loader(large.map(noting), 1000 // world_size, IDS, True, rank=rank, world_size=world_size, batches=28)

    loaders, by_rank = [loader(rank, 4) for rank in range(4)], []
    for one in loaders:
        list(islice(one, 27))
        by_rank.append(set(seen))
        seen.clear()
    assert sum(map(len, by_rank)) == len(set().union(*by_rank))
    resumed = loader(0, 1)
    resumed.load_state_dict([one.state_dict() for one in loaders])
    assert len(ids_of(resumed)) == 1000
    assert len(seen) < 6000


def test_a_function_that_drops_at_random_gives_no_record_to_two_ranks(a):
    data = a.map(lambda record: record if random.random() < 0.8 else None).repeat()
    ids = [id_ for loader in ranks_of(data, IDS, 2, shuffle=True, batches=8) for id_ in ids_of(loader)]
    assert len(set(ids)) == len(ids) == 192


@pytest.mark.slow
def test_in_stored_order_a_regular_filter_leaves_no_stream_empty(large):
    ids = [id_ for loader in ranks_of(large.map(even), IDS, 2, batches=500) for id_ in ids_of(loader)]
    assert len(set(ids)) == len(ids) == 12_000


def test_in_stored_order_a_map_of_one_result_keeps_the_order(a):
    assert ids_of(Loader(a.map(same), 12, IDS, batches=30)) == list(range(360))


def test_the_results_of_one_record_are_mixed_with_others(a):
    loader = Loader(a.map(lambda record: [record] * 50), 64, IDS, shuffle=True)
    assert min(len(set(batch["id"].tolist())) for batch in islice(loader, 20)) > 45


def test_a_shuffled_concat_mixes_its_inputs(a, b):
    ids = ids_of(islice(Loader(tfrtool.concat([a.map(same), b.map(same)]), 50, IDS, shuffle=True), 4))
    assert 30 < sum(id_ >= 1000 for id_ in ids) < 80


def test_a_shuffled_concat_spreads_each_input_over_the_whole_epoch(a, b):
    data = tfrtool.concat([a.map(even), b.map(lambda record: [record] * 6)])  # 200 records and 900.
    ids = ids_of(Loader(data, 50, IDS, shuffle=True))
    assert 70 < sum(id_ < 1000 for id_ in ids[550:]) < 130


def test_free_random_steps_follow_the_epoch_and_seeded_ones_do_not(a):
    def held(data, epoch):
        loader = Loader(data, 10, IDS, shuffle=True, drop_remainder=False)
        loader.set_epoch(epoch)
        return set(ids_of(loader))

    free, seeded = a.map(same).sample(0.5), a.map(same).sample(0.5, seed=1)
    assert held(free, 0) != held(free, 1)
    assert held(seeded, 0) == held(seeded, 1) == {record["id"][0] for record in seeded}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("endless", [False, True])
@pytest.mark.slow_after(1)
def test_fewer_records_than_streams_never_run_out(a, shuffle, endless):
    data = (a.take(3).repeat() if endless else a.take(3)).map(even)
    for loader in ranks_of(data, IDS, 8, shuffle=shuffle, batches=10):
        counts = Counter(ids_of(loader))
        assert counts.keys() == {0, 2} and counts.total() == 30


@pytest.mark.parametrize(
    "make",
    [
        lambda a: a.map(lambda record: None),
        lambda a: a.map(lambda record: None).repeat(),
        lambda a: a.repeat().map(lambda record: None),
        lambda a: pack(a.where("id < 0")),
    ],
)
@pytest.mark.slow_after(1)
def test_a_plan_that_gives_nothing_is_an_error(a, make):
    with pytest.raises(UsageError, match="no records"):
        list(Loader(make(a), 4, IDS, shuffle=True, batches=3))


def test_the_number_of_ranks_must_divide_the_streams(a):
    with pytest.raises(UsageError, match="3 does not divide 8"):
        Loader(a.map(same), 4, IDS, rank=0, world_size=3, batches=2, streams=8)
    assert global_batches(ranks_of(a.map(same), IDS, 3, shuffle=True, batches=5)) == global_batches(
        ranks_of(a.map(same), IDS, 2, shuffle=True, batches=5, streams=24)
    )


def test_a_failing_function_names_its_record_or_skips_it(folder, a, b):
    def failing(record):
        return record if record["id"][0] != 1007 else 1 / 0

    with pytest.raises(DataError, match=r"b\.tfrecord.*record 7"):
        list(Loader(tfrtool.concat([a.map(same), b]).map(failing), 10, IDS, shuffle=True))
    data = tfrtool.read(folder / "b.tfrecord", skip_errors=True).map(failing)
    ids = ids_of(Loader(data, 10, IDS, shuffle=True, drop_remainder=False))
    assert sorted(ids) == [id_ for id_ in range(1000, 1150) if id_ != 1007]


def test_rows_are_about_as_full_as_those_of_the_dataset(large):
    batches = Loader(pack(large), 100, PACKED, shuffle=True, drop_remainder=False)
    assert sum(len(batch["t"]) for batch in batches) < 1.01 * pack(large).count()


def test_evaluation_gets_the_very_rows_of_the_dataset(large):
    data = pack(large.take(5000))
    assert [row for batch in Loader(data, 100, PACKED) for row in rows(batch)] == [tuple(r["t"]) for r in data]


def test_resuming_repeats_nothing_if_a_function_drops_at_random(a, b):
    def some(record):
        return record if random.random() < 0.7 else None

    data = tfrtool.mix([a.map(some).where("id > 5"), b.map(some)], [3, 1])
    before, after = (ranks_of(data, IDS, world_size, shuffle=True, batches=4) for world_size in (2, 4))
    found = global_batches(before, 2)
    for loader in after:
        loader.load_state_dict([one.state_dict() for one in before])
    assert len({row for batch in found + global_batches(after) for row in batch}) == 96


def test_a_result_that_fits_no_earlier_one_changes_only_its_own_batch(large):
    def to_array(record):
        shape = (3, 2) if record["id"] == 2500 else (2, 3)
        return {"x": np.full(shape, record["id"], np.int32)}

    batches = [batch["x"] for batch in Loader(large.take(3000).map(to_array, typed=True), 100)]
    odd = batches.pop(25)
    assert {(batch.shape, batch.dtype.name) for batch in batches} == {((100, 2, 3), "int32")}
    values, offsets = odd
    assert values.tolist() == [id_ for id_ in range(2500, 2600) for _ in range(6)]
    assert set(np.diff(offsets)) == {6}


def test_a_loader_with_a_lambda_can_be_pickled(a):
    loader = Loader(a.map(lambda record: record), 10, IDS, shuffle=True, batches=3)
    assert ids_of(pickle.loads(pickle.dumps(loader))) == ids_of(loader)
