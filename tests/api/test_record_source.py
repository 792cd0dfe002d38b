"""`tfrtool.open` gives records by number."""

import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest
from servers import serving
from support import TESTDATA, frame, framed, needs_module, numbered, sequence

import tfrtool
from tfrtool import DataError, Feature, FileError, UsageError

ID = {"id": "int64"}


@pytest.fixture
def shards(work):
    """Records 0 to 11 in three files, of which the second is empty."""
    return [work.write("a", numbered(5)), work.write("b", []), work.write("c", numbered(7, start=5))]


def ids(records):
    return [int(record["id"]) for record in records]


def open_files():
    return len(os.listdir("/dev/fd"))


def test_records_are_numbered_across_files(shards):
    source = tfrtool.open(shards, spec=ID)
    assert len(source) == 12
    assert ids(source) == list(range(12))
    assert ids(source[index] for index in (-1, -12, np.uint8(5), np.array(-8))) == [11, 0, 5, 4]
    for indices in ([11, 0, 5, 0, -8], np.array([11, 0, 5, 0, -8], np.int8), iter([11, 0, 5, 0, 4])):
        assert source.batch(indices)["id"].tolist() == [11, 0, 5, 0, 4]
    assert ids(source.__getitems__([7, 1, 7])) == [7, 1, 7]
    assert source.__getitems__([]) == []


@pytest.mark.parametrize(
    ("index", "error"),
    [(12, IndexError), (-13, IndexError), (2**70, IndexError), (np.uint64(2**64 - 1), IndexError)]
    + [(wrong, TypeError) for wrong in (1.0, True, np.True_, "id", slice(2), np.array([1, 2]))],
)
def test_a_bad_index_is_refused(shards, index, error):
    source = tfrtool.open(shards, spec=ID)
    with pytest.raises(error):
        source[index]
    with pytest.raises(error):
        source.batch([index])


@pytest.mark.parametrize("more", [{}, {"small": "uint8"}], ids=["shortcut", "general"])
def test_a_spec_gives_the_same_values_alone_and_together(work, more):
    path = work.write("a", [{"grid": [1, 2, 3, 4], "x": 0.5, "text": "hi", "list": [7, 8], "small": 1}, {"small": 1}])
    spec = {"grid": Feature("int64", [2, 2], [0] * 4), "x": Feature("float", default=2), "list": Feature("int64", None)}
    source = tfrtool.open(path, spec=spec | {"text": Feature("bytes", default="")} | more)
    for first, second in ([source[0], source[1]], source.__getitems__([0, 1])):
        assert (first["grid"].tolist(), first["list"].tolist()) == ([[1, 2], [3, 4]], [7, 8])
        assert (first["x"], type(first["x"]), first["text"], type(first["text"])) == (0.5, np.float32, b"hi", bytes)
        assert (second["grid"].sum(), second["list"].tolist(), second["x"], second["text"]) == (0, [], 2, b"")
    batch = source.batch([1, 0])
    assert (batch["grid"].shape, batch["list"].tolist()) == ((2, 2, 2), [[], [7, 8]])


def test_without_spec_or_types_the_stored_values_are_given(work):
    source = tfrtool.open(work.write("a", [{"n": [1, 2], "text": "a"}, {"n": 3}]))
    expected = [{"n": [1, 2], "text": [b"a"]}, {"n": [3]}]
    for records in (list(source), source.__getitems__([0, 1])):
        assert [{name: array.tolist() for name, array in record.items()} for record in records] == expected
    assert source.batch([1, 0])["n"].tolist() == [[3], [1, 2]]


def test_types_come_from_beside_the_data_or_from_a_schema(work):
    folder = TESTDATA / "robot/1.0.0"
    moved = [shutil.copy(path, work.path) for path in sorted(folder.glob("robot-train*"))]
    streamed = list(tfrtool.read(f"{folder}:train").numpy())
    for source in (tfrtool.open(f"{folder}:train"), tfrtool.open(moved, schema=folder / "features.json")):
        np.testing.assert_equal(list(source), streamed)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"id": [1, 2]}, "has 2 values"),
        ({"id": 1.5}, "is float"),
        ({"x": 1}, "is missing"),
        (b"\xff", "not an Example"),
        (sequence({}, {"id": [1]}), "is a feature list|is missing"),
    ],
)
def test_a_record_that_does_not_fit_is_named(work, record, message):
    source = tfrtool.open(work.write("a", numbered(2)), work.write("b", [{"id": 2}, record]), spec=ID)
    for read in (lambda: source[3], lambda: source.batch([2, 3, 0])):
        with pytest.raises(DataError, match=message) as caught:
            read()
        assert caught.value.place == (str(work / "b"), 1, len(framed([{"id": 2}])))


def test_a_bad_crc_fails_only_its_own_record(work):
    data = bytearray(framed(numbered(3)))
    data[len(framed(numbered(2))) - 5] ^= 2
    source = tfrtool.open(work.put("a", data), spec=ID)
    assert ids([source[0], source[2]]) == [0, 2]
    for read in (lambda: source[1], lambda: source.batch([2, 1, 0])):
        with pytest.raises(DataError, match=r"a: record 1 at byte \d+: the data fails its CRC"):
            read()


def test_files_that_cannot_be_numbered_are_refused(work):
    with pytest.raises(DataError, match="cut: record 2"):
        tfrtool.open(work.put("cut", framed(numbered(3))[:-1]))
    os.mkfifo(work / "pipe")
    with pytest.raises(UsageError, match="only be read from its start"):
        tfrtool.open(work / "pipe")


def test_an_index_file_is_used_and_checked(work):
    path, size = work.write("a", [{"id": 1}] * 200), len(framed([{"id": 1}]))
    lines = [f"{number * size} {size}\n" for number in range(200)]
    lines[1:3] = [f"{size} {size + 1}\n", f"{2 * size + 1} {size - 1}\n"]  # Between two spot checks.
    work.put("a.idx", "".join(lines))
    source = tfrtool.open(path, spec=ID)
    assert ids([source[0], source[199]]) == [1, 1]
    for read in (lambda: source[1], lambda: source.batch([1, 2])):
        with pytest.raises(DataError, match=r"record 1 .*index file is stale"):
            read()


def test_with_stated_counts_a_shard_is_opened_only_when_needed(work):
    folder = shutil.copytree(TESTDATA / "robot/1.0.0", work / "robot")
    info = json.loads((folder / "dataset_info.json").read_text())
    counts = next(list(map(int, split["shardLengths"])) for split in info["splits"] if split["name"] == "train")
    work.put("robot/robot-train.tfrecord-00001-of-00002", frame(b"") * 99)
    source = tfrtool.open(f"{folder}:train")
    assert len(source) == sum(counts)
    assert source[0]
    with pytest.raises(tfrtool.Error, match=rf"00001-of-00002: .*it has 99 records, but .*json states {counts[1]};"):
        source[-1]


def test_a_copy_keeps_its_offsets_and_its_repr(work, monkeypatch):
    work.write("a", numbered(1000))
    monkeypatch.chdir(work.path)
    source = tfrtool.open("a", spec=ID)
    assert repr(source) == repr(tfrtool.open("a", spec=ID))
    assert repr(source).startswith("<RecordSource: 1,000 records in a, ")
    pickled = pickle.dumps(source)
    assert len(pickled) < 8 * 1000 + 4000
    monkeypatch.chdir("/")
    monkeypatch.delattr("tfrtool.containers.tfrecord.index.Reader")  # Without it, no offsets can be found.
    copy = pickle.loads(pickled)
    assert (repr(copy), copy[-1]["id"]) == (repr(source), 999)
    work.write("a", numbered(5))
    with pytest.raises(FileError, match="a: it has changed"):
        pickle.loads(pickled)[0]


def test_threads_share_a_capped_number_of_open_files(work):
    paths = [work.write(f"part{number}", numbered(2, start=2 * number)) for number in range(150)]
    before, order = open_files(), np.random.default_rng(0).permutation(300).tolist() * 3
    source = tfrtool.open(paths, spec=ID)
    with ThreadPoolExecutor(8) as pool:
        assert ids(pool.map(source.__getitem__, order)) == order
    assert source.batch(order)["id"].tolist() == order
    assert open_files() <= before + 64
    del source
    assert open_files() <= before


@needs_module("array_record")
def test_array_record_files_mix_with_tfrecord_files(work):
    tfrtool.range(5, 3000, name="id").write(path := work / "b.array_record", compression="none")
    source = pickle.loads(pickle.dumps(tfrtool.open(work.write("a", numbered(5)), path, spec=ID)))
    assert source.batch([2999, 0, 5, 2999])["id"].tolist() == [2999, 0, 5, 2999]
    with ThreadPoolExecutor(4) as pool:
        assert ids(pool.map(source.__getitem__, range(200))) == list(range(200))
    data = bytearray(path.read_bytes())
    data[data.index(b"\x1a\x03\x0a\x01\x07") + 4] ^= 1
    with pytest.raises(DataError, match="bad: record 2: the record is damaged"):
        tfrtool.open(work.put("bad", data), spec=ID).batch([1, 2, 3])


@needs_module("aiohttp")
@pytest.mark.parametrize("name", ["a.tfrecord", pytest.param("a.array_record", marks=needs_module("array_record"))])
def test_a_url_is_read(work, name):
    tfrtool.range(40, name="id").write(work / name)
    with serving(partial(SimpleHTTPRequestHandler, directory=work.path)) as server:
        source = tfrtool.open(f"http://user:hush@127.0.0.1:{server.server_port}/{name}", spec=ID)
        copy = pickle.loads(pickle.dumps(source))
        assert (source[-1]["id"], copy.batch([7, 3, 39])["id"].tolist()) == (39, [7, 3, 39])
    assert "hush" not in repr(source)


def test_a_star_import_does_not_hide_the_builtin():
    exec("from tfrtool import *", names := {})
    assert "read" in names and "open" not in names


def test_arguments_of_the_wrong_type(tmp_path):
    tfrtool.range(3).write(tmp_path / "a.tfrecord")
    with pytest.raises(tfrtool.UsageError, match="an input must be a path, not <Dataset"):
        tfrtool.open(tfrtool.read(tmp_path / "a.tfrecord"))
    for indices in 2, [True, 2], [[0], [1, 2]]:
        with pytest.raises(TypeError, match=r"must be (an|a list of) integer"):
            tfrtool.open(tmp_path / "a.tfrecord").batch(indices)


def test_a_misspelt_name_in_the_spec_is_refused(work):
    path = work.write("in", [{"tokens": [1, 2]}])
    with pytest.raises(tfrtool.Error, match=r"tokns.*tokens"):
        tfrtool.open(path, spec={"tokns": tfrtool.Feature("int64", [None], max_length=4)})
