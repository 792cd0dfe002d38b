"""A cluster of three nodes on loopback, over the S3 server, gives what the local engine does."""

import gzip
import os
import random
import sys
import time
from functools import partial

import pytest
from support import TESTDATA, framed, needs_module

import tfrtool
from tfrtool.cli.main import _run_and_report_errors
from tfrtool.engine.stage import Stage
from tfrtool.errors import NetworkError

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
    work.put("t.csv", "id\n1\n")
    for number in range(5):
        data = framed(
            {"k": rng.randrange(3), "id": 300 * number + n, "x": rng.random(), "t": "w" * n}
            for n in range(300 * (number != 3))
        )
        s3.put(f"in/part-{number}", gzip.compress(data) if number % 2 else data)
    return work


@pytest.fixture
def on_ray(work, connected, monkeypatch, capfdbinary):
    """Run a command in this process, which is far quicker than a new connection. Return what it prints."""

    def run(command, code=0, engine="ray"):
        with monkeypatch.context() as patch:
            patch.chdir(work.path)
            patch.setattr(sys, "argv", ["tfrtool", *command.split(), "--engine", engine])
            patch.setattr(sys, "stdout", sys.stdout)  # The command replaces it.
            capfdbinary.readouterr()
            assert _run_and_report_errors() == code
        printed = capfdbinary.readouterr()
        return printed.out, printed.err.decode()

    return run


@pytest.fixture
def here(on_ray):
    return partial(on_ray, engine="local")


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
        "cat t.csv -o {out}/x",
    ],
    ids=lambda job: "-".join(job.split()[:3:2]),
)
def test_files_are_the_same_bytes(s3, here, on_ray, monkeypatch, job):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "3000")
    job = job.replace("{in}", f"{s3.url}/in")
    here(job.replace("{out}", f"{s3.url}/local"))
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
def test_a_map_gives_the_same_types(s3, here, on_ray, later):
    job = f"cat {TESTDATA / 'robot'}:train --map-typed f.py:add_pair {later} -o {s3.url}"
    here(f"{job}/local/x")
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
def test_reports_are_the_same(s3, here, on_ray, job):
    job = f"{job.format(s3.url)} {s3.url}/in"
    assert on_ray(job) == here(job) != (b"", "")


@pytest.mark.parametrize(
    "job", ["shuffle --seed 1 --shards 2 --memory 50kB -o {}/x", "cat -o {}/"], ids=["shuffle", "per-file"]
)
def test_a_killed_worker_doubles_and_loses_nothing(work, s3, here, on_ray, job):
    job = f"{job} {s3.url}/in --map f.py:die_once"
    on_ray(job.format(f"{s3.url}/ray"))
    assert (work / "died").exists()
    here(job.format(f"{s3.url}/local"))
    assert s3.contents("ray") == s3.contents("local")
    assert s3.open_uploads() == []


def test_a_task_whose_files_lack_a_feature_still_knows_its_kind(s3, connected):
    for number in range(9):
        s3.put(f"x-{number}", framed([{"id": number} | ({"score": 0.5} if number == 4 else {})]))
    data = tfrtool.read(f"{s3.url}/x-*", engine="ray").where("id > 0")
    data.set("text", "str(score if has(score) else 0)").write(f"{s3.url}/out")
    assert [record["text"][0] for record in tfrtool.read(f"{s3.url}/out")] == [b"0.0"] * 3 + [b"0.5"] + [b"0.0"] * 4


def test_a_retry_prints_nothing_among_the_data(work, s3, address):
    done = work.run(f"cat {s3.url}/in --map f.py:die_once --address {address}")
    assert (work / "died").exists()
    assert done.out == work.run(f"cat {s3.url}/in").out


def test_errors_look_as_they_do_locally_and_leave_nothing(s3, here, on_ray):
    s3.put("in/part-9", framed([{"k": 1}] * 3)[:-1])
    for job in (f"cat {s3.url}/in -o {s3.url}/out/", f"count {s3.url}/in --where kk>1 --skip-errors"):
        assert on_ray(job, code=1)[1].splitlines()[-1] == here(job, code=1)[1].splitlines()[-1]
    assert s3.contents("out") == {}


@pytest.mark.parametrize("how", ["--where tag!='t2'", "--left --sample 0.5", "--anti"])
def test_a_join_gives_the_same_bytes_and_the_same_count_of_unmatched(work, s3, here, on_ray, how):
    work.put("right.csv", "id,tag\n" + "".join(f"{number},t{number}\n" for number in range(0, 1500, 2)))
    job = f"join {s3.url}/in right.csv --on id {how} -o -"
    records, notes = here(job)
    assert on_ray(job) == (records, notes)
    assert records
    assert "600 of 1,200 records had no match" in notes


@pytest.mark.parametrize(("job", "cause"), [("cat f.py --repeat forever", "would never end"), ("count", "is a pipe")])
def test_what_can_not_be_distributed_is_refused_up_front(work, job, cause):
    assert cause in work.fails(f"{job} --engine ray", code=2)


def test_a_pattern_may_not_be_a_name_in_one_task_and_a_glob_in_another(work, s3, on_ray):
    for number in range(9):
        s3.put(f"x-{number}", framed([{"x0": 2} if number else {"x[0]": 1, "x0": 2}]))
    job = f"count {s3.url}/x-* --drop x[0]"
    assert on_ray(job, code=1)[1].splitlines()[-1] == work.fails(job)


@pytest.mark.parametrize("output", ["out/", "out/x"])
def test_no_task_outlives_a_failed_job(work, connected, monkeypatch, output):
    """This process has connected to Ray by itself, so tfrtool can't end the tasks by disconnecting."""

    class FailsOrCrawls(Stage):
        def apply(self, chunk, stats):
            if chunk.file_of(0) == 0:
                while not os.path.exists("beats"):
                    time.sleep(0.05)
                raise tfrtool.Error("a fault in the first file")
            with open("beats", "a") as beats:
                beats.write(str(chunk.file_of(0)) * len(chunk))
            time.sleep(0.2)  # A whole file would take a minute, and a task that doesn't stop is killed long before.
            return chunk

    monkeypatch.chdir(work.path)
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "512")
    records = framed([{"text": "w" * 20_000}] * 300)
    for number in range(4):
        work.put(f"in/{number}", records)
    with pytest.raises(tfrtool.Error, match="a fault in the first file"):
        tfrtool.read("in", engine="ray").then(FailsOrCrawls()).write(output)
    beats = (work / "beats").read_text()
    time.sleep(0.5)
    assert (work / "beats").read_text() == beats
    assert max(map(beats.count, "123")) < 300
    assert not [name for name in work.files() if name.startswith("out")]


def test_a_task_is_retried_after_a_network_fault(work, s3, connected, monkeypatch):
    class FaultsOnce(Stage):
        def apply(self, chunk, stats):
            if chunk.file_of(0) == 2 and not os.path.exists("faulted"):
                open("faulted", "w").close()
                raise NetworkError("the store is unreachable")
            return chunk

    monkeypatch.chdir(work.path)
    tfrtool.read(f"{s3.url}/in", engine="ray").then(FaultsOnce()).write("out")
    assert (work / "faulted").exists()
    assert list(tfrtool.read("out")) == list(tfrtool.read(f"{s3.url}/in"))


@pytest.mark.parametrize("job", ["count {}/t:train", "cat {}/t:train -o {}/out/"])
def test_a_split_that_states_only_its_total_is_checked(s3, on_ray, job):
    for number in range(2):
        s3.put(f"t/x-train.tfrecord-0000{number}-of-00002", framed([{"id": number}]))
    split = '{"name": "train", "numShards": 2, "statistics": {"numExamples": 3}}'
    s3.put("t/dataset_info.json", f'{{"name": "x", "splits": [{split}]}}'.encode())
    assert "states 3 records, but has 2" in on_ray(job.replace("{}", s3.url), code=1)[1]
    assert s3.contents("out") == {}
