"""Times a command, and reads its peak memory."""

import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

PATIENCE_SECONDS = 8  # A command is not run again once its runs have taken this long.


class Measure(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


def once(command: str, folder: Path) -> Measure:
    """In a fresh folder, so that no run pays for removing the last one's output."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with open(folder / "stdout", "wb") as stdout, open(folder / "stderr", "wb") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(f"exec {command}", shell=True, cwd=folder, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"failed: {command}\n{(folder / 'stderr').read_text()[-2000:]}")
    with open(folder / "stdout", errors="replace") as printed:
        return Measure(seconds, usage.ru_maxrss * 1024 / 1e6, printed.read(1 << 16))


def median(command: str, folder: Path, runs: int, times_itself: bool = False) -> Measure:
    """A command that `times_itself` prints its seconds last, and leaves its imports out of them."""
    found: list[Measure] = []
    while len(found) < runs and sum(measure.seconds for measure in found) < PATIENCE_SECONDS:
        measure = once(command, folder)
        found.append(measure._replace(seconds=float(measure.printed.split()[-1])) if times_itself else measure)
    seconds, megabytes = statistics.median(m.seconds for m in found), max(m.megabytes for m in found)
    return Measure(seconds, megabytes, found[-1].printed)
