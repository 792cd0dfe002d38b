"""Has a release of tfrtool write one of each kind of file that users keep, in a folder named after its version.

Run it once for each release, with that release on Python's path, and commit the new folder:

    git archive --prefix=build/release/ COMMIT | tar -x
    PYTHONPATH=build/release TFRTOOL_KERNEL=python .venv-test/bin/python testdata/stored/make.py

`tests/test_stored.py` finds the folder by itself. A folder is never changed afterwards. If a later release spells a
command differently, change the command here. All records are made up.
"""

import json
import os
import shlex
import subprocess
import sys
from itertools import islice
from pathlib import Path

from packaging.version import Version

import tfrtool

VERSION = Version(tfrtool.__version__)
FOLDER = Path(__file__).resolve().parent / tfrtool.__version__

# The commands that write files, by the first release that had them.
FILES = {
    Version("0.1.0"): [
        "from-json reviews.jsonl -o reviews.tfrecord",
        "cat reviews.tfrecord -o gzip.tfrecord.gz",
        "cat reviews.tfrecord -o zlib.tfrecord.zz",
        "cat reviews.tfrecord --shards 3 -o shards/reviews.tfrecord --manifest manifests/shards.json",
        "split reviews.tfrecord --fractions train=0.7,test=0.3 --by user -o split/r.gz --manifest manifests/split.json",
        "from-json visits.jsonl -o visits.tfrecord",
        "index reviews.tfrecord",
        "schema reviews.tfrecord -o schemas/reviews.json",
        "schema reviews.tfrecord -o schemas/reviews.pbtxt",
        "schema visits.tfrecord -o schemas/visits.json",
    ],
    Version("0.2.0"): [
        "cat reviews.tfrecord -o reviews.array_record",
        "schema reviews.tfrecord --bounds -o schemas/bounds.json",
        "stats reviews.tfrecord -o baseline.json",
        "freq reviews.tfrecord --by text -o vocabulary.txt",
        "to-tfds train=split/r-train.gz test=split/r-test.gz --drop note --schema types.json -o tfds/1.0.0",
        "schema tfds/1.0.0:train --typed -o schemas/typed.json",
    ],
    Version("0.3.0"): [
        "cat reviews.tfrecord --drop note --schema types.json -o typed/reviews.tfrecord",
        "stats reviews.tfrecord --slice-by label -o slices.json",
    ],
}
TYPES = {
    "id": {"dtype": "int32", "shape": []},
    "label": {"dtype": "int64", "shape": [], "classes": ["bad", "good"]},
    "score": {"dtype": "float32", "shape": []},
    "text": {"dtype": "text", "shape": []},
    "tokens": {"dtype": "uint8", "shape": [None]},
    "user": {"dtype": "text", "shape": []},
}

# Each loader's input, its dataset's steps as a method and its arguments, and its own arguments.
SHARDS = "shards/reviews-*"
LOADERS = {
    "plain": ("reviews.tfrecord", [], {}),
    "shuffled": (SHARDS, [], {"shuffle": 8, "seed": 7}),
    "compressed": ("gzip.tfrecord.gz", [], {"shuffle": 8, "seed": 7}),
    "array record": ("reviews.array_record", [], {"shuffle": 8}),
    "two ranks": (SHARDS, [], {"world_size": 2, "drop_remainder": True}),
    "two ranks, shuffled": (SHARDS, [], {"shuffle": 8, "seed": 7, "world_size": 2}),
    "filtered": (SHARDS, [["where", "id % 5 != 0"], ["select", "id"]], {"shuffle": 8, "drop_remainder": False}),
    "two ranks, sampled": (SHARDS, [["sample", 0.9]], {"shuffle": 8, "world_size": 2, "batches": 4}),
    "edited": (SHARDS, [["set", "n", "len(tokens)"], ["pad", "tokens", 4], ["drop", "text"]], {"shuffle": 8}),
    "looked up": (SHARDS, [["set", "word", 'lookup(text, "vocabulary.txt")']], {"shuffle": 8}),
    "exploded": (SHARDS, [["explode", "tokens"]], {"shuffle": 8}),
    "sorted": (SHARDS, [["sort_by", "score"], ["skip", 2], ["take", 40]], {}),
}

GZIP, TWO_RANKS = ["split/r-train.gz", "split/r-test.gz"], {"shuffle": 8, "seed": 7, "world_size": 2}
ALL_RECORDS = TWO_RANKS | {"drop_remainder": False}
MORE_LOADERS = {
    "gzip": (GZIP, [], TWO_RANKS),
    "gzip and plain": ([*GZIP, SHARDS], [], TWO_RANKS),
    "all records": (SHARDS, [], ALL_RECORDS | {"batch_size": 7}),
    "a few batches": (SHARDS, [], TWO_RANKS | {"batches": 5}),
    "filtered gzip": (GZIP, [["where", "id % 5 != 0"]], ALL_RECORDS),
    "exploded gzip": (GZIP, [["explode", "tokens"]], TWO_RANKS | {"batches": 12}),
    "exploded and sampled": (SHARDS, [["explode", "tokens"], ["sample", 0.7]], ALL_RECORDS | {"shuffle": 4}),
    "mapped": (SHARDS, [["map", "builtins:dict"]], TWO_RANKS | {"batches": 6}),
    "shuffled and split": (GZIP, [["shuffle"], ["skip", 9]], TWO_RANKS),
    "unique": (SHARDS, [["unique", ["user", "score"]], ["skip", 3]], ALL_RECORDS),
    "one rank, cut": (SHARDS, [["take", 43]], {"shuffle": 12}),
    "endless": (SHARDS, [["shuffle", 10], ["repeat"]], TWO_RANKS | {"batches": 11}),
}
WORKER_LOADERS = {name: MORE_LOADERS[name] for name in ("gzip and plain", "exploded gzip", "shuffled and split")}


def reviews():
    for number in range(60):
        yield {
            "id": [number],
            "label": [int(number % 3 == 0)],
            "score": [number * 5 % 8 / 8 + 0.0625],
            "text": [["kettle", "café", "kettle", "bicycle bell", "kettle", "café"][number % 6]],
            "tokens": list(range(1, number % 4 + 2)),
            "user": [f"u{number // 6}"],
        } | ({"note": ["checked"]} if number % 10 else {})


def visits():
    for number in range(5):
        steps = range(number % 3 + 1)
        lists = {"page": [[f"p{step}"] for step in steps], "seconds": [[step + 0.5] for step in steps]}
        yield {"context": {"user": [f"u{number}"]}, "feature_lists": lists}


def run(command):
    words = [sys.executable, "-m", "tfrtool", *shlex.split(command)]
    environment = os.environ | {"PYTHONPATH": str(Path(tfrtool.__file__).parent.parent)}
    return subprocess.run(words, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def save_lines(name, values):
    Path(name).write_text("".join(json.dumps(value) + "\n" for value in values))


def digests():
    for name in ("reviews.tfrecord", "visits.tfrecord"):
        ordered, unordered = run(f"digest {name}"), run(f"digest {name} --ignore-order")
        yield {"input": name, "ordered": ordered.strip(), "unordered": unordered.strip()}


def stateful_data_loader(loader):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(loader.torch(), batch_size=None, num_workers=2)


def loader_states(loaders, wrapped=lambda loader: loader):
    """Stop each rank of each loader in its second epoch, and note its state and the ids of the batches that remain."""
    for name, (pattern, steps, arguments) in loaders.items():
        dataset, arguments = tfrtool.read(pattern), {"batch_size": 4, "spec": {"id": "int64"}, **arguments}
        for method, *values in steps:
            dataset = getattr(dataset, method)(*values)
        ranks = []
        for rank in range(arguments.get("world_size", 1)):
            loader = tfrtool.Loader(dataset, rank=rank, **arguments)
            loader.set_epoch(1)
            loader = wrapped(loader)
            batches = (batch["id"].tolist() for batch in loader)
            ranks.append({"given": list(islice(batches, 3)), "state": loader.state_dict(), "remaining": list(batches)})
        yield {"name": name, "input": pattern, "steps": steps, "arguments": arguments, "ranks": ranks}


if __name__ == "__main__":
    FOLDER.mkdir()
    os.chdir(FOLDER)
    save_lines("reviews.jsonl", reviews())
    save_lines("visits.jsonl", visits())
    save_lines("types.json", [{"version": 2, "features": TYPES}])
    for since, commands in FILES.items():
        if since <= VERSION:
            for command in commands:
                run(command)
    os.remove("types.json")
    save_lines("digests.jsonl", digests())
    if Version("0.2.0") <= VERSION:
        save_lines("loaders.jsonl", loader_states(LOADERS))
        save_lines("more-loaders.jsonl", loader_states(MORE_LOADERS))
        save_lines("workers.jsonl", loader_states(WORKER_LOADERS, stateful_data_loader))
