"""Joins, the checks on keys, and TFDS and LeRobot folders are the same on a cluster as on this machine."""

import gzip
import os
import warnings

import pytest
from support import TESTDATA, framed, needs_module

import tfrtool

pytestmark = [needs_module("ray"), pytest.mark.xdist_group("servers"), pytest.mark.usefixtures("connected")]
ROBOT = f"{TESTDATA / 'robot'}:train"


def text(number):
    return " ".join(f"w{number % 100}x{word}" for word in range(40)) + f" {number}"


@pytest.fixture
def work(work, monkeypatch):
    """Nine in ten records of `left` have the key 6, and each text is near that of every hundredth record."""
    monkeypatch.chdir(work.path)
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "2000")
    for file in range(3):
        numbers = range(300 * file, 300 * (file + 1))
        records = [{"id": n, "k": 6 if n % 10 else n, "t": text(n)} for n in numbers]
        work.put(f"left/{file}", gzip.compress(framed(records)) if file == 1 else framed(records))
        work.write(f"right/{file}", [{"k": n, "tag": "r" * (n % 50)} for n in numbers if n % 3 == 0])
    work.put("keys.csv", "id\n" + "".join(f"{n % 150}\n" for n in range(200)))
    return work


def same_outcome(work, job):
    """Run `job(engine)` in both ways. Return its result or error, its warnings, and the files that it wrote."""
    outcomes = []
    for engine in "local", "ray":
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", tfrtool.DataWarning)
            try:
                result = job(engine)
            except tfrtool.Error as error:
                result = str(error)
        names = [name for name in work.files() if name.startswith(engine)]
        files = {name.removeprefix(engine): (work / name).read_bytes() for name in names}
        outcomes.append((result, [str(w.message) for w in warned if w.category is tfrtool.DataWarning], files))
    assert outcomes[1] == outcomes[0]
    return outcomes[0]


def joining(how, memory, right="right"):
    def job(engine):
        left = tfrtool.read("left", engine=engine, memory=memory)
        return left.merge(tfrtool.read(right), "k", how=how).write(f"{engine}/x")[0].records

    return job


@pytest.mark.parametrize(
    ("how", "memory", "kept"), [("left", "40kB", 900), ("anti", "20kB", 60), ("inner", "1GB", 840)]
)
def test_a_join(work, how, memory, kept):
    records, (note,), _ = same_outcome(work, joining(how, memory))
    assert records == kept
    assert note.startswith("60 of 900 records had no match")


def test_a_large_right_side_with_a_repeated_key(work):
    work.write("right/3", [{"k": 303, "tag": "again"}])
    error, _, files = same_outcome(work, joining("inner", "40kB"))
    assert f"is also in record 1 of {os.path.join('right', '1')}" in error
    assert not files


@pytest.mark.parametrize(
    ("inputs", "options", "counts"),
    [
        ("left", {"expect_unique": [["id"], ["k"]], "disjoint_from": "right", "disjoint_by": "k"}, [0, 809, 840]),
        ("left/0", {"expect_unique": "t", "disjoint_from": "left/1", "disjoint_by": "t", "near": 0.7}, [200, 300]),
        ("keys.csv", {"expect_unique": "id"}, [50]),
    ],
)
def test_the_checks_on_keys(work, inputs, options, counts):
    def job(engine):
        return tfrtool.verify(tfrtool.read(inputs, engine=engine, memory="400kB"), **options).checks

    results, _, _ = same_outcome(work, job)
    found = [result.value for result in results if result.name in ("unique", "disjoint")]
    assert found == counts


def test_a_tfds_folder(work):
    def job(engine):
        data = tfrtool.read("left", engine=engine)
        shards = tfrtool.to_tfds({"a": data, "b": data.sort_by("t").take(5)}, f"{engine}/d/1.0.0", shard_records=400)
        return [shard.records for shard in shards]

    assert same_outcome(work, job)[0] == [400, 400, 100, 5]


def test_no_split_appears_if_a_later_one_fails(work):
    def job(engine):
        data = tfrtool.read("left/0", engine=engine)
        tfrtool.to_tfds({"a": data, "b": data.where("id < 0")}, f"{engine}/d")

    error, _, files = same_outcome(work, job)
    assert "split 'b' has no records" in error
    assert not files


@needs_module("av")
def test_a_lerobot_folder(work):
    def job(engine):
        return tfrtool.read(ROBOT, engine=engine).shuffle(seed=0).to_lerobot(f"{engine}/d", fps=10)

    written, _, files = same_outcome(work, job)
    assert written.episodes == tfrtool.read(ROBOT).count()
    assert any(name.endswith(".mp4") for name in files)


def test_a_folder_on_s3_after_a_killed_task(work, s3):
    driver = os.getpid()

    def dies_once(record):
        if os.getpid() != driver and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(1)
        return record

    for engine in "ray", "local":
        data = tfrtool.read(ROBOT, engine=engine).map(dies_once, typed=True)
        data.to_lerobot(f"{s3.url}/{engine}", fps=10, video=False)
        assert (work / "died").exists()
    assert s3.contents("ray") == s3.contents("local") != {}
