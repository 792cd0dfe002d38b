import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import example

import tfrtool


@pytest.mark.parametrize("name", ["out", "out.gz"])
def test_threads_may_share_a_writer(work, monkeypatch, name):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "3000")
    records = [{"id": number, "noise": os.urandom(500)} for number in range(8000)]
    with tfrtool.Writer(work / name) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: list(map(writer.write, records[start::4])), range(4)))
    assert sorted(work.payloads(name)) == sorted(map(example, records))


def test_a_writer_that_is_dropped_unclosed_writes_its_file(work):
    writer = tfrtool.Writer(work / "out")
    writer.write({"id": 1})
    del writer
    gc.collect()
    assert work.payloads("out") == [example(id=1)]


@pytest.mark.parametrize(
    ("ending", "code", "files"),
    [("", 0, ["out.gz"]), ("1 / 0", 1, []), ("open('out.gz', 'w').write('Not records.')", 1, ["out.gz"])],
)
def test_an_unclosed_writer_writes_its_file_at_exit_or_the_program_fails(work, ending, code, files):
    script = f"import tfrtool; writer = tfrtool.Writer('out.gz'); writer.write(dict(id=1)); {ending}"
    done = subprocess.run([sys.executable, "-c", script], cwd=work.path, capture_output=True, text=True)
    assert (done.returncode, work.files()) == (code, files), done.stderr
    if not code:
        assert work.payloads("out.gz") == [example(id=1)]


def test_close_fails_after_a_failed_write(monkeypatch):
    monkeypatch.setenv("TFRTOOL_CHUNK_BYTES", "1")
    writer = tfrtool.Writer("/dev/full")
    with pytest.raises(tfrtool.FileError):
        writer.write({"id": 1})
    with pytest.raises(tfrtool.Error, match="was not written"):
        writer.close()


def test_a_relative_path_stays_where_it_was_when_the_writer_opened(work, monkeypatch):
    work.put("elsewhere/keep", "")
    monkeypatch.chdir(work.path)
    with tfrtool.Writer("out/x", shard_records=1, manifest="m.json") as writer:
        os.chdir("elsewhere")
        writer.write({"id": 1})
    assert work.files() == ["elsewhere/keep", "m.json", "out/x-00000-of-00001"]
    assert [file.path for file in writer.written] == ["out/x-00000-of-00001"]
    assert json.loads((work / "m.json").read_text())["files"][0]["path"] == "out/x-00000-of-00001"


def test_a_forked_child_can_neither_use_nor_spoil_a_writer(work):
    script = """
import os, tfrtool
with tfrtool.Writer("out") as writer:
    writer.write({"id": 1})
    if not os.fork():
        writer.write({"id": 2})
    os.wait()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=work.path, capture_output=True, text=True)
    assert "give each process its own Writer" in done.stderr
    assert work.payloads("out") == [example(id=1)]


def test_the_name_chooses_the_format(work):
    with tfrtool.Writer(work / "out.jsonl") as writer:
        writer.write({"id": 1})
    assert (work / "out.jsonl").read_text() == '{"id":[1]}\n'
    with pytest.raises(tfrtool.UsageError, match="a Writer can't write CSV"):
        tfrtool.Writer(work / "out.csv")


FORKED = """
import multiprocessing, sys, tfrtool
def write(name, fails):
    global writer
    writer = tfrtool.Writer(name)
    writer.write({"id": 7})
    assert not fails
for name, fails in [("kept", False), ("failed", True)]:
    process = multiprocessing.get_context("fork").Process(target=write, args=[name, fails])
    process.start()
    process.join()
    assert process.exitcode == fails
"""


def test_a_writer_that_a_forked_process_never_closes_is_written_unless_the_process_fails(work):
    subprocess.run([sys.executable, "-c", FORKED], cwd=work.path, check=True, stderr=subprocess.DEVNULL)
    assert work.files() == ["kept"]
    assert list(tfrtool.read(work / "kept")) == [{"id": [7]}]


def test_anything_with_an_array_method_is_a_value(tmp_path):
    class Square:
        def __array__(self, dtype=None, copy=None):
            return np.array([[1, 2], [3, 4]])

    with tfrtool.Writer(tmp_path / "x") as writer:
        writer.write({"context": {"flat": Square()}, "feature_lists": {"steps": Square()}})
    expected = {"context": {"flat": [1, 2, 3, 4]}, "feature_lists": {"steps": [[1, 2], [3, 4]]}}
    assert list(tfrtool.read(tmp_path / "x")) == [expected]


def test_flush_sends_records_down_a_pipe():
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with tfrtool.Writer(f"/dev/fd/{writing}") as writer:
        writer.write(b"hello")
        writer.flush()
        assert os.read(reading, 100)[12:-4] == b"hello"
    os.close(reading)
    os.close(writing)


def test_a_wrong_or_doubled_compression_is_refused(tmp_path):
    with pytest.raises(tfrtool.UsageError, match="none, gzip or zlib, not 'SNAPPY'"):
        tfrtool.Writer(tmp_path / "x", "SNAPPY")
    with pytest.raises(tfrtool.UsageError, match="only once"):
        tfrtool.Writer(tmp_path / "x", "GZIP", compression="zlib")
