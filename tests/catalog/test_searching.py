"""One job lists its folder once, and the next job lists it again."""

import shutil

import pytest
from support import TESTDATA, numbered

import tfrtool
from tfrtool.storage.local import Storage

TRAIN = "robot/robot-train*"


@pytest.fixture
def searches(work, monkeypatch):
    """The globs that have been expanded so far."""
    monkeypatch.chdir(work.path)
    shutil.copytree(TESTDATA / "robot/1.0.0", "robot")
    seen, glob = [], Storage.glob
    monkeypatch.setattr(Storage, "glob", lambda self, pattern: seen.append(pattern) or glob(self, pattern))
    return seen


JOBS = {
    "iterate": lambda data: list(data.sample(0.5)),
    "numpy": lambda data: list(data.numpy()),
    "write": lambda data: data.write("out.jsonl"),
    "stats": lambda data: data.stats(),
    "schema": lambda data: tfrtool.schema(data),
    "verify": lambda data: tfrtool.verify(data, parse=True),
    "report": lambda data: tfrtool.report(data, "out.html"),
    "to_tfds": lambda data: tfrtool.to_tfds({"train": data}, "e/1.0.0"),
    "concat": lambda data: list(tfrtool.concat(data, data).numpy()),
    "zip": lambda data: list(tfrtool.zip(data, data, prefixes=["a", "b"]).numpy()),
    "open": lambda data: tfrtool.open(TRAIN)[0],
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_job_searches_once(searches, job):
    data = tfrtool.read(TRAIN)
    searches.clear()  # That looked for the files' format, which is no part of a job.
    job(data)
    assert searches == [TRAIN]


def test_a_dataset_that_runs_again_sees_new_files(work):
    work.write("u/part0", numbered(1))
    data = tfrtool.read(work / "u")
    assert [record["id"] for record in data.numpy({"id": "int64"})] == [0]
    work.write("u/part1", numbered(1, 1))
    assert [record["id"] for record in data.numpy({"id": "int64"})] == [0, 1]
