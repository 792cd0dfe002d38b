"""The loader's promises, on random plans, containers, numbers of ranks and resume points.

Each seed makes a dataset and, beside it, a model: the list of its records, worked out in plain Python. Set
LOADER_SEEDS=100:2000 to try other seeds.
"""

import json
import os
import random
import re
from collections import Counter
from importlib.util import find_spec
from itertools import chain, islice
from typing import NamedTuple

import pytest
from support import Workdir, frame, framed

import tfrtool
from tfrtool import Loader

pytestmark = pytest.mark.filterwarnings("ignore::tfrtool.DataWarning")

SEEDS = range(*map(int, os.environ.get("LOADER_SEEDS", "0:30").split(":")))
CONTAINERS = ["plain", "gzip", "remote", *(["array_record"] if find_spec("array_record") else [])]
SHARD_SIZES = [70, 0, 23, 90, 1, 56]
SMALL_LIMITS = {  # With these, little data fills several segments, windows and runs.
    "loader.counted.RUN_EXAMPLES": 50,
    "loader.selection.combining.LEAST_STRETCH": 64,
    "loader.selection.shuffling.WINDOW_BYTES": 4000,
    "loader.streams.packing.RECORDS_BETWEEN_MARKS": 4,
    "loader.streams.running.SEGMENT_RECORDS": 16,
    "stages.pack.OPEN_ROWS": 3,
}


def record_of(number):
    """Each id and each item is unique. None is 0, which is what pads a pack."""
    return {
        "id": [10 * number + 1],
        "key": [number * 7 % 150],
        "items": [10 * number + 1 + n for n in range(number % 4)],
    }


RECORDS = [record_of(number) for number in range(sum(SHARD_SIZES))]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    work, records = Workdir(tmp_path_factory.mktemp("shards")), iter(RECORDS)
    found = {name: [] for name in [*CONTAINERS, "damaged"]}
    for number, size in enumerate(SHARD_SIZES):
        shard = list(islice(records, size))
        found["plain"].append(work.write(f"plain{number}", shard))
        found["gzip"].append(work.write(f"gzip{number}.gz", shard, "gzip"))
        found["remote"].append((work / f"plain{number}").as_uri())
        bad_checksum = frame(b"damaged")[:-1] + b"?"
        found["damaged"].append(work.put(f"damaged{number}", framed(shard[:9]) + bad_checksum + framed(shard[9:])))
        if "array_record" in found:
            found["array_record"].append(work / f"{number}.array_record")
            tfrtool.read(found["plain"][-1]).write(found["array_record"][-1])
    return found


class Model(NamedTuple):
    """A dataset, and what an epoch of it holds. A free step is a random one that follows the loader's epoch."""

    dataset: tfrtool.Dataset
    records: list
    is_exact: bool = True  # If not, a free step chooses among the records.
    is_ordered: bool = True  # If not, a free step chooses their order.
    is_counted: bool = True  # A map hides the count.
    is_endless: bool = False

    @property
    def chooses_at_random(self):
        return any(word in self.dataset.plan.label for word in ("sample", "shuffle", "mix"))

    def then(self, dataset, records, **changes):
        return self._replace(dataset=dataset, records=records, **changes)

    def fixed(self):
        """A take or skip fixes the random steps before it to what they choose without a loader."""
        if self.is_exact and self.is_ordered:
            return self
        return self._replace(records=list(self.dataset), is_exact=True, is_ordered=True)


def copies(record):
    return [record] * (record["key"][0] % 3) or None


def where(model, rng):
    divisor = rng.randint(2, 5)
    return model.then(model.dataset.where(f"key % {divisor} > 0"), [r for r in model.records if r["key"][0] % divisor])


def sample(model, rng):
    return model.then(model.dataset.sample(0.8), model.records, is_exact=False)


def seeded_sample(model, rng):
    dataset = model.dataset.sample(0.8, seed=rng.randrange(9))
    if model.is_exact and model.is_ordered:
        return model.then(dataset, list(dataset))
    return model.then(dataset, model.records, is_exact=False)


def shuffle(model, rng):
    return model.then(model.dataset.shuffle(rng.choice([None, 20])), model.records, is_ordered=False)


def unique(model, rng):
    dataset = model.dataset.unique("key")
    if not (model.is_exact and model.is_ordered):
        return model.then(dataset, model.records, is_exact=False)
    firsts = {}
    for record in model.records:
        firsts.setdefault(record["key"][0], record)
    return model.then(dataset, list(firsts.values()))


def explode(model, rng):
    records = [record | {"id": [item], "items": [item]} for record in model.records for item in record["items"]]
    return model.then(model.dataset.explode("items").set("id", "items[0]"), records)


def take(model, rng):
    count, model = rng.randint(100, 250), model.fixed()
    return model.then(model.dataset.take(count), model.records[:count])


def skip(model, rng):
    count, model = rng.randint(1, 20), model.fixed()
    return model.then(model.dataset.skip(count), model.records[count:])


def repeat(model, rng):
    dataset = model.dataset.repeat(2)
    if model.chooses_at_random:  # Each round chooses anew.
        return model.then(dataset, everything(), is_exact=False)
    return model.then(dataset, model.records * 2)


def mapped(model, rng):
    records = [copy for record in model.records for copy in copies(record) or []]
    return model.then(model.dataset.map(copies), records, is_counted=False)


def everything():
    """Enough copies of every record and item for any plan."""
    return [record | {"id": [number]} for record in RECORDS for number in record["items"] or record["id"]] * 64


STEPS = [where, sample, seeded_sample, shuffle, unique, explode, take, skip, repeat, mapped]


def with_steps(model, rng, most):
    for step in rng.sample(STEPS, rng.randint(0, most)):
        model = step(model, rng)
    return model


def random_model(rng, inputs):
    skip_errors = rng.random() < 0.15

    def branch(most_steps):
        files = inputs[rng.choice([*CONTAINERS, *["damaged"] * 4 * skip_errors])]
        return with_steps(Model(tfrtool.read(files, skip_errors=skip_errors), RECORDS), rng, most_steps)

    shape = rng.choice(["single", "single", "single", "concat", "mix", "endless mix"])
    if shape == "single":
        model = branch(3)
    else:
        first, second = branch(2), branch(1)
        flags = [one and other for one, other in zip(first[2:5], second[2:5], strict=True)]
        model = Model(tfrtool.concat(first.dataset, second.dataset), first.records + second.records, *flags)
        if shape == "mix":
            model = model._replace(dataset=tfrtool.mix([first.dataset, second.dataset], [2, 1]), is_exact=False)
        if shape == "endless mix":
            dataset = tfrtool.mix([first.dataset.repeat(), second.dataset.repeat()], [1, 3])
            return model.then(dataset, everything(), is_exact=False, is_endless=True)
        model = with_steps(model, rng, 1)
    if rng.random() < 0.15:
        return model.then(model.dataset.repeat(), everything(), is_exact=False, is_endless=True)
    return model


class Job(NamedTuple):
    """A model with a loader's arguments. An example is a tuple: of one id, or of the ids in a pack."""

    model: Model
    is_packed: bool
    global_batch_size: int
    arguments: dict

    def ranks(self, world_size, epoch=None, **changes):
        dataset = self.model.dataset.select("id").pack({"id": 3}) if self.is_packed else self.model.dataset
        spec = {"id": tfrtool.Feature("int64", [3 if self.is_packed else 1])}
        arguments = self.arguments | changes | {"world_size": world_size}
        size = self.global_batch_size // world_size
        loaders = [Loader(dataset, size, spec, rank=rank, **arguments) for rank in range(world_size)]
        for loader in loaders if epoch is not None else ():
            loader.set_epoch(epoch)
        return loaders


def batches_of(loader):
    return [[tuple(row) for row in batch["id"].tolist()] for batch in loader]


def global_batches(loaders):
    """Each is sorted, since ranks may divide it in any way. Every rank must give as many batches."""
    ranks = [batches_of(loader) for loader in loaders]
    assert len({len(batches) for batches in ranks}) == 1
    return [sorted(chain(*batches)) for batches in zip(*ranks, strict=True)]


def ids_in(batches):
    return [number for batch in batches for example in batch for number in example if number]


@pytest.fixture(params=SEEDS)
def rng(request, monkeypatch):
    if request.param % 4:
        for name, limit in SMALL_LIMITS.items():
            monkeypatch.setattr(f"tfrtool.{name}", limit)
    return random.Random(request.param)


@pytest.fixture
def job(rng, inputs):
    model, is_packed = random_model(rng, inputs), rng.random() < 0.2
    model = model._replace(is_counted=model.is_counted and not is_packed)
    needs_batches = model.is_endless or not model.is_counted
    arguments = {
        "shuffle": rng.choice([0, True, True, 30]),
        "seed": rng.randrange(3),
        "drop_remainder": rng.random() < 0.5,
        "batches": rng.randint(3, 25) if needs_batches or rng.random() < 0.2 else None,
    }
    print(re.sub(r"read \S*/(\S+),.*? more", r"\1", model.dataset.plan.label), is_packed, arguments)  # For a failure.
    return Job(model, is_packed, rng.choice([8, 24]), arguments)


def check_what_an_epoch_holds(job):
    """The epoch changes the order, and never what the dataset holds. Shuffling reaches the source."""
    model, expected = job.model, [record["id"][0] for record in job.model.records]
    changes = {"drop_remainder": False} | ({} if model.is_endless else {"batches": None})
    first, second = (ids_in(batches_of(*job.ranks(1, epoch, **changes))) for epoch in (0, 3))
    for given in (first, second):
        assert given and Counter(given) <= Counter(expected)
        assert len(given) == len(expected) or not model.is_exact
    if job.arguments["shuffle"]:
        assert first != second
        late = set(expected) - set(expected[: len(expected) // 2])
        if model.is_exact and len(late) > len(expected) / 3:
            assert late & {*first[:24], *second[:24]}
    elif model.is_exact and model.is_ordered:
        assert first == second == expected


def check_lengths(job, loaders, batches):
    """`len` is exact, and all batches are full but the last of a pass that keeps its remainder."""
    assert {len(loader) for loader in loaders} == {len(batches)}
    size, arguments = job.global_batch_size, job.arguments
    if arguments["batches"]:
        assert len(batches) == arguments["batches"]
    elif job.model.is_exact:
        count = len(job.model.records)
        assert len(ids_in(batches)) == (count - count % size if arguments["drop_remainder"] else count)
        assert Counter(ids_in(batches)) <= Counter(record["id"][0] for record in job.model.records)
    if arguments["drop_remainder"] or not arguments["batches"]:
        assert all(len(batch) == size for batch in batches[: None if arguments["drop_remainder"] else -1])


@pytest.mark.slow_after(3)
def test_promises(job, rng):
    check_what_an_epoch_holds(job)
    sizes = [1, 2, 4, 8, *([3, 6] if job.model.is_counted and job.global_batch_size == 24 else [])]
    (before, after), epoch = rng.sample(sizes, 2), rng.randrange(3)

    expected = global_batches(job.ranks(before, epoch))
    assert global_batches(job.ranks(after, epoch)) == expected
    check_lengths(job, job.ranks(after, epoch), expected)
    assert set(ids_in(expected)) <= {record["id"][0] for record in job.model.records}

    # Stop, resume on other ranks, and stop and resume once more.
    first_stop, second_stop = sorted(rng.choices(range(len(expected)), k=2))
    loaders, given = job.ranks(before, epoch), []
    for stop, world_size in ((first_stop, after), (second_stop, rng.choice(sizes))):
        if stop > len(given):
            given += global_batches([islice(loader, stop - len(given)) for loader in loaders])
        states = json.loads(json.dumps([loader.state_dict() for loader in loaders]))
        loaders, state = job.ranks(world_size), rng.choice([states, rng.choice(states)])
        for loader in loaders:
            loader.load_state_dict(state)
    assert given + global_batches(loaders) == expected
