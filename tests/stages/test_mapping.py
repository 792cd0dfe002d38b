import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROGRAM, example, ids, numbered, wait_until

import tfrtool

FUNCTIONS = """
import os, time
import numpy as np

def spread(record):
    print("chatter")
    os.write(1, b"more chatter")
    n = record["id"][0]
    return None if n % 3 == 0 else [record] * (n % 3)

def convert(record):
    return {"id": np.int32(4), "x": [1, 2], "e": [], "text": "é", "grid": np.ones((2, 2)), "gone": None}

def double(values):
    return [2 * value for value in values]

def picky(record):
    return record if record["id"] != [5] else inner()

def inner():
    raise KeyError("no five")

def die(record):
    os._exit(3)

def odd(record):
    return {"id": {1}}

def stall(record):
    open(f"pid-{os.getpid()}", "w").close()
    time.sleep(600)
"""


@pytest.fixture
def work(work):
    work.put("f.py", FUNCTIONS)
    work.write("in", numbered(300))
    return work


@pytest.mark.parametrize("name", ["f.py:spread", "f:spread"])
@pytest.mark.slow_after(2)
def test_results_come_in_order_and_prints_stay_out_of_them(work, jobs, name):
    assert ids(work.lines(f"cat in --map {name} -j {jobs}")) == [n for n in range(300) for _ in range(n % 3)]


def test_a_users_file_named_as_pythons_own_does_not_break_the_workers(work):
    work.put("select.py", "raise SystemExit")
    script = Path(sys.executable).with_name("tfrtool")
    assert subprocess.check_output([script, "count", "in", "--map", "f.py:convert"], cwd=work.path) == b"300\n"


def test_values_are_converted_and_kinds_kept(work):
    work.write("one", [{"x": 0.5, "e": "bytes"}])
    work.run("cat one --map f.py:convert -o out")
    assert work.payloads("out") == [example(e=bytes, grid=[1.0] * 4, id=4, text="é", x=[1.0, 2.0])]


def test_map_feature_among_other_stages(work):
    assert ids(work.lines("cat in --where id<4 --map-feature id=f.py:double --where id>1 --set id=id+1")) == [3, 5, 7]


def test_an_exception_shows_the_users_frames_and_the_record(work):
    done = work.run("cat in --map f.py:picky", code=1)
    assert len(done.out.splitlines()) == 5
    assert "in: record 5 at byte 155: map f.py:picky raised KeyError: 'no five'" in done.err
    assert [line.split()[-1] for line in done.err.splitlines() if "File" in line] == ["picky", "inner"]
    done = work.run("count in --map f.py:picky --skip-errors")
    assert done.out == "299\n"
    assert "skipped 1 bad record" in done.err
    assert len(work.lines("cat in --map f.py:picky -n 5")) == 5


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("f.py:die", 1, "worker process died"),
        ("f.py:odd", 1, "'id' must hold"),
        ("f.py:spred", 2, "nearest: 'spread'"),
        ("g.py:f", 2, "no such file"),
        ("nowhere:f", 2, "No module named"),
        ("f.py", 2, "FILE.py:FUNCTION"),
    ],
)
def test_failures_get_a_message(work, name, code, cause):
    assert cause in work.fails(f"cat in --map {name} -o out", code=code)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_job(work, number):
    command = [*PROGRAM, "count", "in", "--map", "f.py:stall"]
    with subprocess.Popen(command, cwd=work.path, stderr=subprocess.PIPE, start_new_session=True) as process:
        wait_until(lambda: list(work.path.glob("pid-*")), process)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        said = process.communicate(timeout=30)[1]  # The pipe ends when the last process that holds it does.
    assert number == signal.SIGKILL or (process.returncode, said) == (130, b"tfrtool: error: interrupted\n")


@pytest.mark.parametrize("parallel", [False, True])
def test_closures_from_python(parallel):
    offset = 10
    data = tfrtool.range(4, name="id").batch(2).map(lambda w: {"id": offset + sum(ids([w])[0])}, parallel=parallel)
    assert ids(data) == [11, 15]


def test_a_function_may_reuse_its_result():
    shared = {}
    assert ids(tfrtool.range(50, name="id").map(lambda r: shared.update(r) or shared)) == list(range(50))


def test_a_program_that_a_function_starts_can_not_read_piped_input(work):
    work.put("f.py", "import os\ndef f(record): return {'is_null': os.path.samefile('/dev/stdin', os.devnull)}")
    assert work.lines("from-lines --map f.py:f", stdin=b"line\n") == [{"is_null": [1]}]


SCRIPT = """
import multiprocessing, tfrtool
def work(_=None):
    return tfrtool.range(5).map(lambda record: [record] * 2, parallel=True).count()
if __name__ == "__main__":
    count = work()
    multiprocessing.set_start_method("fork" if __file__ == "<stdin>" else "forkserver")
    with multiprocessing.Pool(1) as daemon:
        print(count, *daemon.map(work, [0]))
"""


@pytest.mark.parametrize("script", ["script.py", "-"])
def test_parallel_functions_in_a_daemon_and_from_a_script_on_standard_input(work, script):
    work.put("script.py", SCRIPT)
    done = subprocess.run([sys.executable, script], cwd=work.path, input=SCRIPT, text=True, capture_output=True)
    assert done.stdout == "10 10\n", done.stderr
