"""The encoders that survey the records first write the same files on Ray as on this machine."""

import pytest
from support import needs_module, sequence

import tfrtool

pytestmark = [needs_module("ray"), pytest.mark.xdist_group("servers"), pytest.mark.usefixtures("connected")]

PARTS = {"a": 0.7, "b": 0.3}
JOBS = {
    "Parquet shards in waves": lambda data, out: data.write(f"{out}/x.parquet", shards=17),
    "shuffled Parquet shards": lambda data, out: data.shuffle(seed=1).write(f"{out}/x.parquet", shards=2),
    "Parquet parts": lambda data, out: data.split(f"{out}/x.parquet", PARTS, shard_records=500),
    "Parquet for each input": lambda data, out: data.to_parquet(f"{out}/"),
    "CSV shards for each input": lambda data, out: data.to_csv(f"{out}/", shards=2),
    "CSV by value": lambda data, out: data.split(f"{out}/x.csv.gz", partition_by="k"),
    "one Parquet file": lambda data, out: data.write(f"{out}/x.parquet"),
    "WebDataset": lambda data, out: data.write(f"{out}/x.tar", shard_size=500_000),
}


def written(work, engine, job, inputs="in"):
    files = job(tfrtool.read(str(work / inputs), engine=engine), work / engine)
    contents = {
        name.removeprefix(engine): (work / name).read_bytes() for name in work.files() if name.startswith(engine)
    }
    return [(file.records, file.part) for file in files], contents


@pytest.mark.parametrize("name", JOBS)
def test_same_files(work, name):
    """Only the last input shows that there is a feature `late`, and that `t` is text that needs no quotes."""
    work.write("in/0", [{"id": n, "k": n % 2, "t": str(n)} for n in range(600)])
    work.write("in/1", [])
    work.write("in/2", [{"id": n, "k": 2, "t": "word", "late": [1, 2]} for n in range(600, 800)])
    local = written(work, "local", JOBS[name])
    assert sum(records for records, _ in local[0]) == 800
    assert written(work, "ray", JOBS[name]) == local


def test_the_rows_of_sequences_are_numbered_and_counted_over_all_tasks(work):
    for number in range(2):
        work.write(f"in/{number}", [sequence({"id": n}, {"x": [[1], [2], [3]]}) for n in range(5)])

    def job(data, out):
        return data.write(f"{out}/x.csv", shards=2, manifest=f"{out}/list.json")

    local = written(work, "local", job)
    assert b'"records": 15' in local[1]["/list.json"]
    assert written(work, "ray", job) == local


@pytest.mark.parametrize("method", ["to_csv", "to_parquet"])
def test_standard_output(work, capfdbinary, method):
    for number in range(2):
        work.write(f"in/{number}", [{f"n{number}": n} for n in range(5)])
    printed = []
    for engine in ("local", "ray"):
        getattr(tfrtool.read(str(work / "in"), engine=engine), method)("-")
        printed.append(capfdbinary.readouterr().out)
    assert printed[0] == printed[1] != b""
