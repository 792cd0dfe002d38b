"""A cluster of three nodes on loopback, over the S3 server, gives what the local engine does."""

import gzip
import os
import random
import subprocess
import sys

import pytest
from support import TESTDATA, framed, needs_module

import tfrtool
from tfrtool.cli.main import _run_and_report_errors

pytestmark = [needs_module("ray"), pytest.mark.xdist_group("servers")]

FUNCTIONS = """
import os, signal

def double(record):
    print("chatter")
    return [record, record] if record["id"][0] % 7 == 0 else record

def add_pair(record):
    return record | {"steps/pair": record["steps/action"][:, :2]}

def die_once(record):
    if record["id"] == [700] and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return record
"""


@pytest.fixture
def work(work, s3):
    rng = random.Random(0)
    work.put("f.py", FUNCTIONS)
    work.put("v.txt", "2\n1\n")
    for number in range(5):
        data = framed(
            {"k": rng.randrange(3), "id": 300 * number + n, "x": rng.random(), "t": "w" * n}
            for n in range(300 * (number != 3))
        )
        s3.put(f"in/part-{number}", gzip.compress(data) if number % 2 else data)
    return work


@pytest.fixture
def on_ray(work, connected, monkeypatch, capfdbinary):
    """Run a command on Ray from this process, which is far quicker than a new connection. Return what it prints."""

    def run(command, code=0):
        with monkeypatch.context() as patch:
            patch.chdir(work.path)
            patch.setattr(sys, "argv", ["tfrtool", *command.split(), "--engine", "ray"])
            patch.setattr(sys, "stdout", sys.stdout)  # The command replaces it.
            capfdbinary.readouterr()
            assert _run_and_report_errors() == code
        printed = capfdbinary.readouterr()
        return printed.out, printed.err.decode()

    return run


@pytest.mark.parametrize(
    "job",
    [
        "cat {in} --where k>0 --sample 0.8 --map f.py:double -o {out}/x.gz",
        "split {in} --grep w{{200}} --fractions a=0.5,b=0.5 --by k,id -o {out}/x",
        "cat {in} --set f=_file --set r=concat(_record,_bytes,lookup(k,'v.txt',-1)) --keep-items r r%2 -o {out}/x",
        "compress {in} -o {out}/",
        "split {in} --fractions a=0.7,b=0.3 --by id --shards 2 -o {out}/x",
        "split {in} --partition-by k --shard-size 20kB -o {out}/x.zz",
        "split {in} --shards 35 -o {out}/x",
        "shuffle {in} --seed 1 --shards 3 --memory 100kB -o {out}/x",
        "shuffle {in} --seed 2 --shard-records 500 -o {out}/x.jsonl",
        "cat {in} --shards 2 -o {out}/x.array_record",
        "dedup {in} --by k --rejects {out}/rejects -o {out}/x",
        "to-parquet {in} -o {out}/x",
    ],
    ids=lambda job: "-".join(job.split()[:3:2]),
)
def test_files_are_the_same_bytes(work, s3, on_ray, monkeypatch, job):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "3000")
    job = job.replace("{in}", f"{s3.url}/in")
    work.run(job.replace("{out}", f"{s3.url}/local"))
    on_ray(job.replace("{out}", f"{s3.url}/ray"))
    assert s3.contents("ray") == s3.contents("local") != {}


@pytest.mark.parametrize("job", ["shuffle --seed 1 --shards 2 -o {out}/x", "cat --skip-existing -o {out}/"])
def test_types_are_saved(s3, on_ray, job):
    robot = f"{TESTDATA / 'robot'}:train"
    on_ray(job.replace("{out}", f"{s3.url}/out") + f" {robot}")
    assert tfrtool.read(f"{s3.url}/out").types() == tfrtool.read(robot).types() != {}


def test_a_slice_holds_the_same_records(s3, on_ray):
    robot = f"{TESTDATA / 'robot'}:train"
    on_ray(f"cat {robot}[1:-1] -o {s3.url}/out/x")
    assert list(tfrtool.read(f"{s3.url}/out/x")) == list(tfrtool.read(robot))[1:-1] != []


@pytest.mark.parametrize("later", ["", "--explode steps --history 1 --where _item>0"])
def test_a_map_gives_the_same_types(work, s3, on_ray, later):
    job = f"cat {TESTDATA / 'robot'}:train --map-typed f.py:add_pair {later} -o {s3.url}"
    work.run(f"{job}/local/x")
    on_ray(f"{job}/ray/x")
    assert s3.contents("ray") == s3.contents("local")
    assert tfrtool.read(f"{s3.url}/ray/x").types()["steps/pair"].shape[-1] == 2


@pytest.mark.parametrize(
    "job",
    [
        "count --json --where k==1",
        "verify --parse --json",
        "schema",
        "schema --json",
        "stats --json",
        "stats --json --slice-by k",
        "verify --json --slice-by k --max-drift 0.1 --against {}/in",
        "digest",
        "verify --json --assert k<3 --expect std(k)<count() --max-drift 0.1 --max-count-change 1 --against {}/in",
        "cat --drop t",
        "group --by k --count --median x",
    ],
)
def test_reports_are_the_same(work, s3, on_ray, job):
    job = f"{job.format(s3.url)} {s3.url}/in"
    local = work.run(job)
    assert on_ray(job) == (local.stdout, local.err)


@pytest.mark.parametrize(
    "job", ["shuffle --seed 1 --shards 2 --memory 50kB -o {}/x", "cat -o {}/"], ids=["shuffle", "per-file"]
)
def test_a_killed_worker_doubles_and_loses_nothing(work, s3, address, job):
    job = f"{job} {s3.url}/in --map f.py:die_once"
    work.run(job.format(f"{s3.url}/ray") + f" --engine ray --address {address}")
    assert (work / "died").exists()
    work.run(job.format(f"{s3.url}/local"))
    assert s3.contents("ray") == s3.contents("local")
    assert s3.open_uploads() == []


def test_a_task_whose_files_lack_a_feature_still_knows_its_kind(work, s3, address):
    for number in range(9):
        s3.put(f"x-{number}", framed([{"id": number} | ({"score": 0.5} if number == 4 else {})]))
    job = f"cat {s3.url}/x-* --address {address} --where id>0 --set"
    found = work.lines(job, "text = str(score if has(score) else 0)")
    assert [record["text"][0] for record in found] == ["0.0"] * 3 + ["0.5"] + ["0.0"] * 4


def test_a_retry_prints_nothing_among_the_data(work, s3, address):
    done = work.run(f"cat {s3.url}/in --map f.py:die_once --address {address}")
    assert (work / "died").exists()
    assert done.out == work.run(f"cat {s3.url}/in").out


def test_errors_look_as_they_do_locally_and_leave_nothing(work, s3, on_ray):
    s3.put("in/part-9", framed([{"k": 1}] * 3)[:-1])
    for job in (f"cat {s3.url}/in -o {s3.url}/out/", f"count {s3.url}/in --where kk>1 --skip-errors"):
        assert on_ray(job, code=1)[1].splitlines()[-1] == work.fails(job)
    assert s3.contents("out") == {}


@pytest.mark.parametrize("how", ["--where tag!='t2'", "--left --sample 0.5", "--anti"])
def test_a_join_gives_the_same_bytes_and_the_same_count_of_unmatched(work, s3, on_ray, how):
    work.put("right.csv", "id,tag\n" + "".join(f"{number},t{number}\n" for number in range(0, 1500, 2)))
    job = f"join {s3.url}/in right.csv --on id {how} -o -"
    local = work.run(job)
    assert on_ray(job) == (local.stdout, local.err)
    assert local.stdout
    assert "600 of 1,200 records had no match" in local.err


def test_without_an_address_it_starts_its_own(work):
    work.write("local", [{"a": 1}] * 4)
    assert work.run("count local --engine ray", env={"HOME": str(work.path)}).out == "4\n"


@pytest.mark.parametrize(("job", "cause"), [("cat f.py --repeat forever", "would never end"), ("count", "is a pipe")])
def test_what_can_not_be_distributed_is_refused_up_front(work, job, cause):
    assert cause in work.fails(f"{job} --engine ray", code=2)


def test_a_pattern_may_not_be_a_name_in_one_task_and_a_glob_in_another(work, s3, on_ray):
    for number in range(9):
        s3.put(f"x-{number}", framed([{"x0": 2} if number else {"x[0]": 1, "x0": 2}]))
    job = f"count {s3.url}/x-* --drop x[0]"
    assert on_ray(job, code=1)[1].splitlines()[-1] == work.fails(job)


CALLER = """
import os, sys, time
import ray, tfrtool
from tfrtool.errors import NetworkError
from tfrtool.engine.stage import Stage

class Step(Stage):
    def apply(self, chunk, stats):
        number = chunk.file_of(0)
        if scenario == "network" and number == 2 and not os.path.exists("faulted"):
            open("faulted", "w").close()
            raise NetworkError("the store is unreachable")
        if scenario == "failure":
            while number == 0 and not os.path.exists("started"):
                time.sleep(0.05)
            if number == 0:
                raise tfrtool.Error("a fault in the first file")
            with open("started", "a") as beats:
                beats.write(".")
            time.sleep(0.05)
        return chunk

scenario = sys.argv[2]
ray.init(sys.argv[1], log_to_driver=False)
try:
    tfrtool.read("in", engine="ray").then(Step()).write(sys.argv[3])
except tfrtool.Error as error:
    beats = os.path.getsize("started")
    time.sleep(1)
    print(error, "and beats since:", os.path.getsize("started") - beats)
"""


def run_caller(work, *arguments):
    """Run a program that has connected to Ray by itself, so that tfrtool can't end the tasks by disconnecting."""
    for number in range(6):
        work.write(f"in/{number}", [{"id": number, "text": "w" * 20_000}] * 300)
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "TFRTOOL_CHUNK_BYTES": "512"}
    command = [sys.executable, "-c", CALLER, *arguments]
    return subprocess.run(command, cwd=work.path, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("output", ["out/", "out/x"])
def test_no_task_outlives_a_failed_job(work, address, output):
    assert run_caller(work, address, "failure", output) == "a fault in the first file and beats since: 0\n"
    assert len((work / "started").read_text()) < 300  # Not even one file was read to its end.
    assert not [name for name in work.files() if name.startswith("out")]


def test_a_task_is_retried_after_a_network_fault(work, address):
    run_caller(work, address, "network", "out/x")
    assert (work / "faulted").exists()
    assert work.run("digest out").out == work.run("digest in").out


@pytest.mark.parametrize("job", ["count {}/t:train", "cat {}/t:train -o {}/out/"])
def test_a_split_that_states_only_its_total_is_checked(s3, on_ray, job):
    for number in range(2):
        s3.put(f"t/x-train.tfrecord-0000{number}-of-00002", framed([{"id": number}]))
    split = '{"name": "train", "numShards": 2, "statistics": {"numExamples": 3}}'
    s3.put("t/dataset_info.json", f'{{"name": "x", "splits": [{split}]}}'.encode())
    assert "states 3 records, but has 2" in on_ray(job.replace("{}", s3.url), code=1)[1]
    assert s3.contents("out") == {}
