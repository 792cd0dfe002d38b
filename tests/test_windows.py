"""What tfrtool does differently on Windows. These tests run anywhere, by imitating the behaviour in question."""

import errno
import json
import ntpath
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import numbered

import tfrtool
from tfrtool.catalog import finding
from tfrtool.storage import devices, local, names

# Runs the program where, as on Windows, the null device passes for a terminal but has no size.
AS_ON_WINDOWS = """
import os, stat
from tfrtool.storage import devices
devices.IS_WINDOWS = True
os.isatty = lambda descriptor: stat.S_ISCHR(os.fstat(descriptor).st_mode)
from tfrtool.__main__ import main
main()
"""


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(devices, "IS_WINDOWS", True)


def run(work, words, **settings):
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
    return subprocess.run([sys.executable, "-c", AS_ON_WINDOWS, *words.split()], cwd=work.path, **settings)


@pytest.mark.parametrize("words", ["verify a", "shuffle a -o b", "head a", "stats a", "count"])
@pytest.mark.slow_after(1)
def test_the_null_device_is_no_terminal(work, words):
    work.write("a", numbered(3))
    assert run(work, words, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)).returncode == 0


def test_messages_are_utf8_whatever_the_code_page(work):
    done = run(work, "count café中", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "can't read café中".encode() in done.stderr


@pytest.mark.parametrize("words", ["cat a", "count a", "--help"])
def test_a_closed_pipe_ends_the_job_quietly(work, words):
    work.write("a", numbered(3))
    reading, writing = os.pipe()
    os.close(reading)
    done = run(work, words, stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(not hasattr(os, "eventfd"), reason="needs Linux")
def test_einval_from_a_pipe_means_that_it_is_closed():
    with devices._WindowsPipe(os.eventfd(0), "wb") as pipe, pytest.raises(BrokenPipeError):
        pipe.write(b"x")  # An eventfd answers a short write with EINVAL.


def test_einval_from_a_file_is_an_error(work, windows, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(tfrtool.FileError, match="Invalid argument"):
        tfrtool.read(work.write("a", numbered(3))).write(work / "b")


@pytest.mark.parametrize("name", ["ab:c", "a?.tfrecord", "nul.tfrecord", "AUX", "com1/a", "a|b/c"])
def test_a_name_that_windows_forbids_is_refused(work, windows, name):
    with pytest.raises(tfrtool.UsageError, match=r"Windows (does not allow|reserves)"):
        tfrtool.read(work.write("a", numbered(3))).write(f"{work.path}/{name}")
    assert work.files() == ["a"]


def test_ordinary_windows_paths_and_devices_are_allowed(windows):
    for path in (r"C:\data\a.tfrecord", r"\\?\C:\a", r"\\server\share\a", "NUL", "con", "null.x", "data-aux.x", "-"):
        assert local.check_output_name(path) is None


def test_extract_escapes_the_names_of_devices(work):
    work.write("a", [{"name": name, "text": "x"} for name in ("nul", "Con.1", "console")])
    assert run(work, "extract a --feature text --name-by name --folder-by name -o out").returncode == 0
    expected = ["a", "out/%43on.1/%43on.1.txt", "out/%6Eul/%6Eul.txt", "out/console/console.txt"]
    assert work.files() == expected


def test_a_read_only_output_is_refused_and_leaves_nothing(work, windows):
    os.chmod(work.put("b", "old"), 0o444)
    with pytest.raises(tfrtool.FileError, match="read-only"):
        tfrtool.read(work.write("a", numbered(3))).write(work / "b", force=True)
    assert (work.files(), (work / "b").read_text()) == (["a", "b"], "old")


def test_threads_read_at_positions_without_pread(work):
    data = bytes(range(256))
    with open(work.put("a", data), "rb", 0) as file, ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda at: local._seek_and_read(file.fileno(), 3, at % 256), range(4000))
        assert list(found) == [data[at % 256 :][:3] for at in range(4000)]


def test_a_drive_letter_is_not_a_folder_with_a_split(work, monkeypatch):
    work.write("C/a", numbered(1))
    monkeypatch.chdir(work.path)
    assert finding.stated_by(r"C:\missing.tfrecord") is None


def test_files_are_read_in_the_same_order_with_backslashes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        found = sorted([r"aB\x", r"a\x"], key=names.natural_order)
    assert found == [r"a\x", r"aB\x"]


def test_a_glob_gives_each_file_one_spelling(monkeypatch):
    monkeypatch.setattr(local, "_matching", lambda pattern: [r"ds/sub\a", r"ds\sub\a"])
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        found = {path for path, _ in local.Storage().glob("ds/**/a")}
    assert found == {r"ds\sub\a"}


def test_a_path_with_backslashes_in_an_expression_gets_advice():
    with pytest.raises(tfrtool.UsageError, match="forward slashes"):
        tfrtool.range(1).where(r"lookup(id, 'C:\Users\words.txt') > 0")


def test_a_manifest_lists_a_file_on_another_drive_by_its_whole_path(work, monkeypatch):
    data = tfrtool.read(work.write("a", numbered(3)))
    relpath = ntpath.relpath
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda *paths: relpath("C:/a", "D:/b"))
        data.write(work / "b", manifest=work / "m.json")
    assert json.loads((work / "m.json").read_text())["files"][0]["path"] == (work / "b").as_posix()


def test_the_files_that_explorer_adds_to_a_folder_are_left_out(work):
    work.write("data/a", numbered(3))
    work.put("data/Thumbs.db", "pictures")
    work.put("data/desktop.ini", "[.ShellClassInfo]")
    assert tfrtool.read(work / "data").count() == 3
