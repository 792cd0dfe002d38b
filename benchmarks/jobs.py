"""The jobs and their targets. A target is the peer's time over ours, so one below 1 allows us to be slower."""

from collections.abc import Mapping
from typing import NamedTuple

from results import Check, checked

STREAMING, WITH_ARROW = 200, 400


class Job(NamedTuple):
    name: str
    ours: str
    peer_name: str
    peer: str
    target: float
    same: Check | None = None
    megabytes: float = STREAMING
    limit_name: str = ""
    limit: str = ""
    needs: Mapping[str, str] = {}  # Inputs beyond the workloads, and the commands that make them.
    ours_times_itself: bool = False


def tf(name: str, ours: str, job: str, workload: str, target: float, same: str = "", **more: object) -> Job:
    peer = f"{{peers}} tf {job} {workload} out"
    return Job(name, f"{{tfrtool}} {ours}", "TensorFlow", peer, target, checked(same) if same else None, **more)


def own(name: str, ours: str, peer_name: str, peer: str, target: float, **more: object) -> Job:
    return Job(name, f"{{tfrtool}} {ours}", peer_name, f"{{tfrtool}} {peer}", target, **more)


def limit(program: str, workload: str) -> dict[str, str]:
    commands = {"cat": "cat {} > /dev/null", "cp": "cp {} out", "pigz": "pigz -4 -c {}", "pigz -1": "pigz -1 -c {}"}
    return {"limit_name": f"`{program}`", "limit": commands[program].format(workload)}


INFLATE = {"limit_name": "isal", "limit": "{python} -m isal.igzip -dc {tabular}.gz > /dev/null"}
SMALL = "{here}/../testdata/train.tfrecord"
CSV = {"csv": "{tfrtool} to-csv {tabular} -o {csv}"}
SCHEMA = {"schema": "{tfrtool} schema {tabular} -o {schema}"}
SHARDS = {"shards": "{tfrtool} split {tabular} --shards 8 -o {shards}/part.gz"}
SHUFFLE = "shuffle --seed 1 -o out" + " {tabular}" * 6
MAP = "count {tiny} --take 20000 --map {here}/scripts.py:spin"

JOBS = [
    tf("verify tiny", "verify {tiny}", "verify", "{tiny}", 30, **limit("cat", "{tiny}")),
    tf("verify tabular", "verify {tabular}", "verify", "{tabular}", 4, **limit("cat", "{tabular}")),
    tf("verify images", "verify {images}", "verify", "{images}", 4, **limit("cat", "{images}")),
    tf("verify tabular.gz", "verify {tabular}.gz", "verify", "{tabular}.gz", 3, **INFLATE),
    Job(
        "cat to JSON",
        "{tfrtool} cat {tabular}",
        "tfrecord",
        "{peers} tfrecord json {tabular} out",
        100,
        checked("json_lines"),
    ),
    tf("to-csv", "to-csv {tabular} -o out", "csv", "{tabular}", 15, "csv_rows"),
    tf(
        "--where",
        "cat {tabular} --where 'label == 1' -o out",
        "filter",
        "{tabular}",
        5,
        "records",
        megabytes=WITH_ARROW,
    ),
    Job(
        "NumPy batches",
        "{python} {here}/scripts.py numpy_batches {tabular}",
        "TensorFlow",
        "{peers} tf numpy {tabular}",
        2,
    ),
    tf(
        "split into 8",
        "split {tabular} --shards 8 -o out",
        "split",
        "{tabular}",
        5,
        "records",
        **limit("cp", "{tabular}"),
    ),
    *(
        tf(
            f"shuffle {w}",
            f"shuffle {{{w}}} -o out",
            "shuffle",
            f"{{{w}}}",
            target,
            "records_in_any_order",
            megabytes=1200,
            **limit("cp", f"{{{w}}}"),
        )
        for w, target in (("tiny", 12), ("tabular", 4))
    ),
    tf("compress", "compress {tabular} -o out", "gzip", "{tabular}", 4, "records", **limit("pigz", "{tabular}")),
    tf(
        "compress --level 1",
        "compress {tabular} --level 1 -o out",
        "gzip",
        "{tabular}",
        15,
        "records",
        **limit("pigz -1", "{tabular}"),
    ),
    Job(
        "to-parquet",
        "{tfrtool} to-parquet {tabular} -o out",
        "tfx-bsl",
        "{tfx_peers} bsl parquet {tabular} out",
        10,
        checked("parquet"),
        WITH_ARROW,
    ),
    tf("from-csv", "from-csv {csv} -o out", "fromcsv", "{csv}", 12, "features", megabytes=WITH_ARROW, needs=CSV),
    Job("stats", "{tfrtool} stats {tabular}", "TFDV", "{tfx_peers} tfdv stats {tabular}", 40, megabytes=WITH_ARROW),
    *(
        Job(
            f"{name}, small file",
            f"{{tfrtool}} {name} {SMALL}",
            "`import click`",
            "{python} -c 'import click'",
            1 / 1.7,
        )
        for name in ("count", "head")
    ),
    own("schema", "schema {tabular}", "`verify`", "verify {tabular}", 1 / 5),
    own("verify --schema", "verify {tabular} --schema {schema}", "`verify`", "verify {tabular}", 1 / 5, needs=SCHEMA),
    own("repair", "repair {tabular} -o out", "`cat -o`", "cat {tabular} -o out", 1 / 2, same=checked("records")),
    own("window tiny", "window {tiny} --size 8 -o out", "`cat -o`", "cat {tiny} -o out", 1 / 5),
    own("batch tiny", "batch {tiny} --size 32 -o out", "`cat -o`", "cat {tiny} -o out", 1 / 5),
    own("--map, -j 2", f"{MAP} -j 2", "`-j 1`", f"{MAP} -j 1", 1.7),
    *(
        own(f"{name}, -j 2", f"{job} -j 2", "`-j 1`", f"{job} -j 1", 1.6, needs=SHARDS)
        for name, job in {
            "JSON": "cat {tabular}",
            "CSV": "to-csv {tabular}",
            "compress": "compress {tabular} -o out",
            "verify gzip shards": "verify {shards}",
            "count gzip shards": "count {shards}",
        }.items()
    ),
    own(
        "shuffle 2.1 GB in 200MB",
        f"{SHUFFLE} --memory 200MB",
        "in memory",
        f"{SHUFFLE} --memory 4GB",
        1 / 2.5,
        megabytes=350,
    ),
]
