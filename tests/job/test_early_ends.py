"""A job that ends early, for whatever reason, ends for good: no hang, and no harm to another process's job."""

import os
import signal
import subprocess
import sys

import pytest
from support import PROGRAM, numbered

FUNCTIONS = """
import gc, os, time
from multiprocessing.connection import Connection

def half_a_result(record):
    (pipe,) = [thing for thing in gc.get_objects() if isinstance(thing, Connection) and thing.writable][-1:]
    os.write(pipe.fileno(), (10**6).to_bytes(4, "big") + b"half")
    os._exit(9)

def stalls_later(record):
    if record["id"][0] > 0:
        time.sleep(600)
    return record

def fails_then_stalls(record):
    if record["id"][0] == 0:
        raise KeyError("the first")
    time.sleep(600)

def leaves_a_child_and_dies(record):
    if not (child := os.fork()):
        os.closerange(0, 3)
        time.sleep(600)
    open(f"child-{child}", "w").close()
    os._exit(9)
"""


@pytest.fixture
def work(work):
    work.put("f.py", FUNCTIONS)
    work.write("in", numbered(300))
    return work


def python(work, script):
    done = subprocess.run(
        [sys.executable, work.put("script.py", script)], cwd=work.path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_worker_that_dies_in_the_middle_of_a_result_is_noticed(work):
    assert "worker process died" in work.fails("count in --map f.py:half_a_result -j 2")


def test_a_dead_worker_is_noticed_while_a_process_that_it_started_lives(work):
    # The child inherits multiprocessing's own pipes, so standard error goes to a file that nobody waits for.
    with open(work / "said", "w") as said:
        code = subprocess.call(
            [*PROGRAM, "count", "in", "--map", "f.py:leaves_a_child_and_dies", "-j", "1"], cwd=work.path, stderr=said
        )
    for child in work.path.glob("child-*"):
        os.kill(int(child.name.removeprefix("child-")), signal.SIGKILL)
    assert (code, "worker process died" in (work / "said").read_text()) == (1, True)


def test_a_job_does_not_wait_for_calls_whose_results_it_does_not_need(work):
    assert work.lines("cat in --map f.py:stalls_later -n 1 -j 2") == [{"id": [0]}]
    assert "KeyError: 'the first'" in work.run("cat in --map f.py:fails_then_stalls -j 2", code=1).err


@pytest.mark.parametrize("ending", ["del records", "pass"], ids=["dropped", "alive at exit"])
def test_an_unfinished_iterator_does_not_keep_a_program_from_ending(work, ending):
    script = f"""
import tfrtool
if __name__ == "__main__":
    records = iter(tfrtool.read("in", jobs=2).map("f.py:stalls_later", parallel=True))
    print(next(records))
    {ending}
"""
    assert python(work, script) == "{'id': [0]}\n"


@pytest.mark.parametrize("steps", ["", ".prefetch()", ".map(dict, parallel=True)", ".shuffle()"])
@pytest.mark.parametrize("in_child", ["next(records)", "None"], ids=["used", "ignored"])
@pytest.mark.slow_after(1)
def test_an_iterator_that_crosses_a_fork_fails_in_the_child_and_goes_on_in_the_parent(work, steps, in_child):
    work.write("in", numbered(30_000))
    script = f"""
import os, sys, warnings, tfrtool
if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)
    os.environ["TFRTOOL_CHUNK_BYTES"] = "4000"
    data = tfrtool.read("in", jobs=2, memory=200_000){steps}
    records = iter(data)
    first = next(records)
    if not os.fork():
        try:
            {in_child}
        except tfrtool.UsageError as error:
            print("forked" in str(error))
        print(data.count())
        sys.exit()
    print(os.wait()[1], sorted(record["id"][0] for record in [first, *records]) == list(range(30_000)))
"""
    assert python(work, script) == ("True\n" if in_child != "None" else "") + "30000\n0 True\n"
