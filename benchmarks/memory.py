"""Measures the peak memory of jobs on awkward inputs, and prints each peak beside its bound. Exits with 1 on a miss.

A job may use 400 MB, plus four times the largest record or group that it reads or writes. A job that spills to
temporary files may add its `--memory`.

To add a case, add a line to CASES. If it needs an input that workloads.py lacks, add the code that makes it to
INPUTS.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from measure import TFRTOOL, once
from workloads import MAKERS, argument_parser, workload

HERE = Path(__file__).parent.resolve()
BASE_MEGABYTES, COPIES = 400, 4
PLACEHOLDER = r"\{([\w.-]+)\}"

# The Python code that writes each input to `path`. It may use `tfrtool`, `np`, `rng` (a seeded NumPy generator) and
# `workloads` (the module workloads.py). It runs in a process of its own, because this process's memory would count
# towards the peak of every command that it starts.
INPUTS = {
    # 400 MB of records with 41 small features. 95% of them have the key 0.
    "skewed": """
keys = np.where(rng.random(480_000) < 0.95, 0, rng.integers(1, 1000, 480_000))
tfrtool.from_arrays({"key": keys} | {f"num_{n}": rng.random(480_000, "f4") for n in range(40)}).write(path)
""",
    # 40,000 records, each with 20 of 5,000 features.
    "sparse": """
tfrtool.from_iterable({f"f{n}": n for n in rng.choice(5000, 20).tolist()} for _ in range(40_000)).write(path)
""",
    # 40,000 records, each with 20 of 20,000 features.
    "sparser": """
tfrtool.from_iterable({f"f{n}": n for n in rng.choice(20_000, 20).tolist()} for _ in range(40_000)).write(path)
""",
    # 900 MB of rows, after a quote in the second row that is never closed.
    "unclosed.csv": """
with open(path, "w") as file:
    file.write('n,text\\n1,one\\n2,"two\\n')
    file.writelines("3,some more words\\n" * 50_000 for _ in range(1000))
""",
    # Eight records of 200 MB. The second input differs from the first in one small feature of every record.
    "huge": """
tfrtool.from_iterable({"n": n, "blob": bytes([n]) * 200_000_000} for n in range(8)).write(path)
""",
    "huge-changed": """
tfrtool.from_iterable({"n": -n - 1, "blob": bytes([n]) * 200_000_000} for n in range(8)).write(path)
""",
    # Three records of 50 million floats. The second input differs from the first in the last value of every record.
    "huge-floats": """
tfrtool.from_iterable({"x": np.full(50_000_000, n, "f4")} for n in range(3)).write(path)
""",
    "huge-floats-changed": """
records = ({"x": np.append(np.full(49_999_999, n, "f4"), np.float32(-1))} for n in range(3))
tfrtool.from_iterable(records).write(path)
""",
    # Three records, each with 100 MB of floats.
    "floats": """
tfrtool.from_arrays({"x": rng.random((3, 25_000_000), "f4")}).write(path)
""",
    # Five million records that each have a key of their own, and the same keys in another order.
    "ids": """
tfrtool.from_arrays({"id": np.arange(5_000_000), "x": rng.random(5_000_000, "f4")}).write(path)
""",
    "ids-shuffled": """
tfrtool.from_arrays({"id": rng.permutation(5_000_000), "y": rng.random(5_000_000, "f4")}).write(path)
""",
    # A WebDataset of 150 MB, and one of ten times that size.
    "samples.tar": """
workloads.write_tar(path, 15_000, 6000)
""",
    "samples-10x.tar": """
workloads.write_tar(path, 150_000, 6000)
""",
    "labels": """
tfrtool.from_arrays({"label": np.arange(300_000) % 1000}).write(path)
""",
}
PRELUDE = """
import sys
here, path = sys.argv[1:]
sys.path.insert(0, here)
import numpy as np, tfrtool, workloads
rng = np.random.default_rng(0)
"""


class Case(NamedTuple):
    """One job to measure.

    `command` is the arguments of `tfrtool` or, if it starts with "tfrtool.", a Python expression. In it, `{NAME}`
    stands for the path of an input. `largest` is the size of the largest record or group, and `memory` is the
    `--memory` of a job that spills, both in megabytes. `status` is the exit status that the job must have.
    `level_with` is the command of an earlier case on a smaller input, whose peak this one may pass by only a quarter.
    """

    command: str
    largest: float = 0
    memory: float = 0
    status: int = 0
    level_with: str = ""

    @property
    def bound(self) -> float:
        return BASE_MEGABYTES + COPIES * self.largest + self.memory


THOUSAND_VALUES = list(range(1000))

CASES = [
    Case(f"cat {{labels}} --set 'y = {THOUSAND_VALUES}[label]' -o out"),
    Case(f"cat {{labels}} --set 'y = {THOUSAND_VALUES}' -o out"),
    Case("head {floats} --format pretty", largest=100),
    Case("head {floats} --format pretty --full -o out", largest=100),
    Case("head {floats} --format table", largest=100),
    Case("stats {floats}", largest=100),
    Case("report {floats} -o out.html", largest=100),
    Case("group {skewed} --by key --count --mean num_0 --memory 20MB", memory=20),
    Case("group {skewed} --by key --memory 20MB -o out", largest=365, memory=20),
    Case("join {ids} {ids-shuffled} --on id --memory 50MB -o out", memory=50),
    Case("freq {ids} --by id --memory 50MB -o out", memory=50),
    Case("to-parquet {tokens.tfrecord} -o out"),
    Case("schema {sparser}"),
    Case("stats {sparser}"),
    Case("to-csv {sparse} -o out"),
    Case("to-parquet {sparse} -o out"),
    Case("to-parquet {sparser} -o out"),
    Case("cat {samples.tar} -o out"),
    Case("cat {samples-10x.tar} -o out", level_with="cat {samples.tar} -o out"),
    Case("cat {samples.tar} -o out.tar"),
    Case("cat {samples-10x.tar} -o out.tar", level_with="cat {samples.tar} -o out.tar"),
    Case("from-parquet {sparse.parquet} -o out"),
    # The table that is returned has 8 bytes for each of its 200 million cells, so that much is added to the bound.
    Case("tfrtool.read('{sparse}').arrow()", memory=1600),
    Case("from-csv {unclosed.csv} -o out", status=1),
    Case("diff {huge} {huge}", largest=200),
    Case("diff {huge} {huge-changed}", largest=200, status=1),
    Case("diff {huge} {huge-changed} --ignore-order --memory 200MB", largest=200, memory=200, status=1),
    Case("diff {huge-floats} {huge-floats-changed}", largest=200, status=1),
    Case("window {huge} --size 1 -o out", largest=200),
    Case("window {huge} --size 2 -o out", largest=400),
    Case("window {huge} --size 2 --shift 1 -o out", largest=400),
    Case("shuffle {huge} --seed 1 --memory 200MB -o out", largest=200, memory=200),
]


def input_path(name: str, data: Path) -> Path:
    """Return the path of an input, after making the input if it is not there yet."""
    if name in MAKERS:
        return workload(data, name)
    path = data / (name if "." in name else f"{name}.tfrecord")
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=data) as scratch:
            # -P keeps the current folder off the path, since the source tree there may have no compiled kernel.
            subprocess.run(
                [sys.executable, "-P", "-c", PRELUDE + INPUTS[name], HERE, Path(scratch, path.name)], check=True
            )
            Path(scratch, path.name).rename(path)
    return path


def shell_command(case: Case, data: Path) -> str:
    command = re.sub(PLACEHOLDER, lambda match: str(input_path(match[1], data)), case.command)
    if command.startswith("tfrtool."):
        return shlex.join([sys.executable, "-c", f"import tfrtool; {command}"])
    return f"{TFRTOOL} {command}"


def main() -> None:
    given, is_met = argument_parser(__doc__).parse_args(), True
    peaks: dict[str, float] = {}
    print("| Job | Largest record or group | Peak | Bound |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=given.data) as scratch:
        for case in CASES:
            if not re.search(given.pattern, case.command):
                continue
            peak = once(shell_command(case, given.data), Path(scratch) / "run", case.status).megabytes
            peaks[case.command] = peak
            bound = min(case.bound, 1.25 * peaks.get(case.level_with, case.bound))
            job = re.sub(PLACEHOLDER, r"\1", case.command).replace(str(THOUSAND_VALUES), "[0, ..., 999]")
            largest = f"{case.largest:,.0f} MB" if case.largest else "small"
            verdict = "" if peak <= bound else " **missed**"
            print(f"| `{job}` | {largest} | {peak:,.0f} MB | {bound:,.0f} MB{verdict} |", flush=True)
            is_met &= peak <= bound
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
