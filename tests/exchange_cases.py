"""A job for each stage that brings records together by key, to be compared between ways of running it."""

import random
import warnings
from pathlib import Path

from support import frame, framed

import tfrtool

FRACTIONS = {"train": 0.7, "val": 0.2, "test": 0.1}
MEASURES = {"count": True, "sum": "score", "max": "id", "median": ["score", "id"], "distinct": ["text", "tags"]}


def _text(seed):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(10**6)}" for _ in range(30))


def _record(number, rng):
    """Nine in ten records have the same `hot`. Some lack `user` or `label`, and the first hundred lack `one_hot`."""
    record = {
        "id": number,
        "hot": 0 if rng.random() < 0.9 else rng.randrange(1, 20),
        "user": f"u{rng.randrange(60)}" if rng.random() < 0.9 else None,
        "label": rng.randrange(4) if rng.random() < 0.9 else None,
        "score": rng.randrange(100) / 8,
        "tags": rng.sample(range(9), rng.randrange(1, 4)),
        "one_hot": rng.choice([[1, 0, 0], [0, 1, 0], [0, 0, 1]]) if number >= 100 else None,
        "text": _text(rng.randrange(150)) + rng.choice(["", " more"]),
    }
    return {name: value for name, value in record.items() if value is not None}


def write_inputs(folder):
    """Write three shards, a data set that overlaps with them, and a file with a record that can't be parsed."""
    rng = random.Random(0)
    records = [_record(number, rng) for number in range(300)]
    for shard in range(3):
        (folder / f"in-{shard}").write_bytes(framed(records[100 * shard : 100 * shard + 100]))
    (folder / "other").write_bytes(framed({"text": _text(seed)} for seed in range(120)))
    (folder / "bad").write_bytes(framed(records[:150]) + frame(b"\x0a\x05\x0a") + framed(records[150:]))


def _split(**how):
    return lambda data, out: data.split(out / "part", FRACTIONS, **how)


def _written(build):
    return lambda data, out: build(data, out).write(out / "records")


def _skipping(data, out):
    return tfrtool.read(out.parent / "bad", engine=data.plan.options.engine, skip_errors=True)


_BUILDERS = {
    "sort": lambda data, out: data.sort_by(["hot", "user"], descending=True),
    "group": lambda data, out: data.group_by("user").join(),
    "aggregate": lambda data, out: data.aggregate(["user", "label"], **MEASURES),
    "aggregate a common key": lambda data, out: data.aggregate("hot", count=True, mean="score"),
    "aggregate all": lambda data, out: data.aggregate(**MEASURES),
    "aggregate nothing": lambda data, out: data.where("id < 0").aggregate(count=True),
    "freq": lambda data, out: data.freq("text", min_count=2).sample(0.5),
    "sample": lambda data, out: data.sample_n(40),
    "sample most": lambda data, out: data.sample_n(290),
    "sample per key": lambda data, out: data.sample_n(5, per="hot"),
    "unique": lambda data, out: data.select("hot").unique(),
    "unique by key": lambda data, out: data.unique(["user", "hot"]),
    "dedup": lambda data, out: data.dedup("user"),
    "dedup near": lambda data, out: data.dedup("text", near=0.8, rejects=out / "rejects"),
    "dedup disjoint": lambda data, out: data.dedup("text", disjoint_from=out.parent / "other", ngram=8),
    "dedup past a bad record": lambda data, out: _skipping(data, out).dedup("user"),
}
CASES = {name: _written(build) for name, build in _BUILDERS.items()} | {
    "stratify": _split(stratify="hot"),
    "stratify lists": _split(stratify="tags"),
    "stratify keys": _split(stratify="tags", by="user"),
    "stratify one-hot keys": _split(stratify="one_hot", by="user"),
}


def outcome(case, folder, name, **options):
    """Run a case on the inputs in `folder`, into its subfolder `name`. Return the files' bytes, and the warnings."""
    (out := Path(folder) / name).mkdir()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tfrtool.DataWarning)
        CASES[case](tfrtool.read(out.parent / "in-*").options(**options), out)
    said = sorted(str(warning.message) for warning in caught if warning.category is tfrtool.DataWarning)
    return {path.name: path.read_bytes() for path in out.iterdir()}, said
