"""Times a command, and reads its peak memory."""

import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

PATIENCE_SECONDS = 25  # A command is not run again once its runs have taken this long.


class Measure(NamedTuple):
    seconds: float
    megabytes: float
    cores: float  # How many were busy, on average.
    printed: str


def once(command: str, folder: Path) -> Measure:
    """In a fresh folder and after a sync, so that no run pays for removing or storing what another wrote."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.sync()
    with open(folder / "stdout", "wb") as stdout, open(folder / "stderr", "wb") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(f"exec {command}", shell=True, cwd=folder, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"failed: {command}\n{(folder / 'stderr').read_text()[-2000:]}")
    with open(folder / "stdout", errors="replace") as printed:
        cores = (usage.ru_utime + usage.ru_stime) / seconds
        return Measure(seconds, usage.ru_maxrss * 1024 / 1e6, cores, printed.read(1 << 16))


class Series:
    """The runs of one command. One that `times_itself` prints its seconds last, and leaves its imports out of them."""

    def __init__(self, command: str, folder: Path, times_itself: bool = False) -> None:
        self.command, self.folder, self.times_itself = command, folder, times_itself
        self.runs: list[Measure] = []

    def run(self) -> None:
        if sum(measure.seconds for measure in self.runs) < PATIENCE_SECONDS:
            measure = once(self.command, self.folder)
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
    """Taking turns, so that a machine that slows down for a while slows them all."""
    for _ in range(runs):
        for one in series:
            one.run()
