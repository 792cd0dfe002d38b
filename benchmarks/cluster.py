"""Times jobs on a Ray that runs on this machine, against the local engine on the same cores, and measures its memory.

Ray is started once, and each job is run once before it is timed, so start-up is not counted.
"""

import os
import re
import shutil
import statistics
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

from workloads import argument_parser, workload

import tfrtool
from tfrtool import kernel
from tfrtool.job import Options
from tfrtool.run import cluster

SHARDS, TARGET = 16, 1.5
SKEW_MEMORY, BASE_MEGABYTES = 100_000_000, 400

Job = Callable[[tfrtool.Dataset, str], object]
JOBS: dict[str, Job] = {
    "filter": lambda data, out: data.where("num_0 > 20").write(f"{out}/"),
    "filter to shards": lambda data, out: data.where("num_0 > 20").write(f"{out}/x", shards=SHARDS),
    "shuffle": lambda data, out: data.shuffle(seed=1).write(f"{out}/x", shards=SHARDS),
    "shuffle to gzip": lambda data, out: data.shuffle(seed=1).write(f"{out}/x.gz", shards=SHARDS, level=1),
    "sort": lambda data, out: data.sort_by("num_0").write(f"{out}/x", shard_records=50_000),
    "group": lambda data, out: data.aggregate("cat_0", count=True, mean="num_0").write(f"{out}/x"),
    "unique": lambda data, out: data.unique("id").write(f"{out}/x", shard_records=50_000),
}
# These run on records of which 90% have the same key.
SKEWED_JOBS: dict[str, Job] = {
    "skewed sort": lambda data, out: data.sort_by("key").write(f"{out}/x", shards=SHARDS),
    "skewed groups": lambda data, out: data.group_by("key", size=100).write(f"{out}/x", shards=SHARDS),
    "skewed median": lambda data, out: data.aggregate("key", median="num_0").write(f"{out}/x"),
    "skewed unique": lambda data, out: data.unique("key").write(f"{out}/x"),
}


def processes() -> list[Any]:
    import psutil  # Ray brings it, once it has been imported.

    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def processor_seconds() -> float:
    total = 0.0
    for process in processes():
        with suppress(Exception):  # It has ended.
            total += sum(process.cpu_times()[:4])
    return total


def timed(job: Job, data: tfrtool.Dataset, out: Path) -> tuple[float, float]:
    """The job's time, and the processor time of this process and all of Ray's."""
    shutil.rmtree(out, ignore_errors=True)
    used, started = processor_seconds(), time.perf_counter()
    job(data, str(out))
    return time.perf_counter() - started, processor_seconds() - used


def peak_megabytes(job: Job, data: tfrtool.Dataset, out: Path) -> float:
    """The most memory of its own that a worker or the driver had. That leaves out Ray's shared object store."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.05):
            for process in processes():
                with suppress(Exception):
                    if process.pid == os.getpid() or process.name().startswith("ray::"):
                        memory = process.memory_info()
                        peak = max(peak, memory.rss - memory.shared)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        timed(job, data, out)
    finally:
        done.set()
        watcher.join()
    return peak / 1e6


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--copies", type=int, default=5, help="How often the input holds the tabular workload.")
    parser.add_argument("--runs", type=int, default=3)
    arguments, options = parser.parse_args(), Options(engine="ray")
    warnings.simplefilter("ignore", tfrtool.DataWarning)  # Some records lack the features.
    kernel.keep_freed_memory()  # As the command line does.
    cluster.is_asked(options)
    from tfrtool.run.cluster.connection import connected

    # Ray's workers import from the working folder first, and a clone's own `tfrtool` folder has no compiled kernel.
    with tempfile.TemporaryDirectory() as folder, chdir(folder), connected(options):
        inputs, skewed, out = (Path(folder, name) for name in ("in", "skewed", "out"))
        tabular = tfrtool.read([workload(arguments.data, "tabular.tfrecord")] * arguments.copies)
        tabular.write(inputs / "x", shards=SHARDS)
        size = sum(path.stat().st_size for path in inputs.iterdir())
        print(f"{size / 1e9:.1f} GB in {SHARDS} files; seconds, with processor seconds in brackets; target {TARGET}x")
        # Memory is measured first, because the local jobs leave this process large.
        for name in filter(re.compile(arguments.pattern).search, SKEWED_JOBS):
            if not skewed.exists():
                tfrtool.read(inputs, engine="ray").set("key", "0 if _record % 10 else id % 1000").write(f"{skewed}/")
            peak = peak_megabytes(SKEWED_JOBS[name], tfrtool.read(skewed, engine="ray", memory=SKEW_MEMORY), out)
            print(f"{name:17} {peak:.0f} MB in one process; the bound is {BASE_MEGABYTES + SKEW_MEMORY // 10**6} MB")
        for name in filter(re.compile(arguments.pattern).search, JOBS):
            both = [tfrtool.read(inputs, engine=engine) for engine in ("local", "ray")]
            _, *runs = ([timed(JOBS[name], data, out) for data in both] for _ in range(1 + arguments.runs))
            local, ray = ([statistics.median(run[at][kind] for run in runs) for kind in (0, 1)] for at in (0, 1))
            times = "local {:.2f} ({:.2f})  Ray {:.2f} ({:.2f})".format(*local, *ray)
            print(f"{name:17} {times}  {ray[0] / local[0]:.2f}x ({ray[1] / local[1]:.2f}x)", flush=True)


if __name__ == "__main__":
    main()
