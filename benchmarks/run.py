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
from jobs import JOBS, Job, Row
from measure import Series, in_turn, large_workload

HERE = Path(__file__).parent.resolve()
HEADER = "| Job | Time | Cores | Memory | Beside | Ratio | Target | Limit |\n|---|--:|--:|--:|---|--:|--:|---|"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the jobs whose names match this")
    parser.add_argument("--bench", type=Path, default=HERE / "../../shared/bench", help="the folder of peers.py")
    parser.add_argument("--data", type=Path, default=HERE / "../build/workloads", help="where the workloads are kept")
    parser.add_argument("--tfx-python", help="a Python that has tfx-bsl and TensorFlow Data Validation")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="also draw the ratios to the peers in this SVG file")
    return parser.parse_args()


def measured(job: Job, names: dict[str, str], scratch: Path, runs: int) -> Row:
    for name, command in job.needs.items():
        if not os.path.exists(shlex.split(names[name])[0]):
            subprocess.run(command.format_map(names), shell=True, check=True, stdout=subprocess.DEVNULL)
    command, limit_command = job.ours.format_map(names), job.limit.command.format_map(names)
    # Read the inputs once, so that every timed run finds them in the page cache.
    subprocess.run(["cat", *filter(os.path.isfile, shlex.split(command))], stdout=subprocess.DEVNULL)
    ours = Series(command, scratch / "ours", job.ours_times_itself, job.warm_gigabytes)
    peer_times_itself = "peers}" in job.peer or "{self_timed}" in job.peer
    peer = Series(job.peer.format_map(names), scratch / "peer", peer_times_itself, job.warm_gigabytes)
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
    paths = {"python": sys.executable, "tfrtool": Path(sys.executable).with_name("tfrtool"), "here": HERE}
    paths["data"] = data
    paths |= {name: data / f"{name}.tfrecord" for name in ("tiny", "tabular", "large", "images")}
    paths |= {name: data / name for job in JOBS for name in job.needs}
    names = {name: shlex.quote(str(path)) for name, path in paths.items()}
    script = f"{names['here']}/scripts.py peer"
    names["self_timed"] = f"{names['python']} {names['here']}/scripts.py"
    return names | {"peers": f"{names['python']} {script}", "tfx_peers": f"{tfx_python} {script}"}


def main() -> None:
    given = arguments()
    bench, data = given.bench.resolve(), given.data.resolve()
    if not (data / "tabular.tfrecord.gz").exists():
        subprocess.run([sys.executable, bench / "make_workloads.py", data], check=True)
    large_workload(data)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PEERS_FOLDER"] = str(bench)
    names, rows = placeholders(data, given.tfx_python), []
    print(HEADER)
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        for job in JOBS:
            if re.search(given.pattern, job.name) and (given.tfx_python or "tfx_peers" not in job.peer):
                rows.append(measured(job, names, Path(scratch), given.runs))
                print(rows[-1], flush=True)
    if given.chart:
        given.chart.write_text(chart(rows))
    sys.exit(not all(row.is_met for row in rows))


if __name__ == "__main__":
    main()
