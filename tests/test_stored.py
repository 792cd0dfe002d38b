"""What users stored with any release opens whole. If one of these tests fails, fix the code, not the stored file.

Each folder in testdata/stored was written by the release that it is named after. The expected records are those that
the release was given, as JSON.
"""

import json
import os
import shutil
from itertools import chain, zip_longest

import pytest
from support import TESTDATA, Workdir, ids, needs_module

import tfrtool

pytestmark = pytest.mark.filterwarnings("ignore:resuming runs epoch 1 again")

STORED = TESTDATA / "stored"
TEST_USERS = {b"u0", b"u6", b"u7", b"u9"}  # Those whom `split --by user` put in the part `test`.


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def with_bytes(value):
    """Turn the texts in a JSON value into bytes, which is how records hold them."""
    if isinstance(value, dict):
        return {name: with_bytes(item) for name, item in value.items()}
    if isinstance(value, list):
        return [with_bytes(item) for item in value]
    return value.encode() if isinstance(value, str) else value


def releases_with(name):
    """Run a test on each release that stored this file."""
    releases = sorted(folder.name for folder in STORED.iterdir() if (folder / name).exists())
    assert releases, f"no release stored {name}"
    return pytest.mark.parametrize("work", releases, indirect=True)


every_release = releases_with("reviews.tfrecord")


@pytest.fixture
def work(request, tmp_path, monkeypatch):
    """A copy of a release's folder, as the working folder. Git keeps no times, so the index is made the newer file."""
    folder = shutil.copytree(STORED / request.param, tmp_path / "stored")
    os.utime(folder / "reviews.tfrecord", (1e9, 1e9))
    monkeypatch.chdir(folder)
    return Workdir(folder)


@pytest.fixture
def reviews(work):
    return with_bytes(json_lines(work / "reviews.jsonl"))


def in_shard_order(reviews):
    """The records were dealt to three shards in turn."""
    return reviews[0::3] + reviews[1::3] + reviews[2::3]


def part_of(reviews, part):
    return [review for review in reviews if (review["user"][0] in TEST_USERS) == (part == "test")]


@every_release
def test_records(work, reviews):
    for name in ("reviews.tfrecord", "gzip.tfrecord.gz", "zlib.tfrecord.zz"):
        assert list(tfrtool.read(name)) == reviews
        assert tfrtool.verify(name, parse=True, strict=True, expect_records=60).ok
        assert work.lines("cat", name) == json_lines(work / "reviews.jsonl")


@every_release
def test_shards(work, reviews):
    for name in ("shards", "shards/reviews-*", "shards/reviews@3.tfrecord"):
        assert list(tfrtool.read(name)) == in_shard_order(reviews)
        assert tfrtool.verify(name, parse=True, strict=True, expect_records=60).ok


@every_release
def test_sequences(work):
    visits = json_lines(work / "visits.jsonl")
    assert work.lines("cat visits.tfrecord") == visits
    assert list(tfrtool.read("visits.tfrecord")) == with_bytes(visits)


@needs_module("array_record")
@releases_with("reviews.array_record")
def test_array_record(work, reviews):
    assert work.lines("cat reviews.array_record") == json_lines(work / "reviews.jsonl")
    assert list(tfrtool.read("reviews.array_record").pick(59, 7)) == [reviews[59], reviews[7]]


@every_release
def test_digests(work):
    for stored in json_lines(work / "digests.jsonl"):
        assert tfrtool.digest(stored["input"]) == stored["ordered"]
        assert work.run("digest --ignore-order", stored["input"]).out.strip() == stored["unordered"]


@every_release
@pytest.mark.filterwarnings("error::tfrtool.DataWarning")
def test_an_index(work, reviews):
    assert list(tfrtool.read("reviews.tfrecord").pick(*range(59, -1, -1))) == reviews[::-1]
    assert tfrtool.open("reviews.tfrecord", spec={"id": "int64"})[41]["id"] == 41
    # `ls` reads no records, so only the index can give it the count.
    assert work.lines("ls reviews.tfrecord --json")[0]["datasets"][0]["records"] == 60


@every_release
def test_an_index_that_a_checkout_made_older_than_its_file(work):
    os.utime(work / "reviews.tfrecord.idx", (0, 0))
    assert ids(work.lines("cat reviews.tfrecord --records 41,-1")) == [41, 59]


@every_release
def test_a_manifest_of_shards(work, reviews):
    assert list(tfrtool.read("manifests/shards.json")) == in_shard_order(reviews)
    assert work.run("verify manifests/shards.json --strict").out.startswith("ok: 60 records in 3 files")
    work.write("shards/reviews-00001-of-00003.tfrecord", [{"id": 0}])
    assert not tfrtool.verify("manifests/shards.json").ok


@every_release
def test_a_manifest_of_a_split(work, reviews):
    for part in ("train", "test"):
        assert list(tfrtool.read(f"manifests/split.json:{part}")) == part_of(reviews, part)
    assert work.run("verify manifests/split.json --strict").out.startswith("ok: 60 records in 2 files")


@releases_with("tfds")  # Manifests have had paths relative to themselves for as long as there have been TFDS folders.
def test_a_manifest_from_another_folder(work, reviews, monkeypatch):
    monkeypatch.chdir(work / "..")
    assert list(tfrtool.read("stored/manifests/shards.json")) == in_shard_order(reviews)


@every_release
@pytest.mark.parametrize("schema", ["schemas/reviews.json", "schemas/reviews.pbtxt"])
def test_a_schema_checks_every_feature(work, reviews, schema):
    work.run("verify reviews.tfrecord --strict --schema", schema)
    for name, values in reviews[1].items():
        other_kind = [1] if isinstance(values[0], bytes) else [b"text"]
        work.write("changed", [review | {name: other_kind} for review in reviews])
        assert not tfrtool.verify("changed", schema=schema).ok


@every_release
def test_a_schema_as_a_spec(work, reviews):
    (batch,) = tfrtool.read("reviews.tfrecord").batch(60).numpy("schemas/reviews.json")
    assert batch.keys() == reviews[1].keys()
    assert batch["score"].tolist() == [review["score"][0] for review in reviews]


@every_release
def test_a_schema_of_sequences(work):
    assert tfrtool.verify("visits.tfrecord", schema="schemas/visits.json", strict=True).ok
    tfrtool.read("visits.tfrecord").drop("seconds").write("changed")
    assert not tfrtool.verify("changed", schema="schemas/visits.json").ok


@releases_with("schemas/bounds.json")
def test_a_schema_with_bounds(work, reviews):
    assert tfrtool.verify("reviews.tfrecord", schema="schemas/bounds.json", strict=True).ok
    for change in ({"label": 2}, {"score": 1.5}, {"score": float("nan")}, {"tokens": [-1]}, {"note": None}):
        work.write("changed", [review | change for review in reviews])
        assert not tfrtool.verify("changed", schema="schemas/bounds.json").ok, change


def assert_has_the_stored_types(dataset):
    types = dataset.types()
    assert {name: (found.dtype, found.shape) for name, found in types.items()} == {
        "id": ("int32", ()),
        "label": ("int64", ()),
        "score": ("float32", ()),
        "text": ("text", ()),
        "tokens": ("uint8", (None,)),
        "user": ("text", ()),
    }
    assert types["label"].classes == ("bad", "good")
    assert ids(dataset.where('label == "good"')) == [number for number in ids(dataset) if number % 3 == 0]


@releases_with("schemas/typed.json")
def test_a_schema_with_types(work):
    assert_has_the_stored_types(tfrtool.read("reviews.tfrecord", schema="schemas/typed.json"))


@releases_with("typed")
def test_a_file_of_types(work):
    assert_has_the_stored_types(tfrtool.read("typed/reviews.tfrecord"))


@releases_with("slices.json")
def test_a_baseline_with_slices(work, reviews):
    options = "--against slices.json --slice-by label"
    work.run(f"verify reviews.tfrecord {options} --max-drift 0.01")
    work.write("changed", [review for review in reviews if review["label"] == [0]])
    assert not tfrtool.verify("changed", against="slices.json", slice_by="label").ok


@releases_with("tfds")
def test_a_tfds_folder(work, reviews):
    for review in reviews:
        review.pop("note", None)
    for part in ("train", "test"):
        dataset = tfrtool.read(f"tfds/1.0.0:{part}")
        assert list(dataset) == part_of(reviews, part)
        assert_has_the_stored_types(dataset)
    assert work.run("verify tfds --parse --strict").out.startswith("ok: 60 records in 2 files")


@releases_with("baseline.json")
def test_a_baseline(work, reviews):
    work.run("verify reviews.tfrecord --against baseline.json --max-drift 0.01 --max-count-change 0")
    (same,) = work.lines("stats reviews.tfrecord --against baseline.json --json")
    assert same["drift"] == dict.fromkeys(["label", "note", "score", "text", "tokens", "user"], 0)

    # A third of the labels were 1, and half of the texts were "kettle".
    work.write("changed", [review | {"label": 1, "text": "kettle"} for review in reviews])
    (changed,) = work.lines("stats changed --against baseline.json --json")
    assert changed["drift"] == pytest.approx(same["drift"] | {"label": 2 / 3, "text": 1 / 2}, abs=0.001)
    work.run("verify changed --against baseline.json --max-drift 0.1", code=1)


@releases_with("vocabulary.txt")
def test_a_vocabulary(work, reviews):
    numbers = {b"kettle": 0, "café".encode(): 1, b"bicycle bell": 2}
    found = work.lines("cat reviews.tfrecord --set", 'word = lookup(text, "vocabulary.txt")')
    assert [record["word"] for record in found] == [[numbers[review["text"][0]]] for review in reviews]


def stored_loaders(pattern="*loaders.jsonl", is_wanted=lambda stored: True):
    """Run a test on each loader whose ranks' states a release stored."""
    cases = []
    for path in sorted(STORED.glob(f"*/{pattern}")):
        for stored in filter(is_wanted, json_lines(path)):
            marks = [needs_module("array_record")] if stored["input"] == "reviews.array_record" else []
            cases.append(pytest.param(path.parent.name, stored, id=f"{path.parent.name}-{stored['name']}", marks=marks))
    return pytest.mark.parametrize(("work", "stored"), cases, indirect=["work"])


def named(name):
    return stored_loaders(is_wanted=lambda stored: stored["name"] == name)


def loader_of(stored, state=None, **arguments):
    dataset = tfrtool.read(stored["input"])
    for method, *values in stored["steps"]:
        dataset = getattr(dataset, method)(*values)
    arguments = stored["arguments"] | arguments
    if arguments.get("world_size", 1) > 1 and not arguments.get("shuffle"):
        arguments.setdefault("drop_remainder", True)  # That was the default in 0.2.0, and such ranks must say it.
    loader = tfrtool.Loader(dataset, **arguments)
    if state:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def batches_of(loader):
    return [batch["id"].tolist() for batch in loader]


def global_batches(ranks):
    """The examples of each step. Their order within a step depends on the number of ranks."""
    return [sorted(chain(*batches)) for batches in zip_longest(*ranks, fillvalue=[])]


@stored_loaders()
@pytest.mark.slow_after(24)
def test_a_loader_finishes_its_epoch_with_the_batches_that_remained(work, stored):
    for rank, saved in enumerate(stored["ranks"]):
        for state in (saved["state"], stored["ranks"][0]["state"]):  # Rank 0's state serves every rank.
            loader = loader_of(stored, state, rank=rank)
            assert loader.epoch == 1
            assert batches_of(loader) == saved["remaining"]


@stored_loaders()
@pytest.mark.slow_after(6)
def test_a_loader_is_saved_again_before_that_epoch_ends(work, stored):
    rank, saved = len(stored["ranks"]) - 1, stored["ranks"][-1]
    state = loader_of(stored, saved["state"], rank=rank).state_dict()
    given = saved["remaining"][:-1][:2]
    for expected in given:
        loader = loader_of(stored, state, rank=rank)
        assert next(iter(loader))["id"].tolist() == expected
        state = loader.state_dict()
    assert batches_of(loader_of(stored, state, rank=rank)) == saved["remaining"][len(given) :]


@stored_loaders()
@pytest.mark.slow_after(6)
def test_a_loader_finishes_its_epoch_on_another_number_of_ranks(work, stored):
    size = stored["arguments"]["batch_size"] * len(stored["ranks"])
    expected = global_batches(saved["remaining"] for saved in stored["ranks"])
    for ranks in (1, 7 if size == 14 else 4):
        shape = {"world_size": ranks, "batch_size": size // ranks}
        loaders = [loader_of(stored, stored["ranks"][-1]["state"], rank=rank, **shape) for rank in range(ranks)]
        assert global_batches(map(batches_of, loaders)) == expected


@named("two ranks, shuffled")
def test_the_epoch_after_a_stored_state_is_like_that_of_a_new_loader(work, stored):
    resumed, new = loader_of(stored, stored["ranks"][1]["state"], rank=1), loader_of(stored, rank=1)
    resumed.set_epoch(1)
    assert batches_of(resumed) == stored["ranks"][1]["remaining"]
    new.set_epoch(2)
    assert resumed.epoch == 2
    assert batches_of(resumed) == batches_of(new)


@stored_loaders(
    is_wanted=lambda stored: stored["name"] == "two ranks, shuffled" and "mark" in stored["ranks"][0]["state"]
)
def test_a_stored_state_is_refused_by_another_loader(work, stored):
    """This is for the states of 0.2.0, which have a `mark`. tests/loader does the same for later ones."""
    state = stored["ranks"][0]["state"]
    for change, message in [
        ({"seed": 8}, "seed=7, and now it is 8"),
        ({"shuffle": 0}, "shuffle=8, and now it is 0"),
        ({"batch_size": 2}, "batch_size=4, and now it is 2"),
        ({"world_size": 4}, "their product must stay the same"),
        ({"drop_remainder": False}, "drop_remainder=True, and now it is False"),
    ]:
        with pytest.raises(tfrtool.UsageError, match=message):
            batches_of(loader_of(stored, state, rank=0, **change))
    with pytest.raises(tfrtool.UsageError, match="other input files"):
        loader_of(stored | {"input": "reviews.tfrecord"}, state, rank=0)
    for damage in ({"batch": -1}, {"mark": [0]}, {"epoch": None}, {"world_size": 0}):
        with pytest.raises(tfrtool.UsageError, match="not a state"):
            loader_of(stored, state | damage, rank=0)


@needs_module("torchdata")
@pytest.mark.xdist_group("torch")
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated")
@stored_loaders("workers.jsonl")
def test_the_workers_of_a_stateful_data_loader_finish_their_epoch(work, stored):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def resumed(state, **arguments):
        workers = StatefulDataLoader(loader_of(stored, **arguments).torch(), batch_size=None, num_workers=2)
        workers.load_state_dict(state)
        return workers

    first, second = stored["ranks"]
    workers = resumed(first["state"], rank=1)
    assert next(iter(workers))["id"].tolist() == second["remaining"][0]
    workers = resumed(workers.state_dict(), rank=1)
    assert batches_of(workers) == second["remaining"][1:]
    new = loader_of(stored, rank=1)
    new.set_epoch(2)
    assert batches_of(workers) == batches_of(new)
    expected = global_batches([first["remaining"], second["remaining"]])
    assert global_batches([batches_of(resumed(second["state"], rank=0, world_size=1, batch_size=8))]) == expected


@needs_module("torch")
@pytest.mark.xdist_group("torch")
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@named("exploded gzip")
def test_workers_divide_the_batches_that_remained(work, stored):
    from torch.utils.data import DataLoader

    loader = loader_of(stored, stored["ranks"][1]["state"], rank=1)
    assert batches_of(DataLoader(loader.torch(), batch_size=None, num_workers=2)) == stored["ranks"][1]["remaining"]
    assert loader.epoch == 2
