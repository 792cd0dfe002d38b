"""The benchmark jobs and their speed targets.

Each job times a tfrtool command against a peer: another tool, or another tfrtool command. The target is the least
acceptable ratio of the peer's time to ours, so 4 means four times as fast, and 1/2 allows twice as long.

In a command, `{tfrtool}` and `{python}` are the programs, `{here}` is this folder, and `{data}` is that of the
workloads. `{scripts}`, `{peers}` and `{messages}` run a function of the file of that name, which prints its own time
without imports. WORKLOADS and a job's `needs` have the other placeholders.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

STREAMING, WITH_ARROW = 200, 400  # Peak memory allowed, in MB, for jobs without and with Arrow.
PEERS = {"tf": "TensorFlow", "tfrecord": "tfrecord", "bsl": "tfx-bsl", "tfdv": "TFDV"}
# Each placeholder's name in workloads.py. A workload is made when the first job needs it.
WORKLOADS = {name: f"{name}.tfrecord" for name in ("tiny", "tabular", "large", "tokens", "images", "actions", "photos")}
WORKLOADS |= {"gzipped": "tabular.tfrecord.gz", "episodes": "episodes", "sparse": "sparse.parquet"}
WORKLOADS |= {"thumbnails_tar": "thumbnails.tar", "photos_tar": "photos.tar"}


class Limit(NamedTuple):
    """A command, such as `cp`, that does only the unavoidable part of a job, and so shows the best possible time."""

    name: str = ""
    command: str = ""


class Job(NamedTuple):
    """One benchmark: our command and the peer's, with placeholders such as `{tabular}` that run.py fills in."""

    name: str
    ours: str
    peer_name: str
    peer: str
    target: float | None  # None for a job that is only shown beside its peer.
    same: str = ""  # The function in results.py that checks that both outputs agree, and its arguments.
    limit: Limit = Limit()
    megabytes: float = STREAMING  # The peak memory allowed.
    needs: Mapping[str, str] = {}  # More files in the folder of the workloads, each with the command that makes it.
    warm_gigabytes: int = 0  # At least the size of the files and memory that a run fills, if that is large.

    @property
    def workloads(self) -> list[str]:
        commands = " ".join([self.ours, self.peer, *self.needs.values()])
        return [name for placeholder, name in WORKLOADS.items() if f"{{{placeholder}}}" in commands]


class Row(NamedTuple):
    """The measured result of a job, which prints as a row of a Markdown table."""

    job: Job
    seconds: float
    cores: float
    megabytes: float
    peer_seconds: float
    limit: str

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def is_met(self) -> bool:
        return self.ratio >= (self.job.target or 0) and self.megabytes <= self.job.megabytes

    def __str__(self) -> str:
        job = self.job
        is_race = job.target is None or job.target >= 1
        ratio = f"{self.ratio:.3g}x faster" if is_race else f"{1 / self.ratio:.3g}x as long"
        target = "" if job.target is None else f"{max(job.target, 1 / job.target):.3g}x"
        target += "" if self.is_met else " **missed**"
        ours = f"{self.seconds:.2f} s | {self.cores:.1f} | {self.megabytes:.0f} MB"
        return (
            f"| {job.name} | {ours} | {job.peer_name} {self.peer_seconds:.2f} s | {ratio} | {target} | {self.limit} |"
        )


def race(name: str, ours: str, theirs: str, target: float | None, same: str, *limit: Limit, **more: Any) -> Job:
    """Make a job that times tfrtool against another tool.

    `theirs` is a function of peers.py and its input, as in `tf_verify {tiny}`. Our command gets the same input.
    """
    peer, workload = theirs.split("_")[0], theirs.split()[1]
    runner = "{tfx_peers}" if peer in ("bsl", "tfdv") else "{peers}"
    return Job(name, f"{{tfrtool}} {ours} {workload}", PEERS[peer], f"{runner} {theirs}", target, same, *limit, **more)


def own(name: str, ours: str, peer_name: str, peer: str, target: float, **more: Any) -> Job:
    """Make a job that times one tfrtool command against another."""
    return Job(name, f"{{tfrtool}} {ours}", peer_name, f"{{tfrtool}} {peer}", target, **more)


def verify(name: str) -> Job:
    limit = Limit("`cat`", f"cat {{{name}}} > /dev/null")
    return race(f"verify {name}", "verify", f"tf_verify {{{name}}}", None, "count", limit)


def shuffle(name: str, target: float) -> Job:
    theirs, limit = f"tf_shuffle {{{name}}}", Limit("`cp`", f"cp {{{name}}} out")
    return race(f"shuffle {name}", "shuffle -o out", theirs, target, "records_in_any_order", limit, megabytes=1200)


def array_record(name: str, ours: str, loop: str, output: str) -> Job:
    """Make a job that times a conversion against a Python loop over TensorFlow and the array_record package."""
    make = {"array_record": "{peers} to_array_record {tabular} {array_record}"}
    theirs = f"{{peers}} {loop} {output}"
    return Job(name, f"{{tfrtool}} cat {ours}", "a Python loop", theirs, 1 / 0.8, f"payloads {output}", needs=make)


def training(name: str, call: str, peer_name: str, target: float) -> Job:
    """Make a job that times a function of scripts.py against the one of the same name in peers.py."""
    return Job(name, f"{{scripts}} {call}", peer_name, f"{{peers}} {call}", target, megabytes=WITH_ARROW)


def random_access(name: str, function: str, target: float) -> Job:
    """Make a job that fetches tokens. The peer reads a copy in the form that is fastest for it."""
    path = "{data}/tokens.array_record"
    make = {"tokens.array_record": f"{{peers}} to_array_record {{tokens}} {path} group_size:1,uncompressed"}
    return Job(
        name, f"{{scripts}} {function} {{tokens}}", "ArrayRecord", f"{{peers}} {function} {path}", target, needs=make
    )


def flatten(name: str, options: str = "") -> Job:
    """Make a job that times `--flatten-proto` against a Python loop over protobuf that knows the messages' fields."""
    ours = f"{{tfrtool}} cat {{data}}/{name}.tfrecord {options} --flatten-proto -o out"
    make, theirs = {"scenes.desc": "{messages} make {data}"}, f"{{messages}} loop {{data}} {name}"
    return Job(f"--flatten-proto, {name}", ours, "a Python loop", theirs, 10, "features", needs=make)


def on_large(ours: str, peer_name: str, peer: str, times_as_long: float, name: str = "", **more: Any) -> Job:
    """Make a job on the large file, whose peer does only the unavoidable part of the work."""
    name = name or ours.removesuffix(" -o out")
    return Job(f"large: {name}", f"{{tfrtool}} {ours} {{large}}", peer_name, peer, 1 / times_as_long, **more)


def start_up(command: str) -> Job:
    ours = f"{{tfrtool}} {command} {{here}}/../testdata/train.tfrecord"
    return Job(f"{command}, small file", ours, "`import click`", "{python} -c 'import click'", 1 / 1.7)


def typed_arithmetic(name: str, assignment: str) -> Job:
    """Make a job that times `--set` on a typed feature against the same arithmetic on a flat list of floats."""
    command, flat = "cat {actions} -o out --set", "action = clip(action * 2.0 + 1.0, -1.0, 1.0)"
    ours = f"{command} '{assignment}' --schema {{here}}/actions.json"
    return own(name, ours, "without types", f"{command} '{flat}'", 1 / 1.5, megabytes=WITH_ARROW)


def one_pass(command: str) -> Job:
    """Make a job that times an export of a gzip file with a schema, in one pass, against one without, in two."""
    ours = f"{command} {{gzipped}} -j 1 -o out"
    name = f"{command} with types"
    return own(name, f"{ours} --schema {{schema}}", "without", ours, 1.1, megabytes=WITH_ARROW, needs=SCHEMA)


def two_cores(name: str, ours: str, target: float = 1.6) -> Job:
    """Make a job that times a command with `-j 2` against the same command with `-j 1`."""
    return own(f"{name}, -j 2", f"{ours} -j 2", "`-j 1`", f"{ours} -j 1", target, same="same_bytes", needs=SHARDS)


COPY = "`cp`", "cp {large} out"
COPY_TWICE = "copying it twice", "sh -c 'cat $1 > spill && cat spill > out' sh {large}"
VERIFY_LARGE = "`verify`", "{tfrtool} verify {large}"
CP = Limit("`cp`", "cp {tabular} out")
INFLATE = Limit("isal", "{python} -m isal.igzip -dc {gzipped} > /dev/null")
TWICE = Limit("writing it twice", "sh -c 'cat $@ > spill && cat spill > out' sh" + " {tabular}" * 6)
PIGZ, PIGZ_1 = (Limit(f"`pigz -{level}`", f"pigz -{level} -c {{tabular}}") for level in (4, 1))
CSV = {"csv": "{tfrtool} to-csv {tabular} -o {csv}"}
SCHEMA = {"schema": "{tfrtool} schema {tabular} -o {schema}"}
SHARDS = {"shards": "{tfrtool} split {tabular} --shards 8 -o {shards}/part.gz"}
COUNTS = {"counts.csv": "{tfrtool} freq {tabular} --by cat_2 -o - | {tfrtool} to-csv -o {data}/counts.csv"}
JOIN = "join {tabular} {data}/counts.csv --on cat_2 --left -o out"  # The right side has 20,000 rows.
BASELINE = SCHEMA | {"baseline.json": "{tfrtool} stats {tabular} -o {data}/baseline.json"}
GATE = (
    "verify {tabular} --schema {schema} --against {data}/baseline.json --max-drift 0.2 --expect-unique id "
    "--assert 'label >= 0'"
)
SET = "`cat --set`", "cat {tabular} --set 'count = label + 1' -o out"
WHERE = "cat --where 'label == 1' -o out"
NUMPY = "{scripts} numpy_batches {tabular}", "TensorFlow", "{peers} tf_numpy_batches {tabular}"
SHUFFLE = "shuffle --seed 1 -o out" + " {tabular}" * 6
SORT = "cat {tabular} -o out --sort-by"
SPILL = f"{SHUFFLE} --memory 200MB", "in memory", f"{SHUFFLE} --memory 4GB"
SPARSE_PARQUET = "{tfrtool} from-parquet {sparse} -o out", "Arrow's reading", "{peers} read_parquet {sparse}"

JOBS = [
    on_large("verify", "`cat`", "cat {large} > /dev/null", 1.4),
    on_large("cat -o out", *COPY, 1.4, "cat -o", warm_gigabytes=3),
    on_large("split --shards 8 -o out", *COPY, 1.4, warm_gigabytes=3),
    on_large("shuffle --seed 1 -o out", *COPY_TWICE, 1.6, "shuffle", megabytes=1400, warm_gigabytes=6),
    on_large(WHERE, *VERIFY_LARGE, 3, "--where", megabytes=WITH_ARROW),
    on_large("count --unique-by id", *VERIFY_LARGE, 5, "--unique-by", megabytes=1400),
    verify("tiny"),
    verify("tabular"),
    verify("images"),
    race("verify tabular.gz", "verify", "tf_verify {gzipped}", None, "count", INFLATE),
    race("cat to JSON", "cat", "tfrecord_json {tabular}", 150, "json_lines"),
    race("to-csv", "to-csv -o out", "tf_csv {tabular}", 20, "csv_rows"),
    race("to-parquet", "to-parquet -o out", "bsl_parquet {tabular}", 15, "parquet", megabytes=WITH_ARROW),
    one_pass("to-csv"),
    one_pass("to-parquet"),
    Job("from-parquet, 5,000 sparse columns", *SPARSE_PARQUET, 1 / 2.5, megabytes=WITH_ARROW),
    race("from-csv", "from-csv -o out", "tf_from_csv {csv}", 12, "features", megabytes=WITH_ARROW, needs=CSV),
    race("--where", WHERE, "tf_filter {tabular}", None, "records", megabytes=WITH_ARROW),
    Job("NumPy batches", *NUMPY, 2, "batches {tabular}", megabytes=WITH_ARROW),
    race("stats", "stats --json", "tfdv_stats {tabular}", 50, "statistics", megabytes=WITH_ARROW),
    race("split into 8", "split --shards 8 -o out", "tf_split {tabular}", None, "records", CP),
    shuffle("tiny", 12),
    shuffle("tabular", 4),
    race("compress", "compress -o out", "tf_gzip {tabular}", 4, "inflated", PIGZ),
    race("compress --level 1", "compress --level 1 -o out", "tf_gzip {tabular}", 15, "inflated", PIGZ_1),
    array_record("to ArrayRecord", "{tabular} -o out.array_record", "to_array_record {tabular}", "out.array_record"),
    array_record("from ArrayRecord", "{array_record} -o out", "from_array_record {array_record}", "out"),
    random_access("random records, one by one", "one_by_one", 2),
    random_access("random batches of 256", "random_batches", 4),
    training("shuffled token batches", "token_batches {tokens}", "tf.data", 5),
    training("RLDS steps, images decoded", "steps {episodes}", "TFDS", 1.5),
    training("photos decoded", "photos {photos}", "tf.data", 1.3),
    training("WebDataset, thumbnails", "read_tar {thumbnails_tar}", "webdataset", 3),
    training("WebDataset, photos", "read_tar {photos_tar}", "webdataset", 3),
    flatten("events"),
    flatten("scenes", "--proto {data}/scenes.desc:tfrtool.Scene"),
    start_up("count"),
    start_up("head"),
    own("schema", "schema {tabular}", "`verify`", "verify {tabular}", 1 / 5),
    own("verify --schema", "verify {tabular} --schema {schema}", "`verify`", "verify {tabular}", 1 / 5, needs=SCHEMA),
    own("verify as a gate", GATE, "`stats`", "stats {tabular}", 1 / 1.3, megabytes=WITH_ARROW, needs=BASELINE),
    own("repair", "repair {tabular} -o out", "`cat -o`", "cat {tabular} -o out", 1 / 2, same="records"),
    own("join", JOIN, *SET, 1 / 2, megabytes=WITH_ARROW, needs=COUNTS),
    typed_arithmetic("arithmetic with a shape", "action = clip(action * 2.0 + 1.0, -1.0, 1.0)"),
    typed_arithmetic("arithmetic on raw bytes", "raw = clip(raw * 2.0 + 1.0, -1.0, 1.0)"),
    typed_arithmetic(
        "arithmetic with a broadcast list", "action = clip(action * [1, 2, 3, 4, 5, 6, 7] + 1.0, -1.0, 1.0)"
    ),
    own("sort by three keys", f"{SORT} label,cat_2,num_0:desc", "by one", f"{SORT} cat_2", 1 / 1.8, megabytes=1200),
    own("window tiny", "window {tiny} --size 8 -o out", "`cat -o`", "cat {tiny} -o out", 1 / 5),
    own("batch tiny", "batch {tiny} --size 32 -o out", "`cat -o`", "cat {tiny} -o out", 1 / 5),
    two_cores("--map", "count {tiny} --take 20000 --map {here}/spin.py:spin", 1.7),
    two_cores("JSON", "cat {tabular}"),
    two_cores("CSV", "to-csv {tabular}"),
    two_cores("compress", "compress {tabular} -o out"),
    two_cores("verify gzip shards", "verify {shards}"),
    two_cores("count gzip shards", "count {shards}"),
    own("shuffle 2.1 GB in 200MB", *SPILL, 1 / 2.5, same="same_bytes", limit=TWICE, megabytes=350, warm_gigabytes=6),
]
