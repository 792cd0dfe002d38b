"""Measures how well the loader shuffles sorted shards, and how much of the data one rank reads. Exits with 1 on a miss.

Usage: python loader_order.py. It needs Linux and 1 GB of temporary files.
The data has 200,000 records of 1 KB, sorted by 100 labels, in 20 shards. Each figure comes from a process of its own.
"""

import resource
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np

import tfrtool

RECORDS, LABELS, SHARDS, RANKS, GLOBAL_BATCH_SIZE = 200_000, 100, 20, 8, 256
FEWEST_LABELS, MOST_MEGABYTES, MOST_SHARES = 85, 1000, 1.25
SPEC = {"label": "int64"}
warnings.filterwarnings("ignore", "packed ")

# For each name: the steps, and the loader's `batches`. A pass reads all the records once.
PLANS = {
    "no steps": (lambda data: data, None),
    "where": (lambda data: data.where("label >= 0"), None),
    "repeat": (lambda data: data.repeat(), RECORDS // GLOBAL_BATCH_SIZE),
    "mix": (lambda data: tfrtool.mix([data.repeat(), data.repeat()]), RECORDS // GLOBAL_BATCH_SIZE),
    "map": (lambda data: data.map(dict), RECORDS // GLOBAL_BATCH_SIZE),
    "pack": (lambda data: data.select("label").pack({"label": 1}), RECORDS // GLOBAL_BATCH_SIZE),
}


def write_shards(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number, labels in enumerate(np.split(np.arange(RECORDS) * LABELS // RECORDS, SHARDS)):
        shard = tfrtool.from_arrays({"label": labels, "values": rng.random((len(labels), 250), np.float32)})
        shard.write(folder / f"plain/{number:02}.tfrecord")
        shard.write(folder / f"gzip/{number:02}.tfrecord.gz", level=1)


def shuffling(folder: Path, plan: str) -> tuple[float, int, float]:
    """The mean and the least number of labels in a batch, and the peak memory in megabytes."""
    steps, batches = PLANS[plan]
    loader = tfrtool.Loader(steps(tfrtool.read(folder)), GLOBAL_BATCH_SIZE, SPEC, shuffle=True, batches=batches)
    labels = [len(np.unique(batch["label"])) for batch in loader]
    return np.mean(labels), min(labels), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


# Linux doesn't count what is copied from a mapping of a file, so each record is read by a system call instead.
@patch("tfrtool.containers.tfrecord.seeking._FEW_READS", sys.maxsize)
def reading(folder: Path, plan: str, cache: Path, rank: int) -> float:
    """What a rank reads to make its loader and give an epoch, as a multiple of its share of the files."""
    steps, batches = PLANS[plan]
    list(
        tfrtool.Loader(steps(tfrtool.from_arrays({"label": np.arange(9)})).take(1), 1, SPEC)
    )  # Imports read files too.
    before = bytes_read()
    arguments = {"rank": rank, "world_size": RANKS, "batches": batches, "cache": cache}
    for _ in tfrtool.Loader(steps(tfrtool.read(folder)), GLOBAL_BATCH_SIZE // RANKS, SPEC, shuffle=True, **arguments):
        pass
    return (bytes_read() - before) * RANKS / sum(path.stat().st_size for path in folder.iterdir())


def main() -> int:
    misses = 0
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        folder = Path(name)
        processes.submit(write_shards, folder).result()
        print(f"Labels in a batch (at least {FEWEST_LABELS} on average; a true shuffle gives 92), and peak memory")
        for kind in ("plain", "gzip"):
            for plan in PLANS:
                mean, least, megabytes = processes.submit(shuffling, folder / kind, plan).result()
                misses += mean < FEWEST_LABELS or megabytes > MOST_MEGABYTES
                print(f"  {kind:6}{plan:10}mean {mean:.1f}, least {least}, {megabytes:.0f} MB", flush=True)
        print(f"Shares of the plain files that a rank of {RANKS} reads. The machine's first rank also counts them.")
        for plan in PLANS:
            arguments = folder / "plain", plan, folder / f"cache for {plan}"
            first, second = (processes.submit(reading, *arguments, rank).result() for rank in (0, 1))
            misses += second > MOST_SHARES
            print(f"  {plan:10}the first {first:.2f}, another {second:.2f}", flush=True)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
