"""Faults in every command that writes: no input is harmed, and no partial output stands under a final name."""

import gzip
import os
import signal
import stat
import subprocess
import sys
import threading

import pytest
from support import PROGRAM, frame, image, numbered

from tfrtool.storage import stores

WRITERS = [
    "cat in -o out/x",
    "split in --shards 2 -o out/x",
    "shuffle in --seed 1 -o out/x",
    "compress in -o out/",
    "window in --size 2 -o out/x",
    "batch in --size 2 -o out/x",
    "group in --by id -o out/x",
    "zip in in --prefix a,b -o out/x",
    "repair in -o out/x",
    "index in -o out/x",
    "schema in -o out/x",
    "verify in --junit out/x",
    "report in -o out/x",
    "to-csv in -o out/x",
    "to-parquet in -o out/x",
    "extract in --feature t -o out",
    "from-csv in.csv -o out/x",
    "from-json in.json -o out/x",
    "from-lines in.csv -o out/x",
    "from-binary in.csv --record-bytes 1 -o out/x",
    "from-parquet in.parquet -o out/x",
    "from-images photos -o out/x",
]
every_writer = pytest.mark.parametrize("job", WRITERS, ids=lambda job: job.split()[0])

# Runs the program, and sends it a signal at its first write to an output.
SIGNALLED = """
import os, sys
from tfrtool.__main__ import main
from tfrtool.storage.staging import Target
write, number = Target.write, int(sys.argv.pop(1))
Target.write = lambda self, data: (write(self, bytes(data)[:5]), os.kill(os.getpid(), number))
main()
"""


@pytest.fixture
def work(work):
    import pyarrow as pa
    import pyarrow.parquet as pq

    work.write("in", [record | {"t": "some text, longer than the limit"} for record in numbered(20)])
    work.put("in.csv", "a\n1\n2\n")
    work.put("in.json", '{"a": 1}')
    work.put("photos/cat/1.png", image("PNG"))
    pq.write_table(pa.table({"a": [1]}), work / "in.parquet")
    before = {name: (work / name).read_bytes() for name in work.files()}
    yield work
    assert all((work / name).read_bytes() == data for name, data in before.items())


NO_ROOM = ("RLIMIT_FSIZE", 12)


@every_writer
@pytest.mark.slow_after(4)
def test_a_full_disk(work, job):
    assert "File too large" in work.fails(job, limit=NO_ROOM)
    assert not (work / "out").exists()


@every_writer
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
@pytest.mark.slow_after(5)
def test_a_signal_in_mid_write(work, job, number):
    done = subprocess.run(
        [sys.executable, "-c", SIGNALLED, str(int(number)), *job.split()], cwd=work.path, capture_output=True
    )
    left = [name for name in work.files() if name.startswith("out")]
    if number == signal.SIGTERM:
        assert (done.returncode, left) == (143, [])
    else:
        assert (done.returncode, {name[:13] for name in left}) == (-9, {"out/.tfrtool-"})


@every_writer
def test_a_folder_that_can_not_be_written(work, job):
    """Unlike a folder's permissions, /proc holds against root too."""
    assert "can't write /proc/" in work.fails(job.replace(" out", " /proc"))


@pytest.mark.parametrize("job", ["shuffle --memory 1kB --seed 1", "to-csv", "from-csv", "cat --repeat 2"])
def test_a_full_temporary_folder(work, job):
    message = work.fails(f"{job} --tmp-dir . -o /dev/null", stdin=(work / "in").read_bytes(), limit=NO_ROOM)
    assert "--tmp-dir" in message


def test_an_input_that_shrinks_between_records_while_it_is_read(work):
    work.put("large", frame(bytes(100_000)) * 200)
    # With many threads, the program could read ahead past the cut before the file is truncated.
    command = [*PROGRAM, "cat", "large", "-o", "-", "-j", "1"]
    with subprocess.Popen(command, cwd=work.path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        os.truncate(work / "large", 100_016 * 150)
        said = process.communicate()[1]
    assert process.returncode == 1
    assert b"shrank" in said


def test_a_named_pipe_stays_one_and_new_files_respect_the_umask(work):
    os.mkfifo(work / "pipe")
    got = []
    reader = threading.Thread(target=lambda: got.append((work / "pipe").read_bytes()), daemon=True)
    reader.start()
    work.run("cat in -o pipe")
    reader.join()
    assert (got, (work / "pipe").is_fifo()) == ([(work / "in").read_bytes()], True)
    work.run("cat in -o new/x", umask=0o027)
    assert [stat.S_IMODE((work / name).stat().st_mode) for name in ("new", "new/x")] == [0o750, 0o640]


def test_a_signal_waits_until_all_shards_are_renamed(work, monkeypatch):
    import tfrtool

    def move(self, temporary, path):
        os.replace(temporary, path)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(stores.Storage, "move", move)
    with pytest.raises(KeyboardInterrupt):
        tfrtool.read(work / "in").write(work / "out/x", shards=3)
    assert sorted(os.listdir(work / "out")) == [f"x-{n:05}-of-00003" for n in range(3)]


@pytest.mark.parametrize(("block", "code"), [(frame(bytes(999_984)), 0), (bytes(10**6), 1)], ids=["records", "zeros"])
def test_a_gzip_bomb_streams(work, block, code):
    work.put("bomb", gzip.compress(block) * 600)
    work.run("verify bomb -j 2 --skip-check tensorflow", code=code, limit=("RLIMIT_DATA", 300 << 20), timeout=60)


def test_more_names_than_a_table_may_have(work):
    work.write("wide", [{f"f{n}": 1 for n in range(100_001)}])
    for job in ("to-csv", "schema", "to-parquet", "stats"):
        assert "limit of 100,000" in work.fails(f"{job} wide -o x", timeout=60)


def test_more_values_than_files_are_refused_before_the_files_are_made(work):
    work.write("many", numbered(100_001))
    assert "limit of 100,000" in work.fails("split many --partition-by id -o out/x", timeout=60)


def test_a_job_that_stops_at_damage_does_not_search_for_its_end(work):
    os.truncate(work.put("holes", frame(b"a")), 1 << 40)
    assert "record 1" in work.fails("count holes -j 2", timeout=60)
    os.unlink(work / "holes")


@pytest.mark.parametrize("job", ["cat", "split --shards 2", "shuffle --seed 1", "window --size 2", "to-parquet"])
def test_a_killed_worker(work, job):
    work.put("f.py", "import os\ndef f(r): return os.kill(os.getpid(), 9) if r['id'] == [15] else r")
    assert "worker process died" in work.fails(f"{job} in --map f.py:f -o out/x")
