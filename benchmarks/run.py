"""Runs each job beside its peer and its physical limit, checks their results, and prints a table."""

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
from jobs import JOBS, Job
from measure import median

HERE = Path(__file__).parent.resolve()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the jobs whose names match this")
    parser.add_argument(
        "--bench", type=Path, default=HERE / "../../shared/bench", help="has peers.py and make_workloads.py"
    )
    parser.add_argument("--data", type=Path, default=HERE / "../build/workloads", help="where the workloads are kept")
    parser.add_argument("--tfx-python", help="a Python that has tfx-bsl and TensorFlow Data Validation")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="also draw the ratios to the peers in this SVG file")
    return parser.parse_args()


def measured(job: Job, names: dict[str, str], scratch: Path, runs: int) -> dict[str, object]:
    for name, command in job.needs.items():
        if not os.path.exists(names[name]):
            subprocess.run(command.format_map(names), shell=True, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(
        ["cat", *filter(os.path.isfile, job.ours.format_map(names).split())], stdout=subprocess.DEVNULL
    )  # Warms the cache.
    ours = median(job.ours.format_map(names), scratch / "ours", runs, job.ours_times_itself)
    peer = median(job.peer.format_map(names), scratch / "peer", runs, "peers}" in job.peer)
    if job.same and not job.same(scratch / "ours", scratch / "peer"):
        raise SystemExit(f"{job.name}: the two results differ")
    limit = None
    if job.limit and shutil.which(job.limit.format_map(names).split()[0]):
        limit = median(job.limit.format_map(names), scratch / "limit", runs).seconds
    ratio = peer.seconds / ours.seconds
    is_met = ratio >= job.target and ours.megabytes <= job.megabytes
    return {
        "job": job.name, "seconds": ours.seconds, "megabytes": ours.megabytes, "peer": job.peer_name,
        "peer_seconds": peer.seconds, "ratio": ratio, "target": job.target, "met": is_met,
        "limit": job.limit_name, "limit_seconds": limit,
    }  # fmt: skip


def row(f: dict) -> str:
    def times(ratio: float) -> str:
        return f"{ratio:.3g}x faster" if f["target"] >= 1 else f"{1 / ratio:.3g}x as long"

    limit = f"{f['limit']} {f['limit_seconds']:.2f} s" if f["limit_seconds"] else ""
    cells = [f["job"], f"{f['seconds']:.2f} s", f"{f['megabytes']:.0f} MB", f"{f['peer']} {f['peer_seconds']:.2f} s"]
    target = times(f["target"]).split()[0] + " **missed**" * (not f["met"])
    return f"| {' | '.join([*cells, times(f['ratio']), target, limit])} |"


def main() -> None:
    given = arguments()
    bench, data = given.bench.resolve(), given.data.resolve()
    if not (data / "tabular.tfrecord.gz").exists():
        subprocess.run([sys.executable, bench / "make_workloads.py", data], check=True)
    python, peers = shlex.quote(sys.executable), shlex.quote(str(bench / "peers.py"))
    names = {
        "python": python,
        "peers": f"{python} {peers}",
        "here": shlex.quote(str(HERE)),
        "data": shlex.quote(str(data)),
    }
    names |= {
        "tfrtool": shlex.quote(str(Path(sys.executable).with_name("tfrtool"))),
        "tfx_peers": f"{given.tfx_python} {peers}",
    }
    names |= {name: f"{data}/{name}.tfrecord" for name in ("tiny", "tabular", "tokens", "images")}
    names |= {name: f"{data}/{name}" for job in JOBS for name in job.needs}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    print("| Job | Time | Memory | Beside | Ratio | Target | Limit |\n|---|--:|--:|---|--:|--:|---|")
    figures = []
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        for job in JOBS:
            if re.search(given.pattern, job.name) and (given.tfx_python or "tfx_peers" not in job.peer):
                figures.append(measured(job, names, Path(scratch), given.runs))
                print(row(figures[-1]), flush=True)
    if given.chart:
        given.chart.write_text(chart(figures))
    sys.exit(not all(figure["met"] for figure in figures))


if __name__ == "__main__":
    main()
