"""Runs the benchmarks and prints a Markdown table. Exits with 1 if a target is missed.

Each job times tfrtool, a peer to compare with and, for some jobs, a command such as `cp` that shows the best possible
time. Where the outputs of tfrtool and the peer are comparable, they must agree.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from chart import chart
from jobs import JOBS, WORKLOADS, Job, Row
from measure import TFRTOOL, Series, in_turn
from workloads import NEEDS_CORPUS, argument_parser, is_available, workload

HERE = Path(__file__).parent.resolve()
HEADER = "| Job | Time | Cores | Memory | Beside | Ratio | Target | Limit |\n|---|--:|--:|--:|---|--:|--:|---|"


def arguments() -> argparse.Namespace:
    parser = argument_parser(__doc__)
    parser.add_argument("--tfx-python", help="the path of a Python that has tfx-bsl and TensorFlow Data Validation")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="also draw the ratios to the peers in this SVG file")
    return parser.parse_args()


def times_itself(command: str) -> bool:
    return command.startswith(("{scripts}", "{peers}", "{tfx_peers}", "{messages}"))


def reason_to_leave_out(job: Job, given: argparse.Namespace) -> str:
    if "{tfx_peers}" in job.peer and not given.tfx_python:
        return f"it needs {job.peer_name}, and --tfx-python is not given"
    return "" if all(is_available(given.data, name) for name in job.workloads) else NEEDS_CORPUS


def measured(job: Job, names: dict[str, str], scratch: Path, runs: int) -> Row:
    for name, command in job.needs.items():
        if not os.path.exists(shlex.split(names[name])[0]):
            subprocess.run(command.format_map(names), shell=True, check=True, stdout=subprocess.DEVNULL)
    command, limit_command = job.ours.format_map(names), job.limit.command.format_map(names)
    # Read the inputs once, so that every timed run finds them in the page cache.
    subprocess.run(["cat", *filter(os.path.isfile, shlex.split(command))], stdout=subprocess.DEVNULL)
    ours = Series(command, scratch / "ours", times_itself(job.ours), job.warm_gigabytes)
    peer = Series(job.peer.format_map(names), scratch / "peer", times_itself(job.peer), job.warm_gigabytes)
    limits = []
    if limit_command and shutil.which(shlex.split(limit_command)[0]):
        limits.append(Series(limit_command, scratch / "limit", warm_gigabytes=job.warm_gigabytes))
    in_turn([ours, peer, *limits], runs)
    # Compare the outputs in a separate process. If this process grew, its memory would count towards the peak of
    # every command that it starts later.
    check = f"{{python}} {{here}}/results.py {job.same}".format_map(names)
    if job.same and subprocess.run(check, shell=True, cwd=scratch).returncode:
        raise SystemExit(f"{job.name}: the two results differ")
    limit = "".join(f"{job.limit.name} {limit.seconds:.2f} s" for limit in limits)
    return Row(job, ours.seconds, ours.cores, ours.megabytes, peer.seconds, limit)


def placeholders(data: Path, tfx_python: str | None) -> dict[str, str]:
    """Return the shell-quoted text for each placeholder, such as `{tfrtool}`, in the jobs' commands."""
    paths = {"python": sys.executable, "tfrtool": TFRTOOL, "here": HERE, "data": data}
    paths |= {placeholder: data / name for placeholder, name in WORKLOADS.items()}
    paths |= {name: data / name for job in JOBS for name in job.needs}
    names = {name: shlex.quote(str(path)) for name, path in paths.items()}
    names |= {name: shlex.join([sys.executable, f"{HERE}/{name}.py"]) for name in ("scripts", "peers", "messages")}
    if tfx_python:
        names["tfx_peers"] = shlex.join([os.path.abspath(tfx_python), f"{HERE}/peers.py"])
    return names


def main() -> None:
    given = arguments()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    names, rows = placeholders(given.data, given.tfx_python), []
    print(HEADER)
    with tempfile.TemporaryDirectory(dir=given.data) as scratch:
        for job in JOBS:
            if not re.search(given.pattern, job.name):
                continue
            if reason := reason_to_leave_out(job, given):
                print(f"| {job.name} | | | | Left out: {reason} | | | |", flush=True)
                continue
            for name in job.workloads:
                workload(given.data, name)
            rows.append(measured(job, names, Path(scratch), given.runs))
            print(rows[-1], flush=True)
    if given.chart:
        given.chart.write_text(chart(rows))
    sys.exit(not all(row.is_met for row in rows))


if __name__ == "__main__":
    main()
