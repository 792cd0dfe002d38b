"""Measures the time, CPU use and peak memory of shell commands."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

TFRTOOL = Path(sys.executable).with_name("tfrtool")
PATIENCE_SECONDS = 25  # A command is not run again once its runs have taken this long.


class Measure(NamedTuple):
    seconds: float
    megabytes: float
    cores: float  # The average number of busy cores.
    printed: str  # The start of the standard output.


def once(command: str, folder: Path, expected_status: int = 0, warm_gigabytes: int = 0) -> Measure:
    """Run a shell command once in `folder`, and measure it. Exit unless it ends with the expected status.

    The folder is emptied and the disk is synced first, so that the time does not include deleting or flushing the
    output of an earlier run. Then `warm_gigabytes` of memory are filled and freed. A virtual machine may give free
    memory back to its host, and taking it again makes writing a large file up to three times as slow, by chance.
    """
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.sync()
    if warm_gigabytes:
        subprocess.run([sys.executable, "-c", f"import numpy; numpy.ones({warm_gigabytes} << 27)"], check=True)
    with open(folder / "stdout", "wb") as stdout, open(folder / "stderr", "wb") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(f"exec {command}", shell=True, cwd=folder, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expected_status:
        raise SystemExit(f"failed: {command}\n{(folder / 'stderr').read_text()[-2000:]}")
    with open(folder / "stdout", errors="replace") as printed:
        cores = (usage.ru_utime + usage.ru_stime) / seconds
        return Measure(seconds, usage.ru_maxrss * 1024 / 1e6, cores, printed.read(1 << 16))


class Series:
    """Repeated runs of one command, summarised by their median time and their highest peak memory.

    If `times_itself` is true, the command prints its own time in seconds, without its imports, as its last word of
    output. That figure is then used in place of the measured time.
    """

    def __init__(self, command: str, folder: Path, times_itself: bool = False, warm_gigabytes: int = 0) -> None:
        self.command, self.folder, self.times_itself = command, folder, times_itself
        self.warm_gigabytes = warm_gigabytes
        self.runs: list[Measure] = []

    def run(self) -> None:
        if sum(measure.seconds for measure in self.runs) < PATIENCE_SECONDS:
            measure = once(self.command, self.folder, warm_gigabytes=self.warm_gigabytes)
            seconds = float(measure.printed.split()[-1]) if self.times_itself else measure.seconds
            self.runs.append(measure._replace(seconds=seconds))

    @property
    def seconds(self) -> float:
        return statistics.median(measure.seconds for measure in self.runs)

    @property
    def cores(self) -> float:
        return statistics.median(measure.cores for measure in self.runs)

    @property
    def megabytes(self) -> float:
        return max(measure.megabytes for measure in self.runs)


def in_turn(series: list[Series], runs: int) -> None:
    """Run each command up to `runs` times, taking turns, so that a slow spell of the machine affects all alike."""
    for _ in range(runs):
        for one in series:
            one.run()


@contextmanager
def stopwatch() -> Iterator[None]:
    """Print the seconds that the block took. This is how a command times itself."""
    started = time.perf_counter()
    yield
    print(time.perf_counter() - started)
