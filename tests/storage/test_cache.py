"""The cache: its limit, its leases, and processes that share it, fork and get killed."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tfrtool.errors import FileError, UsageError
from tfrtool.storage.cache import Cache
from tfrtool.storage.inputs import expand

START = """
import multiprocessing, os, sys, time
from tfrtool.storage.cache import Cache
def wait(*_):
    print("ready", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def start(tmp_path):
    """Start a program whose temporary folder is `tmp_path`, and wait until it calls `wait()`."""
    processes = []

    def start(code):
        settings = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(tmp_path)}}
        processes.append(process := subprocess.Popen([sys.executable, "-c", START + code], **settings))
        assert process.stdout.readline() == b"ready\n"
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


def end(process):
    process.stdin.close()
    assert process.wait() == 0


def kill(process):
    process.kill()
    process.wait()


def writing(size):
    return lambda file: [file.write(b"x" * 100) for _ in range(size // 100)]


def never(file):
    raise AssertionError("the file was made again")


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_threads_make_a_file_once(tmp_path):
    calls = []

    def make(file):
        calls.append(file.write(b"first "))
        time.sleep(0.05)
        file.write(b"second")

    with ThreadPoolExecutor(4) as pool:
        leases = list(pool.map(lambda _: Cache(tmp_path).file(["key"], make), range(4)))
    assert calls == [6] and [Path(lease.path).read_bytes() for lease in leases] == [b"first second"] * 4


def test_the_least_recently_used_file_without_a_lease_is_evicted(tmp_path):
    cache = Cache(tmp_path, 3500)
    kept = cache.file(["kept"], writing(1000))
    paths = {name: cache.file([name], writing(1000)).path for name in "ab"}
    cache.file(["a"], never)
    cache.file(["c"], writing(1000))
    assert [os.path.exists(path) for path in (kept.path, paths["a"], paths["b"])] == [True, True, False]


def test_the_limit_holds_while_a_file_is_written(tmp_path):
    def make(file):
        for _ in range(100):
            file.write(b"x" * 100)
            assert size_of(tmp_path) <= 5000

    Cache(tmp_path, 5000).file(["old"], writing(3000))
    with pytest.raises(UsageError, match=r"may hold 5\.0 kB.*cache_size="):
        Cache(tmp_path, 5000).file(["large"], make)
    assert size_of(tmp_path) < 100


def test_a_patient_writer_waits_for_a_lease_to_end(tmp_path):
    cache = Cache(tmp_path, 3000)
    held, wanted = cache.file(["held"], writing(2000)), cache.lease(["wanted"])
    with ThreadPoolExecutor(1) as pool:
        filling = pool.submit(cache.fill, wanted, writing(2000), patience=60)
        time.sleep(0.1)
        assert not filling.done() and os.path.exists(held.path)
        del held
        assert filling.result() and os.path.getsize(wanted.path) == 2000


def test_a_file_without_a_key_goes_with_its_lease(tmp_path):
    lease = Cache(tmp_path).file(None, writing(200))
    path = Path(lease.path)
    assert path.read_bytes() == b"x" * 200
    del lease
    assert not path.exists()


def test_a_lower_limit_is_kept_from_the_start_and_other_files_are_left(tmp_path, start):
    end(start(f"for n in range(5): Cache({str(tmp_path)!r}).file([n], lambda file: file.write(bytes(1000)))\nwait()"))
    others = [tmp_path / "notes.shard", Path(Cache(tmp_path).path, "notes.shard")]
    for path in others:
        path.touch()
    Cache(tmp_path, 2500).join()
    assert 2000 <= size_of(tmp_path) <= 2500 and all(path.exists() for path in others)
    assert [item.path for item in expand([str(tmp_path)])] == [str(others[0])]


def test_a_killed_process_leaves_no_half_file_and_no_lease(tmp_path, start):
    cache = Cache(tmp_path, 3000)
    process = start(f"""
cache = Cache({str(tmp_path)!r}, 3000)
lease = cache.file(["whole"], lambda file: file.write(bytes(1500)))
cache.file(["half"], lambda file: wait(file.write(bytes(1000))))""")
    assert not cache.fill(cache.lease(["half"]), never, waits=False)
    with pytest.raises(UsageError, match="cache_size="):
        cache.file(["other"], writing(2000))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(cache.file, ["half"], writing(2000))
        kill(process)
        assert Path(waiting.result().path).read_bytes() == b"x" * 2000
    assert size_of(tmp_path) <= 3000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_keep_its_killed_parent_s_claims(tmp_path, start):
    code = (
        f"Cache({str(tmp_path)!r}).file(['half'], lambda file: time.sleep(60) if os.fork() else os._exit(wait() or 0))"
    )
    kill(start(code))
    assert Path(Cache(tmp_path).file(["half"], writing(100)).path).read_bytes() == b"x" * 100


USE = "Cache().file(['key'], lambda file: file.write(b'data'))\n"


def test_the_temporary_folder_is_private_and_goes_with_its_last_user(tmp_path, start):
    first, second = start(USE + "wait()"), start(USE + "wait()")
    [folder] = tmp_path.iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    end(first)
    assert [path.read_bytes() for path in folder.glob("*.file")] == [b"data"]
    end(second)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [None, 10**6])
def test_a_later_run_removes_the_temporary_folder_of_a_killed_one(tmp_path, start, size):
    kill(start(USE + "Cache().file(['half'], wait)"))
    assert list(tmp_path.iterdir())
    end(start(f"Cache(size={size}).join()\nwait()"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_is_the_only_user_removes_the_temporary_folder(tmp_path, start, method):
    process = start(f"""
worker = multiprocessing.get_context({method!r}).Process(target=Cache().join)
worker.start(), worker.join()
assert worker.exitcode == 0
wait()""")
    assert not list(tmp_path.iterdir())
    end(process)


@pytest.mark.parametrize("fault", ["link", "open to others", "another's"])
def test_a_temporary_folder_that_is_not_the_user_s_own_is_refused(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if fault == "another's":
        monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
    folder = Path(Cache().path)
    if fault == "link":
        (tmp_path / "elsewhere").mkdir(0o700)
        folder.symlink_to(tmp_path / "elsewhere")
    else:
        folder.mkdir()
        folder.chmod(0o777 if fault == "open to others" else 0o700)
    with pytest.raises(FileError, match=r"not a folder of yours alone.*cache=DIR"):
        Cache().join()
    assert not list(folder.iterdir())


def test_bad_arguments_are_refused(tmp_path):
    for arguments in [(True,), ("s3://bucket/cache",), (None, "lots"), (None, -1)]:
        with pytest.raises(UsageError):
            Cache(*arguments)
    (tmp_path / "file").touch()
    with pytest.raises(FileError, match="can't write to the cache in"):
        Cache(tmp_path / "file").join()
