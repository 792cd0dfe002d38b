"""Every stage and source gives the same bytes, warnings and errors on a cluster of three nodes as on this machine."""

import gzip
import random
import warnings

import numpy as np
import pytest
from support import example, frame, framed, needs_module

import tfrtool
from tfrtool.engine.stage import Mode, Stage

pytestmark = [needs_module("ray"), pytest.mark.xdist_group("servers"), pytest.mark.usefixtures("connected")]


def records(start, count, text=60):
    rng = random.Random(start)
    return [
        {"id": n, "k": 0 if rng.random() < 0.9 else rng.randrange(40), "x": rng.random(), "t": "w" * (n % text)}
        for n in range(start, start + count)
    ]


@pytest.fixture
def work(work, monkeypatch):
    """The folder `in` has a file that is large enough to be divided, a compressed one, an empty one and a small one."""
    monkeypatch.chdir(work.path)
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "2000")
    work.write("in/0", records(0, 1000))
    work.put("in/1", gzip.compress(framed(records(1000, 200))))
    work.write("in/2", [])
    work.write("in/3", records(1200, 100))
    work.put("table.csv", "id,tag\n" + "".join(f"{n},t{n}\n" for n in range(0, 1300, 3)))
    return work


def outcome(work, job, engine, output="x", inputs="in", **options):
    """The files that a job writes, its warnings and its error."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", tfrtool.DataWarning)
        error = None
        try:
            job(tfrtool.read(inputs, engine=engine, memory=400_000, **options)).write(f"{engine}/{output}")
        except tfrtool.Error as failure:
            error = str(failure)
    files = {name.removeprefix(engine): (work / name).read_bytes() for name in work.files() if name.startswith(engine)}
    return files, [str(w.message) for w in warned if w.category is tfrtool.DataWarning], error


def same_outcome(work, job, **options):
    local = outcome(work, job, "local", **options)
    assert outcome(work, job, "ray", **options) == local
    return local


JOBS = {
    "sample": lambda d: d.sample(0.5, seed=1).set("place", "_record"),
    "shuffle": lambda d: d.shuffle(seed=1).where("id % 2").shuffle(),
    "sort by a common key": lambda d: d.sort_by("k"),
    "group": lambda d: d.group_by("k", size=7),
    "aggregate": lambda d: d.aggregate("k", count=True, mean="x", median="x", distinct="t"),
    "freq": lambda d: d.freq("t").sample(0.5),
    "unique": lambda d: d.unique("t").unique(),
    "disjoint": lambda d: d.dedup("id", disjoint_from=d.where("id % 3")),
    "sample_n": lambda d: d.sample_n(3, per="k"),
    "take": lambda d: d.where("id % 2").take(620),
    "take after a sort": lambda d: d.sort_by("x").skip(500).take(400),
    "skip": lambda d: d.skip(1100),
    "skip all": lambda d: d.skip(5000).shuffle(),
    "take_shard": lambda d: d.take_shard(2, 7),
    "batch": lambda d: d.batch(7).shuffle(seed=2),
    "window in each file": lambda d: d.window(3, per_file=True),
    "look ahead after a sort": lambda d: d.sort_by("x").set("y", "x if has(x) else 0").pad("id", 3).prefetch(2),
    "repeat": lambda d: d.shuffle(seed=1).repeat(2).sample(0.5).sort_by("k"),
    "files in another order": lambda d: d.shuffle_files(seed=3).sample(0.5),
    "interleave": lambda d: d.interleave(2, 3).sort_by("k"),
    "concat": lambda d: tfrtool.concat(d.sample(0.2), d.sort_by("x").take(9)).shuffle(),
    "mix": lambda d: tfrtool.mix([d, d.skip(900)], seed=1).unique(),
    "join with a table": lambda d: d.merge(tfrtool.from_csv("table.csv"), on="id").sort_by("tag"),
    "large join": lambda d: d.options(memory=100_000).merge(d.rename({"x": "y"}).select("id", "y"), on="id"),
    "importer": lambda d: tfrtool.from_csv("table.csv").options(engine=d.plan.options.engine).shuffle(),
    "pack": lambda d: d.select("id").pack({"id": 7}).shuffle(20),
    "zip": lambda d: tfrtool.zip(d.select("id"), d.select("x").shuffle()),
    "types from all of a map's results": lambda d: d.map(lambda r: r | {"v": np.ones(2)}, typed=True).sort_by("x"),
    "types of a map in a concat": lambda d: tfrtool.concat(d.take(50).map(lambda r: r, typed=True), d).sort_by("x"),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_bytes_are_the_same(work, name):
    files, _, error = same_outcome(work, JOBS[name])
    assert (error, any(files.values())) == (None, name != "skip all")


def test_an_output_for_each_input_after_an_exchange(work):
    files, _, _ = same_outcome(work, lambda d: d.unique("t"), output="")
    assert len(files) == 4


def test_reports_on_a_divided_file(work):
    def report(engine):
        dataset = tfrtool.read("in/0", engine=engine)
        return dataset.count(per_file=True), dataset.select("k", "t").stats(), dataset.sort_by("x").take(0).count()

    assert report("ray") == report("local")


def test_a_stratified_split(work):
    for engine in "local", "ray":
        tfrtool.read("in", engine=engine).split(f"{engine}/x", fractions={"a": 0.7, "b": 0.3}, stratify="k")
    assert [work.payloads(f"ray/x-{part}") for part in "ab"] == [work.payloads(f"local/x-{part}") for part in "ab"]


@pytest.mark.parametrize(
    ("job", "cause"),
    [(lambda d: d.sort_by("kk"), "no record has a feature 'kk'"), (lambda d: d.group_by("k"), "in/4")],
    ids=["misspelt", "another kind"],
)
def test_errors_are_the_same(work, job, cause):
    work.write("in/4", [{"k": "text"}])
    assert cause in same_outcome(work, job)[2]


@pytest.mark.parametrize("job", [lambda d: d, lambda d: d.set("y", "q if has(q) else 0")], ids=["plain", "look-ahead"])
def test_take_does_not_reach_later_damage(work, job):
    work.put("in/3", framed(records(1200, 100))[:-1])
    assert same_outcome(work, lambda d: job(d).take(1250))[1:] == ([], None)
    assert "in/3" in same_outcome(work, job)[2]


def spans_read(monkeypatch):
    from tfrtool.run.cluster.spans import Division

    found, spans = [], Division.spans
    monkeypatch.setattr(Division, "spans", lambda *arguments: found.append(spans(*arguments)) or found[-1])
    return found


def test_records_that_hold_frames_do_not_fool_the_division(work, s3, monkeypatch):
    found = spans_read(monkeypatch)
    inner = framed(records(0, 30))
    s3.put("nested", b"".join(frame(example(id=n, file=[inner * (20 if n == 40 else 1)])) for n in range(60)))
    files, _, _ = same_outcome(work, lambda d: d.sample(0.5).set("place", "_record"), inputs=f"{s3.url}/nested")
    assert files["/x"]
    assert len(found[0]) > 3


@pytest.mark.parametrize("skip_errors", [False, True])
def test_damage_in_a_large_file_is_reported_as_it_is_locally(work, skip_errors):
    data = bytearray((work / "in/0").read_bytes())
    data[70_000:70_300] = bytes(300)
    work.put("in/0", bytes(data))
    _, warned, error = same_outcome(work, lambda d: d.sample(0.5), skip_errors=skip_errors)
    assert "in/0" in (warned[0] if skip_errors else error)


def test_records_do_not_pass_through_the_driver(work, monkeypatch):
    import ray

    work.write("wide", [record | {"t": f"secret{record['id']}" * 20} for record in records(0, 1000)])
    fetched, get = [], ray.get
    monkeypatch.setattr(ray, "get", lambda refs, **options: fetched.append(get(refs, **options)) or fetched[-1])
    dataset = tfrtool.read("wide", engine="ray").shuffle().unique().set("y", "x if has(x) else 0").sort_by("id")
    dataset.dedup("k", rejects="rejects").write("out", shards=2)
    assert fetched
    assert b"secret" not in ray.cloudpickle.dumps(fetched)
    assert tfrtool.read(["out@2", "rejects"]).count() == 1000


def test_blocks_that_are_lost_with_a_node_are_made_again(work, s3, cluster, monkeypatch):
    class Logged(Stage):
        def apply(self, chunk, stats):
            with open("reads", "a") as log:
                log.write("." * len(chunk))
            return chunk

    class KillNodes(Stage):
        mode = Mode.EXCHANGE

        def exchange(self, flow):  # This runs on the driver, once the shuffle has partitioned its blocks.
            cluster.kill_one()
            cluster.kill_one()
            return flow

    monkeypatch.delenv("TFRTOOL_CHUNK_BYTES")
    for number in range(9):
        s3.put(f"in/{number}", framed(records(1000 * number, 1000, text=1000)))
    tfrtool.read(f"{s3.url}/in").shuffle(seed=1).sort_by("k").write(f"{s3.url}/local/x", shards=2)
    shuffled = tfrtool.read(f"{s3.url}/in", engine="ray").then(Logged()).shuffle(seed=1)
    shuffled.then(KillNodes()).sort_by("k").write(f"{s3.url}/ray/x", shards=2)
    assert len((work / "reads").read_text()) > 9000
    assert s3.contents("ray") == s3.contents("local")
