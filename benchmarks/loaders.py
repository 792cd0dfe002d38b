"""Times tfrtool's loader beside eleven others, and prints Markdown tables. Exits with 1 if a target is missed.

tfrtool reads the TFRecord file, and checks its CRCs. Each other loader reads a copy in its own format, which is made
first and is not timed. Every run is a new process, whose imports are not timed, and the loaders take turns.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
from loader_rivals import RIVALS, Rival, Tfrtool, TfrtoolCached
from loader_tasks import SIDE, TASKS, Task
from workloads import is_available, workload

PATIENCE_SECONDS = 6  # A loader is not run again once its runs have taken this long.
FASTEST = "the fastest other loader"
# The task, our loader, the one to compare with, and the most that our time may be as a multiple of that one's.
TARGETS = [
    ("tokens", Tfrtool.name, "FFCV", 2),
    ("tokens", TfrtoolCached.name, "NumPy memory map", 1.2),
    ("random", Tfrtool.name, "NumPy memory map", 1.5),
    ("tabular", Tfrtool.name, "Lance", 1 / 2),
    ("tabular", TfrtoolCached.name, "NumPy memory map", 1.2),
    ("photos", Tfrtool.name, FASTEST, 1 / 1.3),
]
# No library may report its use, or look for a newer version of itself.
OFFLINE = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
OFFLINE |= {"LITDATA_DISABLE_VERSION_CHECK": "1", "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false"}


def _rows(task: Task, records: str) -> list[bytes]:
    """The workload's records as the other loaders store them."""
    import tfrtool

    spec = task.spec() if task.row else {"image/encoded": "bytes"}
    (columns,) = tfrtool.read(records).batch(task.records).numpy(spec)
    if task.row is None:  # The photos repeat. Eight bytes after each one's end keep a format from storing it once.
        return [photo + number.to_bytes(8) for number, photo in enumerate(columns["image/encoded"])]
    table = np.empty(task.records, task.row)
    for name in task.row.names:
        table[name] = columns[name]
    return [row.tobytes() for row in table]


def _ready(task: Task, name: str, data: Path) -> Rival:
    """The loader, once it has its copy of the workload."""
    path = data / "loaders" / f"{task.workload}-{re.sub('[^a-z]+', '-', name.lower())}"
    rival, stored = RIVALS[name](task, workload(data, f"{task.workload}.tfrecord"), path), path.with_suffix(".stored")
    if not stored.exists() and type(rival).store is not Rival.store:
        shutil.rmtree(path, ignore_errors=True)  # What an interrupted run has left.
        rival.store(_rows(task, rival.records))
        stored.touch()
    return rival


def _run_once(task: Task, rival: Rival) -> None:
    """Print the seconds and the processor seconds that the loader takes. Fail unless it gives the right records."""
    import cv2

    cv2.setNumThreads(0)
    rival.warm_up()
    shapes, ids = set(), []
    started, used = time.perf_counter(), sum(os.times()[:4])
    for batch in rival.batches():
        ids.append(batch["id"].flatten() if task.row else np.empty(len(batch["image/encoded"])))
        shapes |= {
            (array.shape[1:], array.dtype.name)
            for array in map(batch.get, ["input_ids", "image/encoded"])
            if array is not None
        }
    seconds, used = time.perf_counter() - started, sum(os.times()[:4]) - used
    given = np.concatenate(ids)
    assert (
        shapes
        == {"tokens": {((128,), "int64")}, "tabular": set(), "photos": {((SIDE, SIDE, 3), "uint8")}}[task.workload]
    )
    assert len(given) == (task.picks or task.records)
    if task.picks:
        assert (given == task.order()).all()
    elif task.row:
        assert (np.sort(given) == np.arange(task.records)).all()
        assert np.median(abs(np.diff(given))) > 1000, "the records are hardly shuffled"
    print(seconds, used)


def _measured(task: str, names: list[str], data: Path, runs: int) -> dict[str, list[tuple[float, float]]]:
    """The seconds and processor seconds of each loader's runs."""
    found: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for name in names * runs:
        if sum(seconds for seconds, _ in found[name]) < PATIENCE_SECONDS:
            command = [sys.executable, __file__, "--data", data, "--once", task, name]
            done = subprocess.run(command, capture_output=True, text=True, env=os.environ | OFFLINE)
            if done.returncode:
                raise SystemExit(f"{name} failed on {task}:\n{done.stderr[-2000:]}")
            seconds, used = map(float, done.stdout.split()[-2:])
            found[name].append((seconds, used))
    return found


def _print_targets(times: dict[tuple[str, str], float]) -> bool:
    """Print the targets whose loaders ran, and return whether all those are met."""
    print("\n| Job | Loader | Beside | Times as long | Target |\n|---|---|---|--:|--:|")
    misses = 0
    for task, ours, other, most in TARGETS:
        others = [name for job, name in times if job == task and not issubclass(RIVALS[name], Tfrtool)]
        if other == FASTEST and others:
            other = min(others, key=lambda name: times[task, name])
        if (task, ours) in times and (task, other) in times:
            ratio = times[task, ours] / times[task, other]
            misses += ratio > most
            print(f"| {task} | {ours} | {other} | {ratio:.2f} | {most:.2f}{' **missed**' * (ratio > most)} |")
    return not misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='run the rows that match this, as in "tokens (tfr|FF)"')
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[1] / "build/workloads")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--once", nargs=2, metavar=("JOB", "LOADER"), help="run one loader in this process")
    given = parser.parse_args()
    (given.data / "loaders").mkdir(parents=True, exist_ok=True)
    if given.once:
        task = TASKS[given.once[0]]
        _run_once(task, _ready(task, given.once[1], given.data))
        return 0
    times = {}
    print("| Job | Loader | Seconds | Processor seconds |\n|---|---|--:|--:|")
    for task in TASKS:
        if not is_available(given.data, f"{TASKS[task].workload}.tfrecord"):
            print(f"| {task} | left out, since it needs the corpus | | |")
            continue
        names = [name for name, rival in RIVALS.items() if task in rival.tasks]
        names = [name for name in names if re.search(given.pattern, f"{task} {name}")]
        for name, runs in _measured(task, names, given.data, given.runs).items():
            times[task, name], used = map(median, zip(*runs, strict=True))
            print(f"| {task} | {name} | {times[task, name]:.3f} | {used:.2f} |", flush=True)
    return 0 if _print_targets(times) else 1


if __name__ == "__main__":
    sys.exit(main())
