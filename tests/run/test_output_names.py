import os

import pytest
from support import numbered

import tfrtool


@pytest.fixture
def work(work):
    work.write("in", numbered(3))
    return work


@pytest.mark.parametrize(
    "command",
    [
        "cat in -o x.zip", "cat in -o x.NPZ", "cat in -o x.npy.gz", "cat in -o x.txt", "cat in -o x.tfrecord.zst",
        "cat in --json -o x.tfrecord", "cat in --format table -o x.csv", "cat in -o x --manifest m.csv",
        "shuffle in --seed 1 -o x.h5", "split in --shards 2 -o x.npy", "repair in -o x.npz",
        "to-csv in -o y.parquet", "to-csv in -o y.xlsx", "to-parquet in -o y.csv", "report in -o r.json",
        "report in -o r.html.gz", "stats in -o s.html", "stats in --json -o s.csv", "schema in -o s.tfrecord",
        "schema in --format table -o s.json", "verify in --junit r.json", "index in -o x.tfrecord",
        "schema in -o s.pb", "schema in --format pbtxt -o s.pb",
    ],
)  # fmt: skip
def test_a_name_that_means_another_format_is_refused(work, command):
    assert "not what its name says" in work.fails(command, code=2)


@pytest.mark.parametrize(
    ("command", "start"),
    [
        ("cat in -o x.ndjson", b'{"id"'), ("cat in --json -o x.txt", b'{"id"'), ("to-csv in -o x.txt", b"id\n"),
        ("cat in --format raw -o x.png", b"\n"), ("cat in -o x.v2", b"\x0f\0"), ("schema in -o x.yaml", b"{"),
        ("to-parquet in -o x.pq", b"PAR1"), ("index in -o x.txt", b"0 31"),
    ],
)  # fmt: skip
def test_a_name_that_fits_or_says_nothing_is_allowed(work, command, start):
    work.run(command)
    assert (work / command.split()[-1]).read_bytes().startswith(start)


@pytest.mark.parametrize(
    "command",
    ["verify in --schema s --junit ./s", "from-csv t --schema s -o s", "cat in --map f.py:f --format raw -o f.py"],
)
def test_an_output_may_not_replace_a_file_that_an_option_reads(work, command):
    work.run("schema in -o s")
    work.put("t", "id\n1\n")
    work.put("f.py", "f = dict")
    assert "is read by one of the options" in work.fails(command, code=2)


def test_sync_flushes_each_file_before_its_rename_and_each_folder_after(work, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, work.files())))
    data = tfrtool.read(work / "in")
    data.write(work / "plain")
    assert synced == []
    written = data.write(work / "new/out.gz", shards=2, manifest=work / "m.json", sync=True)
    first_sync = dict(reversed(synced))
    for path in [*(file.path for file in written), work / "m.json"]:
        assert os.path.relpath(path, work.path) not in first_sync[os.stat(path).st_ino]
    last_sync_of_folder = dict(synced)[(work / "new").stat().st_ino]
    assert [name for name in last_sync_of_folder if name.startswith("new/")] == [
        f"new/out-0000{number}-of-00002.gz" for number in range(2)
    ]
    assert "m.json" not in last_sync_of_folder
    assert "m.json" in dict(synced)[work.path.stat().st_ino]


@pytest.mark.parametrize(
    "command",
    [
        "cat in -o x",
        "to-parquet in -o x",
        "index in",
        "schema in -o x",
        "verify in --junit x",
        "extract in --set b=str(id) --feature b -o x",
    ],
)
def test_every_command_that_writes_files_passes_sync_on(work, command):
    work.put("site/sitecustomize.py", "import os\ndef fsync(_): raise OSError(5, 'the disk refused')\nos.fsync = fsync")
    path = os.pathsep.join(filter(None, [str(work / "site"), os.environ.get("PYTHONPATH")]))
    assert "the disk refused" in work.fails(f"{command} --sync", env={"PYTHONPATH": path})
