"""Measures how much of each job's work can't be spread over many cores. Exits with 1 if a target is missed.

Each job runs with `-j 16` on the large workload, whatever the number of cores. Two shares of its CPU time are measured:
that of the busiest thread, and that spent holding Python's global lock (the GIL). The larger of the two limits the
speed-up on any machine. Start-up is left out, by first running the same job on a small file in the same process.
"""

import ctypes
import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import argument_parser, workload

TARGET = 0.15
SAMPLE_SECONDS = 0.01
ENOUGH_SECONDS = 4  # A job is repeated until it has used this much CPU time, so that there are enough samples.

JOBS = {
    "verify": "verify -q",
    "JSON": "cat -o out.jsonl",
    "to-csv": "to-csv -o out",
    "stats": "stats -o out.json",
    "split": "split --shards 16 -o out",
    "shuffle": "shuffle --seed 1 --shards 16 -o out",
    "to-parquet": "to-parquet --shards 16 -o out",
}


def measure_here(library: str, job: str, small: str, large: str) -> None:
    """Run the job in this process, and write the seconds of CPU time to a file: in all, busiest, and with the GIL."""
    from tfrtool.cli.main import exit_code

    def run(path: str) -> None:
        sys.argv = ["tfrtool", *job.split(), "-j", "16", path]
        if exit_code():
            raise SystemExit(f"failed: {job}")

    sampler = ctypes.CDLL(library)
    run(small)
    gc.freeze()  # As the program does.
    gc.set_threshold(50_000)
    started = time.process_time()
    sampler.sample_every(round(SAMPLE_SECONDS * 1e6))
    run(large)
    sampler.sample_every(0)
    sampler.note_this_thread()
    busiest, with_gil = (
        ctypes.c_long.in_dll(sampler, name).value for name in ("busiest_nanoseconds", "samples_with_gil")
    )
    Path("seconds").write_text(json.dumps([time.process_time() - started, busiest / 1e9, with_gil * SAMPLE_SECONDS]))


def main(data: Path, pattern: str) -> None:
    large, is_met = workload(data, "large.tfrecord"), True
    print("| Job | CPU time | Busiest thread | Holding the GIL | Estimated greatest speed-up |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        library, small = f"{scratch}/sampler.so", f"{scratch}/small"
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("sampler.c"), "-o", library], check=True
        )
        subprocess.run([sys.executable, "-m", "tfrtool", "cat", large, "--take", "10000", "-o", small], check=True)
        for name in filter(re.compile(pattern).search, JOBS):
            runs: list[list[float]] = []
            while sum(run[0] for run in runs) < ENOUGH_SECONDS:
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    os.sync()
                    command = [sys.executable, os.path.abspath(__file__), "--here", library, JOBS[name], small, large]
                    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
                    runs.append(json.loads(Path(folder, "seconds").read_text()))
            total, *parts = map(sum, zip(*runs, strict=True))
            shares = [f"{part / total:.0%}{' **missed**' if part > TARGET * total else ''}" for part in parts]
            is_met &= max(parts) <= TARGET * total
            cells = [name, f"{total / len(runs):.1f} s", *shares, f"{total / max(parts):.0f}x"]
            print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(not is_met)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        measure_here(*sys.argv[2:])
    else:
        main(**vars(argument_parser(__doc__).parse_args()))
